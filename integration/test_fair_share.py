"""Capacity between the tenants of one class."""

import time
from collections import Counter

import pytest
from harness.client import SERVED
from harness.pools import outcomes
from harness.replies import Usage
from harness.scripts import answer, held

POLICY = """
classes:
  interactive: {max_wait: 60s}
  narrow: {priority: 2, max_wait: 60s, max_queue: 4}
tenants: {one: {weight: 1}, two: {weight: 2}, four: {weight: 4}}
"""
FULL = (429, "queue_full")

pytestmark = pytest.mark.pool(max_active=1)
# Each reply takes two seconds' worth of the rate. So tokens measure its work, and timing does not.
tokens_are_the_work = pytest.mark.pool(max_active=1, tokens_per_minute=60_000)
REPLY = answer(Usage(input=1990, output=10))


def backlog(pool, **counts):
    tenants = Counter(counts).elements()
    return pool.enqueue([pool.request(tenant, tenant=tenant) for tenant in tenants])


def next_starts(pool, count, script):
    """Releases the running request, and counts who has the next turns."""
    before = len(pool.provider.seen)
    pool.provider.next(*[script] * (count - 1))
    pool.provider.script = held(script)
    pool.provider.last.release()
    pool.provider.wait_for(before + count)
    return Counter(pool.provider.labels[before:])


@tokens_are_the_work
def test_backlogged_tenants_share_by_weight(pool):
    pool.hold(1, pool.request())
    backlog(pool, one=10, two=10, four=10)
    assert next_starts(pool, 14, REPLY) == {"one": 2, "two": 4, "four": 8}
    assert pool.gate.workers_used() == 4


@tokens_are_the_work
def test_a_tenant_whose_replies_take_more_tokens_gets_fewer_turns(pool):
    def script(request):
        return (answer(Usage(input=9990, output=10)) if request.label == "large" else REPLY)(
            request
        )

    pool.hold(1, pool.request())
    backlog(pool, large=12, small=12)
    assert next_starts(pool, 12, script) == {"large": 2, "small": 10}


def test_a_tenant_that_kept_its_slot_for_long_waits_for_the_others(pool):
    pool.hold(1, pool.request(tenant="slow"))
    calls = backlog(pool, slow=3) + backlog(pool, quick=3)
    time.sleep(1.5)

    pool.provider.release_all()
    assert outcomes(calls) == {SERVED: 6}
    assert pool.provider.labels[1:] == ["quick"] * 3 + ["slow"] * 3


@tokens_are_the_work
def test_idleness_earns_no_credit(pool):
    pool.hold(1, pool.request(tenant="idle"))
    backlog(pool, busy=16)
    next_starts(pool, 8, REPLY)
    pool.gate.wait_for("queued", 8)

    backlog(pool, idle=8)
    assert next_starts(pool, 8, REPLY)["idle"] in (4, 5)


def test_a_full_queue_drops_the_last_waiter_of_the_loudest_tenant(pool):
    def request(tenant):
        return pool.request(tenant=tenant, class_="narrow")

    pool.hold(1, pool.request())
    loud = [pool.gate.enqueue(request("loud")) for _ in range(4)]
    assert pool.gate.call(request("loud")).outcome == FULL

    quiet = []
    for _ in range(2):
        quiet.append(pool.gate.send(request("quiet")))
        assert loud.pop().result().outcome == FULL
    assert pool.gate.call(request("quiet")).outcome == FULL

    pool.provider.release_all()
    assert outcomes(loud + quiet) == {SERVED: 4}
