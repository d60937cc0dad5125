"""A request with an `Idempotency-Key` runs at most once, whichever worker gets its duplicates."""

import pytest
from harness.apis import ALL_APIS, responses
from harness.client import SERVED
from harness.pools import outcomes
from harness.replies import WORDS
from harness.scripts import HOLD, RESET, Pause, fail, held, mid_stream, play

POLICY = "classes: {interactive: {}}"
IN_FLIGHT, DONE = (409, "duplicate_in_flight"), (409, "duplicate_request")
pytestmark = [pytest.mark.both_hops, pytest.mark.own_class(max_wait="10s")]


def keyed(request, key="order-1"):
    return request.with_headers({"idempotency-key": key})


def test_of_many_duplicates_at_once_only_one_runs(pool):
    pool.provider.script = held()
    calls = [pool.gate.send(keyed(pool.request())) for _ in range(20)]
    pool.gate.wait_for("requests_total", 19, tenant=pool.name, reason="duplicate_in_flight")
    pool.provider.release_all()
    assert outcomes(calls) == {SERVED: 1, IN_FLIGHT: 19}
    assert all(call.result().retry_after > 0 for call in calls if call.result().status == 409)
    assert len(pool.provider.seen) == 1


def test_a_request_that_has_run_is_refused_for_good_in_every_api(pool):
    requests = [keyed(pool.request(api=api), api.name) for api in ALL_APIS]
    assert {reply.outcome for reply in pool.gate.call_all(requests)} == {SERVED}
    pool.wait_for_ends(len(requests))
    for reply in pool.gate.call_all(requests):
        assert (reply.outcome, reply.headers["x-should-retry"]) == (DONE, "false")
    assert len(pool.provider.seen) == len(requests)


def test_a_key_belongs_to_one_request_of_one_tenant(pool):
    request = keyed(pool.request())
    assert pool.gate.call(request).outcome == SERVED
    reused = pool.gate.call(request.with_fields(temperature=0))
    assert (reused.outcome, b"Idempotency-Key" in reused.body) == ((400, "invalid_request"), True)
    assert pool.gate.call(keyed(request, "order-2")).outcome == SERVED
    assert pool.gate.call(keyed(pool.request(tenant=f"{pool.name}-other"))).outcome == SERVED


@pytest.mark.pool(max_active=1)
def test_a_request_that_was_refused_or_failed_before_output_may_be_sent_again(pool):
    request = keyed(pool.request(class_="interactive", max_wait="100ms"))
    pool.hold(1, pool.request())
    assert pool.gate.call(request).status == 429
    pool.provider.release_all()
    for ended, failure in enumerate([fail(503), play(RESET)], start=1):
        pool.wait_for_ends(ended)
        pool.provider.next(failure)
        assert pool.gate.call(request).status == 503
    pool.wait_for_ends(3)
    assert pool.gate.call(request).outcome == SERVED


def test_a_request_that_may_have_had_an_effect_keeps_its_key(pool):
    cut, left = (keyed(pool.request(stream=True), key) for key in ["cut", "left"])
    searching = keyed(pool.request(api=responses).with_fields(tools=[{"type": "web_search"}]))
    pool.provider.next(mid_stream(Pause(0.05), RESET), fail(500), mid_stream(HOLD))
    pool.gate.call(cut)
    pool.gate.call(searching)
    leaver = pool.gate.send(left)
    leaver.read_until(WORDS[0])
    leaver.hang_up()

    pool.wait_for_ends(3)
    assert [reply.outcome for reply in pool.gate.call_all([cut, searching, left])] == [DONE] * 3
