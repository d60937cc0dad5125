"""Where a stream may be cut, the filter holds and flushes each piece. Nothing may be lost by it."""

from dataclasses import replace
from itertools import product

import pytest
from harness import replies
from harness.apis import STREAM_FORMATS, chat
from harness.client import Http1, Http2
from harness.http2_provider import TRAILERS, Http2Provider, use_http2_upstream
from harness.replies import WORDS, Usage
from harness.scripts import EVENT_STREAM, HOLD, Pause, in_pieces, mid_stream, play

POLICY = """
classes:
  interactive: {}
  background: {preemptible: true}
"""
STREAM = replies.stream("chat", Usage())
WITHOUT_USAGE = replies.stream("chat", Usage(), include_usage=False)

pytestmark = pytest.mark.both_envoys
either_reason = pytest.mark.parametrize(
    "control", [{"class_": "background"}, {"timeout": "5s"}], ids=["preemptible", "near-deadline"]
)


@either_reason
def test_a_held_stream_reaches_the_caller_as_it_is_written(pool, control, http):
    pool.provider.script = mid_stream(HOLD)
    for api in STREAM_FORMATS:
        call = pool.gate.send(pool.request(api=api, stream=True, **control), http)
        call.read_until(WORDS[0])
        pool.provider.last.release()
        reply = call.result()
        assert (reply.body, reply.whole) == (pool.provider.last.sent, True), api


@either_reason
def test_tiny_pieces_arrive_unchanged_and_are_read_once(pool, control, http):
    pool.provider.script = play(EVENT_STREAM, *in_pieces(STREAM.body, 3))
    reply = pool.gate.call(pool.request(stream=True, **control), http)
    assert (reply.body, reply.whole) == (STREAM.body, True)
    pool.wait_for_tokens(Usage())


@either_reason
def test_only_the_usage_chunk_is_stripped(pool, control, http):
    request = pool.request(stream=True, **control).without_field("stream_options")
    for size in [7, 150, len(STREAM.body)]:
        pool.provider.script = play(EVENT_STREAM, *in_pieces(STREAM.body, size))
        reply = pool.gate.call(request, http)
        assert (reply.body, reply.whole) == (WITHOUT_USAGE.body, True), size


@pytest.mark.parametrize("strips_usage", [False, True])
def test_a_large_stream_arrives_unchanged(pool, strips_usage, http):
    event = STREAM.output[0]
    output = [event.replace(b"Hello", b"%d" % n * 300) for n in range(2000)]
    output.append(event.replace(b"Hello", b"x" * 2_000_000))
    pool.provider.script = play(EVENT_STREAM, *replace(STREAM, output=output).events)

    request = pool.request(stream=True, class_="background")
    reply = pool.gate.call(
        request.without_field("stream_options") if strips_usage else request, http
    )
    unchanged = reply.body == replace(WITHOUT_USAGE if strips_usage else STREAM, output=output).body
    assert (unchanged, reply.whole) == (True, True)


def test_a_stream_that_comes_near_its_deadline_midway_arrives_unchanged(pool, http):
    pool.provider.script = mid_stream(b": half a comm", Pause(1.1), b"ent\n\n")
    reply = pool.gate.call(pool.request(stream=True, timeout="6s"), http)
    assert (reply.body, reply.whole) == (pool.provider.last.sent, True)


@pytest.fixture
def http2_provider(lab):
    provider = Http2Provider()
    lab.callback(provider.close)
    return provider


@pytest.mark.parametrize("ending", [b"\n\n", b""], ids=["closed-last-event", "open-last-event"])
def test_a_stream_that_ends_in_trailers_arrives_whole(lab, http2_provider, ending):
    pools = f"pools: {{main: {{url: '{http2_provider.url}', max_active: 4}}}}"
    gate = lab.start(POLICY + pools, edit=use_http2_upstream)
    http2_provider.pieces = [*STREAM.events[:-1], b"data: [DONE]" + ending]
    cases = list(product(["interactive", "background"], [Http1, Http2], [False, True]))
    for case in cases:
        class_, http, strips_usage = case
        request = chat(stream=True, class_=class_)
        reply = gate.call(
            request.without_field("stream_options") if strips_usage else request, http
        )

        expected = (WITHOUT_USAGE if strips_usage else STREAM).body.rstrip() + ending
        assert (reply.body, reply.whole) == (expected, True), case
        assert reply.trailers == (TRAILERS if http is Http2 else {}), case
    gate.wait_for("attempts_total", len(cases), outcome="success")
    gate.wait_for("tokens_total", len(cases) * Usage().output, kind="output")
