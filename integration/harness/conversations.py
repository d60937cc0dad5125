"""Agents' conversations, and hosts that keep what a real one keeps between turns."""

import json
from collections.abc import Iterator
from itertools import count
from typing import Any

from harness import replies
from harness.apis import Api, Request
from harness.replies import Json, Usage
from harness.scripts import EVENT_STREAM, Received, Step, document, fail

SYSTEM = "Follow the house rules. " * 400


def turn(api: Api, name: str, number: int, *, system: str = SYSTEM, **options: Any) -> Request:
    """The request of a conversation that has had `number` answers. It is labelled `name`."""
    texts = [f"Task {name}. " + "Read this. " * 100]
    for step in range(number):
        texts += [f"Answer {step}.", f"Result {step}. " * 50]
    request = api(name, **options)
    if api.protocol == "gemini":
        said = [
            {"role": ["user", "model"][n % 2], "parts": [{"text": it}]}
            for n, it in enumerate(texts)
        ]
        return request.with_fields(systemInstruction={"parts": [{"text": system}]}, contents=said)
    turns = [{"role": ["user", "assistant"][n % 2], "content": it} for n, it in enumerate(texts)]
    if api.protocol == "responses":
        return request.with_fields(instructions=system, input=turns)
    if api.protocol == "messages":
        return request.with_fields(
            system=system, messages=turns, cache_control={"type": "ephemeral"}
        )
    return request.with_fields(messages=[{"role": "system", "content": system}, *turns])


def _json(body: Json) -> list[Step]:
    return document(200, json.dumps(body).encode())


def thinking_host(request: Received) -> list[Step]:
    """Speaks Messages. It signs its thinking and calls a tool, and takes only its model's own."""
    model, said = request.json["model"], request.json["messages"]
    blocks = [block for it in said if it["role"] == "assistant" for block in it["content"]]
    if any(
        not it["signature"].startswith(f"{model}-") for it in blocks if it["type"] == "thinking"
    ):
        return fail(400)(request)
    signature = f"{model}-{said[0]['content']}-{len(said)}"
    content: list[Json] = [
        {"type": "thinking", "thinking": "Hm.", "signature": signature},
        {"type": "tool_use", "id": f"call{len(said)}", "name": "run", "input": {}},
    ]
    message = replies.whole("messages", Usage()) | {"content": content, "stop_reason": "tool_use"}
    if not request.streamed:
        return _json(message)
    sealed = {"type": "signature_delta", "signature": signature}
    return [
        EVENT_STREAM,
        replies.named("message_start", message=message | {"content": [], "stop_reason": None}),
        replies.named("content_block_start", index=0, content_block=content[0] | {"signature": ""}),
        replies.named("content_block_delta", index=0, delta=sealed),
        replies.named("content_block_stop", index=0),
        replies.named("content_block_start", index=1, content_block=content[1]),
        replies.named("content_block_stop", index=1),
        replies.named(
            "message_delta", delta={"stop_reason": "tool_use"}, usage={"output_tokens": 3}
        ),
        replies.named("message_stop"),
    ]


class StoringHost:
    """Speaks Responses. It knows only the responses that it has made itself."""

    def __init__(self, name: str) -> None:
        self._ids: Iterator[str] = (f"resp_{name}{number}" for number in count())
        self.made: set[str] = set()
        self.strangers = 0

    def __call__(self, request: Received) -> list[Step]:
        is_new = request.path.endswith("/responses")
        asked = request.json.get("previous_response_id") if is_new else request.path.split("/")[3]
        if asked and asked not in self.made:
            self.strangers += 1
            return fail(400 if is_new else 404)(request)
        self.made.add(own := next(self._ids) if is_new else asked)
        response = replies.whole("responses", Usage()) | {"id": own, "object": "response"}
        if not request.streamed:
            return _json(response)
        created = replies.named(
            "response.created", response=response | {"output": [], "usage": None}
        )
        return [EVENT_STREAM, created, replies.named("response.completed", response=response)]
