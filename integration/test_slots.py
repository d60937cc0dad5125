"""`max_active` is exact across workers, and every slot comes back exactly once."""

import pytest
from harness.apis import chat
from harness.client import SERVED
from harness.replies import WORDS
from harness.scripts import HOLD, RESET, Pause, error_inside_200, fail, held, mid_stream, ok

pytestmark = pytest.mark.both_envoys

FULL = (429, "queue_full")


def never_waiting(slots):
    return f"""
        pools: {{main: {{max_active: {slots}, breaker: {{min_samples: 1000}}}}}}
        classes: {{interactive: {{max_queue: 0}}}}
    """


def assert_free_slots(gate, provider, slots):
    """Shows that exactly this many requests can run, and leaves the pool idle."""
    gate.wait_until_idle()
    provider.forget()
    provider.script = held()
    calls = [gate.send(chat()) for _ in range(slots)]
    provider.wait_for(slots)
    assert gate.call(chat()).outcome == FULL
    provider.release_all()
    assert [call.result().outcome for call in calls] == [SERVED] * slots
    gate.wait_until_idle()


@pytest.mark.parametrize("connections", [40, 200])
def test_a_limit_of_three_is_used_in_full_and_never_passed(lab, connections):
    gate = lab.start("""
        pools: {main: {max_active: 3}}
        classes: {interactive: {deadline: 60s, max_wait: 60s, max_queue: 200}}
    """)
    lab.main.script = held()
    calls = [gate.send(chat(stream=n % 2 == 0)) for n in range(connections)]
    gate.wait_for("queued", connections - 3)
    lab.main.wait_for(3)

    # Each release lets one more in, so the pool is full to the last request.
    for done in range(connections):
        lab.main.wait_for(min(done + 3, connections))
        lab.main.seen[done].release()

    assert [call.result().outcome for call in calls] == [SERVED] * connections
    assert (lab.main.peak, gate.workers_used()) == (3, 4)


def test_the_limit_holds_while_arrivals_race_with_releases(lab):
    gate = lab.start("""
        pools: {main: {max_active: 3}}
        classes: {interactive: {deadline: 60s, max_wait: 60s, max_queue: 200}}
    """)
    lab.main.script = lambda request: [Pause(0.002), *ok(request)]
    running = [gate.send(chat()) for _ in range(6)]
    for _ in range(400):
        assert running.pop(0).result().outcome == SERVED
        running.append(gate.send(chat()))
    assert lab.main.peak <= 3


def test_a_slot_is_held_until_its_stream_ends(lab):
    gate = lab.start(never_waiting(1))
    lab.main.next(mid_stream(HOLD))
    stream = gate.send(chat(stream=True))
    stream.read_until(WORDS[0])
    assert gate.call(chat()).outcome == FULL

    lab.main.release_all()
    assert stream.result().whole
    assert_free_slots(gate, lab.main, 1)


def test_a_slot_is_not_taken_back_for_being_old(lab):
    gate = lab.start("""
        pools: {main: {max_active: 1}}
        classes: {interactive: {max_wait: 5s}}
    """)
    lab.main.next(held())
    gate.send(chat())
    lab.main.wait_for(1)
    # Longer than it takes to find a worker dead.
    assert gate.call(chat()).outcome == (429, "queue_timeout")


def test_each_way_of_ending_frees_one_slot(lab):
    gate = lab.start(never_waiting(2))
    endings = {
        "success": (ok, 200, True),
        "client error": (fail(400), 400, True),
        "server error": (fail(500), 500, True),
        "error event": (error_inside_200, 200, True),
        "reset before the reply": (lambda _: [RESET], 503, True),
        "reset mid-stream": (mid_stream(Pause(0.1), RESET), 200, False),
        "timeout before the reply": (held(), 504, True),
        "timeout mid-stream": (mid_stream(HOLD), 200, False),
    }
    for ending, (script, status, whole) in endings.items():
        lab.main.next(script)
        reply = gate.call(chat(stream=True, timeout="1s"))
        assert (reply.status, reply.whole) == (status, whole), ending
        assert_free_slots(gate, lab.main, 2)


def test_a_reset_and_a_timeout_each_release_once(lab):
    gate = lab.start(never_waiting(2))
    lab.main.next(held(lambda _: [RESET]), held())
    reset = gate.send(chat())
    doomed = lab.main.wait_for(1)
    late = gate.send(chat(timeout="1s"))
    lab.main.wait_for(2)

    doomed.release()
    assert [reset.result().status, late.result().status] == [503, 504]
    assert_free_slots(gate, lab.main, 2)


@pytest.mark.parametrize("begun", [False, True], ids=["before-the-reply", "mid-stream"])
def test_a_hang_up_stops_the_provider_and_frees_the_slot(lab, http, begun):
    gate = lab.start(never_waiting(1))
    lab.main.next(mid_stream(HOLD) if begun else held())
    call = gate.send(chat(stream=True), http)
    exchange = lab.main.wait_for(1)
    if begun:
        call.read_until(WORDS[0])

    call.hang_up()
    exchange.wait_for_hang_up()
    assert_free_slots(gate, lab.main, 1)


def test_a_full_pool_does_not_hold_up_another(lab):
    gate = lab.start("""
        pools: {main: {max_active: 1}, spare: {max_active: 1}}
        models: {big: {pool: main}, small: {pool: spare}}
        classes: {interactive: {max_wait: 20s}}
    """)
    lab.main.script = held()
    gate.send(chat())
    lab.main.wait_for(1)
    gate.enqueue(chat())
    assert gate.call(chat(model="small", max_wait="0s")).outcome == SERVED


TENANT_LIMITS = """
    identity: {tenant: {header: x-weirgate-tenant}}
    pools: {main: {max_active: 8}, spare: {max_active: 8}}
    models: {big: {pool: main}, small: {pool: spare}}
    classes: {interactive: {max_wait: 20s}}
    tenants: {etl: {max_active: 2}, "*": {max_active: 1}}
"""


def test_a_tenant_at_its_limit_waits_without_blocking_others(lab):
    gate = lab.start(TENANT_LIMITS)
    lab.main.script = held()
    calls = [gate.send(chat("etl", tenant="etl")) for _ in range(12)]
    gate.wait_for("queued", 10)
    lab.main.wait_for(2)

    lab.main.next(ok)
    assert gate.call(chat("web", tenant="web")).outcome == SERVED
    assert lab.main.labels == ["etl", "etl", "web"]

    lab.main.peak = 0
    lab.main.release_all()
    assert [call.result().outcome for call in calls] == [SERVED] * 12
    assert lab.main.peak <= 2


def test_each_unlisted_tenant_has_a_limit_of_its_own(lab):
    gate = lab.start(TENANT_LIMITS)
    lab.main.script = held()
    for tenant in ["red", "green", "blue"] * 2:
        gate.send(chat(tenant, tenant=tenant))
    gate.wait_for("queued", 3)
    lab.main.wait_for(3)
    assert sorted(lab.main.labels) == ["blue", "green", "red"]


def test_a_tenants_limit_spans_pools(lab):
    gate = lab.start(TENANT_LIMITS)
    lab.main.script = held()
    gate.send(chat(tenant="web"))
    running = lab.main.wait_for(1)
    waiter = gate.enqueue(chat(tenant="web", model="small"))
    assert lab.spare.seen == []

    running.release()
    assert waiter.result().outcome == SERVED
