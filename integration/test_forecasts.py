"""Deadlines in the queue, early refusals and the `wait` route."""

import time
from dataclasses import replace

import pytest
from harness.client import SERVED
from harness.pools import outcomes
from harness.scripts import Pause, mid_stream, ok

POLICY = """
classes:
  critical: {max_wait: 60s}
  interactive: {max_wait: 60s}
"""
UNREACHABLE = (429, "deadline_unreachable")

pytestmark = pytest.mark.pool(max_active=1)


def late_by(seconds):
    return lambda request: [Pause(seconds), *ok(request)]


def teach(pool, count, script):
    pool.provider.next(*[script] * count)
    calls = [pool.gate.send(pool.request(stream=True)) for _ in range(count)]
    assert outcomes(calls) == {SERVED: count}
    pool.wait_for_ends(count)


def ask_wait(pool, model=None, **control):
    path = f"/weirgate/v1/wait?model={model or pool.name}"
    return pool.gate.call(replace(pool.request(**control), method="GET", path=path, body=b""))


def test_an_earlier_deadline_goes_first_and_equal_ones_by_arrival(pool):
    pool.hold(1, pool.request("running"))
    now = int(time.time())
    for label in ["c1", "b1", "c2", "a1", "b2", "b3", "a2"]:
        deadline = now + {"a": 100, "b": 110, "c": 120}[label[0]]
        pool.gate.enqueue(pool.request(label, deadline=f"{deadline}000"))

    pool.provider.release_all()
    pool.provider.wait_for(8)
    assert " ".join(pool.provider.labels) == "running a1 a2 b1 b2 b3 c1 c2"


@pytest.mark.pool(max_active=12)
def test_a_deadline_before_the_usual_first_output_is_refused_at_once(pool):
    teach(pool, 12, late_by(2))
    assert pool.gate.call(pool.request(stream=True, timeout="1s")).outcome == UNREACHABLE
    assert len(pool.provider.seen) == 12
    assert pool.gate.call(pool.request(stream=True, timeout="20s")).outcome == SERVED


@pytest.mark.pool(max_active=12)
def test_a_few_slow_samples_refuse_no_one(pool):
    teach(pool, 4, late_by(2))
    assert pool.gate.call(pool.request(stream=True, timeout="1s")).outcome == SERVED


def test_a_queue_that_is_known_to_drain_too_slowly_refuses_at_once(pool):
    teach(pool, 14, late_by(0.1))
    pool.hold(1, pool.request())
    pool.enqueue([pool.request()] * 40)

    refusal = pool.gate.call(pool.request(max_wait="1s"))
    assert refusal.outcome == UNREACHABLE
    assert refusal.retry_after > 2


def test_a_queue_that_has_not_been_measured_lets_a_request_try(pool):
    pool.hold(1, pool.request())
    pool.enqueue([pool.request()] * 40)
    assert pool.gate.call(pool.request(max_wait="1s")).outcome == (429, "queue_timeout")


@pytest.mark.pool(max_active=12)
def test_a_slot_is_not_given_to_a_waiter_that_is_about_to_expire(pool):
    teach(pool, 12, mid_stream(Pause(2)))
    pool.hold(12, pool.request())
    pool.gate.enqueue(pool.request("fresh"))
    stale = pool.gate.enqueue(pool.request("stale", timeout="4s"))
    time.sleep(2)

    pool.provider.last.release()
    assert pool.provider.wait_for(25).label == "fresh"
    assert stale.result().outcome == UNREACHABLE


def test_the_wait_route_promises_no_wait_at_an_idle_pool(pool):
    assert ask_wait(pool).json == {
        "model": pool.name,
        "class": "interactive",
        "queued": 0,
        "ahead": 0,
        "expected_wait_ms": 0,
        "likely_refused": False,
    }
    assert pool.provider.seen == []


def test_the_wait_route_answers_for_the_callers_class_and_patience(pool):
    pool.hold(1, pool.request())
    pool.enqueue([pool.request()] * 3 + [pool.request(class_="critical")])

    usual, urgent = ask_wait(pool).json, ask_wait(pool, class_="critical").json
    assert (usual["queued"], usual["ahead"], usual["likely_refused"]) == (3, 4, False)
    assert (urgent["queued"], urgent["ahead"], urgent["class"]) == (1, 1, "critical")
    assert 0 < urgent["expected_wait_ms"] < usual["expected_wait_ms"]
    assert ask_wait(pool, max_wait="100ms").json["likely_refused"]


def test_retry_after_comes_from_the_same_estimate_as_the_wait_route(pool):
    pool.hold(1, pool.request())
    pool.enqueue([pool.request()] * 5)

    before = ask_wait(pool).json["expected_wait_ms"]
    refusal = pool.gate.call(pool.request(max_wait="0s"))
    after = ask_wait(pool).json["expected_wait_ms"]
    assert 1000 < before <= refusal.retry_after * 1000 <= after * 1.5


def test_the_wait_route_refuses_a_model_that_is_not_listed(pool):
    assert ask_wait(pool, model="unlisted").outcome == (403, "policy_denied")
