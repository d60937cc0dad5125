"""One soak, and what must hold at its end."""

import threading
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from random import Random

from harness.apis import chat
from harness.client import SERVED
from harness.fleet import filled, pressure
from harness.gate import Gate
from harness.lab import Lab
from harness.operators import lift, override, overrides, status
from harness.scripts import ok
from harness.waiting import wait_for

from soak.callers import Caller
from soak.disturbances import Disturbances
from soak.keys import LEAKED, SMALL_TENANTS, sent_by
from soak.notes import Notes
from soak.provider import ROUGH_MODELS
from soak.rig import REPLICAS, Rig

# A run in which one of these never happened has not tested it.
FEATURES = {
    *["served", "cached", "batched", "deferred", "capped", "rerouted", "translated", "hung up"],
    *["(reload)", "(pause)", "(revoke)", "revoked key", "rotated key"],
    *["placed: warm", "placed: state", "placed: overflow", "placed: failover"],
    *["served beside a drained pool", "cached prompt", "response continued", "response read"],
    *["Vertex, renewed token", "Azure, renewed token"],
    *[
        f"{what}, {how}"
        for what in ["Bedrock", "Vertex", "Azure", "translated fallback"]
        for how in ["plain", "streamed"]
    ],
}

_CROWD, _OTHER_CALLERS = 14, 5
# A model that reaches each group of pools.
_POOLS = {
    "big": ["main"],
    "small": ["spare"],
    "agent": REPLICAS,
    "claude-sonnet-4-5": ["bedrock", "vertex"],
    "gpt-5.6": ["azure"],
}
# Longer than a job's `max_age` and its class's deadline together.
_DRAIN_SECONDS = 90
_HEADER_PRECISION = 1.5e-6


class Soak:
    def __init__(self, lab: Lab, folder: Path, seed: int, spent_keys: int = 0) -> None:
        """It starts with so many idempotency keys in use."""
        self._notes, self._random = Notes(), Random(seed)
        self._rig = Rig(lab, folder, seed, self._notes)
        self._disturbances = Disturbances(self._rig, self._notes, seed)
        self.gate = self._rig.gate
        self.memory: list[int] = []
        self._spend_keys(spent_keys)
        self._reserved = _reservations(self.gate)
        self._tokens_before = _measured_tokens(self.gate)
        self._revocation = override(self.gate, {"revoke": LEAKED}, for_="24h")
        self._rig.open()

    def _spend_keys(self, count: int) -> None:
        def spend(number: int) -> None:
            request = chat(model="small").with_headers({"idempotency-key": f"early{number}"})
            assert self.gate.call_and_close(sent_by("paying", request)).outcome == SERVED

        with ThreadPoolExecutor(3) as threads:
            list(threads.map(spend, range(count)))
        self.gate.wait_until_idle()

    def play(self, seconds: float) -> None:
        stop, end = threading.Event(), time.monotonic() + seconds

        def caller() -> Caller:
            return Caller(self.gate, self._notes, self._random.getrandbits(64), stop)

        work = [caller().crowd_one_pool for _ in range(_CROWD)]
        work += [caller().use_many_pools for _ in range(_OTHER_CALLERS)]
        with ThreadPoolExecutor(len(work) + 2) as threads:
            running = [threads.submit(it) for it in work]
            running.append(threads.submit(self._disturbances.give_orders, stop))
            running.append(threads.submit(self._disturbances.make_trouble, stop))
            try:
                while time.monotonic() < end and not wait(running, 1, FIRST_EXCEPTION).done:
                    self.memory.append(self.gate.resident_bytes())
                    for provider in self._rig.providers.values():
                        provider.seen.clear()
            finally:
                stop.set()
        for it in running:
            it.result()
        assert not self._notes.faults, Counter(self._notes.faults)

    def met(self) -> Counter[str]:
        placed: Counter[str] = Counter()
        for sample in self.gate.samples("placements_total"):
            placed[f"placed: {sample.labels['reason']}"] += int(sample.value)
        return self._notes.met + placed

    def unexercised(self) -> set[str]:
        return FEATURES - self.met().keys()

    def check_end(self) -> Counter[str]:
        """Returns the tokens on which the gate and the providers agree."""
        gate, rig = self.gate, self._rig
        assert not self.unexercised(), f"never exercised: {sorted(self.unexercised())}"
        wait_for(lambda: gate.metric("jobs_waiting"), 0.0, "the jobs' end", _DRAIN_SECONDS)
        gate.wait_until_idle()
        reported = rig.reported_tokens()
        wait_for(lambda: _measured_tokens(gate) - self._tokens_before, reported, "tokens")

        # Whatever was not given back would now be missing from a budget or a pool.
        rig.providers["main"].script = ok
        lift(gate, self._revocation)
        wait_for(lambda: overrides(gate), [], "the overrides' end", _DRAIN_SECONDS)
        for model, pools in _POOLS.items():
            self._fill(model, pools)
        gate.wait_until_idle()
        for before, after in zip(self._reserved, _reservations(gate), strict=True):
            assert abs(after - before) < _HEADER_PRECISION, "a budget is still held"
        assert not self._notes.faults, Counter(self._notes.faults)
        return reported

    def _fill(self, model: str, pools: list[str]) -> None:
        """Returns once every slot of these pools has been in use."""
        slots = {pool: self._rig.policy["pools"][pool]["max_active"] for pool in pools}
        probe = sent_by("paying", chat(model=model, class_="critical"))
        probe = probe.with_fields(max_completion_tokens=100)

        def limits() -> dict[str, float]:
            return {pool: self.gate.metric("limit", pool=pool) for pool in pools}

        with pressure([(self.gate, probe, 12)]), ExitStack() as held:
            wait_for(limits, slots, "slots", _DRAIN_SECONDS)
            for pool, count in slots.items():
                held.enter_context(filled(self._rig.providers[pool], count))


def _measured_tokens(gate: Gate) -> Counter[str]:
    def measured(**labels: str) -> Counter[str]:
        counted = Counter(asdict(gate.tokens("tokens_total", **labels)))
        return counted - Counter(asdict(gate.tokens("estimated_tokens_total", **labels)))

    return measured() - sum((measured(model=it) for it in ROUGH_MODELS), Counter())


def _reservations(gate: Gate) -> list[float]:
    """What is held of each budget while one small request runs: unspent, but not remaining."""
    held = []
    payers = [("tenant", "paying", "critical"), ("class", SMALL_TENANTS[0], "background")]
    for payer, tenant, class_ in payers:
        gate.wait_until_idle()
        (budget,) = [it for it in status(gate)["budgets"] if payer in it]
        reply = gate.call(sent_by(tenant, chat(class_=class_).with_fields(max_tokens=1)))
        assert reply.outcome == SERVED
        held.append(budget["remaining"] - float(reply.headers["x-weirgate-remaining-budget"]))
    return held
