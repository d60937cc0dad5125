"""Envoy's own access log, replayed by the simulator."""

import json
import subprocess

from harness import programs
from harness.apis import chat
from harness.scripts import held

POLICY = {
    "version": 1,
    "pools": {"main": {"max_active": 1}},
    "classes": {"interactive": {"max_queue": 0}},
}


def test_a_refused_request_is_served_when_the_log_is_replayed_with_more_slots(lab, tmp_path):
    gate = lab.start(json.dumps(POLICY))
    lab.main.script = held()
    gate.send(chat("running"))
    lab.main.wait_for(1)
    gate.send(chat("refused"))
    gate.records(1)
    lab.main.release_all()
    refused, served = records = gate.records(2)
    assert (refused["reason"], served["action"]) == ("queue_full", "served")

    (tmp_path / "log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    (tmp_path / "wider.json").write_text(
        json.dumps({**POLICY, "pools": {"main": {"max_active": 2}}})
    )
    command = [
        programs.WEIRGATE,
        "simulate",
        "wider.json",
        "--trace",
        "log.jsonl",
        "--retries",
        "0",
        "--json",
    ]
    result = json.loads(
        subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    )

    prompt = served["input_tokens"] + served["cache_read_tokens"] + served["cache_write_tokens"]
    attempts = result["weirgate"]["record"]["attempts"]
    assert sorted((it["input_tokens"], it["output_tokens"]) for it in attempts) == sorted(
        (tokens, served["output_tokens"]) for tokens in (prompt, refused["input_tokens"])
    )
    assert result["weirgate"]["figures"]["total"]["refused"] == 0
