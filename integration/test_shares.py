"""Capacity between classes: `reserve` and `min_share`, of slots and of rates."""

from collections import Counter

import pytest
from harness.client import SERVED
from harness.pools import outcomes
from harness.scripts import Pause, ok

POLICY = """
classes:
  interactive: {max_wait: 60s, reserve: 50%}
  background: {max_wait: 60s}
  steady: {priority: 3, max_wait: 60s, min_share: 20%}
  leftover: {priority: 3, max_wait: 60s}
"""
pytestmark = pytest.mark.pool(max_active=10)


def work(pool, class_, **control):
    return pool.request(class_, class_=class_, **control)


def test_a_reserve_is_kept_for_a_class_that_is_busy(pool):
    pool.hold(3, work(pool, "interactive"))
    for _ in range(10):
        pool.gate.send(work(pool, "background"))
    pool.gate.wait_for("queued", 5)

    pool.hold(2, work(pool, "interactive", max_wait="0s"))
    pool.provider.wait_for(10)
    assert Counter(pool.provider.labels) == {"interactive": 5, "background": 5}


@pytest.mark.parametrize("earlier_calls", [0, 12], ids=["never-seen", "gone-quiet"])
def test_the_reserve_of_an_idle_class_is_lent(pool, earlier_calls):
    for _ in range(earlier_calls):
        pool.gate.call(work(pool, "interactive"))
    pool.hold(10, work(pool, "background"))
    assert pool.provider.labels[earlier_calls:] == ["background"] * 10


def test_a_lent_reserve_is_called_back_with_room_to_spare(pool):
    pool.hold(10, work(pool, "background"))
    pool.enqueue([work(pool, "background")] * 5)
    pool.enqueue([work(pool, "interactive")] * 4)

    for borrower in pool.provider.seen[:5]:
        borrower.release()
    pool.wait_for_ends(5)
    pool.provider.wait_for(14)
    pool.hold(1, work(pool, "interactive", max_wait="0s"))
    assert pool.provider.labels[10:] == ["interactive"] * 5


def test_min_share_gives_slots_to_a_class_under_a_flood_from_above(pool):
    pool.hold(10, work(pool, "interactive"))
    pool.enqueue([work(pool, class_) for class_ in ["interactive", "background", "steady"] * 8])

    for running in pool.provider.seen[:8]:
        running.release()
    pool.provider.wait_for(18)
    started = Counter(pool.provider.labels[10:])
    assert started["steady"] in (2, 3)
    assert started["background"] == 0


@pytest.mark.parametrize(
    "scarce",
    [
        pytest.param("slot", marks=pytest.mark.pool(max_active=1)),
        pytest.param("rate", marks=pytest.mark.pool(requests_per_minute=600, burst=1)),
    ],
)
def test_a_min_share_of_less_than_one_request_is_earned_by_waiting(pool, scarce):
    pool.provider.script = lambda request: [Pause(0.1), *ok(request)]
    calls = [pool.gate.send(work(pool, "background")) for _ in range(30)]
    pool.provider.wait_for(2)
    calls += [pool.gate.send(work(pool, class_)) for class_ in ["leftover", "steady"]]

    assert outcomes(calls) == {SERVED: 32}
    assert pool.provider.labels[-2:] == ["background", "leftover"]


@pytest.mark.pool(requests_per_minute=1, burst=10)
def test_a_reserve_keeps_part_of_a_rate_too(pool):
    for _ in range(4):
        pool.gate.call(work(pool, "interactive"))
    flood = outcomes([pool.gate.send(work(pool, "background", max_wait="0s")) for _ in range(10)])

    assert 0 < flood[SERVED] < 6
    assert pool.gate.call(work(pool, "interactive", max_wait="0s")).outcome == SERVED
