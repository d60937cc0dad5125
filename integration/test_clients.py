"""What ordinary clients do besides calling: preflights, model lists, compression, WebSockets."""

import gzip
import hashlib
import json

import anthropic
import openai
import pytest
from google import genai
from harness.apis import CALLER_KEY, Request, chat
from harness.client import SERVED, Http1
from harness.scripts import Head, document, ok

ENV = {"KEY": "pool-key"}
POLICY = f"""
    identity: {{tenant: {{api_keys: {{sales: [{hashlib.sha256(CALLER_KEY.encode()).hexdigest()}]}}}}}}
    max_body_bytes: 100000
    pools:
      main: {{max_active: 9, credential: {{env: KEY}}}}
      spare: {{max_active: 9, credential: {{env: KEY}}}}
    models: {{big: {{pool: main, upstream_name: real-name}}, "llama-*": {{pool: spare}}}}
"""
PAGE = "https://app.example.com"
ALLOW_ORIGIN = "access-control-allow-origin"


def allowing_the_page(request):
    consent = {ALLOW_ORIGIN: PAGE} if request.headers.get("origin") == PAGE else {}
    if request.method == "OPTIONS":
        asked = request.headers.get("access-control-request-headers", "")
        return document(200, b"{}", consent | {"access-control-allow-headers": asked})
    head, *rest = ok(request)
    return [Head(200, head.headers | consent), *rest]


def preflight(origin):
    asking = {"origin": origin, "access-control-request-method": "POST"}
    asking["access-control-request-headers"] = "authorization,x-weirgate-class"
    return Request("/v1/chat/completions", headers=asking, method="OPTIONS")


def from_page(request, origin=PAGE):
    return request.with_headers({"origin": origin, "sec-fetch-site": "cross-site"})


def test_a_page_can_do_what_its_provider_allows_and_nothing_else(gate, main, spare):
    spare.script = allowing_the_page
    allowed = gate.call(preflight(PAGE))
    assert (allowed.status, allowed.headers[ALLOW_ORIGIN]) == (200, PAGE)
    assert allowed.headers["access-control-allow-headers"] == "authorization, x-weirgate-class"
    assert not any("authorization" in it.headers for it in main.seen + spare.seen)

    served = gate.call(from_page(chat(model="llama-3")))
    assert (served.outcome, served.headers[ALLOW_ORIGIN]) == (SERVED, PAGE)
    assert "x-weirgate-action" in served.headers["access-control-expose-headers"]
    refused = gate.call(from_page(chat(model="unlisted")))
    assert (refused.status, refused.headers[ALLOW_ORIGIN]) == (403, PAGE)

    assert gate.call(from_page(chat("closed pool"))).outcome == (403, "policy_denied")
    assert main.labelled("closed pool") == []
    stranger = "https://elsewhere.example.com"
    for request in [preflight(stranger), from_page(chat(model="unlisted"), stranger)]:
        assert ALLOW_ORIGIN not in gate.call(request).headers


def test_each_sdk_lists_the_names_that_its_caller_may_use(gate, spare):
    names = ["llama-3", "not-in-the-policy"]
    lists = {"data": [{"id": name} for name in names]}
    lists["models"] = [{"name": f"models/{name}"} for name in names]
    spare.script = lambda _: document(200, json.dumps(lists).encode())

    with openai.OpenAI(base_url=f"{gate.url}/v1", api_key=CALLER_KEY) as client:
        assert [it.id for it in client.models.list()] == ["big", "llama-3"]
        assert client.models.retrieve("big").id == "big"
    with anthropic.Anthropic(base_url=gate.url, api_key=CALLER_KEY) as client:
        assert [it.id for it in client.models.list()] == ["big", "llama-3"]
    with genai.Client(api_key=CALLER_KEY, http_options={"base_url": gate.url}) as client:
        assert [it.name for it in client.models.list()] == ["models/big", "models/llama-3"]
    assert gate.call(Request("/v1/models", method="GET")).outcome == (403, "policy_denied")


def zstd(body):
    """A frame whose blocks are the body as it is, and then its trailing spaces as a run."""
    text = body.rstrip()
    raw, run = len(text) << 3, (len(body) - len(text)) << 3 | 0b011
    start = b"\x28\xb5\x2f\xfd\x00\x58" + raw.to_bytes(3, "little")
    return start + text + run.to_bytes(3, "little") + b" "


@pytest.mark.parametrize(("coding", "pack"), [("gzip", gzip.compress), ("zstd", zstd)])
def test_a_compressed_body_is_served_within_the_limit_once_unpacked(gate, main, http, coding, pack):
    def packed(padding):
        request = chat().with_headers({"content-encoding": coding})
        return request.with_body(pack(request.body + b" " * padding))

    assert gate.call(packed(50_000), http).outcome == SERVED
    assert main.last.json == json.loads(chat(model="real-name").body)
    assert "content-encoding" not in main.last.headers
    assert gate.call(packed(100_000), http).outcome == (413, "too_large")
    assert gate.call(packed(1).with_body(b"broken"), http).outcome == (400, "invalid_request")


@pytest.mark.parametrize("keys", ["{}", "{retry: {}}"], ids=["one-hop", "two-hops"])
def test_a_websocket_handshake_is_sent_to_http_at_once(lab, keys):
    gate = lab.start(f"{{pools: {{main: {{max_active: 1}}}}, classes: {{interactive: {keys}}}}}")
    handshake = {"connection": "Upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
    request = Request("/v1/responses", headers=handshake, method="GET")
    reply = gate.call(request, Http1)
    assert (reply.outcome, lab.main.seen) == ((426, "websocket_unsupported"), [])
    assert "HTTP" in reply.json["error"]["message"]
