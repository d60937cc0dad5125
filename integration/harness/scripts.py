"""Scripts for the mock provider. A script turns a request into the steps of its reply."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from harness import replies
from harness.apis import LABEL_HEADER, Protocol
from harness.replies import Usage


@dataclass(frozen=True)
class Received:
    """A request as it reached the provider."""

    method: str
    path: str
    headers: dict[str, str]
    body: bytes
    server_name: str | None

    @property
    def label(self) -> str:
        return self.headers.get(LABEL_HEADER, "")

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def protocol(self) -> Protocol:
        endings: dict[str, Protocol] = {
            "/responses": "responses",
            "/embeddings": "embeddings",
            "/messages": "messages",
            "predict": "messages",
            "generatecontent": "gemini",
        }
        path = self.path.partition("?")[0].lower()
        return next((kind for ending, kind in endings.items() if path.endswith(ending)), "chat")

    @property
    def streamed(self) -> bool:
        is_by_path = ":stream" in self.path or self.path.endswith("-response-stream")
        return is_by_path or bool(self.body and self.json.get("stream"))


@dataclass(frozen=True)
class Head:
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Pause:
    seconds: float


class Signal(Enum):
    HOLD = auto()  # until the test releases the request, or Envoy hangs up
    RESET = auto()


HOLD, RESET = Signal.HOLD, Signal.RESET
EVENT_STREAM = Head(200, {"content-type": "text/event-stream"})

Step = Head | bytes | Pause | Signal
Script = Callable[[Received], list[Step]]


def play(*steps: Step) -> Script:
    return lambda _: list(steps)


def document(status: int, body: bytes, headers: dict[str, str] | None = None) -> list[Step]:
    framing = {"content-type": "application/json", "content-length": str(len(body))}
    return [Head(status, framing | (headers or {})), body]


def in_pieces(body: bytes, size: int) -> list[Step]:
    """The pauses keep Envoy from joining the pieces in one read."""
    pieces = (body[start : start + size] for start in range(0, len(body), size))
    return [step for piece in pieces for step in (Pause(0.001), piece)]


def answer(usage: Usage) -> Script:
    def script(request: Received) -> list[Step]:
        if request.streamed:
            return [EVENT_STREAM, *_stream(request, usage).events]
        return document(200, json.dumps(replies.whole(request.protocol, usage)).encode())

    return script


ok = answer(Usage())


def fail(status: int, headers: dict[str, str] | None = None) -> Script:
    error = {"error": {"type": "provider_error", "message": f"The provider says {status}."}}
    return play(*document(status, json.dumps(error).encode(), headers))


def held(then: Script = ok) -> Script:
    return lambda request: [HOLD, *then(request)]


def mid_stream(*steps: Step) -> Script:
    """A good stream, with `steps` after its first word."""

    def script(request: Received) -> list[Step]:
        stream = _stream(request, Usage())
        first, *rest = stream.output
        return [EVENT_STREAM, *stream.opening, first, *steps, *rest, *stream.closing]

    return script


def before_output(*steps: Step) -> Script:
    """A good stream, with `steps` between its openers and its first word."""

    def script(request: Received) -> list[Step]:
        stream = _stream(request, Usage())
        return [EVENT_STREAM, *stream.opening, *steps, *stream.output, *stream.closing]

    return script


def unfinished(words: int, *steps: Step) -> Script:
    """A stream that ends after so many words and `steps`, with no closing events."""

    def script(request: Received) -> list[Step]:
        stream = _stream(request, Usage())
        return [EVENT_STREAM, *stream.opening, *stream.output[:words], *steps]

    return script


def at_first(times: int, failure: Script) -> Script:
    """Plays `failure` so many times for each label, and then answers."""
    tries: Counter[str] = Counter()

    def script(request: Received) -> list[Step]:
        tries[request.label] += 1
        return (failure if tries[request.label] <= times else ok)(request)

    return script


def error_inside_200(request: Received) -> list[Step]:
    opening = _stream(request, Usage()).opening
    return [EVENT_STREAM, *opening, replies.error_event(request.protocol)]


def _stream(request: Received, usage: Usage) -> replies.Stream:
    asked = request.json.get("stream_options", {}).get("include_usage", False)
    return replies.stream(request.protocol, usage, include_usage=asked)
