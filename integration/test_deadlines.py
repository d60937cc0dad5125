"""One deadline covers the wait and the whole stream."""

import json
import time

import pytest
from harness.apis import STREAM_FORMATS, chat
from harness.client import SERVED
from harness.replies import WORDS
from harness.scripts import EVENT_STREAM, HOLD, Head, Pause, held, mid_stream, play

POLICY = """
pools: {main: {max_active: 1, breaker: {min_samples: 1000}}}
classes:
  interactive: {deadline: 60s, max_wait: 60s}
  background: {deadline: 500ms}
"""
EXCEEDED = (504, "deadline_exceeded")


def test_a_deadline_already_past_never_reaches_the_provider(gate, main):
    assert gate.call(chat(deadline="1000")).outcome == EXCEEDED
    assert main.seen == []


def test_a_deadline_ends_a_wait(gate, main):
    main.script = held()
    gate.send(chat("running"))
    main.wait_for(1)
    assert gate.call(chat(timeout="300ms")).outcome == EXCEEDED
    assert main.labels == ["running"]


def test_a_deadline_stops_a_silent_provider(gate, main, http):
    main.script = held()
    sent = time.monotonic()
    assert gate.call(chat(class_="background"), http).outcome == EXCEEDED
    assert time.monotonic() - sent >= 0.49
    main.last.wait_for_hang_up()


@pytest.mark.parametrize("api", STREAM_FORMATS, ids=str)
def test_a_stalled_stream_ends_in_an_error_event_and_a_reset(gate, main, api, http):
    main.script = mid_stream(HOLD)
    reply = gate.call(api(stream=True, timeout="700ms"), http)

    assert reply.body.startswith(main.last.sent)
    assert "deadline_exceeded" in json.dumps(reply.last_event["error"])
    assert not reply.whole
    main.last.wait_for_hang_up()


def test_a_flowing_stream_is_cut_too(gate, main, http):
    main.script = mid_stream(*[Pause(0.005), b'data: {"choices": []}\n\n'] * 4000)
    reply = gate.call(chat(stream=True, timeout="700ms"), http)
    assert "deadline_exceeded" in json.dumps(reply.last_event["error"])
    assert not reply.whole


def test_the_error_event_is_readable_after_half_an_event(gate, main):
    main.script = play(EVENT_STREAM, b'data: {"choices": [{"del', HOLD, b"")
    reply = gate.call(chat(stream=True, timeout="700ms"))
    assert "deadline_exceeded" in json.dumps(reply.last_event["error"])


def test_half_a_document_never_looks_whole(gate, main, http):
    main.script = play(Head(200, {"content-type": "application/json"}), b'{"id": ', HOLD, b"1}")
    reply = gate.call(chat(timeout="700ms"), http)
    assert (reply.status, reply.body, reply.whole) == (200, b'{"id": ', False)


def test_a_request_that_has_waited_gets_only_what_is_left(gate, main):
    main.next(held(), mid_stream(HOLD))
    gate.send(chat())
    running = main.wait_for(1)
    waiter = gate.enqueue(chat(stream=True, timeout="4s"))
    latest_deadline = time.time() + 4
    time.sleep(2)
    running.release()

    # Had the clock restarted with the stream, it would still have a second to run.
    waiter.read_until(WORDS[0])
    time.sleep(latest_deadline + 1 - time.time())
    main.last.release()

    assert not waiter.result().whole
    assert int(main.last.headers["x-weirgate-deadline"]) / 1000 <= latest_deadline


def test_a_stream_may_outlast_envoys_default_timeout_of_15_seconds(gate, main):
    main.script = mid_stream(Pause(15.5))
    reply = gate.call(chat(stream=True))
    assert (reply.outcome, reply.whole) == (SERVED, True)
