"""Several Envoys that share one policy through etcd, and callers that keep them busy."""

import json
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from harness.apis import Request
from harness.gate import Gate
from harness.lab import Lab
from harness.provider import Provider
from harness.scripts import Pause, Received, Step, held, ok
from harness.waiting import wait_for


def in_fleet(policy: str, url: str | list[str], **keys: Any) -> str:
    fleet = {"etcd": {"url": url} | keys.pop("etcd", {}), "name": "test"} | keys
    return f"{policy}\nfleet: {json.dumps(fleet)}"


def start_fleet(lab: Lab, policies: list[str], **options: Any) -> list[Gate]:
    """One Envoy for each policy. Returns once each knows of all the others."""
    with ThreadPoolExecutor(3) as threads:
        gates = list(threads.map(lambda policy: lab.start(policy, workers=2, **options), policies))
    wait_for(lambda: min(it.metric("fleet_members") for it in gates) >= len(gates), True, "members")
    for gate in gates:
        gate.wait_for("fleet_connected", 1)
    return gates


def briefly(request: Received) -> list[Step]:
    return [Pause(0.15), *ok(request)]


def wait_until_filled(provider: Provider, slots: int, label: str = "") -> None:
    with filled(provider, slots, label):
        pass


@contextmanager
def filled(provider: Provider, slots: int, label: str = "") -> Iterator[None]:
    """Begins once that many requests with the label are held at the provider, and lets them go."""
    script, holding = provider.script, []

    def hold(request: Received) -> list[Step]:
        if provider.script is not hold or not request.label.startswith(label):
            return script(request)
        holding.append(request)
        return held(script)(request)

    provider.script = hold
    try:
        wait_for(lambda: min(len(holding), slots), slots, "slots in use")
        yield
    finally:
        provider.release_all(then=script)


@contextmanager
def pressure(load: list[tuple[Gate, Request, int]]) -> Iterator[Counter[tuple[int, str | None]]]:
    """So many callers repeat each request at its gate. Gives the count of their outcomes."""
    outcomes: Counter[tuple[int, str | None]] = Counter()
    stop, lock = threading.Event(), threading.Lock()

    def keep_calling(gate: Gate, request: Request) -> None:
        while not stop.wait(0.01):
            # A gate may be killed under its callers.
            with suppress(OSError):
                outcome = gate.call_and_close(request).outcome
                with lock:
                    outcomes[outcome] += 1

    callers = [(gate, request) for gate, request, count in load for _ in range(count)]
    with ThreadPoolExecutor(len(callers)) as threads:
        running = [threads.submit(keep_calling, *caller) for caller in callers]
        try:
            yield outcomes
        finally:
            stop.set()
        for caller in running:
            caller.result()
