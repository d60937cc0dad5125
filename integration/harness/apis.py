"""The inference APIs, each callable to make a request: `chat("first", class_="critical")`."""

import json
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Protocol = Literal["chat", "responses", "embeddings", "messages", "gemini"]

CALLER_KEY = "sk-caller-secret"
PROMPT = "a confidential prompt"
# What the filter estimates for a Chat request with that prompt.
PROMPT_TOKENS = 8
# Names a request at the provider. The filter has no reason to touch it.
LABEL_HEADER = "x-test-label"


def header_bytes(headers: dict[str, str]) -> list[tuple[bytes, bytes]]:
    """As Latin-1, so that a test can write any byte."""
    return [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]


@dataclass(frozen=True)
class Request:
    path: str
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    method: str = "POST"
    declare_length: bool = True

    def with_headers(self, headers: dict[str, str]) -> "Request":
        return replace(self, headers=self.headers | headers)

    def with_body(self, body: bytes) -> "Request":
        return replace(self, body=body)

    def with_fields(self, **fields: Any) -> "Request":
        return self.with_body(json.dumps(json.loads(self.body) | fields).encode())

    def without_field(self, name: str) -> "Request":
        kept = {key: value for key, value in json.loads(self.body).items() if key != name}
        return self.with_body(json.dumps(kept).encode())

    def chunked(self) -> "Request":
        return replace(self, declare_length=False)


@dataclass(frozen=True)
class Api:
    name: str
    protocol: Protocol
    path: str
    key_header: str = "authorization"
    stream_path: str | None = None

    def __str__(self) -> str:
        return self.name

    def __call__(
        self, label: str = "", *, model: str = "big", stream: bool = False, **control: str
    ) -> Request:
        """`control` becomes x-weirgate-* headers: `max_wait="1s"`, `class_="critical"`."""
        body = self._prompt()
        if "{model}" not in self.path:
            body["model"] = model
        if stream and self.protocol != "gemini":
            body["stream"] = True
        if stream and self.protocol == "chat":
            body["stream_options"] = {"include_usage": True}

        headers = {"content-type": "application/json", LABEL_HEADER: label}
        headers |= self.credential(CALLER_KEY)
        for name, value in control.items():
            headers["x-weirgate-" + name.rstrip("_").replace("_", "-")] = value

        path = self.stream_path if stream and self.stream_path else self.path
        return Request(path.format(model=model), json.dumps(body).encode(), headers)

    def credential(self, key: str) -> dict[str, str]:
        return {self.key_header: f"Bearer {key}" if self.key_header == "authorization" else key}

    def cap(self, tokens: int) -> dict[str, Any]:
        """The fields that limit the output."""
        if self.protocol == "gemini":
            return {"generationConfig": {"maxOutputTokens": tokens}}
        return {"max_output_tokens" if self.protocol == "responses" else "max_tokens": tokens}

    def _prompt(self) -> dict[str, Any]:
        messages = [{"role": "user", "content": PROMPT}]
        match self.protocol:
            case "chat":
                return {"messages": messages}
            case "messages":
                return {"messages": messages, "max_tokens": 64}
            case "responses" | "embeddings":
                return {"input": PROMPT}
            case "gemini":
                return {"contents": [{"role": "user", "parts": [{"text": PROMPT}]}]}


_AZURE = "/openai/deployments/{model}"
_VERSION = "?api-version=2024-10-21"
_VERTEX = "/v1/projects/demo/locations/europe-west4/publishers"

chat = Api("chat", "chat", "/v1/chat/completions")
responses = Api("responses", "responses", "/v1/responses")
embeddings = Api("embeddings", "embeddings", "/v1/embeddings")
messages = Api("messages", "messages", "/v1/messages", "x-api-key")
gemini = Api(
    "gemini",
    "gemini",
    "/v1beta/models/{model}:generateContent",
    "x-goog-api-key",
    stream_path="/v1beta/models/{model}:streamGenerateContent?alt=sse",
)
azure_chat = Api("azure_chat", "chat", f"{_AZURE}/chat/completions{_VERSION}", "api-key")
azure_responses = Api("azure_responses", "responses", f"/openai/responses{_VERSION}", "api-key")
azure_embeddings = Api(
    "azure_embeddings", "embeddings", f"{_AZURE}/embeddings{_VERSION}", "api-key"
)
vertex_gemini = Api(
    "vertex_gemini",
    "gemini",
    _VERTEX + "/google/models/{model}:generateContent",
    stream_path=_VERTEX + "/google/models/{model}:streamGenerateContent?alt=sse",
)
vertex_claude = Api(
    "vertex_claude",
    "messages",
    _VERTEX + "/anthropic/models/{model}:rawPredict",
    stream_path=_VERTEX + "/anthropic/models/{model}:streamRawPredict",
)

# One API for each format of stream.
STREAM_FORMATS = [chat, responses, messages, gemini]
VERTEX_APIS = [vertex_gemini, vertex_claude]
STREAMING_APIS = [*STREAM_FORMATS, azure_chat, azure_responses, *VERTEX_APIS]
ALL_APIS = [*STREAMING_APIS, embeddings, azure_embeddings]
