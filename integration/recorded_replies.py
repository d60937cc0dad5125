"""Plays a folder of recorded replies through Envoy, and checks their bytes and token totals.

The folder's index.json has a list `replies`. Each names its `file`, `request_path`, `status` and
`content_type`, and has `expected`: `uncached_input`, `cache_read`, `cache_write` and `output`,
or null if the reply reports no usage.
"""

import argparse
import json
import operator
import sys
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from harness.apis import Request, chat, embeddings, gemini, messages, responses
from harness.gate import Gate
from harness.lab import Lab
from harness.provider import Provider
from harness.replies import NO_TOKENS, Usage
from harness.scripts import Head, Received, in_pieces, play

POLICY = "pools: {main: {max_active: 4, breaker: {min_samples: 1000000}}}"
APIS = {api.protocol: api for api in [chat, responses, embeddings, messages, gemini]}
SMALL_PIECE = 13


@dataclass(frozen=True)
class Recording:
    name: str
    path: str
    head: Head
    body: bytes
    usage: Usage | None

    def request(self) -> Request:
        api = APIS[Received("POST", self.path, {}, b"", None).protocol]
        streams = self.head.headers["content-type"].startswith("text/event-stream")
        return replace(api(stream=streams), path=self.path)


def load(folder: Path) -> list[Recording]:
    def recording(entry: dict[str, Any]) -> Recording:
        kinds = ["uncached_input", "cache_read", "cache_write", "output"]
        totals = entry["expected"]
        return Recording(
            entry["file"],
            entry["request_path"],
            Head(entry["status"], {"content-type": entry["content_type"]}),
            (folder / entry["file"]).read_bytes(),
            Usage(*(totals[kind] for kind in kinds)) if totals else None,
        )

    return list(map(recording, json.loads((folder / "index.json").read_bytes())["replies"]))


def since(before: Usage, now: Usage) -> Usage:
    return Usage(*map(operator.sub, astuple(now), astuple(before)))


def faults(gate: Gate, provider: Provider, recording: Recording, piece_size: int) -> list[str]:
    before = {metric: gate.tokens(metric) for metric in ["tokens_total", "estimated_tokens_total"]}
    provider.script = play(recording.head, *in_pieces(recording.body, piece_size))
    reply = gate.call(recording.request())
    gate.wait_for("requests_total", len(provider.seen))
    gate.wait_until_idle()
    charged, estimated = (since(tokens, gate.tokens(metric)) for metric, tokens in before.items())

    if recording.usage:
        is_right = (charged, estimated) == (recording.usage, NO_TOKENS)
    elif recording.head.status >= 400:
        is_right = charged == NO_TOKENS
    else:
        is_right = charged == estimated != NO_TOKENS

    found = []
    if (reply.status, reply.body, reply.whole) != (recording.head.status, recording.body, True):
        found.append(f"arrived changed: status {reply.status}, {len(reply.body)} bytes")
    if not is_right:
        expected = astuple(recording.usage) if recording.usage else "no reported usage"
        found.append(f"charged {astuple(charged)}, estimated {astuple(estimated)}, for {expected}")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds index.json and the replies")
    folder = parser.parse_args().folder
    try:
        recordings = load(folder)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read the replies in {folder}: {type(error).__name__}: {error}")
    if not recordings:
        parser.error(f"{folder / 'index.json'} lists no replies")

    passed = 0
    with TemporaryDirectory() as scratch, Lab(Path(scratch)) as lab:
        gate = lab.start(POLICY)
        for recording in recordings:
            found = [
                f"{form}: {fault}"
                for form, size in [("whole", len(recording.body)), ("cut", SMALL_PIECE)]
                for fault in faults(gate, lab.main, recording, size)
            ]
            passed += not found
            print(f"{'FAIL' if found else 'PASS'}: {recording.name}", *found, sep="\n  ")
    print(f"{passed} of {len(recordings)} replies passed, whole and in {SMALL_PIECE}-byte pieces.")
    return 0 if passed == len(recordings) else 1


if __name__ == "__main__":
    sys.exit(main())
