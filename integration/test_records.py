"""The decision record that each request leaves in Envoy's access log."""

import json
import re
import subprocess
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

import pytest
import yaml
from harness.apis import ALL_APIS, CALLER_KEY, PROMPT, Request, chat, gemini
from harness.programs import WEIRGATE
from harness.replies import WORDS, Usage
from harness.scripts import HOLD, Pause, answer, before_output, fail, held, mid_stream
from harness.waiting import wait_for

POLICY = """
identity: {tenant: {header: x-weirgate-tenant}}
pools:
  main: {max_active: 1, credential: {env: MAIN_KEY}, breaker: {min_samples: 1000}}
  spare: {max_active: 1}
models:
  "*": {pool: main, price: {input: 1000, cache_read: 100, output: 2000}}
  small: {pool: spare, price: {input: 0, output: 1000}}
classes:
  interactive: {max_wait: 20s, fallback: [{from: "*", to: small, workloads: [classify]}], %s}
  background: {max_wait: 0s}
"""
MAIN_KEY = "sk-main-secret"


def start(lab, hops):
    return lab.start(POLICY % ("retry: {}" if hops == 2 else ""), env={"MAIN_KEY": MAIN_KEY})


def of_tenant(records, tenant):
    (record,) = (record for record in records if record["tenant"] == tenant)
    return record


@pytest.mark.both_envoys
@pytest.mark.both_hops
def test_a_record_says_who_asked_what_was_decided_how_long_it_took_and_its_cost(lab, hops):
    gate = start(lab, hops)
    began = datetime.now(UTC).replace(microsecond=0)
    lab.main.next(held(answer(Usage(input=10, cache_read=20, output=4))), before_output(Pause(0.2)))
    first = gate.send(chat(tenant="first", workload="chat"))
    running = lab.main.wait_for(1)
    second = gate.enqueue(chat(tenant="second", stream=True))
    refusal = gate.call(chat(tenant="third", class_="background"))
    wait_for(lambda: gate.metric("oldest_queued_ms") >= 300, True, "a wait worth recording")
    running.release()
    first.result()
    queue_ms = int(second.result().headers["x-weirgate-queue-ms"])

    records = gate.records(3)
    expected = {
        "class": "interactive",
        "workload": "chat",
        "model": "big",
        "streams": False,
        "action": "served",
        "reason": None,
        "pool": "main",
        "served_by": "big",
        "attempts": 1,
        "input_tokens": 10,
        "cache_read_tokens": 20,
        "cache_write_tokens": 0,
        "output_tokens": 4,
        "tokens_estimated": False,
        "cost": 0.02,
    }
    served = of_tenant(records, "first")
    assert {key: served[key] for key in expected} == expected
    assert began <= datetime.fromisoformat(served["start_time"]) <= datetime.now(UTC)

    waited = of_tenant(records, "second")
    assert 300 <= queue_ms == waited["queue_ms"] <= waited["dispatch_ms"]
    assert 200 <= waited["first_output_ms"] <= waited["duration_ms"] - waited["dispatch_ms"]

    refused = of_tenant(records, "third")
    assert (refused["action"], refused["reason"]) == ("refused", refusal.outcome[1])
    assert (refused["attempts"], refused["served_by"], refused["cost"]) == (0, None, 0)


@pytest.mark.both_hops
def test_every_ending_leaves_one_record_and_no_secret(lab, hops):
    """The lab's last check looks for the prompt and the caller's key in both logs."""
    gate = start(lab, hops)
    for api in ALL_APIS:
        gate.call(api(tenant="served"))
    in_query = gemini(tenant="served")
    gate.call(replace(in_query, path=f"{in_query.path}?key={CALLER_KEY}"))
    gate.call(chat(tenant="malformed").with_body(json.dumps(PROMPT).encode()))
    gate.call(chat(tenant="mistyped").with_fields(max_tokens=PROMPT))
    gate.call(Request("/v1/models", headers=chat(tenant="lister").headers, method="GET"))
    gate.call(Request("/weirgate/v1/wait", headers=chat(tenant="asker").headers, method="GET"))

    lab.main.next(mid_stream(HOLD), mid_stream(HOLD))
    leaver = gate.send(chat(tenant="leaver", stream=True))
    leaver.read_until(WORDS[0])
    gate.enqueue(chat(tenant="impatient")).hang_up()
    gate.wait_for("queued", 0)
    leaver.hang_up()
    gate.call(chat(tenant="late", stream=True, timeout="1s"))

    served = len(ALL_APIS) + 1
    records = gate.records(served + 7)
    assert Counter((it["tenant"], it["action"], it["reason"]) for it in records) == {
        ("served", "served", None): served,
        ("malformed", "refused", "invalid_request"): 1,
        ("mistyped", "refused", "invalid_request"): 1,
        ("lister", "answered", None): 1,
        ("asker", "answered", None): 1,
        ("leaver", "served", None): 1,
        ("impatient", "abandoned", None): 1,
        ("late", "served", "deadline_exceeded"): 1,
    }
    assert MAIN_KEY not in gate.log + json.dumps(records)


def test_a_retried_request_leaves_one_record_of_all_its_attempts(lab):
    gate = start(lab, 2)
    lab.main.next(fail(500), fail(503), answer(Usage()), fail(500))
    assert gate.call(chat(tenant="again")).attempts == 3
    assert gate.call(chat(tenant="elsewhere", workload="classify")).actions == {"rerouted"}

    keys = ["attempts", "action", "model", "pool", "served_by"]
    again, elsewhere = (of_tenant(gate.records(2), name) for name in ["again", "elsewhere"])
    assert [again[key] for key in keys] == [3, "served", "big", "main", "big"]
    assert [elsewhere[key] for key in keys] == [2, "rerouted", "big", "spare", "small"]


def test_a_callers_text_stays_text_in_a_short_record(lab):
    gate = start(lab, 1)
    name = '","action":"forged"} %REQ(authorization)% \\'
    gate.call(chat(tenant=name, workload=name, model=name))
    (record,) = gate.records(1)
    assert (record["tenant"], record["workload"]) == (name, name.lower())
    assert (record["model"], record["action"]) == (name, "served")

    long = "x" * 20_000
    gate.call_all([chat(tenant=long), chat(workload=long), chat(model=long), chat(class_=long)])
    gate.call(chat(model="two\nlines"))
    assert max(len(json.dumps(record)) for record in gate.records(6)) < 4000


def test_simulate_replays_the_log(lab, tmp_path):
    gate = start(lab, 1)
    for tenant in ["acme", "acme", "zenith"]:
        gate.call(chat(tenant=tenant, stream=True))
    gate.call(chat(tenant="etl", class_="background"))
    gate.call(Request("/v1/models", method="GET"))
    gate.call(chat().with_body(b"{nonsense"))
    gate.records(6)

    (policy,) = tmp_path.glob("*/policy.yaml")
    command = [WEIRGATE, "simulate", policy, "--trace", gate.access_log, "--json"]
    replay = subprocess.run(command, capture_output=True, text=True, check=False)
    assert replay.stdout, replay.stderr
    run = json.loads(replay.stdout)["weirgate"]
    callers = {(it["class"], it["tenant"]): it["calls"] for it in run["figures"]["callers"]}
    assert callers == {
        ("interactive", "acme"): 2,
        ("interactive", "zenith"): 1,
        ("background", "etl"): 1,
    }
    sizes = {(call["input_tokens"], call["output_tokens"]) for call, _ in run["record"]["calls"]}
    assert sizes == {(Usage().input, Usage().output)}


def test_no_record_is_made_for_a_configuration_that_logs_none(lab, tmp_path):
    file = tmp_path / "policy.yaml"
    file.write_text(json.dumps(lab.policy("pools: {main: {max_active: 1}}")))
    unlogged = subprocess.check_output([WEIRGATE, "envoy", file, "--no-access-log"], text=True)
    variables = re.search(r"key_values: (\{.*\})", unlogged)[1]

    def keep_the_log(config):
        filters = config["static_resources"]["listeners"][0]["filter_chains"][0]["filters"]
        vm = filters[0]["typed_config"]["http_filters"][0]["typed_config"]["config"]["vm_config"]
        vm["environment_variables"] = {"key_values": yaml.safe_load(variables)}

    gate = lab.start("pools: {main: {max_active: 1}}", edit=keep_the_log, new_process=True)
    assert [gate.call(it).status for it in [chat(), chat(deadline="1000")]] == [200, 504]
    gate.wait_for("requests_total", 2)
    gate.wait_until_idle()
    assert gate.records() == []
