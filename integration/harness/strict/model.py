"""The one small model behind every strict provider. The same prompt gets the same answer."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from harness.replies import Json, Usage
from harness.strict.rules import Refused, digest, require

PREAMBLE = "I will look that up, s'il vous plaît.\n"
THOUGHT = "The tools know more than I do."


@dataclass
class Call:
    id: str
    name: str
    arguments: Json
    result: str | None = None


@dataclass
class Prompt:
    """What the model was given, in no protocol's terms. `rounds` are its earlier calls."""

    model: str
    system: str = ""
    asked: str = ""
    said: str = ""
    images: list[bytes] = field(default_factory=list)
    tools: dict[str, Json] = field(default_factory=dict)
    schema: Json | None = None
    thinks: bool = False
    rounds: list[list[Call]] = field(default_factory=list)

    @property
    def calls(self) -> list[Call]:
        return [call for calls in self.rounds for call in calls]

    @property
    def unanswered(self) -> list[Call]:
        return [call for call in self.calls if call.result is None]

    def add_call(self, call: Call) -> None:
        is_new = not call.id or all(call.id != it.id for it in self.calls)
        require(is_new, f"two calls have the id {call.id!r}")
        if not self.unanswered:
            self.rounds.append([])
        self.rounds[-1].append(call)

    def add_result(self, call_id: str, result: str) -> None:
        call = next((it for it in self.unanswered if it.id == call_id), None)
        if not call:
            raise Refused(f"the result for {call_id!r} matches no call of the turn before")
        call.result = result

    def require_results(self) -> None:
        missing = [call.id or call.name for call in self.unanswered]
        require(not missing, f"the results of {missing} must come right after their calls")


@dataclass(frozen=True)
class Answer:
    """Every second round `is_awkward`: it is as valid, but takes forms that are rarer."""

    id: str
    model: str
    thought: str
    text: str
    calls: list[Call]
    usage: Usage
    is_awkward: bool

    @property
    def thought_tokens(self) -> int:
        """They are part of the output."""
        return 12 if self.thought else 0


def answer(prompt: Prompt, *, writes_cache: bool = True) -> Answer:
    """Calls tools for as many rounds as it is asked, as in "3 rounds", and then reports."""
    done = len(prompt.rounds)
    wanted = int(found[1]) if (found := re.search(r"(\d+) rounds", prompt.asked)) else 1
    own_id, is_awkward = digest(prompt.model, prompt.asked, done)[:22], done % 2 == 1
    text, calls = report(prompt.images, prompt.calls), []
    if prompt.tools and done < wanted:
        text, names = PREAMBLE, list(prompt.tools)
        for n, name in enumerate([names[0], names[0 if is_awkward else -1]]):
            arguments = _fill(prompt.tools[name], f'Zürich "{done}.{n}"')
            calls.append(Call(f"{n}{own_id}", name, arguments))
    elif prompt.schema:
        text = json.dumps(_fill(prompt.schema, text), ensure_ascii=False)
    usage = Usage(101 + done, 640 + 64 * done, 23 if writes_cache else 0, 47 + done)
    thought = THOUGHT if prompt.thinks else ""
    return Answer(own_id, prompt.model, thought, text, calls, usage, is_awkward)


def report(images: list[bytes], calls: list[Call]) -> str:
    """Of a result it takes the reading, since a protocol may need the text wrapped in an object."""
    lines = [f"image {digest(image)[:12]}" for image in images]
    for call in calls:
        readings = re.findall(r"reading-\w+", call.result or "")
        lines.append(f"{call.name} {sorted(call.arguments.items())} gave {readings}")
    return "; ".join(lines) or "Nothing to report."


def pieces(text: str) -> list[str]:
    """As a stream sends it. Some cuts fall inside JSON's escapes."""
    return [text[start : start + 9] for start in range(0, len(text), 9)]


def _fill(schema: Json, text: str) -> Any:
    """A value that fits the schema, with `text` for every string."""
    match str(schema.get("type", "object")).lower():
        case "object":
            return {name: _fill(it, text) for name, it in schema.get("properties", {}).items()}
        case "array":
            return [_fill(schema.get("items", {}), text)]
        case "integer" | "number":
            return len(text)
        case "boolean":
            return True
        case _:
            return schema.get("enum", [text])[0]
