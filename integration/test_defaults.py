"""With no setting, healthy work passes whole, and its charge is the provider's bill."""

import json
import time

import pytest
from harness.apis import chat, embeddings, messages, responses
from harness.client import SERVED
from harness.scripts import EVENT_STREAM, HOLD, Pause, before_output, document, ok, play

POLICY = "classes: {interactive: {}}"
BUDGET = {"amount": 1000, "per": "day"}

pytestmark = pytest.mark.price(input=3, output=15, cache_write=3.75)


def saying(**fields):
    return play(*document(200, json.dumps(fields).encode()))


def test_a_built_in_deadline_leaves_an_hour(pool):
    pool.gate.call(pool.request())
    assert int(pool.provider.last.headers["x-weirgate-deadline"]) / 1000 > time.time() + 3500


@pytest.mark.tenant(budget=BUDGET)
def test_a_budget_that_covers_the_answer_leaves_the_body_alone(pool):
    request = pool.request()
    assert pool.gate.call(request).actions == {"served"}
    assert pool.provider.last.body == request.body


def test_slow_chats_do_not_get_a_hurried_embedding_refused(pool):
    pool.provider.script = lambda request: [Pause(1.5), *ok(request)]
    pool.gate.call_all([pool.request()] * 10)
    pool.provider.script = ok
    assert pool.gate.call(pool.request(api=embeddings, timeout="1s")).outcome == SERVED


@pytest.mark.own_class(first_output_timeout="2s", stall_timeout="2s")
def test_a_hosted_tools_progress_is_life(pool):
    step = b'data: {"type": "response.web_search_call.searching"}\n\n'
    pool.provider.script = before_output(*[Pause(0.25), step] * 12)
    reply = pool.gate.call(pool.request(api=responses, stream=True))
    assert (reply.whole, reply.body) == (True, pool.provider.last.sent)


@pytest.mark.own_class(first_output_timeout="4m")
def test_pings_reach_the_caller_before_a_load_balancer_would_drop_it(pool):
    ping = b": ping\n\n"
    pool.provider.script = lambda it: [EVENT_STREAM, Pause(3), ping, HOLD, *ok(it)[1:]]
    call = pool.gate.send(pool.request(stream=True))
    time.sleep(20)
    call.read_until("ping")
    pool.provider.release_all()
    assert call.result().body == pool.provider.last.sent


def test_hidden_reasoning_long_cache_writes_and_tiers_are_charged(pool):
    reasoning = {"prompt_tokens": 40, "completion_tokens": 60, "total_tokens": 1000}
    writing = {"input_tokens": 0, "cache_creation_input_tokens": 100_000}
    writing["cache_creation"] = {"ephemeral_1h_input_tokens": 100_000}
    total = 0
    for api, script, cost in [
        (chat, saying(usage=reasoning), 40 * 3 + 960 * 15),
        (chat, saying(usage=reasoning, service_tier="priority"), 2 * (40 * 3 + 960 * 15)),
        (messages, saying(usage=writing), 600_000),
    ]:
        pool.provider.next(script)
        pool.gate.call(pool.request(api=api))
        total += cost
        pool.gate.wait_for("cost_micros_total", total, model=pool.name)


@pytest.mark.own_class(max_output_tokens=200)
def test_an_added_cap_is_in_the_field_that_every_compatible_server_reads(pool):
    assert pool.gate.call(pool.request()).actions == {"capped"}
    assert pool.provider.last.json == json.loads(pool.request().body) | {"max_tokens": 200}
