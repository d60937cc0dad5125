"""Where the protocols are served. Each host has its own paths, key, envelope and errors."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import unquote

from harness import sigv4
from harness.apis import Protocol
from harness.provider import Provider
from harness.replies import Json, Usage
from harness.scripts import EVENT_STREAM, Head, Received, Step, document
from harness.strict import chat, frames, gemini, messages, model, responses
from harness.strict.model import Prompt
from harness.strict.rules import Refused, require, require_form

KEY = "sk-strict-pool"
PROJECT = "/projects/pool-project/locations/us-east5"
TROUBLE = "The host is in trouble."

_PROTOCOLS = {"chat": chat, "responses": responses, "messages": messages, "gemini": gemini}
_KEY_HEADERS = {"authorization", "x-api-key", "api-key", "x-goog-api-key", "x-amz-security-token"}
_GEMINI_METHOD = r":(generateContent|streamGenerateContent\?alt=sse)"


@dataclass(frozen=True)
class Opened:
    """A request out of its host's envelope. The body names the model, whatever the protocol."""

    protocol: Protocol
    body: Json
    streams: bool
    betas: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Served:
    request: Opened
    prompt: Prompt
    usage: Usage


class Host:
    """Takes over a provider. It keeps what it `served`, and the cause of each that it `refused`."""

    key_headers: tuple[str, ...] = ("authorization",)
    stream_head = EVENT_STREAM
    # What follows the provider's address in the `url` of a pool.
    base = ""

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.url = provider.url + self.base
        self.forget()

    def forget(self) -> None:
        self.provider.forget()
        self.provider.script = self._reply
        self.served: list[Served] = []
        self.refused: list[str] = []
        self.recover()

    def recover(self) -> None:
        self._failure: tuple[int, str] | None = None
        self._spoil: Callable[[Protocol, list[bytes]], list[bytes]] = lambda _, sent: sent

    def fail(self, status: int, kind: str = "") -> None:
        """`kind` replaces the usual name of the error for that status."""
        self._failure = status, kind

    def break_streams(self, *, after_output: bool, kind: str = "") -> None:
        """Streams end in an error: half way, or after only the event that opens them."""

        def spoil(protocol: Protocol, sent: list[bytes]) -> list[bytes]:
            kept = len(sent) // 2 if after_output else int(protocol != "gemini")
            return [*sent[:kept], self._stream_error(protocol, kind)]

        self._spoil = spoil

    def cut_streams(self) -> None:
        """Streams stop half way, in a reply that HTTP sees as whole."""
        self._spoil = lambda _, sent: sent[: len(sent) // 2]

    def _reply(self, request: Received) -> list[Step]:
        try:
            require(request.method == "POST", f"no such method: {request.method}", 404)
            opened = self._open(request, _body(request))
            self._check_key(request)
            speaker = _PROTOCOLS[opened.protocol]
            prompt = speaker.read(opened.body)
        except Refused as refusal:
            self.refused.append(str(refusal))
            return self._error(request.protocol, refusal.status, str(refusal), "")
        if self._failure:
            return self._error(opened.protocol, self._failure[0], TROUBLE, self._failure[1])

        answer = model.answer(prompt, writes_cache=opened.protocol != "gemini")
        self.served.append(Served(opened, prompt, answer.usage))
        if not opened.streams:
            return document(200, json.dumps(speaker.whole(answer, opened.body)).encode())
        sent = self._encode(opened.protocol, speaker.events(answer, opened.body))
        return [self.stream_head, *self._spoil(opened.protocol, sent)]

    def _open(self, request: Received, body: Json) -> Opened:
        raise NotImplementedError

    def _check_key(self, request: Received) -> None:
        headers = request.headers
        given = sorted(_KEY_HEADERS & headers.keys())
        is_own = len(given) == 1 and given[0] in self.key_headers
        require(is_own, f"the key must be in one of {self.key_headers}, not {given}", 401)
        expected = f"Bearer {KEY}" if given == ["authorization"] else KEY
        require(headers[given[0]] == expected, f"wrong key in {given[0]}", 401)

    def _encode(self, protocol: Protocol, events: list[Json]) -> list[bytes]:
        sent = [_server_sent(protocol, event) for event in events]
        if protocol == "messages":
            sent.insert(2, _server_sent(protocol, {"type": "ping"}))
        return [*sent, b"data: [DONE]\n\n"] if protocol == "chat" else sent

    def _error(self, protocol: Protocol, status: int, message: str, kind: str) -> list[Step]:
        return document(status, json.dumps(_error_body(protocol, status, message, kind)).encode())

    def _stream_error(self, protocol: Protocol, kind: str) -> bytes:
        error = _error_body(protocol, 529 if protocol == "messages" else 503, TROUBLE, kind)
        return _server_sent(
            protocol, error | ({"type": "error"} if protocol == "responses" else {})
        )


class OpenAi(Host):
    def _open(self, request: Received, body: Json) -> Opened:
        _route(request, "/v1/(chat/completions|responses)")
        return Opened(request.protocol, body, request.streamed)


class Azure(Host):
    key_headers = ("api-key",)

    def _open(self, request: Received, body: Json) -> Opened:
        dated = r"(deployments/([^/]+)/chat/completions|responses)\?api-version=[\w-]+"
        found = _route(request, f"/openai/(?:{dated}|v1/(?:chat/completions|responses))")
        deployment = {"model": unquote(found[2])} if found[2] else {}
        return Opened(request.protocol, body | deployment, request.streamed)


class Anthropic(Host):
    key_headers = ("x-api-key", "authorization")

    def _open(self, request: Received, body: Json) -> Opened:
        _route(request, r"/v1/messages(\?beta=true)?")
        _check_version(request.headers.get("anthropic-version"), "2023-06-01", body)
        return Opened("messages", body, request.streamed, _betas(request))


class Gemini(Host):
    key_headers = ("x-goog-api-key",)

    def _open(self, request: Received, body: Json) -> Opened:
        found = _route(request, f"/v1(?:beta)?/models/([^/:]+){_GEMINI_METHOD}")
        return Opened("gemini", body | {"model": unquote(found[1])}, request.streamed)


class Vertex(Host):
    base = f"/v1{PROJECT}"

    def _open(self, request: Received, body: Json) -> Opened:
        models = f"/v1(?:beta1)?{PROJECT}/publishers/{{}}/models/([^/:]+)"
        if request.protocol == "gemini":
            found = _route(request, models.format("google") + _GEMINI_METHOD)
            require(all("role" in it for it in body.get("contents", [])), "a turn needs a role")
            return Opened("gemini", body | {"model": unquote(found[1])}, request.streamed)
        found = _route(request, models.format("anthropic") + ":(rawPredict|streamRawPredict)")
        streams = found[2] == "streamRawPredict"
        require(body.get("stream", False) == streams, f"stream does not agree with {found[2]}")
        body = _claude_body(body, unquote(found[1]), "vertex-2023-10-16")
        return Opened("messages", body, streams, _betas(request))


class Bedrock(Host):
    stream_head = Head(200, {"content-type": frames.CONTENT_TYPE})

    def corrupt_streams(self) -> None:
        """The middle frame has a bad checksum. All the others follow, to a normal ending."""
        self._spoil = lambda _, sent: [
            frames.with_bad_checksum(frame) if n == len(sent) // 2 else frame
            for n, frame in enumerate(sent)
        ]

    def _check_key(self, request: Received) -> None:
        if not sigv4.key_id(request):
            return super()._check_key(request)
        try:
            sigv4.verify(request)
        except AssertionError as error:
            raise Refused(f"the signature does not match: {error}", 401) from None
        return None

    def _open(self, request: Received, body: Json) -> Opened:
        found = _route(request, "/model/([^/]+)/invoke(-with-response-stream)?")
        for key in ["stream", "cache_control"]:
            require(key not in body, f"{key}: unknown field")
        require(not _betas(request), "betas go in the body, as anthropic_beta")
        betas = body.pop("anthropic_beta", [])
        is_list = isinstance(betas, list) and all(re.fullmatch(r"[\w.-]+", it) for it in betas)
        require(is_list, "anthropic_beta must be a list of names")
        body = _claude_body(body, unquote(found[1]), "bedrock-2023-05-31")
        return Opened("messages", body, bool(found[2]), betas)

    def _encode(self, protocol: Protocol, events: list[Json]) -> list[bytes]:
        usage = events[0]["message"]["usage"] | events[-2]["usage"]
        events[-1]["amazon-bedrock-invocationMetrics"] = {
            "inputTokenCount": usage["input_tokens"],
            "outputTokenCount": usage["output_tokens"],
            "cacheReadInputTokenCount": usage["cache_read_input_tokens"],
            "cacheWriteInputTokenCount": usage["cache_creation_input_tokens"],
        }
        return [frames.chunk(event) for event in events]

    def _error(self, protocol: Protocol, status: int, message: str, kind: str) -> list[Step]:
        kinds = {400: "Validation", 401: "AccessDenied", 404: "ResourceNotFound", 429: "Throttling"}
        kind = kind or kinds.get(status, "ServiceUnavailable") + "Exception"
        # After a colon comes a namespace, which clients ignore.
        headers = {"x-amzn-errortype": f"{kind}:com.amazon.bedrock"}
        body = json.dumps({"message": message}).encode()
        return document(403 if status == 401 else status, body, headers)

    def _stream_error(self, protocol: Protocol, kind: str) -> bytes:
        return frames.exception(kind or "serviceUnavailableException", TROUBLE)


def _body(request: Received) -> Json:
    def unique(pairs: list[tuple[str, object]]) -> Json:
        require(len(dict(pairs)) == len(pairs), f"a key is repeated in {[it for it, _ in pairs]}")
        return dict(pairs)

    require_form(request.headers.get("content-type", ""), "application/json.*", "content-type")
    try:
        return dict(json.loads(request.body, object_pairs_hook=unique))
    except (ValueError, TypeError):
        raise Refused("the body is not a JSON object") from None


def _route(request: Received, pattern: str) -> re.Match[str]:
    if found := re.fullmatch(pattern, request.path):
        return found
    raise Refused(f"no such path: {request.path}", 404)


def _betas(request: Received) -> list[str]:
    return re.findall(r"[^,\s]+", request.headers.get("anthropic-beta", ""))


def _check_version(version: str | None, old: str, body: Json) -> None:
    require(version in (old, messages.NEW_VERSION), f"Anthropic's version cannot be {version}")
    sampling = messages.SAMPLING & body.keys()
    require(version == old or not sampling, f"version {version} has no {sampling}")


def _claude_body(body: Json, name: str, old_version: str) -> Json:
    """At a cloud, the model is in the path and the version in the body."""
    require("model" not in body, "model: unknown field")
    _check_version(body.pop("anthropic_version", None), old_version, body)
    return body | {"model": name}


def _server_sent(protocol: Protocol, event: Json) -> bytes:
    name = f"event: {event['type']}\n" if protocol in ("responses", "messages") else ""
    end = "\r\n\r\n" if protocol == "gemini" else "\n\n"
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}{end}".encode()


def _error_body(protocol: Protocol, status: int, message: str, kind: str) -> Json:
    if protocol == "gemini":
        kinds = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND"}
        kind = kind or (kinds | {429: "RESOURCE_EXHAUSTED"}).get(status, "UNAVAILABLE")
        return {"error": {"code": status, "message": message, "status": kind}}
    if protocol == "messages":
        kinds = {400: "invalid_request", 401: "authentication", 404: "not_found"}
        kind = (
            kind or (kinds | {429: "rate_limit", 529: "overloaded"}).get(status, "api") + "_error"
        )
        return {"type": "error", "error": {"type": kind, "message": message}}
    kind = kind or ("server_error" if status >= 500 else "invalid_request_error")
    code = "rate_limit_exceeded" if status == 429 else None
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}
