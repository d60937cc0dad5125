"""The providers' own SDKs behind one interface, with the errors that each should raise."""

from collections.abc import Iterator
from typing import Any

import anthropic
import openai
from google import genai

from harness.apis import CALLER_KEY, PROMPT

Headers = dict[str, str] | None

MESSAGES: Any = [{"role": "user", "content": PROMPT}]


def _versions(http2: bool) -> dict[str, Any]:
    """Without TLS, a client speaks HTTP/2 only if it may not speak HTTP/1.1."""
    return {"http1": not http2, "http2": http2}


class OpenAiChat:
    denied = openai.PermissionDeniedError
    rate_limited = openai.RateLimitError
    cut_short = openai.APIError

    def __init__(self, url: str, headers: Headers = None, *, http2: bool = False) -> None:
        self.client = openai.OpenAI(
            base_url=f"{url}/v1",
            api_key=CALLER_KEY,
            default_headers=headers,
            http_client=openai.DefaultHttpxClient(**_versions(http2)),
        )

    def call(self, model: str) -> str | None:
        reply = self.client.chat.completions.create(model=model, messages=MESSAGES)
        return reply.choices[0].message.content

    def stream(self, model: str) -> Iterator[str]:
        chunks = self.client.chat.completions.create(model=model, messages=MESSAGES, stream=True)
        return filter(None, (chunk.choices[0].delta.content for chunk in chunks))


class AzureChat(OpenAiChat):
    def __init__(self, url: str, headers: Headers = None) -> None:
        self.client = openai.AzureOpenAI(
            azure_endpoint=url,
            api_key=CALLER_KEY,
            api_version="2024-10-21",
            default_headers=headers,
        )


class OpenAiResponses(OpenAiChat):
    def call(self, model: str) -> str:
        return self.client.responses.create(model=model, input=PROMPT).output_text

    def stream(self, model: str) -> Iterator[str]:
        events = self.client.responses.create(model=model, input=PROMPT, stream=True)
        return (event.delta for event in events if event.type == "response.output_text.delta")


class Anthropic:
    denied = anthropic.PermissionDeniedError
    rate_limited = anthropic.RateLimitError
    cut_short = anthropic.APIStatusError

    def __init__(self, url: str, headers: Headers = None, *, http2: bool = False) -> None:
        self.client = anthropic.Anthropic(
            base_url=url,
            api_key=CALLER_KEY,
            default_headers=headers,
            http_client=anthropic.DefaultHttpxClient(**_versions(http2)),
        )

    def call(self, model: str) -> str:
        reply = self.client.messages.create(model=model, messages=MESSAGES, max_tokens=64)
        return "".join(block.text for block in reply.content if block.type == "text")

    def stream(self, model: str) -> Iterator[str]:
        with self.client.messages.stream(model=model, messages=MESSAGES, max_tokens=64) as stream:
            yield from stream.text_stream


class Gemini:
    denied = genai.errors.ClientError
    rate_limited = genai.errors.ClientError
    cut_short = genai.errors.ServerError

    def __init__(self, url: str, headers: Headers = None, *, http2: bool = False) -> None:
        options = genai.types.HttpOptions(
            base_url=url, headers=headers, client_args=_versions(http2)
        )
        self.client = genai.Client(vertexai=False, api_key=CALLER_KEY, http_options=options)

    def call(self, model: str) -> str | None:
        return self.client.models.generate_content(model=model, contents=PROMPT).text

    def stream(self, model: str) -> Iterator[str]:
        chunks = self.client.models.generate_content_stream(model=model, contents=PROMPT)
        return filter(None, (chunk.text for chunk in chunks))
