"""One model in several pools: one queue, and each pool with its own limits, health and terms."""

from collections import Counter

import pytest
from harness.apis import CALLER_KEY, chat, embeddings
from harness.client import SERVED
from harness.embedder import embed
from harness.operators import lift, override, status, with_operators
from harness.pools import outcomes
from harness.scripts import fail, held

POLICY = with_operators("""
identity: {tenant: {header: x-weirgate-tenant}}
pools:
  main: {max_active: 2, trusted_for: [restricted], provider: vllm}
  spare: {max_active: 2, provider: vllm}
models:
  big: {pools: [main, {pool: spare, upstream_name: big-v2}]}
  tiered: {pools: [main, {pool: spare, overflow: true, service_tier: flex}]}
classes:
  critical: {priority: 0, max_wait: 20s}
  interactive: {priority: 1, max_wait: 20s}
  batched: {priority: 2, batch: {max_wait: 15s, max_inputs: 2}}
  cached: {priority: 2, cache: {}}
tenants: {"*": {classes: [interactive, critical, batched, cached]}}
""")


def test_waiters_form_one_queue_and_start_wherever_a_slot_frees(gate, main, spare):
    main.script = spare.script = held()
    running = [gate.send(chat("first")) for _ in range(4)]
    main.wait_for(2), spare.wait_for(2)
    waiting = [gate.enqueue(chat(name, class_=name)) for name in ["interactive", "critical"]]
    spare.seen[0].release()
    assert spare.wait_for(3).label == "critical"
    main.seen[0].release()
    assert main.wait_for(3).label == "interactive"
    main.release_all(), spare.release_all()
    assert [call.result().actions for call in running + waiting] == [{"served"}] * 6
    assert (main.peak, spare.peak) == (2, 2)
    assert (main.last.json["model"], spare.last.json["model"]) == ("big", "big-v2")
    assert spare.last.headers["authorization"] == f"Bearer {CALLER_KEY}"


def test_overflow_is_used_only_when_the_others_are_full(gate, main, spare):
    assert [gate.call(chat(model="tiered")).outcome for _ in range(6)] == [SERVED] * 6
    main.script = held()
    calls = [gate.send(chat(model="tiered")) for _ in range(2)]
    main.wait_for(8)
    assert spare.seen == []
    assert gate.call(chat(model="tiered")).actions == {"served"}
    assert spare.last.json["service_tier"] == "flex"
    assert "service_tier" not in main.last.json
    main.release_all()
    assert outcomes(calls) == {SERVED: 2}
    gate.wait_for("placements_total", 1, pool="spare", reason="overflow")


def test_sensitive_data_goes_only_to_the_pools_that_are_trusted(gate, main, spare):
    gate.call_all([chat(sensitivity="restricted")] * 8)
    assert (len(main.seen), spare.seen) == (8, [])


def test_a_drained_pool_gets_nothing_until_the_drain_is_lifted(gate, main, spare):
    drain = override(gate, {"drain": "main"})
    assert {reply.outcome for reply in gate.call_all([chat()] * 8)} == {SERVED}
    assert main.seen == []
    assert gate.call(chat(sensitivity="restricted")).outcome == (503, "route_unavailable")
    pools = status(gate)["pools"]
    assert [pool["drained"] for pool in pools] == [True, False]
    assert pools[1]["chosen"]["least_loaded"] >= 8
    lift(gate, drain)
    gate.call_all([chat()] * 8)
    assert main.seen


def test_a_reply_from_any_pool_is_cached_and_a_batch_takes_any_pool(gate, main, spare):
    drain = override(gate, {"drain": "main"})
    assert [gate.call(chat(class_="cached")).actions for _ in range(2)] == [{"served"}, {"cached"}]
    spare.script = embed
    replies = gate.call_all([embeddings(class_="batched")] * 2)
    assert [reply.actions for reply in replies] == [{"batched"}] * 2
    assert (main.seen, len(spare.seen), spare.last.json["model"]) == ([], 2, "big-v2")
    lift(gate, drain)


def test_a_server_is_told_the_class_and_never_the_callers_own_priority(gate, main):
    own = {
        "x-vllm-priority": "-9",
        "x-smg-priority": "system",
        "x-llm-d-inference-objective": "top",
    }
    gate.call(
        chat(tenant="acme", sensitivity="restricted").with_headers(own).with_fields(priority=-9)
    )
    told = {name: main.last.headers.get(name) for name in [*own, "x-llm-d-inference-fairness-id"]}
    assert list(told.values()) == ["1", None, "interactive", "acme"]
    assert main.last.json["priority"] == 1


@pytest.mark.parametrize(
    "failure", [fail(503), fail(429, {"retry-after": "30"})], ids=["503", "429"]
)
def test_a_failing_pool_sheds_its_work_within_each_request(lab, failure):
    gate = lab.start("""
        pools: {main: {max_active: 4}, spare: {max_active: 4}}
        models: {big: {pools: [main, spare]}}
        classes: {interactive: {retry: {}}}
    """)
    lab.main.script = failure
    replies = [gate.call(chat(stream=n % 2 == 0)) for n in range(40)]
    assert Counter((it.outcome, *it.actions) for it in replies) == {(SERVED, "served"): 40}
    assert 1 <= len(lab.main.seen) <= 10
    assert "failover" in {record["pool_reason"] for record in gate.records(40)}
