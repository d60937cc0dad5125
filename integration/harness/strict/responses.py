"""Responses: what OpenAI takes, and how it answers."""

import json
from collections.abc import Iterator
from itertools import zip_longest

from openai.types.responses import response_create_params as params

from harness.replies import Json
from harness.strict.chat import named_schema, read_call
from harness.strict.model import Answer, Prompt, pieces
from harness.strict.rules import (
    digest,
    images_at,
    require,
    require_form,
    require_own,
    require_range,
    signature,
)
from harness.strict.shapes import require_shape

_ID_PREFIXES = {"message": "msg", "function_call": "fc", "reasoning": "rs"}
_IGNORED = {"ResponseCustomToolCallParam": {"status"}}


def read(body: Json) -> Prompt:
    streams, plain = body.get("stream"), params.ResponseCreateParamsNonStreaming
    require_shape(body, params.ResponseCreateParamsStreaming if streams else plain, _IGNORED)
    require(body.get("model") and body.get("input"), "model and input are required")
    require(not body.get("previous_response_id"), "the previous response was not found")
    require_range(body.get("max_output_tokens"), 16, 128_000, "max_output_tokens")
    require_range(body.get("temperature"), 0, 2, "temperature")

    prompt = Prompt(body["model"], system=body.get("instructions") or "")
    prompt.thinks = (body.get("reasoning") or {}).get("effort") not in (None, "none")
    for tool in body.get("tools", []):
        if tool["type"] == "function":
            prompt.tools[tool["name"]] = named_schema(tool, "parameters")
    if "schema" in (output := body.get("text", {}).get("format", {})):
        prompt.schema = named_schema(output, "schema")

    said = body["input"]
    items: list[Json] = [{"role": "user", "content": said}] if isinstance(said, str) else said
    ids = [item["id"] for item in items if item.get("id")]
    require(len(ids) == len(set(ids)), "two items have the same id")
    for item, following in zip_longest(items, items[1:]):
        kind = item.get("type", "message")
        if "id" in item and kind in _ID_PREFIXES:
            require_form(item["id"], _ID_PREFIXES[kind] + r"_[\w-]{1,60}", f"{kind} id")
        if kind == "reasoning":
            _check_reasoning(item, following or {}, body)
        elif kind == "function_call":
            require_form(item["call_id"], ".{1,64}", "call_id")
            prompt.add_call(read_call(item["call_id"], item))
        elif kind == "function_call_output":
            prompt.add_result(item.get("call_id", ""), json.dumps(item["output"]))
        elif kind == "message":
            _read_message(item, prompt)
    prompt.require_results()
    return prompt


def _check_reasoning(item: Json, following: Json, body: Json) -> None:
    if sealed := item.get("encrypted_content"):
        require_own(sealed, signature("openai", item["id"]), "encrypted_content")
    else:
        require(body.get("store") is not False, f"item {item['id']} was not stored")
        require_own(item["id"], _reasoning_id(item["id"][3:25]), "a reasoning item")
    is_followed = following.get("id") and following.get("role", "assistant") == "assistant"
    require(is_followed, f"reasoning {item['id']} came without its required following item")


def _reasoning_id(answer_id: str) -> str:
    """It can be known again with nothing stored."""
    return f"rs_{answer_id}{digest('openai', answer_id)[:16]}"


def _read_message(item: Json, prompt: Prompt) -> None:
    content = item["content"]
    parts: list[Json] = [{"text": content}] if isinstance(content, str) else content
    text = "".join(part.get("text", "") for part in parts)
    if item["role"] == "assistant":
        is_input = any(part.get("type", "").startswith("input_") for part in parts)
        require(not is_input, "an assistant's content must be output_text or refusal")
        prompt.said += text
    elif item["role"] == "user":
        prompt.require_results()
        prompt.asked += text
        urls = [part["image_url"] for part in parts if part.get("image_url")]
        prompt.images += [image for url in urls for image in images_at(url)]
    else:
        prompt.system += text


def whole(answer: Answer, body: Json) -> Json:
    details = {"reasoning_tokens": answer.thought_tokens}
    return {
        "id": f"resp_{answer.id}",
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "error": None,
        "incomplete_details": None,
        "model": answer.model,
        "output": list(_items(answer, body)),
        "parallel_tool_calls": True,
        "tool_choice": body.get("tool_choice", "auto"),
        "tools": body.get("tools", []),
        "usage": answer.usage.reported("responses") | {"output_tokens_details": details},
    }


def _items(answer: Answer, body: Json) -> Iterator[Json]:
    if answer.thought:
        own_id = _reasoning_id(answer.id)
        item: Json = {"id": own_id, "type": "reasoning", "summary": []}
        if body["reasoning"].get("summary"):
            item["summary"] = [{"type": "summary_text", "text": answer.thought}]
        if "reasoning.encrypted_content" in (body.get("include") or []):
            item["encrypted_content"] = signature("openai", own_id)
        yield item
    text = {"type": "output_text", "text": answer.text, "annotations": [], "logprobs": []}
    message = {"role": "assistant", "status": "completed", "content": [text]}
    yield {"id": f"msg_{answer.id}", "type": "message", **message}
    for call in answer.calls:
        yield {
            "id": f"fc_{call.id}",
            "type": "function_call",
            "status": "completed",
            # The long ones are too long for Chat, and differ only at their ends.
            "call_id": f"call_{'0' * 36 * answer.is_awkward}{call.id}",
            "name": call.name,
            "arguments": json.dumps(call.arguments),
        }


def events(answer: Answer, body: Json) -> list[Json]:
    response = whole(answer, body)
    begun: Json = response | {"status": "in_progress", "output": [], "usage": None}
    steps: list[tuple[str, Json]] = [(it, {"response": begun}) for it in ["created", "in_progress"]]
    for index, item in enumerate(response["output"]):
        blank: Json = {"status": "in_progress", "content": [], "summary": [], "arguments": ""}
        empty = {key: blank.get(key, it) for key, it in item.items() if key != "encrypted_content"}
        place = {"output_index": index}
        steps.append(("output_item.added", place | {"item": empty}))
        steps += [(name, place | {"item_id": item["id"]} | it) for name, it in _filling(item)]
        steps.append(("output_item.done", place | {"item": item}))
    steps.append(("completed", {"response": response}))
    return [
        {"type": f"response.{name}", "sequence_number": number, **fields}
        for number, (name, fields) in enumerate(steps)
    ]


def _filling(item: Json) -> Iterator[tuple[str, Json]]:
    if arguments := item.get("arguments"):
        yield from (("function_call_arguments.delta", {"delta": it}) for it in pieces(arguments))
        yield "function_call_arguments.done", {"name": item["name"], "arguments": arguments}
    for key, part_name, text_name in [
        ("summary", "reasoning_summary_part", "reasoning_summary_text"),
        ("content", "content_part", "output_text"),
    ]:
        for part in item.get(key, []):
            place: Json = {f"{key}_index": 0}
            in_text: Json = place | ({"logprobs": []} if key == "content" else {})
            yield f"{part_name}.added", place | {"part": part | {"text": ""}}
            for piece in pieces(part["text"]):
                yield f"{text_name}.delta", in_text | {"delta": piece}
            yield f"{text_name}.done", in_text | {"text": part["text"]}
            yield f"{part_name}.done", place | {"part": part}
