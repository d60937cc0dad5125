"""Checks translation in front of a real llama.cpp server that is declared to speak only Chat.

Run it with `./build.sh real-translation`.
"""

import re
import sys
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.apis import Protocol
from harness.gate import Gate
from harness.lab import Lab
from harness.llama import CHAT, MODEL, llama_server
from harness.strict.callers import caller_of
from harness.strict.checks import metered
from harness.strict.task import Task

POLICY = """
pools: {{main: {{url: "{url}", protocols: [chat], max_active: 1}}}}
classes: {{interactive: {{deadline: 5m, max_wait: 5m}}}}
"""
# Not every client can set a temperature.
SERVER = replace(CHAT, flags=("--metrics", "--temp", "0"))
QUESTIONS: list[tuple[Protocol, bool, str, str]] = [
    ("messages", False, "France", "Paris"),
    ("messages", True, "Japan", "Tokyo"),
    ("gemini", False, "Italy", "Rome"),
    ("gemini", True, "Germany", "Berlin"),
    ("responses", False, "Spain", "Madrid"),
    ("responses", True, "England", "London"),
]


def server_counts(url: str) -> tuple[int, int]:
    """The tokens that it has read, not counting cached ones, and those that it has written."""
    with closing(HTTPConnection(url.removeprefix("http://"))) as server:
        server.request("GET", "/metrics")
        text = server.getresponse().read().decode()
    counts = dict(re.findall(r"^llamacpp:(\w+) (\S+)$", text, re.MULTILINE))
    return int(counts["prompt_tokens_total"]), int(counts["tokens_predicted_total"])


def answers_are_real_and_counted(gate: Gate, url: str) -> bool:
    passed = True
    for protocol, stream, country, capital in QUESTIONS:
        task = Task(f"What is the capital of {country}?", system="Answer briefly.", cap=24)
        turn = caller_of(protocol, gate.url, task, stream=stream).turn(MODEL)
        passed &= capital in turn.text and turn.stop in ("finished", "cap")
        passed &= "translated" in turn.actions and turn.usage == metered(gate, turn)
        form = "streamed" if stream else "whole"
        print(f"  {protocol:<9}  {form:<8}  {turn.usage}  {turn.text!r}")

    gate.wait_until_idle()
    ours, theirs = gate.tokens("tokens_total"), server_counts(url)
    print(f"Tokens (input, output): server {theirs}, Weirgate {ours.input, ours.output}")
    return passed and theirs == (ours.input, ours.output)


def main() -> int:
    with (
        TemporaryDirectory() as folder,
        llama_server(1, Path(folder, "llama.log"), SERVER) as url,
        Lab(Path(folder)) as lab,
    ):
        passed = answers_are_real_and_counted(lab.start(POLICY.format(url=url)), url)
    print(f"{'PASS' if passed else 'FAIL'}: answers are real and counted")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
