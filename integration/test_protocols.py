"""Every API is understood, and what needs no change passes byte for byte."""

import gzip

import pytest
from harness.apis import ALL_APIS, STREAM_FORMATS, STREAMING_APIS, Request, chat, gemini, messages
from harness.client import SERVED
from harness.replies import WORDS
from harness.scripts import (
    EVENT_STREAM,
    HOLD,
    Head,
    document,
    fail,
    in_pieces,
    mid_stream,
    ok,
    play,
)

POLICY = """
pools:
  main: {max_active: 8}
  spare: {max_active: 8}
models:
  big: {pool: main}
  small*: {pool: spare}
  alias: {pool: spare, upstream_name: the-real-name}
default_pool: main
"""


@pytest.mark.parametrize("api", ALL_APIS, ids=str)
def test_a_call_and_its_reply_pass_unchanged(gate, main, api, http):
    request = api()
    reply = gate.call(request, http)

    assert (main.last.path, main.last.body) == (request.path, request.body)
    assert main.last.headers[api.key_header] == request.headers[api.key_header]
    assert (reply.outcome, reply.body, reply.whole) == (SERVED, main.last.sent, True)
    assert reply.actions == {"served"}
    assert reply.headers["x-weirgate-model"] == "big"


@pytest.mark.parametrize("api", STREAMING_APIS, ids=str)
def test_a_stream_reaches_the_caller_as_it_is_written(gate, main, api, http):
    main.script = mid_stream(HOLD)
    request = api(stream=True)
    call = gate.send(request, http)

    call.read_until(WORDS[0])
    main.last.release()

    reply = call.result()
    assert (main.last.path, main.last.body) == (request.path, request.body)
    assert (reply.outcome, reply.body, reply.whole) == (SERVED, main.last.sent, True)


@pytest.mark.parametrize("api", STREAM_FORMATS, ids=str)
def test_a_stream_cut_into_small_pieces_passes_unchanged(gate, main, api):
    main.script = lambda request: [EVENT_STREAM, *in_pieces(b"".join(ok(request)[1:]), 7)]
    reply = gate.call(api(stream=True))
    assert (reply.body, reply.whole) == (main.last.sent, True)


def test_a_gemini_stream_without_sse_passes_unchanged(gate, main):
    array = b'[{\n"candidates": [{"content": {"parts": [{"text": "Hi"}]}}]\n}\n,\r\n{}\n]'
    main.script = play(Head(200, {"content-type": "application/json"}), *in_pieces(array, 9))
    request = Request("/v1/models/big:streamGenerateContent", gemini().body)
    reply = gate.call(request)
    assert (reply.actions, reply.body, reply.whole) == ({"served"}, array, True)


@pytest.mark.parametrize("api", ALL_APIS, ids=str)
def test_the_model_chooses_the_pool(gate, main, spare, api):
    assert gate.call(api("call", model="small-2")).outcome == SERVED
    assert (main.labels, spare.labels) == ([], ["call"])


@pytest.mark.parametrize("api", [chat, gemini], ids=str)
def test_a_model_is_sent_under_its_upstream_name(gate, spare, api):
    gate.call(api(model="alias"))
    expected = api(model="the-real-name")
    assert (spare.last.path, spare.last.body) == (expected.path, expected.body)


@pytest.mark.parametrize(
    "body",
    [
        b' {\r\n\t"messages" : [ ] ,"temperature":1.50e0, "model"\t:"small"}\n',
        '{"messages":[{"content":"é\\u00e9\\ud83d\\ude00\\"\\\\"}],"model":"small"}'.encode(),
        b'{"messages":[{"model":"big","stream":true}],"metadata":{"model":"big"},"model":"small"}',
        b'{"messages":[{"content":"\\",\\"model\\":\\"big"}],"model":"small"}',
        b'{"messages":[],"mod\\u0065l":"sm\\u0061ll"}',
        b'{"messages":[],"model":"small","stream":null,"max_tokens":null}',
    ],
    ids=["spacing", "escapes", "nested-keys", "key-in-text", "escaped-model", "nulls"],
)
def test_json_is_read_as_a_provider_would_and_not_rewritten(gate, spare, body):
    assert gate.call(chat().with_body(body)).outcome == SERVED
    assert spare.last.body == body


def test_a_body_of_undeclared_length_passes_unchanged(gate, main, http):
    assert gate.call(chat().chunked(), http).outcome == SERVED
    assert main.last.body == chat().body


@pytest.mark.parametrize("status", [400, 429, 503])
def test_a_providers_own_error_passes_unchanged(lab, status):
    gate = lab.start("pools: {main: {max_active: 1}}")
    lab.main.script = fail(status, {"retry-after": "1"})
    reply = gate.call(messages())
    assert (reply.outcome, reply.body) == ((status, None), lab.main.last.sent)
    assert reply.headers["retry-after"] == "1"


def test_the_provider_is_not_asked_to_compress(gate, main):
    gate.call(chat().with_headers({"accept-encoding": "gzip, br"}))
    assert main.last.headers.get("accept-encoding", "identity") == "identity"


def test_a_reply_that_is_compressed_anyway_passes_unchanged(gate, main):
    packed = gzip.compress(b'{"choices": []}')
    main.script = play(*document(200, packed, {"content-encoding": "gzip"}))
    reply = gate.call(chat())
    assert (reply.body, reply.headers["content-encoding"]) == (packed, "gzip")
