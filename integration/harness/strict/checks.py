"""What must hold after a `forecast`, whichever protocols and hosts it went through."""

import json
from dataclasses import replace

from harness.gate import Gate
from harness.replies import Json, Usage
from harness.strict.callers import Caller, Turn
from harness.strict.hosts import Served
from harness.strict.model import PREAMBLE, report
from harness.waiting import wait_for


def check_conversation(caller: Caller, served: list[Served]) -> None:
    """`served` is the hosts' side of each of the caller's turns."""
    task, (*rounds, last) = caller.task, caller.turns
    assert len(served) == len(caller.turns)
    assert rounds
    for turn in rounds:
        assert (turn.text, len(turn.calls), turn.stop) == (PREAMBLE, 2, "tools")
    assert (last.calls, last.stop) == ([], "finished")
    calls = [call for turn in rounds for call in turn.calls]
    expected = report([task.image or b""], calls)
    assert json.loads(last.text) == {"report": expected, "length": len(expected)}

    for number, (turn, it) in enumerate(zip(caller.turns, served, strict=True)):
        prompt, usage = it.prompt, it.usage
        assert (prompt.system, prompt.asked) == (task.system, task.question)
        assert (prompt.tools, prompt.schema) == (task.tools, task.schema)
        assert (prompt.said.count(PREAMBLE.strip()), len(prompt.rounds)) == (number, number)
        assert it.request.streams == caller.stream
        if caller.protocol == "gemini":
            # It has no field for cache writes.
            usage = replace(usage, input=usage.input + usage.cache_write, cache_write=0)
        assert turn.usage == usage


def metered(gate: Gate, turn: Turn) -> Usage:
    """The tokens in the turn's decision record, none of which may be an estimate."""

    def records() -> list[Json]:
        own_id = turn.headers["x-weirgate-request-id"]
        return [record for record in gate.records() if record["request_id"] == own_id]

    wait_for(lambda: len(records()), 1, "decision records of the turn")
    [record] = records()
    assert not record["tokens_estimated"]
    return Usage(
        *(record[f"{it}_tokens"] for it in ["input", "cache_read", "cache_write", "output"])
    )
