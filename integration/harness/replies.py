"""What a provider says in each protocol, whole or as server-sent events."""

import json
from dataclasses import dataclass
from typing import Any

from harness.apis import Protocol

Json = dict[str, Any]

WORDS = ["Hello", " from", " upstream"]
TEXT = "".join(WORDS)
VECTOR = [0.25, -0.5, 1.0]


@dataclass(frozen=True)
class Usage:
    """Token counts that do not overlap. Each protocol reports them in its own way."""

    input: int = 11
    cache_read: int = 0
    cache_write: int = 0
    output: int = 3

    def reported(self, protocol: Protocol) -> Json:
        prompt = self.input + self.cache_read + self.cache_write
        total = prompt + self.output
        cache = {"cached_tokens": self.cache_read, "cache_write_tokens": self.cache_write}
        match protocol:
            case "chat":
                return {
                    "prompt_tokens": prompt,
                    "prompt_tokens_details": cache,
                    "completion_tokens": self.output,
                    "total_tokens": total,
                }
            case "responses":
                return {
                    "input_tokens": prompt,
                    "input_tokens_details": cache,
                    "output_tokens": self.output,
                    "total_tokens": total,
                }
            case "embeddings":
                return {"prompt_tokens": prompt, "total_tokens": prompt}
            case "messages":
                return {
                    "input_tokens": self.input,
                    "cache_read_input_tokens": self.cache_read,
                    "cache_creation_input_tokens": self.cache_write,
                    "output_tokens": self.output,
                }
            case "gemini":
                return {
                    "promptTokenCount": prompt,
                    "cachedContentTokenCount": self.cache_read,
                    "candidatesTokenCount": self.output,
                    "totalTokenCount": total,
                }


NO_TOKENS = Usage(0, 0, 0, 0)


@dataclass(frozen=True)
class Stream:
    opening: list[bytes]
    output: list[bytes]
    closing: list[bytes]

    @property
    def events(self) -> list[bytes]:
        return self.opening + self.output + self.closing

    @property
    def body(self) -> bytes:
        return b"".join(self.events)


def whole(protocol: Protocol, usage: Usage) -> Json:
    reported = usage.reported(protocol)
    match protocol:
        case "chat":
            message = {"role": "assistant", "content": TEXT}
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            return {"id": "c1", "object": "chat.completion", "choices": [choice], "usage": reported}
        case "responses":
            content = [{"type": "output_text", "text": TEXT, "annotations": []}]
            item = {"id": "m1", "type": "message", "role": "assistant", "content": content}
            return {"id": "r1", "status": "completed", "output": [item], "usage": reported}
        case "embeddings":
            return {
                "object": "list",
                "data": [{"index": 0, "embedding": VECTOR}],
                "usage": reported,
            }
        case "messages":
            return {
                "id": "m1",
                "type": "message",
                "role": "assistant",
                "content": [{"type": "text", "text": TEXT}],
                "stop_reason": "end_turn",
                "usage": reported,
            }
        case "gemini":
            return _candidate(TEXT, finishReason="STOP") | {"usageMetadata": reported}


def stream(protocol: Protocol, usage: Usage, *, include_usage: bool = True) -> Stream:
    """`include_usage` matters only to Chat, which reports usage only when asked."""
    match protocol:
        case "chat":
            return _chat_stream(usage, include_usage)
        case "responses":
            return _responses_stream(usage)
        case "messages":
            return _messages_stream(usage)
        case "gemini":
            return _gemini_stream(usage)
        case "embeddings":
            raise ValueError("embeddings are never streamed")


def error_event(protocol: Protocol) -> bytes:
    """How a provider fails after it has already said 200."""
    match protocol:
        case "responses":
            error = {"code": "server_error", "message": "Try again."}
            return named("response.failed", response={"status": "failed", "error": error})
        case "messages":
            return named("error", error={"type": "overloaded_error", "message": "Try again."})
        case "gemini":
            status = {"code": 503, "message": "Try again.", "status": "UNAVAILABLE"}
            return _data({"error": status}, "\r\n")
        case _:
            return _data({"error": {"type": "server_error", "message": "Try again."}})


def _chat_stream(usage: Usage, include_usage: bool) -> Stream:
    def chunk(**fields: Any) -> bytes:
        return _data({"id": "c1", "object": "chat.completion.chunk", **fields})

    def delta(finish_reason: str | None = None, **fields: str) -> bytes:
        return chunk(choices=[{"index": 0, "delta": fields, "finish_reason": finish_reason}])

    report = [chunk(choices=[], usage=usage.reported("chat"))] if include_usage else []
    return Stream(
        [delta(role="assistant", content="")],
        [delta(content=word) for word in WORDS],
        [delta("stop"), *report, b"data: [DONE]\n\n"],
    )


def _responses_stream(usage: Usage) -> Stream:
    created: Json = {"id": "r1", "status": "in_progress", "output": [], "usage": None}
    return Stream(
        [named("response.created", response=created)],
        [named("response.output_text.delta", item_id="m1", delta=word) for word in WORDS],
        [named("response.completed", response=whole("responses", usage))],
    )


def _messages_stream(usage: Usage) -> Stream:
    so_far = usage.reported("messages") | {"output_tokens": 1}
    started: Json = dict(whole("messages", usage), content=[], stop_reason=None, usage=so_far)
    return Stream(
        [
            named("message_start", message=started),
            named("ping"),
            named("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        ],
        [
            named("content_block_delta", index=0, delta={"type": "text_delta", "text": word})
            for word in WORDS
        ],
        [
            named("content_block_stop", index=0),
            named(
                "message_delta",
                delta={"stop_reason": "end_turn"},
                usage={"output_tokens": usage.output},
            ),
            named("message_stop"),
        ],
    )


def _gemini_stream(usage: Usage) -> Stream:
    last = _candidate("", finishReason="STOP") | {"usageMetadata": usage.reported("gemini")}
    return Stream([], [_data(_candidate(word), "\r\n") for word in WORDS], [_data(last, "\r\n")])


def _candidate(text: str, **fields: str) -> Json:
    return {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, **fields}]}


def _data(payload: Json, newline: str = "\n") -> bytes:
    return f"data: {json.dumps(payload)}{newline}{newline}".encode()


def named(name: str, **fields: Any) -> bytes:
    return f"event: {name}\n".encode() + _data({"type": name, **fields})
