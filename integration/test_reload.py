"""Changing the policy under load, and refusing a bad one."""

import re

import pytest
from harness.apis import chat
from harness.client import SERVED
from harness.config import as_json_string, as_struct, with_configuration
from harness.discovery import Ecds, Lds
from harness.gate import EnvoyExited
from harness.programs import CRASHING_MODULE
from harness.replies import WORDS
from harness.scripts import HOLD, fail, held, mid_stream
from harness.waiting import wait_for

both_forms = pytest.mark.parametrize("form", [as_struct, as_json_string])
# Lds needs an Envoy of its own, so it is kept for the cases where the way of reloading may matter.
one_way = pytest.mark.parametrize("discovery", [Ecds], indirect=True)


@pytest.fixture(params=[Ecds, Lds])
def discovery(request, tmp_path):
    return request.param(tmp_path)


def limit(slots, pool=""):
    return f"""
        pools: {{main: {{max_active: {slots}, {pool}}}}}
        classes: {{interactive: {{max_wait: 20s}}}}
    """


def knows_marker(gate):
    """A class that exists is denied to this caller; one that does not is invalid."""
    return gate.call(chat(class_="marker")).outcome == (403, "policy_denied")


def reload(lab, gate, discovery, text):
    policy = lab.policy(text)
    policy["classes"]["marker"] = {"priority": 0}
    assert discovery.update(gate, as_struct(policy))
    # Workers take the new policy a moment after Envoy has accepted it.
    wait_for(lambda: {knows_marker(gate) for _ in range(8)}, {True}, "workers on the new policy")


def test_running_and_waiting_requests_outlive_a_reload_within_the_limit(lab, discovery):
    gate = lab.start(limit(2), edit=discovery.install)
    lab.main.script = mid_stream(HOLD)
    calls = [gate.send(chat("running", stream=True)) for _ in range(2)]
    for call in calls:
        call.read_until(WORDS[0])
    calls += [gate.enqueue(chat("old", stream=True)) for _ in range(4)]

    reload(lab, gate, discovery, limit(2, "trusted_for: [internal]"))
    calls += [gate.enqueue(chat("new", stream=True, sensitivity="internal")) for _ in range(4)]
    assert gate.metric("active") == 2

    for done in range(len(calls)):
        lab.main.wait_for(min(done + 2, len(calls)))
        lab.main.seen[done].release()
    assert {(call.result().outcome, call.result().whole) for call in calls} == {(SERVED, True)}
    assert lab.main.labels == ["running"] * 2 + ["old"] * 4 + ["new"] * 4
    assert lab.main.peak == 2


def test_a_raised_limit_starts_requests_that_were_already_waiting(lab, discovery):
    gate = lab.start(limit(1), edit=discovery.install)
    lab.main.script = held()
    for _ in range(6):
        gate.send(chat())
    gate.wait_for("queued", 5)

    reload(lab, gate, discovery, limit(4))
    lab.main.wait_for(4)
    gate.wait_for("queued", 2)


@one_way
def test_a_lowered_limit_counts_the_requests_already_running(lab, discovery):
    gate = lab.start(limit(3), edit=discovery.install)
    lab.main.script = held()
    for _ in range(3):
        gate.send(chat())
    lab.main.wait_for(3)

    reload(lab, gate, discovery, limit(1))
    waiter = gate.enqueue(chat())
    for exchange in lab.main.seen[:2]:
        exchange.release()
    gate.wait_for("active", 1)
    assert len(lab.main.seen) == 3

    lab.main.release_all()
    assert waiter.result().outcome == SERVED


@one_way
def test_a_reload_does_not_refill_a_bucket(lab, discovery):
    gate = lab.start(limit(2, "requests_per_minute: 1"), edit=discovery.install)
    assert gate.call(chat()).outcome == SERVED
    reload(lab, gate, discovery, limit(3, "requests_per_minute: 1"))
    assert gate.call(chat()).outcome == (429, "rate_limited")


def test_spend_outlives_a_reload_that_changes_the_budget(lab, discovery):
    def budget(amount):
        return f"""{limit(2)}
        models: {{big: {{price: {{input: 0, output: 1000000}}}}}}
        tenants: {{"*": {{budget: {{amount: {amount}, per: month}}}}}}
        """

    costs_three = chat().with_fields(max_tokens=3)
    gate = lab.start(budget(7), edit=discovery.install)
    assert [gate.call(costs_three).status for _ in range(3)] == [200, 200, 429]

    reload(lab, gate, discovery, budget(10))
    assert gate.call(costs_three).outcome == SERVED
    assert gate.call(costs_three).outcome == (429, "budget_exhausted")


@one_way
def test_a_reload_does_not_close_a_breaker(lab, discovery):
    breaker = "breaker: {min_samples: 2, cooldown: 10m}"
    gate = lab.start(limit(2, breaker), edit=discovery.install)
    lab.main.script = fail(500)
    assert [gate.call(chat()).status for _ in range(2)] == [500, 500]
    reload(lab, gate, discovery, limit(3, breaker))
    assert gate.call(chat()).outcome == (503, "route_unavailable")


def test_a_bad_update_is_rejected_and_the_old_policy_keeps_serving(lab, discovery):
    gate = lab.start(limit(1), edit=discovery.install)
    for form, typo in [(as_struct, "max_actve"), (as_json_string, "max_activ_")]:
        assert not discovery.update(gate, form(lab.policy(limit(1, f"{typo}: 9"))))
        wait_for(lambda typo=typo: typo in gate.log, True, "the cause in Envoy's log")

    lab.main.script = held()
    gate.send(chat())
    lab.main.wait_for(1)
    waiter = gate.enqueue(chat())
    lab.main.release_all()
    assert waiter.result().outcome == SERVED


@both_forms
def test_a_policy_can_be_written_by_hand_in_envoys_yaml(lab, form):
    policy = lab.policy("""
        pools: {main: {cluster: main, max_active: 3, breaker: {failure_rate: 50%}}}
        classes: {bulk: {priority: 9, max_output_tokens: 300, max_queued_bytes: 5000000000}}
        default_class: bulk
    """)
    gate = lab.start(limit(1), edit=with_configuration(form(policy)))
    assert gate.call(chat()).outcome == SERVED
    assert lab.main.last.headers["x-weirgate-priority"] == "9"
    assert lab.main.last.json["max_tokens"] == 300


@both_forms
@pytest.mark.parametrize(
    ("text", "path", "fix"),
    [
        ("pools: {main: {max_actve: 1}}", "pools.main", "max_active"),
        ("pools: {main: {max_active: 0}}", "pools.main.max_active", "from 1"),
        (
            "{pools: {main: {max_active: 1}}, models: {big: {pool: mian}}}",
            "models.big.pool",
            "main",
        ),
        (
            "{pools: {main: {max_active: 1}}, classes: {interactive: {max_wait: 5}}}",
            "classes.interactive.max_wait",
            r"\d+m?s",
        ),
        (
            "{pools: {main: {max_active: 1}}, tenants: {etl: {budget: {amount: 5, per: day}}}}",
            "models.*.price",
            "input",
        ),
        (
            "pools: {main: {max_active: 1, credential: {env: WEIRGATE_TEST_UNSET}}}",
            "pools.main.credential",
            "WEIRGATE_TEST_UNSET",
        ),
    ],
    ids=[
        "unknown-key",
        "impossible-number",
        "dangling-name",
        "no-unit",
        "no-price",
        "missing-variable",
    ],
)
def test_a_bad_policy_is_refused_with_its_path_and_the_fix(lab, form, text, path, fix):
    with pytest.raises(EnvoyExited) as stopped:
        lab.start(limit(1), edit=with_configuration(form(lab.policy(text))))
    assert re.search(f"{re.escape(path)}.*{fix}", str(stopped.value))


def test_a_bad_policy_stops_the_start(lab):
    bad = as_struct(lab.policy("pools: {main: {max_actve: 1}}"))
    with pytest.raises(EnvoyExited, match="max_actve"):
        lab.start(limit(1), edit=with_configuration(bad), new_process=True)


def test_a_second_build_runs_beside_the_first_on_the_same_books(lab, tmp_path):
    discovery = Ecds(tmp_path)
    gate = lab.start(limit(2), edit=discovery.install)
    lab.main.script = mid_stream(HOLD)
    calls = [gate.send(chat("running", stream=True)) for _ in range(2)]
    for call in calls:
        call.read_until(WORDS[0])
    calls.append(gate.enqueue(chat("old", stream=True)))

    def vms_created():
        return sum(gate.envoy_stats(r"^wasm\.envoy\.wasm\.runtime\.v8\.created$").values())

    before = vms_created()
    discovery.use_module(CRASHING_MODULE)
    reload(lab, gate, discovery, limit(2))
    assert vms_created() >= before + 4, "a new policy alone would reuse the workers' VMs"
    calls += [gate.enqueue(chat("new", stream=True)) for _ in range(2)]

    # The old build hands its slots to the new one's waiters.
    for done in range(len(calls)):
        lab.main.wait_for(min(done + 2, len(calls)))
        lab.main.seen[done].release()
    assert {(call.result().outcome, call.result().whole) for call in calls} == {(SERVED, True)}
    assert (lab.main.labels, lab.main.peak) == (["running", "running", "old", "new", "new"], 2)
