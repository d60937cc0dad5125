"""Whose failure it is. A pool is left only on evidence that other requests would fail there too."""

import random
import socket
import time

import pytest
from harness.apis import chat
from harness.client import SERVED, Http1
from harness.scripts import HOLD, RESET, Pause, fail, mid_stream, ok, play

POLICY = "classes: {interactive: {}}"
KEY_POLICY = """
    pools:
      main: {max_active: 9, credential: {env: KEY}}
      spare: {max_active: 9}
    models: {big: {pool: main}, small: {pool: spare}}
    classes: {interactive: {retry: {}, fallback: [{from: big, to: small}]}}
"""


@pytest.mark.parametrize("percent", [55, 100])
def test_a_pool_with_no_fallback_serves_what_it_can_and_a_dead_one_is_spared(pool, percent):
    luck = random.Random(1)
    labels = ["doomed" if luck.randrange(100) < percent else "lucky" for _ in range(400)]
    pool.provider.script = lambda it: (fail(503) if it.label == "doomed" else ok)(it)
    served = 0
    for start in range(0, len(labels), 4):
        replies = pool.gate.call_all(pool.request(label) for label in labels[start : start + 4])
        served += sum(reply.outcome == SERVED for reply in replies)
        pool.gate.hang_up_all()

    assert served >= 0.85 * labels.count("lucky")
    assert percent < 100 or len(pool.provider.seen) < len(labels) / 5


def test_what_one_tenant_is_told_closes_the_pool_to_no_other(pool):
    for script in [fail(500), fail(402), fail(429, {"retry-after": "120"})]:
        pool.provider.script = lambda it, script=script: (script if it.label == "bad" else ok)(it)
        for _ in range(15):
            assert pool.gate.call(pool.request("bad", tenant="other", max_wait="0s")).status != 200
        assert pool.gate.call(pool.request(max_wait="0s")).outcome == SERVED


def test_a_pool_whose_key_is_rejected_is_left_for_its_fallback(lab):
    gate = lab.start(KEY_POLICY, env={"KEY": "revoked"})
    lab.main.script = fail(401)

    assert all(gate.call(chat()).outcome == SERVED for _ in range(30))
    gate.wait_for("attempts_total", 1, pool="main", outcome="key_rejected")
    gate.wait_for("pool_stage", 4, pool="main")


@pytest.mark.own_class(stall_timeout="1s")
def test_a_stream_that_stays_open_after_its_last_event_is_a_success(pool):
    pool.provider.script = lambda request: [*ok(request), HOLD, b""]
    call = pool.gate.send(pool.request(stream=True))
    call.read_until("[DONE]")
    time.sleep(1.5)
    pool.provider.release_all()

    reply = call.result()
    assert reply.whole
    assert b"error" not in reply.body
    pool.gate.wait_for("attempts_total", 1, pool=pool.name, outcome="success")


def test_callers_that_stop_reading_count_for_nothing_against_the_pool(lab):
    def with_small_buffers(config):
        front = config["static_resources"]["listeners"][0]
        front["per_connection_buffer_limit_bytes"] = 1 << 20

    policy = "{pools: {main: {max_active: 9}}, classes: {interactive: {stall_timeout: 1s}}}"
    gate = lab.start(policy, edit=with_small_buffers)
    event = b'data: {"choices":[{"delta":{"content":"%s"}}]}\n\n' % (b"x" * 65536)
    lab.main.script = mid_stream(*[event] * 400, Pause(0))
    connections = [gate.connect() for _ in range(3)]
    for connection in connections:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        Http1(connection, chat(stream=True))
    lab.main.wait_for(3)
    gate.wait_for("attempts_total", 3, outcome="timeout")
    for connection in connections:
        connection.close()

    assert gate.metric("pool_stage") == 0


@pytest.mark.price(input=3, output=15)
def test_a_connection_that_was_dead_before_the_call_is_not_charged(pool):
    pool.provider.next(play(RESET))
    assert pool.gate.call(pool.request()).outcome == (503, "route_unavailable")
    pool.wait_for_ends(1)
    assert pool.gate.metric("cost_micros_total", model=pool.name) == 0
