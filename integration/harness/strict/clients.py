"""The official clients, with dummy keys and no retries. Most check the types of each reply."""

import os
from typing import Any

import anthropic
import boto3  # type: ignore[import-untyped]
import openai
from botocore.config import Config  # type: ignore[import-untyped]
from google import genai
from google.oauth2.credentials import Credentials

from harness.apis import CALLER_KEY

# No client may look for this machine's own credentials or settings.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["AWS_CONFIG_FILE"] = os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull
for _name in ["AWS_PROFILE", "AWS_BEARER_TOKEN_BEDROCK", "ANTHROPIC_AUTH_TOKEN"]:
    os.environ.pop(_name, None)

_STRICT: dict[str, Any] = {"max_retries": 0, "_strict_response_validation": True}
_CLAUDE: dict[str, Any] = _STRICT | {"open_telemetry": False}
_PROJECT, _LOCATION, _REGION = "caller-project", "europe-west4", "us-east-1"


def at_openai(url: str, key: str = CALLER_KEY) -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, **_STRICT)


def at_azure(url: str, key: str = CALLER_KEY) -> openai.AzureOpenAI:
    return openai.AzureOpenAI(azure_endpoint=url, api_key=key, api_version="2024-10-21", **_STRICT)


def at_anthropic(url: str, key: str = CALLER_KEY) -> anthropic.Anthropic:
    return anthropic.Anthropic(base_url=url, api_key=key, **_CLAUDE)


def claude_at_bedrock(url: str, key: str = CALLER_KEY) -> anthropic.AnthropicBedrock:
    return anthropic.AnthropicBedrock(
        base_url=url, aws_region=_REGION, aws_access_key="dummy", aws_secret_key=key, **_CLAUDE
    )


def claude_at_vertex(url: str, key: str = CALLER_KEY) -> anthropic.AnthropicVertex:
    return anthropic.AnthropicVertex(
        base_url=f"{url}/v1", project_id=_PROJECT, region=_LOCATION, access_token=key, **_CLAUDE
    )


def boto_at_bedrock(url: str, key: str = CALLER_KEY) -> Any:
    session = boto3.Session("dummy", key, region_name=_REGION)
    config = Config(retries={"total_max_attempts": 1}, proxies={})
    return session.client("bedrock-runtime", endpoint_url=url, config=config)


def at_gemini(url: str, key: str = CALLER_KEY) -> genai.Client:
    return genai.Client(vertexai=False, api_key=key, http_options={"base_url": url})


def gemini_at_vertex(url: str, key: str = CALLER_KEY) -> genai.Client:
    return genai.Client(
        vertexai=True,
        project=_PROJECT,
        location=_LOCATION,
        credentials=Credentials(key),  # type: ignore[no-untyped-call]
        http_options={"base_url": url},
    )
