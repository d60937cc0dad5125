"""Limits, overrides and pauses hold across the Envoys of a fleet."""

import json
import os
import subprocess

import pytest
from harness.apis import chat
from harness.client import SERVED
from harness.config import as_json_string
from harness.conversations import turn
from harness.discovery import Ecds
from harness.etcd import start_cluster
from harness.fleet import briefly, in_fleet, pressure, start_fleet, wait_until_filled
from harness.lab import Lab
from harness.operators import ONCALL, Audit, lift, override, overrides, status, with_operators
from harness.programs import ROOT, WEIRGATE
from harness.scripts import fail, held
from harness.waiting import wait_for

POLICY = with_operators("""
identity: {tenant: {header: x-weirgate-tenant}}
pools: {main: {max_active: 12}, spare: {max_active: 12}}
models: {big: {pool: main}, small: {pool: spare}, both: {pools: [main, spare]}}
classes:
  critical: {max_wait: 20s, reserve: 0%}
  interactive: {max_wait: 20s, reserve: 0%}
  background: {max_wait: 20s, min_share: 0%}
  bulk: {priority: 3, max_wait: 20s, preemptible: true}
  urgent: {priority: 0, max_wait: 6s}
tenants:
  "*": {classes: [interactive, critical, background, bulk, urgent]}
  heavy: {weight: 3}
  narrow: {max_active: 2}
  slow: {requests_per_minute: 1, burst: 5}
""")
# These tests are not about leases that run out, and a busy machine must not make one.
LEASE = "30s"


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with Lab(folder) as lab:
        (etcd,) = start_cluster(lab, folder)
        yield lab, start_fleet(lab, [in_fleet(POLICY, etcd.url, lease=LEASE)] * 3)


@pytest.fixture
def fleet(three):
    lab, gates = three
    lab.main.forget()
    lab.main.script = briefly
    yield gates
    lab.main.release_all()
    for gate in gates:
        gate.hang_up_all()
    for gate in gates:
        gate.wait_until_idle()
    assert lab.main.peak <= 12


@pytest.fixture
def provider(three, fleet):
    return three[0].main


def shares(gates):
    return [gate.metric("limit", pool="main") for gate in gates]


@pytest.mark.parametrize("callers", [(10, 10, 10), (26, 3, 1)], ids=["even", "lopsided"])
def test_three_envoys_fill_one_limit_and_never_pass_it(fleet, provider, callers):
    with pressure([(gate, chat(), n) for gate, n in zip(fleet, callers, strict=True)]) as outcomes:
        provider.wait_for(120)
        wait_until_filled(provider, 12)
    assert (provider.peak, set(outcomes)) == (12, {SERVED})


def test_a_model_in_two_pools_fills_both_and_passes_neither(three, fleet, provider):
    spare = three[0].spare
    spare.forget()
    provider.script = spare.script = held()
    with pressure([(gate, chat(model="both"), 12) for gate in fleet]) as outcomes:
        provider.wait_for(12), spare.wait_for(12)
        provider.release_all(briefly), spare.release_all(briefly)
        spare.wait_for(60)
    assert (provider.peak, spare.peak, set(outcomes)) == (12, 12, {SERVED})


def test_the_envoys_agree_on_a_conversations_pool(three, fleet, provider):
    spare = three[0].spare
    spare.forget()

    def placed(**labels):
        return sum(gate.metric("placements_total", **labels) for gate in fleet)

    before, by_rule = placed(), placed(reason="hash") + placed(reason="warm")
    for number in range(3):
        for task in range(12):
            fleet[(task + number) % 3].call(turn(chat, f"task{task}", number, model="both"))
    homes = [set(provider.labels), set(spare.labels)]
    assert all(homes)
    wait_for(placed, before + 36, "placements")
    # An Envoy that has no slot of a pool yet may move a turn, and then says so.
    moved = 36 - (placed(reason="hash") + placed(reason="warm") - by_rule)
    assert len(set.intersection(*homes)) <= moved <= 18


def test_the_whole_limit_follows_demand_from_one_envoy_to_another(fleet, provider):
    for at, gate in enumerate(fleet[:2]):
        with pressure([(gate, chat(f"at{at}"), 16)]):
            wait_until_filled(provider, 12, f"at{at}")


def test_a_share_moves_only_when_its_requests_have_ended(fleet, provider):
    first, second, _ = fleet
    provider.script = held()
    running = [first.send(chat("first")) for _ in range(12)]
    provider.wait_for(12)
    waiting = [second.send(chat("second")) for _ in range(12)]
    wait_for(lambda: shares(fleet), [6, 0, 0], "shares")
    assert len(provider.seen) == 12

    provider.seen[0].release()
    assert provider.wait_for(13).label == "second"
    provider.release_all()
    assert {call.result().outcome for call in running + waiting} == {SERVED}


def test_critical_work_on_one_envoy_beats_background_work_on_another(fleet, provider):
    with pressure([(fleet[0], chat("background", class_="background"), 30)]):
        provider.wait_for(24)
        with pressure([(fleet[1], chat("critical", class_="critical"), 14)]):
            wait_for(lambda: shares(fleet), [0, 12, 0], "shares")


def test_tenants_on_different_envoys_share_by_weight(fleet, provider):
    load = [(fleet[0], chat(tenant="heavy"), 14), (fleet[1], chat(tenant="light"), 24)]
    with pressure(load):
        wait_for(lambda: shares(fleet), [9, 3, 0], "shares")


def test_work_on_one_envoy_is_preempted_for_a_waiter_on_another(fleet, provider):
    provider.script = held()
    running = [fleet[0].send(chat("bulk", class_="bulk")) for _ in range(12)]
    provider.wait_for(12)
    provider.script = briefly
    assert fleet[1].call(chat(class_="urgent")).outcome == SERVED
    provider.release_all()
    assert (503, "preempted") in {call.result().outcome for call in running}


def test_a_tenants_slots_and_rate_hold_across_the_fleet(fleet, provider):
    with pressure([(gate, chat(tenant="narrow"), 3) for gate in fleet]) as outcomes:
        provider.wait_for(16)
    assert (provider.peak, set(outcomes)) == (2, {SERVED})

    provider.forget()
    patient = [gate.call(chat(tenant="slow")) for gate in [*fleet, *fleet[:2]]]
    assert {reply.outcome for reply in patient} == {SERVED}
    for gate in fleet:
        assert gate.call(chat(tenant="slow", max_wait="500ms")).outcome == (429, "rate_limited")


def test_an_override_reaches_every_envoy_and_any_can_lift_it(fleet):
    audit = Audit(fleet[2])
    granted = override(fleet[0], {"pause": "background"}, reason="an incident")
    for gate in fleet:
        wait_for(lambda gate=gate: overrides(gate), [granted], "overrides")
        assert gate.call(chat(class_="background")).outcome == (429, "paused")
    assert audit.wait_for("override")[0]["who"] == "oncall"

    assert lift(fleet[1], granted).status == 200
    for gate in fleet:
        wait_for(lambda gate=gate: overrides(gate), [], "overrides")
        assert gate.call(chat(class_="background")).outcome == SERVED


def test_a_lower_limit_by_override_is_the_whole_fleets(fleet, provider):
    granted = override(fleet[0], {"limit": {"pool": "main", "max_active": 4}})
    with pressure([(gate, chat(), 5) for gate in fleet]):
        wait_for(lambda: sum(shares(fleet)) <= 4, True, "shares")
        provider.wait_for(len(provider.seen) + 16)
        provider.peak = 0
        provider.wait_for(len(provider.seen) + 20)
        assert provider.peak <= 4
        lift(fleet[0], granted)
        wait_until_filled(provider, 12)


def test_a_providers_retry_after_rests_the_pool_on_every_envoy(three, fleet):
    spare = three[0].spare
    spare.next(fail(429, {"retry-after": "200"}))
    assert fleet[0].call(chat(model="small")).status == 429
    for gate in fleet[1:]:
        wait_for(lambda gate=gate: gate.call(chat(model="small")).status, 429, "a refusal")
        seen = len(spare.seen)
        assert 150 < gate.call(chat(model="small")).retry_after < 230
        assert len(spare.seen) == seen


def test_status_shows_each_members_share(fleet, provider):
    provider.script = held()
    for _ in range(12):
        fleet[2].send(chat())
    provider.wait_for(12)
    busy = status(fleet[2])["fleet"]["member"]

    def slots():
        members = status(fleet[0])["fleet"]["members"]
        shares = {
            it["id"]: next(s for s in it["shares"] if s.get("pool") == "main") for it in members
        }
        return sorted((id == busy, it["share"], it["held"]) for id, it in shares.items())

    wait_for(slots, [(False, 0, 0), (False, 0, 0), (True, 12, 12)], "shares")
    states = sorted(member["state"] for member in status(fleet[1])["fleet"]["members"])
    assert states == ["leader", "member", "member"]

    command = [WEIRGATE, "status", "--url", fleet[0].url]
    env = os.environ | {"WEIRGATE_TOKEN": ONCALL}
    page = subprocess.run(command, check=True, capture_output=True, text=True, env=env).stdout
    rows = [line.split() for line in page.splitlines() if busy in line]
    assert ["main", "12", "12", "12"] in [row[-4:] for row in rows]
    assert "max_active 12 is now 0 by this Envoy's share" in page
    assert "-0" not in page.split()


def test_eight_envoys_on_three_slots_all_make_progress(lab, tmp_path):
    (etcd,) = start_cluster(lab, tmp_path)
    policy = "pools: {main: {max_active: 3}}\nclasses: {interactive: {max_wait: 15s}}"
    gates = start_fleet(lab, [in_fleet(policy, etcd.url, lease=LEASE)] * 8)
    lab.main.script = briefly
    with pressure([(gate, chat(str(at)), 2) for at, gate in enumerate(gates)]):
        wait_for(lambda: min(lab.main.labels.count(str(at)) for at in range(8)) >= 5, True, "turns")
    assert lab.main.peak == 3


@pytest.mark.both_envoys
def test_a_reload_keeps_the_membership_and_the_limit(lab, tmp_path):
    (etcd,) = start_cluster(lab, tmp_path)
    discovery = Ecds(tmp_path)

    def policy(slots):
        text = (
            f"pools: {{main: {{max_active: {slots}}}}}\nclasses: {{interactive: {{max_wait: 20s}}}}"
        )
        return in_fleet(with_operators(text), etcd.url, lease=LEASE)

    other = lab.start(policy(6), workers=2)
    (gate,) = start_fleet(lab, [policy(4)], edit=discovery.install)
    member, lab.main.script = status(gate)["fleet"]["member"], briefly
    wait_for(lambda: other.metric("limit") + gate.metric("limit") <= 4, True, "shares")
    with pressure([(gate, chat(), 6), (other, chat(), 6)]) as outcomes:
        lab.main.wait_for(20)
        assert lab.main.peak <= 4, "while policies differ, the strictest holds"
        assert discovery.update(gate, as_json_string(lab.policy(policy(6))))
        wait_until_filled(lab.main, 6)
    assert (lab.main.peak, set(outcomes)) == (6, {SERVED})
    members = status(gate)["fleet"]["members"]
    assert [it["node"] for it in members] == ["test", "test"]
    assert member in [it["id"] for it in members]


def test_the_example_policy_joins_a_fleet(lab, tmp_path):
    (etcd,) = start_cluster(lab, tmp_path)
    example = (ROOT / "envoy/fleet.yaml").read_text().replace("http://127.0.0.1:2379", etcd.url)
    gates = start_fleet(lab, [lab.localised(example)] * 2)
    for gate in gates:
        assert gate.call(chat(tenant="etl", max_wait="20s")).outcome == SERVED
    stored = etcd.records("weirgate/prod")
    assert {record["format"] for record in stored.values()} == {1}
    assert "etl" not in json.dumps(stored)
