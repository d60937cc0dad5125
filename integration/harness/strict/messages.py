"""Messages: what Claude takes at any host, and how it answers."""

import json
from collections.abc import Iterator
from itertools import groupby

from anthropic.types import message_create_params as params

from harness.replies import Json
from harness.strict.model import Answer, Call, Prompt, pieces
from harness.strict.rules import (
    image_bytes,
    require,
    require_form,
    require_own,
    require_range,
    require_schema,
    signature,
)
from harness.strict.shapes import require_shape

NEW_VERSION = "2026-10-21"
# Only the versions before that take these.
SAMPLING = {"temperature", "top_p", "top_k"}
_THINKING = ("thinking", "redacted_thinking")


def read(body: Json) -> Prompt:
    plain = params.MessageCreateParamsNonStreaming
    shape = params.MessageCreateParamsStreaming if body.get("stream") else plain
    require_shape(body, shape, {shape.__name__: SAMPLING})
    require_range(body["max_tokens"], 0, 64_000, "max_tokens")
    require_range(body.get("temperature"), 0, 1, "temperature")
    require("tool_choice" not in body or body.get("tools"), "tool_choice needs tools")
    require(json.dumps(body).count('"cache_control": {') <= 4, "at most 4 cache_control marks")

    prompt = Prompt(body["model"], system=_text(_blocks(body.get("system") or [])))
    prompt.thinks = body.get("thinking", {}).get("type") in ("enabled", "adaptive")
    for tool in body.get("tools", []):
        if schema := tool.get("input_schema"):
            require_form(tool["name"], r"[a-zA-Z0-9_-]{1,128}", "tool name")
            require(schema.get("type") == "object", "input_schema.type must be object")
            require_schema(schema, "claude" if tool.get("strict") else "lax")
            prompt.tools[tool["name"]] = schema
    if output := body.get("output_config", {}).get("format"):
        require_schema(output["schema"], "claude")
        prompt.schema = output["schema"]

    said = body["messages"]
    require(said and said[0]["role"] == "user", "the first message must be the user's")
    require(said[-1]["role"] != "assistant", "no prefill: the last message must be the user's")
    for message in said:
        _read_message(message["role"], _blocks(message["content"]), prompt)
    if body.get("thinking", {}).get("type") == "enabled":
        _check_budget(body)
    return prompt


def _blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(blocks: list[Json]) -> str:
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    require(all(text.strip() for text in texts), "text blocks must not be empty or blank")
    return "".join(texts)


def _read_message(role: str, blocks: list[Json], prompt: Prompt) -> None:
    require(blocks, "a message must have content")
    for block in blocks:
        if block["type"] == "tool_result":
            require(role == "user", "tool_result belongs in a user message")
            prompt.add_result(block["tool_use_id"], _text(_blocks(block.get("content") or [])))
        elif role != "assistant":
            prompt.require_results()
            require(block["type"] not in ("tool_use", *_THINKING), f"a user's {block['type']}")
    prompt.require_results()

    for block in blocks:
        if block["type"] == "tool_use":
            require_form(block["id"], r"[a-zA-Z0-9_-]+", "tool_use.id")
            prompt.add_call(Call(block["id"], block["name"], block["input"]))
        elif block["type"] in _THINKING:
            given = block["signature" if "signature" in block else "data"]
            require_own(given, signature("anthropic", block.get("thinking")), "a signature")
        elif block["type"] == "image" and "data" in (source := block["source"]):
            prompt.images.append(image_bytes(source["media_type"], source["data"]))
    if role == "assistant":
        prompt.said += _text(blocks)
    elif role == "user":
        prompt.asked += _text(blocks)
    else:
        prompt.system += _text(blocks)


def _check_budget(body: Json) -> None:
    require_range(body["thinking"]["budget_tokens"], 1024, body["max_tokens"] - 1, "budget_tokens")
    require(body.get("temperature", 1) == 1, "temperature must be 1 with thinking")
    is_forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
    require(not is_forced, "thinking cannot go with a forced tool")
    # A whole tool loop is one turn of the assistant's, and it is the turn that must open so.
    opener = None
    for role, group in groupby(body["messages"], lambda message: message["role"]):
        kinds = [block["type"] for message in group for block in _blocks(message["content"])]
        if role == "assistant":
            opener = opener or kinds[0]
        elif role == "user" and "tool_result" not in kinds:
            opener = None
    require(opener in (None, *_THINKING), f"the tool turn must start with thinking, not {opener}")


def whole(answer: Answer, body: Json) -> Json:
    content: list[Json] = [{"type": "text", "text": answer.text}]
    if answer.thought:
        # A model may show none of its thinking, and the block is still needed.
        shown = "" if answer.is_awkward else answer.thought
        sealed = signature("anthropic", shown)
        content.insert(0, {"type": "thinking", "thinking": shown, "signature": sealed})
    for call in answer.calls:
        use = {"id": f"toolu_{call.id}", "name": call.name, "input": call.arguments}
        content.append({"type": "tool_use", **use})
    return {
        "id": f"msg_{answer.id}",
        "type": "message",
        "role": "assistant",
        "model": answer.model,
        "content": content,
        "stop_reason": "tool_use" if answer.calls else "end_turn",
        "stop_sequence": None,
        "usage": answer.usage.reported("messages"),
    }


def events(answer: Answer, body: Json) -> list[Json]:
    message = whole(answer, body)
    usage = message["usage"] | {"output_tokens": 1}
    begun: Json = message | {"content": [], "stop_reason": None, "usage": usage}
    sent: list[Json] = [{"type": "message_start", "message": begun}]
    for index, block in enumerate(message["content"]):
        blank = {"text": "", "thinking": "", "signature": "", "input": {}}
        empty = {key: blank.get(key, it) for key, it in block.items()}
        sent.append({"type": "content_block_start", "index": index, "content_block": empty})
        for delta in _deltas(block):
            sent.append({"type": "content_block_delta", "index": index, "delta": delta})
        sent.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    usage = {"output_tokens": answer.usage.output}
    return [
        *sent,
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def _deltas(block: Json) -> Iterator[Json]:
    kind = block["type"]
    if kind == "tool_use":
        # A call with no arguments has only the empty fragment.
        for piece in ["", *pieces(json.dumps(block["input"]) if block["input"] else "")]:
            yield {"type": "input_json_delta", "partial_json": piece}
        return
    yield from ({"type": f"{kind}_delta", kind: piece} for piece in pieces(block[kind]))
    if kind == "thinking":
        yield {"type": "signature_delta", "signature": block["signature"]}
