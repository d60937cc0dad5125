"""Request ids, the record of each attempt, and `weirgate usage` against the provider's totals."""

import json
import subprocess
from dataclasses import asdict

from harness.apis import STREAM_FORMATS, Request, chat, embeddings
from harness.embedder import embed
from harness.programs import WEIRGATE
from harness.replies import Usage
from harness.scripts import answer, at_first, fail
from harness.served import serve

POLICY = """
identity: {tenant: {header: x-weirgate-tenant}}
pools: {main: {max_active: 8}}
models:
  big: {price: {input: 3, cache_read: 0.3, output: 15}}
  vectors: {price: {input: 0.1, output: 0}}
classes:
  interactive: {retry: {budget: 100%}}
  background: {cache: {semantic: {model: vectors}}}
"""
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def test_every_reply_has_the_id_of_its_record_which_explains_each_attempt(lab):
    gate = lab.start(POLICY)
    lab.main.script = at_first(1, fail(503))
    ids = {"x-client-request-id": "mine-1", "traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
    requests = [
        chat("retried", stream=True, app="support").with_headers(ids),
        chat(model="unlisted"),
        Request("/v1/files?key=hidden", method="GET"),
        Request("/weirgate/v1/wait?model=big", method="GET"),
    ]
    replies = [gate.call(request) for request in requests]
    records = {record["request_id"]: record for record in gate.records(4)}
    records = [records[reply.headers["x-weirgate-request-id"]] for reply in replies]

    assert [record["status"] for record in records] == [200, 403, 503, 200]
    assert [record["path"] for record in records[1:3]] == ["/v1/chat/completions", "/v1/files"]
    retried = records[0]
    assert (retried["caller_request_id"], retried["trace_id"]) == ("mine-1", TRACE)
    assert retried["app"] == "support"
    first, second = retried["attempt_log"]
    attempts = [(it["pool"], it["outcome"], it["status"]) for it in [first, second]]
    assert attempts == [("main", "failure", 503), ("main", "success", 200)]
    assert first["dispatch_ms"] + first["duration_ms"] < second["dispatch_ms"]


def test_usage_equals_the_providers_totals_with_the_gates_own_calls(lab, tmp_path):
    gate, usage = (
        serve(lab, tmp_path, lab.policy(POLICY)),
        Usage(input=70, cache_read=1000, output=9),
    )
    lab.main.script = lambda it: (embed if it.protocol == "embeddings" else answer(usage))(it)
    for tenant, rounds in [("acme", 3), ("=cmd()", 1)]:
        calls = [
            api(stream=stream, tenant=tenant) for api in STREAM_FORMATS for stream in [True, False]
        ]
        gate.call_all(calls * rounds)
    gate.call_all(
        [chat(model="unlisted", tenant="acme"), embeddings(model="vectors", tenant="acme")]
    )
    cached = [gate.call(chat(class_="background", tenant="acme")) for _ in range(3)]
    assert cached[-1].actions == {"cached"}
    gate.stop()

    def report(*flags):
        return subprocess.check_output([WEIRGATE, "usage", gate.access_log, *flags], text=True)

    embedded = [json.loads(it.sent)["usage"] for it in lab.main.seen if it.protocol == "embeddings"]
    calls, embedded_tokens = 33, sum(it["prompt_tokens"] for it in embedded)
    assert (len(lab.main.seen), len(embedded)) == (calls + 2, 2)
    expected = {f"{kind}_tokens": calls * count for kind, count in asdict(usage).items()}
    expected["input_tokens"] += embedded_tokens
    cost = calls * (70 * 3 + 1000 * 0.3 + 9 * 15) + embedded_tokens * 0.1
    total = json.loads(report("--format", "json"))["total"]
    assert abs(total.pop("cost") * 1e6 - cost) < 1e-6
    assert total == expected | {"requests": 37, "refused": 1, "estimated": 0}
    assert report("--format", "csv").splitlines()[1].startswith("'=cmd(),8,0,0,560,8000,0,72,")
