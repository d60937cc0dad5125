"""No request or reply can panic the filter or cost a slot."""

import gzip
import json
import random

import pytest
from harness.apis import STREAM_FORMATS, Request, chat, gemini, messages, responses
from harness.client import SERVED
from harness.scripts import EVENT_STREAM, Head, document, held, in_pieces, play
from harness.waiting import wait_for

POLICY = """
identity: {tenant: {header: x-weirgate-tenant}}
pools: {main: {max_active: 4, breaker: {min_samples: 1000}}}
rules: [{match: {header: {x-team: "blue*"}}, class: background}]
"""
MIB = 1 << 20
INVALID = (400, "invalid_request")
TOO_LARGE = (413, "too_large")
NOT_UTF8 = "caf\xe9\xff"


def chat_of_size(size):
    head, tail = b'{"messages":[{"role":"user","content":"', b'"}],"model":"big"}'
    return chat().with_body(head + b"x" * (size - len(head) - len(tail)) + tail)


MALFORMED = {
    "empty": chat().with_body(b""),
    "not-json": chat().with_body(b"model=big"),
    "cut-short": chat().with_body(chat().body[:-1]),
    "trailing-text": chat().with_body(chat().body + b"{}"),
    "array": chat().with_body(b'["big"]'),
    "unclosed-nesting": chat().with_body(b'{"model":"big","messages":' + b"[" * 200_000),
    "model-not-text": chat().with_fields(model=7),
    "model-not-utf8": chat().with_body(b'{"model":"\xff"}'),
    "two-models": chat().with_body(b'{"model":"a","mod\\u0065l":"b"}'),
    "two-stream-flags": chat().with_body(b'{"model":"a","stream":false,"stream":true}'),
    "two-caps": messages().with_body(b'{"model":"a","max_tokens":1,"max_tokens":9999}'),
    "two-gemini-caps": gemini().with_body(
        b'{"generationConfig":{"maxOutputTokens":1,"maxOutputTokens":9999}}'
    ),
    "cut-gzip": chat()
    .with_body(gzip.compress(chat().body)[:-12])
    .with_headers({"content-encoding": "gzip"}),
    "unknown-class": chat(class_="platinum"),
    "bad-timeout": chat(timeout="soon"),
    "negative-timeout": chat(timeout="-5s"),
    "bad-deadline": chat(deadline="tomorrow"),
    "bad-max-wait": chat(max_wait="5 parsecs"),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_request_gets_400(gate, main, name, http):
    assert gate.call(MALFORMED[name], http).outcome == INVALID
    assert main.seen == []


def test_a_malformed_request_neither_waits_for_a_slot_nor_spends_the_rate(lab):
    gate = lab.start("pools: {main: {max_active: 1, requests_per_minute: 1, burst: 2}}")
    lab.main.next(held())
    running = gate.send(chat())
    lab.main.wait_for(1)

    assert gate.call(MALFORMED["cut-short"]).outcome == INVALID

    lab.main.release_all()
    assert [running.result().outcome, gate.call(chat()).outcome] == [SERVED, SERVED]


@pytest.mark.parametrize("place", [b'"messages":[{"content":%b}]', b'"tools":%b'])
def test_deep_nesting_gets_400(gate, main, place):
    nested = b'{"a":[' * 100_000 + b"]}" * 100_000
    reply = gate.call(chat().with_body(b'{"model":"big",%b}' % (place % nested)))
    assert (reply.outcome, main.seen) == (INVALID, [])
    assert "nested" in reply.json["error"]["message"]


def test_a_body_of_32_mib_passes_unchanged(gate, main, http):
    request = chat_of_size(32 * MIB)
    assert gate.call(request, http).outcome == SERVED
    unchanged = main.last.body == request.body
    assert unchanged


def test_a_body_declared_too_large_gets_413_before_it_is_sent(gate, main, http):
    request = chat().with_headers({"content-length": str(32 * MIB + 1)})
    assert gate.call(request, http).outcome == TOO_LARGE
    assert main.seen == []


@pytest.mark.parametrize("size", [32 * MIB + 1, 40 * MIB])
def test_a_chunked_body_that_grows_too_large_gets_413(gate, main, http, size):
    reply = gate.call(chat_of_size(size).chunked(), http)
    assert reply.outcome == TOO_LARGE
    assert "too_large" in json.dumps(reply.json["error"])
    assert main.seen == []


def test_the_largest_body_is_a_setting(lab):
    gate = lab.start("{max_body_bytes: 2KiB, pools: {main: {max_active: 1}}}")
    assert gate.call(chat_of_size(2048)).outcome == SERVED
    assert gate.call(chat_of_size(2049)).outcome == TOO_LARGE
    assert gate.call(chat_of_size(2049).chunked()).outcome == TOO_LARGE


def test_an_unfinished_upload_holds_no_slot(lab):
    gate = lab.start("pools: {main: {max_active: 1}}")
    for _ in range(4):
        gate.send(chat().with_headers({"content-length": "5000"}))
    assert gate.call(chat("whole", max_wait="0s")).outcome == SERVED
    assert lab.main.labels == ["whole"]


def test_a_stalled_body_and_stalled_headers_are_refused_long_before_the_deadline(gate, main):
    body = gate.send(chat().with_headers({"content-length": "5000"}))
    with gate.connect() as head:
        head.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nhost: gateway.test\r\n")
        assert head.recv(100).startswith(b"HTTP/1.1 408")
    assert (body.result().outcome, main.seen) == ((504, "deadline_exceeded"), [])
    assert "too slowly" in body.result().json["error"]["message"]


def test_large_uploads_share_a_memory_cap_that_spares_small_ones(lab):
    gate = lab.start("pools: {main: {max_active: 1}}", workers=1, new_process=True)
    unfinished = chat_of_size(30 * MIB).with_headers({"content-length": str(31 * MIB)})
    before, calls = gate.heap_bytes(), [gate.send(unfinished) for _ in range(12)]
    # 256 MiB hold eight of them.
    gate.wait_for("requests_total", 4, reason="queue_full")
    wait_for(lambda: gate.heap_bytes() - before < 280 * MIB, True, "memory within the cap")
    assert gate.call(chat_of_size(MIB // 2)).outcome == SERVED

    for call in calls:
        call.hang_up()
    gate.wait_for("requests_total", 13)
    assert gate.call(chat_of_size(30 * MIB)).outcome == SERVED


@pytest.mark.parametrize("name", ["user-agent", "authorization", "x-team", "content-type"])
def test_a_header_that_is_not_utf8_passes_unchanged(gate, main, name, http):
    assert gate.call(chat().with_headers({name: NOT_UTF8}), http).outcome == SERVED
    assert main.last.headers[name] == NOT_UTF8


@pytest.mark.parametrize(
    "name", ["class", "tenant", "app", "workload", "sensitivity", "timeout", "deadline", "max_wait"]
)
def test_a_control_header_that_is_not_utf8_gets_an_answer(gate, name):
    reply = gate.call(chat(**{name: NOT_UTF8}))
    assert reply.outcome in (SERVED, INVALID, (403, "policy_denied"))
    assert isinstance(reply.json, dict)


@pytest.mark.parametrize("control", [{"timeout": "500000000000years"}, {"deadline": "9" * 19}])
def test_an_enormous_time_does_not_overflow(gate, control):
    assert gate.call(chat(**control)).outcome in (SERVED, INVALID)


@pytest.mark.parametrize("model", ["a\r\nx-injected: 1", "a\x00b", '"é"', "m" * 100_000], ids=len)
def test_a_model_name_stays_text(gate, model):
    reply = gate.call(responses().with_fields(model=model))
    assert reply.outcome in (SERVED, INVALID)
    assert reply.whole
    assert "x-injected" not in reply.headers


@pytest.mark.parametrize(
    "path", ["/v1/models/:generateContent", "/v1/models/%ff%:", "/openai/deployments//embeddings"]
)
def test_a_mangled_path_gets_an_answer(gate, path):
    assert gate.call(Request(path, b"{}")).outcome in (SERVED, INVALID)


NOISE = random.Random(1).randbytes(20_000)
JUNK = {
    "noise-as-json": document(200, NOISE),
    "noise-as-events": [EVENT_STREAM, *in_pieces(NOISE, 1000)],
    "broken-events": [EVENT_STREAM, b'data: {"usage":\n\ndata:\xff\r\revent:\n\ndata: [[[\n\n:'],
    "absurd-usage": document(
        200,
        b'{"usage":{"prompt_tokens":-1,"input_tokens":18446744073709551615,"output_tokens":1e999,'
        b'"cache_read_input_tokens":18446744073709551615},"usageMetadata":[]}',
    ),
    "endless-event": [EVENT_STREAM, b"data: ", b"[" * 3 * MIB],
    "no-body": [Head(204)],
    "html-error": document(502, b"<html>Bad gateway", {"content-type": "text/html"}),
    "bytes-in-headers": document(200, b"{}", {"content-type": NOT_UTF8, "retry-after": NOT_UTF8}),
}


@pytest.mark.parametrize("name", JUNK)
def test_a_junk_reply_passes_unchanged_but_junk_events_do_not_look_whole(gate, main, name):
    main.script = play(*JUNK[name])
    for api in STREAM_FORMATS:
        reply = gate.call(api(stream=True))
        unchanged, added = reply.body.startswith(main.last.sent), reply.body[len(main.last.sent) :]
        assert (reply.status, reply.whole, unchanged) == (JUNK[name][0].status, True, True), api
        if JUNK[name][0] is EVENT_STREAM:
            assert b"stream ended before its answer did" in added, api
        else:
            assert added == b"", api
