"""A worker that panics leaks no slot, and takes none from the living."""

import pytest
from harness.apis import chat
from harness.client import SERVED, Http1
from harness.programs import CRASHING_MODULE
from harness.scripts import held
from harness.waiting import wait_for

pytestmark = pytest.mark.both_envoys


def start_full(lab, workers):
    """A gate with as many slots as workers, and one running request on each worker."""
    policy = f"""
        pools: {{main: {{max_active: {workers}}}}}
        tenants: {{"*": {{max_active: {workers}}}}}
        classes: {{interactive: {{max_wait: 30s}}}}
    """
    gate = lab.start(policy, workers=workers, module=CRASHING_MODULE)
    lab.main.script = held()
    for count in range(1, workers + 1):
        gate.send(chat())
        lab.main.wait_for(count)
    gate.wait_for("active", workers)
    assert gate.workers_used() == workers
    return gate


def crash_workers(gate, count):
    gate.expects_panic = True
    # A crash closes its connection, so connect first, or one worker would be dealt them all.
    for connection in [gate.connect() for _ in range(count)]:
        with connection:
            assert Http1(connection, chat(crash="1")).result().status == 503


def test_a_dead_workers_slot_goes_to_a_waiter_and_the_others_are_kept(lab):
    gate = start_full(lab, workers=4)
    for _ in range(4):
        gate.enqueue(chat())
    crash_workers(gate, 1)

    # One running request and one waiter died with the worker.
    lab.main.wait_for(5)
    gate.wait_for("queued", 2)
    assert (gate.metric("active"), len(lab.main.seen)) == (4, 5)

    lab.main.release_all()
    lab.main.wait_for(7)
    gate.wait_until_idle()


@pytest.mark.parametrize("workers", [1, 4])
def test_every_slot_comes_back_when_every_worker_dies(lab, workers):
    gate = start_full(lab, workers)
    crash_workers(gate, workers)
    gate.wait_until_idle()

    # Envoy gives a worker a fresh VM on its next request, after a short back-off.
    lab.main.forget()
    wait_for(lambda: {gate.call(chat()).outcome for _ in range(workers)}, {SERVED}, "fresh workers")
    lab.main.forget()
    lab.main.script = held()
    for _ in range(workers + 1):
        gate.send(chat())
    gate.wait_for("queued", 1)
    lab.main.wait_for(workers)
    assert len(lab.main.seen) == workers
