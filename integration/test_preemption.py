"""Work of a preemptible class is stopped for a waiter that would otherwise miss its wait."""

import json

import pytest
from harness.apis import STREAM_FORMATS
from harness.client import SERVED, Http2
from harness.pools import outcomes
from harness.replies import WORDS
from harness.scripts import EVENT_STREAM, HOLD, mid_stream, play
from harness.sdks import Anthropic, Gemini, OpenAiChat, OpenAiResponses

POLICY = """
classes:
  interactive: {max_wait: 60s}
  background: {max_wait: 60s}
  batch: {priority: 3, max_wait: 60s, preemptible: true}
  steady: {priority: 4, max_wait: 60s, preemptible: true, min_share: 45%}
"""
PREEMPTED = (503, "preempted")
TIMED_OUT = (429, "queue_timeout")

pytestmark = pytest.mark.pool(max_active=1)


def urgent(pool, max_wait="15s", **control):
    """It has less than a third of its class's wait left, so it is helped at once."""
    return pool.request("urgent", max_wait=max_wait, **control)


@pytest.mark.both_envoys
def test_a_request_preempted_before_its_reply_is_told_to_retry(pool, http):
    pool.provider.next(play(HOLD, b""))
    victim = pool.gate.send(pool.request(class_="batch"), http)
    stopped = pool.provider.wait_for(1)

    assert pool.gate.call(urgent(pool)).outcome == SERVED
    reply = victim.result()
    assert (reply.outcome, reply.json["error"]["code"]) == (PREEMPTED, "preempted")
    assert reply.retry_after > 0
    stopped.wait_for_hang_up()
    pool.gate.wait_for("attempts_total", 1, pool=pool.name, outcome="preempted")


@pytest.mark.both_envoys
@pytest.mark.parametrize("api", STREAM_FORMATS, ids=str)
def test_a_preempted_stream_ends_in_an_error_event_and_a_reset(pool, api, http):
    pool.provider.next(mid_stream(HOLD))
    victim = pool.gate.send(pool.request(api=api, stream=True, class_="batch"), http)
    victim.read_until(WORDS[0])

    assert pool.gate.call(urgent(pool)).outcome == SERVED
    reply, stopped = victim.result(), pool.provider.seen[0]
    assert reply.body.startswith(stopped.sent)
    assert "preempted" in json.dumps(reply.last_event["error"])
    assert not reply.whole
    stopped.wait_for_hang_up()


@pytest.mark.both_envoys
@pytest.mark.parametrize("sdk", [OpenAiChat, OpenAiResponses, Anthropic, Gemini])
def test_a_preempted_stream_raises_the_sdks_own_error(pool, sdk, http):
    pool.provider.next(mid_stream(HOLD))
    client = sdk(pool.gate.url, {"x-weirgate-class": "batch"}, http2=http is Http2)
    words = client.stream(pool.name)
    assert next(words) == WORDS[0]

    waiter = pool.gate.send(urgent(pool))
    with pytest.raises(sdk.cut_short, match="preempted"):
        next(words)
    assert waiter.result().outcome == SERVED


@pytest.mark.parametrize("asks_for_usage", [True, False])
def test_the_error_event_is_readable_after_half_an_event(pool, asks_for_usage):
    pool.provider.next(play(EVENT_STREAM, b'data: {"id": "first"}\n\ndata: {"cho', HOLD, b""))
    request = pool.request(stream=True, class_="batch")
    victim = pool.gate.send(request if asks_for_usage else request.without_field("stream_options"))
    victim.read_until("first")

    pool.gate.call(urgent(pool))
    assert victim.result().last_event["error"]["code"] == "preempted"


@pytest.mark.pool(max_active=4)
def test_only_the_newest_preemptible_request_is_stopped(pool):
    classes = ["batch", "batch", "batch", "background"]
    calls = [pool.hold(1, pool.request(class_=class_))[0] for class_ in classes]
    pool.hold(1, urgent(pool))

    pool.provider.release_all()
    assert [call.result().outcome for call in calls] == [SERVED, SERVED, PREEMPTED, SERVED]


@pytest.mark.parametrize(
    ("running", "waiting"),
    [("background", "interactive"), ("batch", "batch"), ("batch", "steady")],
    ids=["not-preemptible", "same-class", "lower-class"],
)
def test_other_work_is_never_stopped(pool, running, waiting):
    calls = pool.hold(1, pool.request(class_=running))
    assert pool.gate.call(urgent(pool, "500ms", class_=waiting)).outcome == TIMED_OUT
    pool.provider.release_all()
    assert outcomes(calls) == {SERVED: 1}


def test_nothing_is_stopped_for_a_waiter_that_has_time(pool):
    calls = pool.hold(1, pool.request(class_="batch"))
    calls.append(pool.gate.enqueue(pool.request()))
    pool.provider.release_all()
    assert outcomes(calls) == {SERVED: 2}


@pytest.mark.pool(max_active=3, preemptions_per_minute=1)
def test_the_rate_of_preemption_is_bounded(pool):
    calls = pool.hold(3, pool.request(class_="batch"))
    pool.hold(1, urgent(pool))
    assert pool.gate.call(urgent(pool, "500ms")).outcome == TIMED_OUT

    pool.provider.release_all()
    assert outcomes(calls) == {SERVED: 2, PREEMPTED: 1}


@pytest.mark.pool(max_active=5, preemptions_per_minute=600)
def test_a_class_is_not_pushed_below_its_min_share(pool):
    calls = pool.hold(5, pool.request(class_="steady"))
    pool.hold(3, urgent(pool))
    assert pool.gate.call(urgent(pool, "500ms")).outcome == TIMED_OUT

    pool.provider.release_all()
    assert outcomes(calls) == {SERVED: 2, PREEMPTED: 3}
