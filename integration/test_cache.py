"""Repeated requests are answered from the cache, on any worker, and identical ones share a call."""

import json
from collections import Counter

import pytest
from harness import replies
from harness.apis import ALL_APIS, PROMPT, STREAM_FORMATS, STREAMING_APIS, chat, responses
from harness.client import SERVED, Http1
from harness.programs import CRASHING_MODULE
from harness.replies import TEXT, VECTOR, WORDS, Usage
from harness.scripts import (
    EVENT_STREAM,
    HOLD,
    RESET,
    Head,
    document,
    fail,
    held,
    mid_stream,
    ok,
    play,
    unfinished,
)
from harness.sdks import Anthropic, AzureChat, Gemini, OpenAiChat, OpenAiResponses
from harness.waiting import wait_for

POLICY = """
classes:
  interactive: {cache: {}}
"""
ONLY_IF_CACHED = {"cache-control": "only-if-cached"}
NOT_CACHED = (504, "not_cached")


def follow(gate, request, count):
    """Returns once Envoy has read them all."""

    def bytes_read():
        return sum(gate.envoy_stats(r"^http\.weirgate\.downstream_cx_rx_bytes_total$").values())

    readings = [bytes_read()]
    calls = []
    for _ in range(count):
        calls.append(gate.send(request))
        wait_for(lambda: bytes_read() - readings[-1] > len(request.body), True, "a request's end")
        readings.append(bytes_read())
    return calls


def actions(calls):
    return Counter(call.result().headers["x-weirgate-action"] for call in calls)


@pytest.mark.both_envoys
@pytest.mark.both_hops
@pytest.mark.pool(max_active=1)
@pytest.mark.price(input=1, output=1)
@pytest.mark.own_class(cache={}, max_queue=0)
@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_a_hundred_identical_requests_make_one_call(pool, hops, stream):
    gate, request = pool.gate, pool.request(stream=stream)
    pool.provider.script = held()
    calls = [gate.send(request) for _ in range(100)]
    pool.provider.wait_for(1)
    pool.provider.release_all()

    assert actions(calls) == {"served": 1, "cached": 99}
    assert len(pool.provider.seen) == 1
    assert {call.result().body for call in calls} == {bytes(pool.provider.last.sent)}
    assert gate.workers_used() == 4 * hops
    assert gate.metric("cache_lookups_total", class_=pool.name, outcome="shared") > 0
    pool.wait_for_tokens(Usage())
    assert gate.metric("cost_micros_total", model=pool.name) == 14


def test_every_api_is_replayed_byte_for_byte(pool, http):
    plain = [pool.request(api=api) for api in ALL_APIS]
    for request in plain + [pool.request(api=api, stream=True) for api in STREAMING_APIS]:
        first, second = pool.gate.call(request, http), pool.gate.call(request, http)
        assert (first.actions, second.actions) == ({"served"}, {"cached"}), request.path
        assert (second.outcome, second.whole, second.body) == (SERVED, True, first.body)
        assert second.headers["content-type"] == first.headers["content-type"]
        assert (second.attempts, "age" in first.headers, "age" in second.headers) == (
            0,
            False,
            True,
        )


@pytest.mark.parametrize("sdk", [OpenAiChat, AzureChat, OpenAiResponses, Anthropic, Gemini])
def test_an_sdk_reads_cached_replies(pool, sdk):
    client = sdk(pool.gate.url, {"x-weirgate-tenant": pool.name})
    assert [client.call(pool.name) for _ in range(3)] == [TEXT] * 3
    assert [list(client.stream(pool.name)) for _ in range(3)] == [WORDS] * 3
    assert len(pool.provider.seen) == 2


def test_the_openai_sdk_reads_cached_embeddings(pool):
    client = OpenAiChat(pool.gate.url, {"x-weirgate-tenant": pool.name}).client
    results = [client.embeddings.create(model=pool.name, input=PROMPT) for _ in range(2)]
    assert [result.data[0].embedding for result in results] == [VECTOR] * 2
    assert len(pool.provider.seen) == 1


@pytest.mark.pool(breaker={"min_samples": 1000})
def test_what_is_not_a_whole_answer_is_not_kept(pool):
    def without_last_bytes(count):
        def script(request):
            body = replies.stream(request.protocol, Usage()).body
            return [EVENT_STREAM, body[:-count]]

        return script

    half_a_document = play(Head(200, {"content-type": "application/json"}), b'{"choices": [')
    cuts = [unfinished(2), mid_stream(RESET), without_last_bytes(5)]
    cases = [(pool.request(api=api, stream=True), cut) for api in STREAM_FORMATS for cut in cuts]
    cases += [(pool.request(), script) for script in [fail(500), half_a_document]]
    cases += [(pool.request(stream=True), without_last_bytes(len(b"data: [DONE]\n\n")))]
    for count, (request, script) in enumerate(cases, 1):
        pool.provider.next(script)
        pool.gate.call(request)
        pool.wait_for_ends(count)
        assert pool.gate.call(request.with_headers(ONLY_IF_CACHED)).outcome == NOT_CACHED, count


def test_a_caller_that_hangs_up_after_the_last_event_still_fills_the_cache(pool):
    request = pool.request(api=responses, stream=True)
    pool.provider.next(lambda received: [*ok(received), HOLD, b""])
    call = pool.gate.send(request)
    call.read_until('"total_tokens": 14}}}\n\n')
    call.hang_up()
    assert pool.gate.call(request).actions == {"cached"}


def test_a_reply_keeps_only_its_type_and_may_be_large(pool, http):
    body = json.dumps({"choices": [{"message": {"content": "é" * 600_000}}]}).encode()
    private = {"set-cookie": "session=1", "x-ratelimit-remaining-requests": "9", "age": "100"}
    pool.provider.script = play(*document(200, body, private))
    pool.gate.call(pool.request(), http)
    reply = pool.gate.call(pool.request(), http)
    assert (reply.actions, reply.body) == ({"cached"}, body)
    assert reply.headers.keys() & private.keys() == {"age"}
    assert int(reply.headers["age"]) >= 100
    fresher = pool.request().with_headers({"Cache-Control": "max-age=99"})
    assert pool.gate.call(fresher).actions == {"served"}


@pytest.mark.pool(trusted_for=["secret"])
def test_nothing_crosses_tenants_and_nothing_sensitive_is_kept(pool):
    requests = [pool.request(), pool.request(tenant="other"), pool.request(sensitivity="secret")]
    seen = [pool.gate.call(request).actions for request in requests * 2]
    assert seen == [{"served"}] * 3 + [{"cached"}, {"cached"}, {"served"}]


def test_with_no_identity_nothing_crosses_api_keys(lab):
    gate = lab.start(
        "pools: {main: {max_active: 4, credential: {env: KEY}}}" + POLICY, env={"KEY": "sk-pool"}
    )
    keyed = [chat().with_headers(chat.credential(key)) for key in ["sk-one", "sk-two"]]
    assert [gate.call(request).actions for request in keyed * 2] == [{"served"}] * 2 + [
        {"cached"}
    ] * 2


@pytest.mark.own_class(cache={"ttl": "1s"})
def test_a_reply_expires_and_is_erased(pool):
    pool.gate.call(pool.request())
    probe = pool.request().with_headers(ONLY_IF_CACHED)
    wait_for(lambda: pool.gate.call(probe).outcome, NOT_CACHED, "the reply's end")
    wait_for(
        lambda: [
            s.value for s in pool.gate.samples("cache_bytes") if pool.name in s.labels.values()
        ],
        [0],
        "weirgate_cache_bytes",
    )


@pytest.mark.own_class(cache={"max_bytes": 2000})
def test_the_oldest_replies_make_room(pool):
    requests = [pool.request().with_fields(seed=seed) for seed in range(8)]
    for count, request in enumerate(requests, 1):
        pool.gate.call(request)
        pool.wait_for_ends(count)
    held_now = [pool.gate.call(it.with_headers(ONLY_IF_CACHED)).status == 200 for it in requests]
    assert held_now == [False] * 5 + [True] * 3


@pytest.mark.pool(max_active=1)
@pytest.mark.own_class(cache={"only_when_scarce": True})
def test_only_when_scarce_waits_for_a_full_pool(pool):
    assert [pool.gate.call(pool.request()).actions for _ in range(2)] == [{"served"}] * 2
    pool.hold(1, pool.request("another"))
    assert pool.gate.call(pool.request()).actions == {"cached"}


def test_followers_outlive_a_leader_that_hangs_up_and_keep_their_own_deadlines(pool):
    (leader,) = pool.hold(1, pool.request())
    followers = follow(pool.gate, pool.request(), 6)
    assert pool.gate.call(pool.request(timeout="200ms")).outcome == (504, "deadline_exceeded")
    leader.hang_up()
    pool.provider.wait_for(2)
    pool.provider.release_all()
    assert (actions(followers), len(pool.provider.seen)) == ({"served": 1, "cached": 5}, 2)


def test_followers_of_a_leader_that_fails_never_get_its_error(pool):
    pool.provider.next(held(fail(500)))
    leader = pool.gate.send(pool.request())
    first = pool.provider.wait_for(1)
    followers = follow(pool.gate, pool.request(), 6)
    first.release()
    assert [call.result().status for call in [leader, *followers]] == [500] + [200] * 6


def test_followers_outlive_their_leaders_worker(lab):
    gate = lab.start("pools: {main: {max_active: 4}}" + POLICY, module=CRASHING_MODULE)
    lab.main.next(held())
    gate.send(chat())
    lab.main.wait_for(1)
    # Envoy deals connections in turn, so the fourth is on the leader's worker.
    followers = follow(gate, chat(), 3)
    gate.expects_panic = True
    with gate.connect() as connection:
        assert Http1(connection, chat(crash="1")).result().status == 503
    assert (actions(followers), len(lab.main.seen)) == ({"served": 1, "cached": 2}, 2)


SEMANTIC = """
pools:
  main: {max_active: 8}
  spare: {max_active: 2, credential: {env: KEY}}
models:
  big: {pool: main}
  embedder: {pool: spare, upstream_name: small-embedder}
classes:
  interactive: {cache: {semantic: {model: embedder, similarity: 0.9, timeout: 10s}}}
  background: {cache: {semantic: {model: embedder, timeout: 100ms}}}
"""
# Their words agree, so the embedding decides.
NEAR, FAR = f"{PROMPT}.", f"{PROMPT}!"
MEANINGS = {PROMPT: [1, 0], NEAR: [0.96, 0.28], FAR: [0.8, 0.6]}


def embed(request):
    data = [{"index": 0, "embedding": MEANINGS[request.json["input"]]}]
    return document(200, json.dumps({"data": data, "usage": {"prompt_tokens": 4}}).encode())


def saying(request, text):
    return request.with_body(request.body.replace(PROMPT.encode(), text.encode()))


@pytest.mark.both_envoys
def test_a_question_that_means_the_same_is_a_hit_unless_the_embedder_is_slow_or_down(lab):
    gate = lab.start(SEMANTIC, env={"KEY": "sk-embedder"})
    lab.spare.script = embed
    for api in STREAM_FORMATS:
        unstored = {"store": False} if api.protocol == "responses" else {}
        request = api(stream=True).with_fields(**unstored)
        first = gate.call(request)
        gate.wait_until_idle()
        near = gate.call(saying(request, NEAR))
        assert (near.actions, near.body) == ({"cached"}, first.body)
        assert float(near.headers["x-weirgate-similarity"]) == pytest.approx(0.96, abs=0.002)
        assert gate.call(saying(request, FAR)).actions == {"served"}
    assert gate.call(chat(stream=True).with_fields(temperature=0)).actions == {"served"}

    seen = lab.spare.last
    assert (seen.path, seen.json["model"]) == ("/v1/embeddings", "small-embedder")
    assert seen.headers["authorization"] == "Bearer sk-embedder"
    gate.wait_for("tokens_total", 13 * 4, model="embedder")

    for seed, script in enumerate([held(embed), fail(500), play(RESET)]):
        lab.spare.script = script
        assert gate.call(chat(class_="background").with_fields(seed=seed)).actions == {"served"}
    assert gate.metric("cache_lookups_total", outcome="no_embedding") == 3


def test_a_question_whose_words_differ_misses_however_near_its_embedding_is(lab):
    gate = lab.start(SEMANTIC, env={"KEY": "sk-embedder"})
    lab.spare.script = play(*document(200, b'{"data": [{"embedding": [1, 0]}]}'))

    def ask(text):
        reply = gate.call(saying(chat(), text))
        gate.wait_until_idle()
        return reply.actions, reply.headers.get("x-weirgate-similarity")

    for first, near_miss in [
        ("How long does it take to cycle 40 miles?", "How long does it take to cycle 45 miles?"),
        ("Which flights go from Oslo to Rome?", "Which flights go from Rome to Oslo?"),
        ("List the prices, and include tax.", "List the prices, and don't include tax."),
    ]:
        assert [ask(first), ask(near_miss)] == [({"served"}, None)] * 2, near_miss
        assert ask(f"hi, {first.lower()} thanks") == ({"cached"}, "1.000"), first
    assert len(lab.main.seen) == 6
