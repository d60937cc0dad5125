"""Gemini: what Google takes at either host, and how it answers."""

import base64
import json
from enum import Enum
from itertools import groupby

import pydantic
from google.genai import types
from pydantic.alias_generators import to_camel

from harness.replies import Json
from harness.strict.model import Answer, Call, Prompt, pieces
from harness.strict.rules import (
    Refused,
    image_bytes,
    require,
    require_form,
    require_own,
    require_range,
    require_schema,
    signature,
)

_SKIP = b"skip_thought_signature_validator"
# Google takes those words as they are, which reads as base64, and encoded.
_SKIPS = (base64.urlsafe_b64decode(_SKIP), _SKIP)
_PART_DATA = {"text", "inline_data", "file_data", "function_call", "function_response"}
_PART_DATA |= {"executable_code", "code_execution_result", "tool_call", "tool_response"}


class _Request(pydantic.BaseModel, extra="forbid", alias_generator=to_camel, populate_by_name=True):
    """The SDK has a type for each field, but none for the whole."""

    model: str
    contents: list[types.Content]
    system_instruction: types.Content = types.Content()
    generation_config: types.GenerationConfig = types.GenerationConfig()
    tools: list[types.Tool] = []
    tool_config: types.ToolConfig | None = None
    safety_settings: list[types.SafetySetting] = []
    service_tier: types.ServiceTier | None = None


def read(body: Json) -> Prompt:
    try:
        request = _Request.model_validate_json(json.dumps(body))
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        raise Refused(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
    _check_values(request)

    config = request.generation_config
    require_range(config.temperature, 0, 2, "temperature")
    require_range(config.max_output_tokens, 1, 65_536, "maxOutputTokens")
    prompt = Prompt(request.model, system=_text(request.system_instruction.parts or []))
    if thinking := config.thinking_config:
        has_both = thinking.thinking_level and thinking.thinking_budget is not None
        require(not has_both, "thinkingLevel cannot go with thinkingBudget")
        prompt.thinks = thinking.thinking_budget != 0
    prompt.schema = _schema(config.response_schema, config.response_json_schema)
    is_json = config.response_mime_type == "application/json"
    require(is_json or not prompt.schema, "a schema needs responseMimeType application/json")
    for function in (it for tool in request.tools for it in tool.function_declarations or []):
        require_form(name := function.name or "", r"[a-zA-Z_][\w.:-]{0,127}", "function name")
        prompt.tools[name] = _schema(function.parameters, function.parameters_json_schema) or {}
    _read_contents(request.contents, prompt)
    return prompt


def _check_values(value: object) -> None:
    """What the SDK's types let through, and Google does not."""
    if isinstance(value, Enum):
        require(value.name in type(value).__members__, f"unknown value {value.value!r}")
    elif isinstance(value, types.Schema):
        require(value.additional_properties is None, "unknown name additionalProperties")
    elif isinstance(value, types.Part):
        data = [name for name in _PART_DATA if getattr(value, name) is not None]
        require(len(data) == 1, f"a part must have one kind of data, not {data}")
    if isinstance(value, pydantic.BaseModel):
        value = vars(value)
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            _check_values(inner)


def _schema(own: types.Schema | None, standard: Json | None) -> Json | None:
    require(not (own and standard), "a schema cannot be given in both forms")
    require_schema(standard or {})
    return own.model_dump(mode="json", exclude_none=True) if own else standard


def _text(parts: list[types.Part]) -> str:
    return "".join(part.text or "" for part in parts if not part.thought)


def _read_contents(contents: list[types.Content], prompt: Prompt) -> None:
    require(contents and contents[-1].role != "model", "the last turn must be the user's")
    unsigned = []
    for role, group in groupby(contents, lambda content: content.role or "user"):
        require_form(role, "user|model", "role")
        turns = [content.parts or [] for content in group]
        if role == "model":
            # The SDK keeps each chunk of a stream as a turn of its own.
            unsigned += _read_model([part for parts in turns for part in parts], prompt)
            continue
        for parts in turns:
            require(parts, "contents.parts must not be empty")
            if prompt.unanswered or any(part.function_response for part in parts):
                _read_results(parts, prompt)
                continue
            unsigned = []
            require(any(part.text != "" for part in parts), "a user's text must not be empty")
            prompt.asked += _text(parts)
            for blob in (part.inline_data for part in parts if part.inline_data):
                prompt.images.append(image_bytes(blob.mime_type, blob.data or b""))
    require(not unsigned, f"the calls {unsigned} of the current turn lack a thoughtSignature")


def _read_model(parts: list[types.Part], prompt: Prompt) -> list[str]:
    """Returns the name of the first call, if that has no signature."""
    prompt.said += _text(parts)
    unsigned = []
    for part in parts:
        require(not part.function_response, "a functionResponse belongs in a user turn")
        call = None
        if function := part.function_call:
            call = Call(function.id or "", function.name or "", function.args or {})
            if not prompt.unanswered and not part.thought_signature:
                unsigned.append(call.name)
            prompt.add_call(call)
        if (given := part.thought_signature) and given not in _SKIPS:
            require_own(base64.b64encode(given).decode(), _signature(call), "a thoughtSignature")
    return unsigned


def _read_results(parts: list[types.Part], prompt: Prompt) -> None:
    calls = prompt.unanswered
    results = [part.function_response for part in parts if part.function_response]
    require(len(results) == len(calls), f"{len(calls)} calls got {len(results)} results")
    require(len(results) == len(parts), "a turn of results must hold nothing else")
    for call, result in zip(calls, results, strict=True):
        require(result.name == call.name, f"the result of {call.name} is named {result.name}")
        require(result.id in (None, call.id), f"the result {result.id!r} matches no call")
        require(result.response is not None, "functionResponse.response is required")
        call.result = json.dumps(result.response)


def _signature(call: Call | None) -> str:
    return signature("google", call and (call.name, sorted(call.arguments.items())))


def whole(answer: Answer, body: Json) -> Json:
    parts = [*_thoughts(answer, body), {"text": answer.text}, *_calls(answer)]
    if not answer.calls:
        parts[-1] |= {"thoughtSignature": _signature(None)}
    return _chunk(answer, parts, finishReason="STOP")


def events(answer: Answer, body: Json) -> list[Json]:
    chunks = [[part] for part in _thoughts(answer, body)]
    chunks += [[{"text": piece}] for piece in pieces(answer.text)]
    calls = _calls(answer)
    chunks += [[call] for call in calls] if answer.is_awkward or not calls else [calls]
    # The reason comes after the calls, in a chunk that says nothing of them.
    last = {"text": ""} | ({} if calls else {"thoughtSignature": _signature(None)})
    prompt = answer.usage.reported("gemini")["promptTokenCount"]
    so_far = {"usageMetadata": {"promptTokenCount": prompt, "totalTokenCount": prompt}}
    early = [_chunk(answer, parts) | so_far for parts in chunks]
    return [*early, _chunk(answer, [last], finishReason="STOP")]


def _thoughts(answer: Answer, body: Json) -> list[Json]:
    config = _Request.model_validate_json(json.dumps(body)).generation_config.thinking_config
    is_shown = answer.thought and config and config.include_thoughts
    return [{"text": answer.thought, "thought": True}] if is_shown else []


def _calls(answer: Answer) -> list[Json]:
    parts: list[Json] = []
    for call in answer.calls:
        # Without ids, only their order tells two calls of one function apart.
        own_id = {} if answer.is_awkward else {"id": call.id[:8]}
        parts.append({"functionCall": {"name": call.name, "args": call.arguments, **own_id}})
    if parts:
        parts[0]["thoughtSignature"] = _signature(answer.calls[0])
    return parts


def _chunk(answer: Answer, parts: list[Json], **fields: str) -> Json:
    usage = answer.usage.reported("gemini")
    if answer.thought:
        usage["candidatesTokenCount"] -= answer.thought_tokens
        usage["thoughtsTokenCount"] = answer.thought_tokens
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "index": 0, **fields}],
        "usageMetadata": usage,
        "modelVersion": answer.model,
        "responseId": answer.id,
    }
