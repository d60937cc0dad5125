"""`adaptive` follows a pool's real limit down and up."""

import time

import pytest
from harness.client import SERVED
from harness.pools import outcomes
from harness.scripts import Pause, fail, ok

POLICY = "classes: {interactive: {max_wait: 60s}}"

pytestmark = pytest.mark.pool(max_active=16, adaptive={"min_active": 3})


def wait_for_limit(pool, limit):
    pool.gate.wait_for("limit", limit, pool=pool.name)


def push_back(pool, times, status=429):
    pool.provider.next(*[fail(status)] * times)
    assert [pool.gate.call(pool.request()).status for _ in range(times)] == [status] * times
    pool.wait_for_ends(times)


@pytest.mark.parametrize("status", [429, 529])
def test_a_refusal_lowers_the_limit_to_what_the_provider_still_holds(pool, status):
    pool.hold(10, pool.request())
    push_back(pool, 1, status)
    wait_for_limit(pool, 10)
    assert pool.gate.call(pool.request(max_wait="0s")).outcome == (429, "queue_timeout")


def test_the_limit_stops_falling_at_min_active(pool):
    push_back(pool, 6)
    wait_for_limit(pool, 3)
    pool.hold(3, pool.request())


def test_a_slow_first_output_lowers_the_limit(pool):
    pool.provider.script = lambda request: [Pause(0.1), *ok(request)]
    for _ in range(12):
        pool.gate.call(pool.request(stream=True))
    pool.hold(16, pool.request(stream=True))
    time.sleep(1.5)
    pool.provider.release_all()
    wait_for_limit(pool, 12)


def test_the_limit_climbs_back_to_max_active_while_work_is_waiting(pool):
    push_back(pool, 3)
    wait_for_limit(pool, 3)
    calls = pool.hold(3, pool.request()) + pool.enqueue([pool.request()] * 120)

    pool.provider.release_all()
    assert outcomes(calls) == {SERVED: 123}
    wait_for_limit(pool, 16)
    pool.hold(16, pool.request())


@pytest.mark.pool(max_active=16)
def test_without_adaptive_the_limit_stays(pool):
    push_back(pool, 3)
    pool.hold(16, pool.request())
    wait_for_limit(pool, 16)
