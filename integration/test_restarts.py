"""What a stop, a kill and a restart of `weirgate serve` cost, alone and in a fleet.

WEIRGATE_RESTARTS=20 runs more of them.
"""

import os
import resource
import signal
import time
from contextlib import closing, suppress
from threading import Event, Thread

import pytest
from harness.apis import chat
from harness.client import SERVED, Http1
from harness.etcd import start_cluster
from harness.fleet import filled, in_fleet, pressure
from harness.gate import EnvoyExited
from harness.operators import status, with_operators
from harness.replies import WORDS
from harness.scripts import HOLD, Pause, mid_stream
from harness.served import serve
from harness.waiting import wait_for

RESTARTS = int(os.environ.get("WEIRGATE_RESTARTS", "2"))
# Each call costs 3, and holds 4 while it runs.
POLICY = with_operators("""
identity: {tenant: {header: x-weirgate-tenant}}
pools: {main: {max_active: 8}}
models: {big: {price: {input: 0, output: 1000000}}}
classes: {interactive: {max_wait: 5s, max_output_tokens: 4}}
tenants:
  busy: {budget: {amount: 1000000, per: month}}
  idle: {budget: {amount: 1000000, per: month}}
  poor: {budget: {amount: 300, per: month}}
""")
COST, HELD, CALLERS = 3, 4, 4
STOPPING, EXHAUSTED = (503, "shutting_down"), (429, "budget_exhausted")


def paid(tenant="busy", label=""):
    return chat(label, stream=True, tenant=tenant)


def remaining(gate, tenant):
    def read():
        return next(it["remaining"] for it in status(gate)["budgets"] if it["tenant"] == tenant)

    wait_for(lambda: read() is None, False, "the budget")
    return read()


def stop(gate):
    gate.signal(signal.SIGTERM)
    assert gate.exit_status() == 0
    assert "warning: the gate could not" not in gate.log


def test_a_budget_is_neither_refilled_nor_overspent_across_stops_and_kills(lab, tmp_path):
    lab.main.script = mid_stream(Pause(0.05))
    policy = lab.policy(POLICY)
    for end in [stop, lambda gate: gate.kill()] * (RESTARTS // 2):
        gate = serve(lab, tmp_path, policy)
        assert remaining(gate, "poor") <= 300 - COST * len(lab.main.seen)
        with pressure([(gate, paid("poor"), CALLERS)]) as outcomes:
            wait_for(lambda outcomes=outcomes: outcomes.total() >= 8, True, "calls")
            end(gate)

    gate = serve(lab, tmp_path, policy)
    with pressure([(gate, paid("poor"), CALLERS)]) as outcomes:
        wait_for(lambda: outcomes[EXHAUSTED] > 10, True, "refusals")
    # A kill loses the float, and the holds of the running calls.
    lost = RESTARTS // 2 * (6 + CALLERS * HELD)
    assert 300 - lost - COST <= COST * len(lab.main.seen) <= 300
    assert remaining(gate, "idle") == 1000000


@pytest.mark.both_envoys
def test_a_stop_turns_waiters_away_lets_streams_end_and_loses_nothing(lab, tmp_path, envoy):
    policy = lab.policy(POLICY.replace("max_active: 8", "max_active: 2").replace("5s", "60s"))
    gate = serve(lab, tmp_path, policy, envoy=envoy)
    lab.main.script = mid_stream(HOLD)
    streams = [gate.send(paid()) for _ in range(2)]
    for call in streams:
        call.read_until(WORDS[0])
    gate.wait_for("active", 2)
    waiters = [gate.enqueue(paid()) for _ in range(3)]

    gate.signal(signal.SIGINT)
    replies = [call.result() for call in waiters] + [gate.call(paid())]
    assert {(reply.outcome, reply.retry_after > 0) for reply in replies} == {(STOPPING, True)}
    lab.main.release_all()
    assert all(call.result().body.endswith(b"data: [DONE]\n\n") for call in streams)
    assert gate.exit_status() == 0
    assert sorted(record["status"] for record in gate.records()) == [200] * 2 + [503] * 4
    assert len(lab.main.seen) == 2
    assert remaining(serve(lab, tmp_path, policy, envoy=envoy), "busy") == 1000000 - 2 * COST


@pytest.mark.parametrize("flags", [["--drain", "300ms"], []], ids=["limit", "second-signal"])
def test_streams_that_outlast_a_stop_are_cut_and_recorded(lab, tmp_path, flags):
    gate = serve(lab, tmp_path, lab.policy(POLICY), *flags)
    lab.main.script = mid_stream(HOLD)
    stream = gate.send(paid())
    stream.read_until(WORDS[0])
    gate.signal(signal.SIGTERM)
    if not flags:
        wait_for(lambda: "Signal again" in gate.log, True, "the hint")
        gate.signal(signal.SIGTERM)
    assert gate.exit_status() == 0
    assert not stream.result().whole
    assert [record["reason"] for record in gate.records()] == ["shutting_down"]
    assert "warning: the gate could not" not in gate.log


def test_a_second_process_and_a_full_disk_get_an_error_and_no_free_budget(lab, tmp_path):
    policy, state = lab.policy(POLICY.replace("5s", "0s")), str(tmp_path / "shared")
    gate = serve(lab, tmp_path / "one", policy, "--state", state)
    with pytest.raises(EnvoyExited, match="another `weirgate serve`"):
        serve(lab, tmp_path / "two", policy, "--state", state)
    # It may not wait for a slot, but it may for its first grant.
    assert gate.call(paid()).outcome == SERVED

    unlimited = resource.RLIM_INFINITY
    resource.prlimit(gate.pid, resource.RLIMIT_FSIZE, (4096, unlimited))
    wait_for(lambda: gate.call(paid("poor")).outcome, (503, "store_unavailable"), "a refusal")
    assert "error: cannot write" in gate.log
    assert len(lab.main.seen) == 1
    resource.prlimit(gate.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    wait_for(lambda: gate.call(paid("poor")).outcome, SERVED, "an answer")
    stop(gate)
    gate = serve(lab, tmp_path / "two", policy, "--state", state)
    assert (remaining(gate, "busy"), remaining(gate, "poor")) == (1000000 - COST, 300 - COST)


class Rollout:
    """Two Envoys, and callers that turn to the one which is not being restarted."""

    def __init__(self, lab, folder):
        (etcd,) = start_cluster(lab, folder)
        self.start = lambda at: serve(lab, folder / f"{at}", lab.policy(in_fleet(POLICY, etcd.url)))
        self.gates = [self.start(0), self.start(1)]
        self.replies = []
        lab.main.script = mid_stream(Pause(0.2))

    def restart_each_in_turn(self, end):
        done = Event()
        callers = [Thread(target=self._keep_calling, args=[at, done]) for at in range(CALLERS)]
        for caller in callers:
            caller.start()
        try:
            for turn in range(RESTARTS):
                enough = len(self.replies) + 4 * CALLERS
                wait_for(lambda enough=enough: len(self.replies) > enough, True, "calls")
                end(self.gates[turn % 2])
                self.gates[turn % 2] = self.start(turn % 2)
        finally:
            done.set()
            for caller in callers:
                caller.join()

    def _keep_calling(self, at, done):
        while not done.wait(0.02):
            at += 1
            with suppress(OSError), closing(Http1(self.gates[at % 2].connect(), paid())) as call:
                # No status means a connection that was closed before it was read.
                if (reply := call.result()).status and reply.outcome != STOPPING:
                    self.replies.append(reply)


def lost(lab, gates):
    """What the budget lacks beyond the provider's bill, once all have handed theirs back."""
    stop(gates[0])
    time.sleep(1.5)
    return 1000000 - remaining(gates[1], "busy") - COST * len(lab.main.seen)


def test_rolling_restarts_of_a_fleet_cut_no_stream_and_lose_nothing(lab, tmp_path):
    rollout = Rollout(lab, tmp_path)
    rollout.restart_each_in_turn(stop)
    assert {(reply.outcome, reply.whole) for reply in rollout.replies} == {(SERVED, True)}
    assert len(rollout.replies) == len(lab.main.seen)
    assert (lost(lab, rollout.gates), remaining(rollout.gates[1], "idle")) == (0, 1000000)


def test_a_kill_costs_at_most_its_running_calls_and_its_recent_spend(lab, tmp_path):
    rollout = Rollout(lab, tmp_path)
    rollout.restart_each_in_turn(lambda gate: gate.kill())
    loss, billed = lost(lab, rollout.gates), COST * len(lab.main.seen)
    print(f"{RESTARTS} kills lost {loss}, with {billed} billed")
    # No Envoy lived for a minute, so its recent spend was all that it had spent.
    assert 0 < loss <= billed + RESTARTS * CALLERS * HELD
    assert remaining(rollout.gates[1], "idle") == 1000000


def test_a_restarted_fleet_of_one_has_all_its_slots_without_waiting_for_a_lease(lab, tmp_path):
    (etcd,) = start_cluster(lab, tmp_path)
    policy = lab.policy(in_fleet(POLICY, etcd.url, lease="5m"))
    for end in [stop, lambda gate: gate.kill(), stop]:
        gate, start = serve(lab, tmp_path / "gate", policy), time.monotonic()
        with pressure([(gate, paid(), 8)]), filled(lab.main, 8):
            print(f"all slots were in use after {time.monotonic() - start:.2f} s")
        end(gate)
