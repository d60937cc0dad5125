"""Chat Completions: what OpenAI takes, and how it answers."""

import json
import re
from itertools import zip_longest
from typing import Any

from openai.types.chat import completion_create_params as params

from harness.replies import Json
from harness.strict.model import Answer, Call, Prompt, pieces
from harness.strict.rules import (
    Refused,
    images_at,
    require,
    require_form,
    require_range,
    require_schema,
)
from harness.strict.shapes import require_shape

_NAME = r"[a-zA-Z0-9_-]{1,64}"
# OpenAI ignores these. Most are sent back with a reply, as its own SDK does.
_IGNORED = {
    "ChatCompletionAssistantMessageParam": {"annotations", "parsed", "reasoning_signature"},
    "ChatCompletionMessageFunctionToolCallParam": {"index"},
    "ChatCompletionContentPartTextParam": {"cache_control"},
    "Function": {"parsed_arguments"},
}


def read(body: Json) -> Prompt:
    streams = body.get("stream")
    plain = params.CompletionCreateParamsNonStreaming
    require_shape(body, params.CompletionCreateParamsStreaming if streams else plain, _IGNORED)
    require(streams or not body.get("stream_options"), "stream_options needs stream")
    if re.match(r"gpt-5|o\d", body["model"]):
        require("max_tokens" not in body, "max_tokens is unsupported: use max_completion_tokens")
    require_range(body.get("temperature"), 0, 2, "temperature")
    require(isinstance(stop := body.get("stop") or [], str) or len(stop) <= 4, "stop: at most 4")
    require(body["messages"] and body.get("tools") != [], "messages and tools cannot be empty")
    for key in ["tool_choice", "parallel_tool_calls"]:
        require(key not in body or "tools" in body, f"{key} needs tools")

    prompt = Prompt(body["model"], thinks=body.get("reasoning_effort") not in (None, "none"))
    for tool in body.get("tools", []):
        if function := tool.get("function"):
            prompt.tools[function["name"]] = named_schema(function, "parameters")
    if output := body.get("response_format", {}).get("json_schema"):
        prompt.schema = named_schema(output, "schema")
    for message in body["messages"]:
        _read_message(message, prompt)
    prompt.require_results()
    return prompt


def named_schema(holder: Json, key: str) -> Json:
    require_form(holder["name"], _NAME, "name")
    schema: Json = holder.get(key) or {}
    require_schema(schema, "openai" if holder.get("strict") else "lax")
    return schema


def read_call(call_id: str, function: Json) -> Call:
    require_form(function["name"], _NAME, "name")
    try:
        return Call(call_id, function["name"], dict(json.loads(function["arguments"])))
    except (ValueError, TypeError):
        raise Refused(f"the arguments of {call_id!r} are not a JSON object") from None


def _read_message(message: Json, prompt: Prompt) -> None:
    content = message.get("content")
    require(content != [], "content cannot be an empty array")
    parts: list[Json] = [{"text": content}] if isinstance(content, str) else content or []
    text = "".join(part.get("text", "") for part in parts)
    if message["role"] == "tool":
        prompt.add_result(message["tool_call_id"], text)
        return
    prompt.require_results()
    if message["role"] == "assistant":
        require(message.get("tool_calls") != [], "tool_calls cannot be an empty array")
        require(parts or message.get("tool_calls"), "an assistant needs content or tool_calls")
        prompt.said += text
        for call in message.get("tool_calls", []):
            # The servers of open models, named as in `maker/model`, make and take longer ids.
            require_form(call["id"], ".+" if "/" in prompt.model else ".{1,40}", "call id")
            prompt.add_call(read_call(call["id"], call["function"]))
    elif message["role"] == "user":
        prompt.asked += text
        urls = [part["image_url"]["url"] for part in parts if "image_url" in part]
        prompt.images += [image for url in urls for image in images_at(url)]
    else:
        prompt.system += text


def whole(answer: Answer, body: Json) -> Json:
    message: Json = {"role": "assistant", "content": answer.text, "refusal": None}
    message |= {"annotations": []} | ({"tool_calls": _calls(answer)} if answer.calls else {})
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _reason(answer)}
    return _head(answer, "chat.completion") | {"choices": [choice], "usage": _usage(answer)}


def events(answer: Answer, body: Json) -> list[Json]:
    counts = (body.get("stream_options") or {}).get("include_usage")
    head = _head(answer, "chat.completion.chunk") | ({"usage": None} if counts else {})

    def chunk(reason: str | None = None, **delta: Any) -> Json:
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    calls = []
    for index, call in enumerate(_calls(answer)):
        opening = call | {"function": call["function"] | {"arguments": ""}}
        rest = [{"function": {"arguments": it}} for it in pieces(call["function"]["arguments"])]
        calls.append([chunk(tool_calls=[{"index": index} | it]) for it in [opening, *rest]])
    # The fragments of parallel calls may take turns. With strict tools, OpenAI's SDK fails on that.
    is_strict = any(tool.get("function", {}).get("strict") for tool in body.get("tools", []))
    groups = zip_longest(*calls) if answer.is_awkward and not is_strict else calls
    return [
        chunk(role="assistant", content="", refusal=None),
        *[chunk(content=piece) for piece in pieces(answer.text)],
        *[event for group in groups for event in group if event],
        chunk(_reason(answer)),
        *([head | {"choices": [], "usage": _usage(answer)}] if counts else []),
    ]


def _head(answer: Answer, kind: str) -> Json:
    return {"id": f"chatcmpl-{answer.id}", "object": kind, "created": 1, "model": answer.model}


def _calls(answer: Answer) -> list[Json]:
    # Some servers of this protocol make ids with characters that Claude refuses.
    prefix = "functions.call:" if answer.is_awkward else "call_"
    return [
        {
            "id": prefix + call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
        }
        for call in answer.calls
    ]


def _reason(answer: Answer) -> str:
    return "tool_calls" if answer.calls else "stop"


def _usage(answer: Answer) -> Json:
    details = {"reasoning_tokens": answer.thought_tokens}
    return answer.usage.reported("chat") | {"completion_tokens_details": details}
