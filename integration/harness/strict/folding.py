"""What a reply says, in no protocol's terms. It is read here with no help from the gate."""

import json
from dataclasses import dataclass, field

from harness.apis import Protocol
from harness.replies import Json

_STOPS = {
    "finished": ["stop", "end_turn", "stop_sequence", "completed", "tool_calls", "tool_use"],
    "cap": ["length", "max_tokens", "incomplete"],
}


@dataclass
class Said:
    text: str = ""
    # The name and the arguments of each, by its place.
    calls: dict[int, list[str]] = field(default_factory=dict)
    reason: str = ""
    usage: Json = field(default_factory=dict)

    def add_call(self, name: str, arguments: str) -> None:
        self.calls[len(self.calls)] = [name, arguments]


@dataclass(frozen=True)
class Folded:
    text: str
    calls: list[tuple[str, Json]]
    stop: str
    # The whole prompt, the part of it that was read from the cache, and the output.
    tokens: tuple[int, int, int]


def fold(protocol: Protocol, events: list[Json]) -> Folded:
    """A plain reply is one event."""
    said = Said()
    for event in events:
        {"chat": _chat, "responses": _responses, "messages": _messages, "gemini": _gemini}[
            protocol
        ](event, said)
    calls = [(name, json.loads(arguments or "{}")) for name, arguments in said.calls.values()]
    stop = next((name for name, known in _STOPS.items() if said.reason.lower() in known), "none")
    return Folded(said.text, calls, stop, _tokens(protocol, said.usage))


def events_in(body: bytes) -> list[Json]:
    if body.startswith(b"{"):
        return [json.loads(body)]
    return [json.loads(line[6:]) for line in body.split(b"\n") if line.startswith(b"data: {")]


def _chat(event: Json, said: Said) -> None:
    said.usage = event.get("usage") or said.usage
    for choice in event["choices"][:1]:
        message = choice.get("message") or choice["delta"]
        said.text += message.get("content") or ""
        said.reason = choice.get("finish_reason") or said.reason
        for place, call in enumerate(message.get("tool_calls") or []):
            known = said.calls.setdefault(call.get("index", place), ["", ""])
            known[0] = call["function"].get("name") or known[0]
            known[1] += call["function"].get("arguments") or ""


def _responses(event: Json, said: Said) -> None:
    response = event.get("response", event)
    if response.get("status") not in ("completed", "incomplete"):
        return
    said.reason, said.usage = response["status"], response["usage"] or {}
    for item in response["output"]:
        if item["type"] == "message":
            said.text += "".join(part["text"] for part in item["content"])
        elif item["type"] == "function_call":
            said.add_call(item["name"], item["arguments"])


def _messages(event: Json, said: Said) -> None:
    event = event.get("message", event)
    delta = event.get("delta", {})
    said.usage |= {name: it for name, it in event.get("usage", {}).items() if it is not None}
    said.reason = event.get("stop_reason") or delta.get("stop_reason") or said.reason
    for block in [*event.get("content", []), event.get("content_block", {}), delta]:
        said.text += block.get("text", "")
        if block.get("type") == "tool_use":
            said.add_call(block["name"], json.dumps(block["input"]) if block["input"] else "")
        elif "partial_json" in block:
            said.calls[len(said.calls) - 1][1] += block["partial_json"]


def _gemini(event: Json, said: Said) -> None:
    said.usage = event.get("usageMetadata") or said.usage
    for candidate in event.get("candidates", [])[:1]:
        said.reason = candidate.get("finishReason") or said.reason
        for part in candidate.get("content", {}).get("parts", []):
            said.text += "" if part.get("thought") else part.get("text", "")
            if call := part.get("functionCall"):
                said.add_call(call["name"], json.dumps(call.get("args", {})))


def _tokens(protocol: Protocol, usage: Json) -> tuple[int, int, int]:
    def total(*names: str) -> int:
        return sum(usage.get(name) or 0 for name in names)

    if protocol == "gemini":
        prompt = total("promptTokenCount", "toolUsePromptTokenCount")
        output = total("candidatesTokenCount", "thoughtsTokenCount")
        return prompt, total("cachedContentTokenCount"), output
    if protocol == "messages":
        read = total("cache_read_input_tokens")
        return (
            read + total("input_tokens", "cache_creation_input_tokens"),
            read,
            total("output_tokens"),
        )
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    prompt, output = (
        total("prompt_tokens", "input_tokens"),
        total("completion_tokens", "output_tokens"),
    )
    return prompt, details.get("cached_tokens") or 0, output
