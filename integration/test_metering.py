"""Usage is read from every kind of reply, whose bytes do not change."""

import gzip
import json
import re
from dataclasses import replace

import pytest
from harness import replies
from harness.apis import (
    ALL_APIS,
    PROMPT_TOKENS,
    STREAM_FORMATS,
    STREAMING_APIS,
    chat,
    gemini,
    messages,
    responses,
)
from harness.replies import NO_TOKENS, WORDS, Usage
from harness.scripts import (
    EVENT_STREAM,
    HOLD,
    RESET,
    Head,
    Pause,
    answer,
    document,
    fail,
    held,
    in_pieces,
    play,
)
from harness.sdks import OpenAiChat

POLICY = "classes: {interactive: {}}"
ESTIMATED = "estimated_tokens_total"
CACHED = Usage(input=10, cache_read=990, cache_write=40, output=7)


def reportable(api):
    """As much of CACHED as the protocol can say."""
    if api.protocol == "embeddings":
        return replace(NO_TOKENS, input=CACHED.input)
    return replace(CACHED, cache_write=0) if api.protocol == "gemini" else CACHED


def assert_metered(pool, request, script, usage):
    pool.provider.script = script
    reply = pool.gate.call(request)
    unchanged = reply.body == pool.provider.last.sent
    assert (unchanged, reply.whole) == (True, True)
    pool.wait_for_tokens(usage)
    assert pool.tokens(ESTIMATED) == NO_TOKENS


def assert_estimated(pool, usage):
    pool.wait_for_tokens(usage)
    pool.wait_for_tokens(usage, ESTIMATED)


def events(*payloads):
    return play(EVENT_STREAM, *[f"data: {json.dumps(it)}\n\n".encode() for it in payloads])


@pytest.mark.parametrize("api", ALL_APIS, ids=str)
def test_a_whole_reply_is_metered_with_its_cache_apart(pool, api):
    assert_metered(pool, pool.request(api=api), answer(reportable(api)), reportable(api))


@pytest.mark.parametrize("api", STREAMING_APIS, ids=str)
def test_a_stream_is_metered_with_its_cache_apart(pool, api):
    request = pool.request(api=api, stream=True)
    assert_metered(pool, request, answer(reportable(api)), reportable(api))


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", STREAM_FORMATS, ids=str)
def test_a_reply_cut_at_every_byte_is_metered_alike(pool, api, stream):
    def script(request):
        head, *body = answer(reportable(api))(request)
        return [head, *in_pieces(b"".join(body), 1)]

    assert_metered(pool, pool.request(api=api, stream=stream), script, reportable(api))


def test_usage_is_found_at_the_end_of_a_very_large_last_event(pool):
    body = replies.stream("responses", CACHED).body.replace(replies.TEXT.encode(), b"x" * 8_000_000)
    script = play(EVENT_STREAM, body[:-250], *in_pieces(body[-250:], 1))
    assert_metered(pool, pool.request(api=responses, stream=True), script, CACHED)


@pytest.mark.parametrize("prefix", [b"data: ", b"data:"], ids=["space", "no-space"])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"], ids=["lf", "crlf", "cr"])
def test_every_spelling_of_a_stream_is_read_alike(pool, newline, prefix):
    def spelled(protocol, **options):
        body = replies.stream(protocol, CACHED, **options).body
        return body.replace(b"\n", newline).replace(b"data: ", prefix)

    def cut_after_each_cr(body):
        pieces = filter(None, re.split(rb"(?<=\r)", body))
        return play(EVENT_STREAM, *[step for piece in pieces for step in (Pause(0.005), piece)])

    request = pool.request(api=messages, stream=True)
    assert_metered(pool, request, cut_after_each_cr(spelled("messages")), CACHED)

    pool.provider.script = cut_after_each_cr(spelled("chat"))
    reply = pool.gate.call(pool.request(stream=True).without_field("stream_options"))
    assert reply.body == spelled("chat", include_usage=False)
    pool.gate.wait_for("tokens_total", 2 * CACHED.cache_read, model=pool.name, kind="cache_read")


def test_anthropics_later_counts_replace_its_earlier_ones(pool):
    final = {"input_tokens": 100, "cache_creation_input_tokens": 50, "output_tokens": 5}
    script = events(
        {"type": "message_start", "message": {"usage": {"input_tokens": 0, "output_tokens": 1}}},
        {"type": "message_delta", "usage": final},
        {"type": "message_stop"},
    )
    assert_metered(pool, pool.request(api=messages, stream=True), script, Usage(100, 0, 50, 5))


def test_geminis_last_counts_win_and_include_thoughts_and_tool_prompts(pool):
    final = {
        "promptTokenCount": 70,
        "toolUsePromptTokenCount": 9,
        "candidatesTokenCount": 4,
        "thoughtsTokenCount": 30,
    }
    array = json.dumps([{"usageMetadata": {"promptTokenCount": 160}}, {"usageMetadata": final}])
    script = play(Head(200, {"content-type": "application/json"}), *in_pieces(array.encode(), 9))
    request = pool.request(api=gemini, stream=True)
    without_sse = replace(request, path=request.path.removesuffix("?alt=sse"))
    assert_metered(pool, without_sse, script, Usage(79, 0, 0, 34))


def test_usage_that_the_model_only_writes_about_is_not_counted(pool):
    quoted = json.dumps({"usage": Usage(input=9999).reported("chat")})
    body = {"usage": CACHED.reported("chat"), "choices": [{"message": {"content": quoted}}]}
    assert_metered(pool, pool.request(), play(*document(200, json.dumps(body).encode())), CACHED)


@pytest.mark.parametrize(
    "options", [None, {}, {"include_usage": False}, {"include_obfuscation": False}], ids=str
)
def test_chat_usage_is_asked_for_and_its_chunk_is_stripped(pool, options):
    request = pool.request(stream=True).with_fields(stream_options=options)
    reply = pool.gate.call(request)

    asked = request.with_fields(stream_options=(options or {}) | {"include_usage": True})
    assert pool.provider.last.json == json.loads(asked.body)
    assert reply.body == replies.stream("chat", Usage(), include_usage=False).body
    pool.wait_for_tokens(Usage())


def test_the_openai_sdk_never_sees_the_chunk_that_has_no_choices(pool):
    assert list(OpenAiChat(pool.gate.url).stream(pool.name)) == WORDS
    assert b'"choices": []' in pool.provider.last.sent
    pool.wait_for_tokens(Usage())


def test_a_long_event_is_not_kept_back_to_see_whether_it_is_usage(pool):
    start = b'data: {"choices": [{"delta": {"content": "' + b"x" * 1_000_000 + b"so far"
    pool.provider.script = play(EVENT_STREAM, start, HOLD, b'"}}]}\n\n')
    call = pool.gate.send(pool.request(stream=True).without_field("stream_options"))
    assert len(call.read_until("so far").body) == len(start)


def test_a_chunk_with_both_usage_and_a_choice_is_not_stripped(pool):
    choice = {"delta": {"content": "Hi"}, "finish_reason": "stop"}
    chunk = {"choices": [choice], "usage": CACHED.reported("chat")}
    request = pool.request(stream=True).without_field("stream_options")
    assert_metered(pool, request, events(chunk), CACHED)


@pytest.mark.pool(stream_usage=False)
def test_a_pool_can_be_spared_the_request_for_usage(pool):
    request = pool.request(stream=True).without_field("stream_options")
    reply = pool.gate.call(request)
    assert (pool.provider.last.body, reply.body) == (request.body, pool.provider.last.sent)
    assert_estimated(pool, Usage(input=PROMPT_TOKENS, output=5))


def test_a_reply_that_is_compressed_anyway_is_charged_an_estimate(pool):
    packed = gzip.compress(json.dumps(replies.whole("chat", CACHED)).encode())
    pool.provider.script = play(*document(200, packed, {"content-encoding": "gzip"}))
    request = pool.request().with_fields(max_tokens=40).with_headers({"accept-encoding": "gzip"})

    assert pool.gate.call(request).body == packed
    assert pool.provider.last.headers["accept-encoding"] == "identity"
    assert_estimated(pool, Usage(input=PROMPT_TOKENS, output=40))


@pytest.mark.parametrize("quitter", ["caller", "provider"])
@pytest.mark.parametrize(("api", "input_tokens"), [(chat, PROMPT_TOKENS), (messages, 11)], ids=str)
def test_a_stream_cut_after_50_deltas_is_charged_an_estimate(pool, api, input_tokens, quitter):
    stream = replies.stream(api.protocol, Usage(input=11))
    deltas = [stream.output[0].replace(b"Hello", b" %03d" % n) for n in range(1, 51)]
    pool.provider.script = play(EVENT_STREAM, *stream.opening, *deltas, HOLD, RESET)
    call = pool.gate.send(pool.request(api=api, stream=True))
    call.read_until(" 050")

    (call.hang_up if quitter == "caller" else pool.provider.last.release)()
    assert_estimated(pool, Usage(input=input_tokens, output=50))


def test_a_timeout_is_charged_an_estimate(pool):
    pool.provider.script = held()
    assert pool.gate.call(pool.request(timeout="500ms").with_fields(max_tokens=40)).status == 504
    assert_estimated(pool, Usage(input=PROMPT_TOKENS, output=40))


def test_a_request_that_the_provider_rejects_is_charged_nothing(pool):
    pool.provider.next(fail(400), fail(429), fail(500))
    assert [pool.gate.call(pool.request()).status for _ in range(4)] == [400, 429, 500, 200]
    pool.wait_for_ends(4)
    pool.wait_for_tokens(Usage())


@pytest.mark.parametrize(
    "usage",
    [
        None,
        {"prompt_tokens": 0, "completion_tokens": 0},
        {"prompt_tokens": -5, "completion_tokens": 3},
        {"prompt_tokens": "many", "completion_tokens": 3},
        {"prompt_tokens": 5, "completion_tokens": 4_000_000_000},
        {"prompt_tokens": 10**30, "completion_tokens": 3},
        {"prompt_tokens": 5, "prompt_tokens_details": {"cached_tokens": 6}},
    ],
    ids=["null", "zero", "negative", "text", "huge", "overflowing", "cached-above-prompt"],
)
def test_nonsense_usage_gives_way_to_the_estimate(pool, usage):
    body = json.dumps(replies.whole("chat", Usage()) | {"usage": usage}).encode()
    pool.provider.script = play(*document(200, body))
    assert pool.gate.call(pool.request()).body == body
    assert_estimated(pool, Usage(input=PROMPT_TOKENS, output=5))
