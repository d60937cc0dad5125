"""A request that a provider could read otherwise than the gate does slips past no limit or rule."""

import json

import pytest
from harness.apis import Request, azure_chat, chat, gemini
from harness.client import SERVED
from harness.config import listener

# No pool is trusted with what `big` is sent, so any call that is taken for one to `big` is denied.
POLICY = """
other_requests: pass
pools: {main: {max_active: 1}}
models: {"*": {}, dear: {}}
classes: {interactive: {max_output_tokens: 10}}
rules: [{match: {model: big}, sensitivity: restricted}]
"""
INVALID = (400, "invalid_request")
DENIED = (403, "policy_denied")
BODY = chat().body


def with_text(text):
    return chat().with_body(text.encode())


REFUSED = {
    "escaped-key": (with_text(r'{"\u006dodel":"big"}'), DENIED),
    "escaped-value": (with_text(r'{"model":"\u0062ig"}'), DENIED),
    "key-in-capitals": (with_text('{"model":"free","MODEL":"big"}'), INVALID),
    "key-that-folds": (with_text('{"model":"free","max_to\u212aens":999}'), INVALID),
    "model-of-a-rule-in-capitals": (chat(model="BIG"), DENIED),
    "listed-model-in-capitals": (azure_chat(model="Dear"), DENIED),
    "fallbacks-of-its-own": (with_text('{"model":"free","fallbacks":[{"model":"big"}]}'), DENIED),
    "vertex-embedding": (
        Request("/v1/publishers/google/models/big-embedding:predict", b"{"),
        INVALID,
    ),
    "model-encoded-in-path": (gemini(model="%62ig"), DENIED),
    "path-in-capitals": (Request("/V1/Chat/COMPLETIONS", BODY), DENIED),
    "path-with-parameter": (Request("/v1/chat;a/completions;b", BODY), DENIED),
    "path-with-space": (Request("/v1/chat/completions%20", BODY), DENIED),
    "path-with-line-break": (Request("/v1/chat/completions%0A", BODY), INVALID),
    "path-encoded-twice": (Request("/v1/chat/%2563ompletions", BODY), INVALID),
    "slash-in-parameter": (Request("/v1/chat/completions;%2Fx", BODY), INVALID),
    "hidden-dots": (Request("/v1/models/big:generateContent%2F..%2Fx", gemini().body), INVALID),
    "method-in-header": (
        Request(chat.path, BODY, {"x-http-method-override": "POST"}, method="GET"),
        DENIED,
    ),
    "other-charset": (
        with_text('{"model":"free","+AG0-odel":"big"}').with_headers(
            {"content-type": 'application/json; Charset="UTF-7"'}
        ),
        INVALID,
    ),
    "coding-in-a-list": (
        chat(model="free").with_headers({"content-encoding": "identity, br"}),
        INVALID,
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_it_never_reaches_the_provider(gate, main, name):
    request, outcome = REFUSED[name]
    assert (gate.call(request).outcome, main.seen) == (outcome, [])


def test_a_cap_under_an_escaped_key_is_lowered(gate, main):
    assert gate.call(with_text(r'{"model":"free","max_\u0074okens":999}')).outcome == SERVED
    assert json.loads(main.last.body) == {"model": "free", "max_tokens": 10}


def test_what_ordinary_clients_send_is_served(gate):
    java = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAA"}
    for request in [
        chat(model="Free").with_headers(java),
        chat(model="dear").with_headers({"content-type": "application/json; charset=ISO-8859-1"}),
        chat(model="free").with_headers({"content-type": 'application/json;charset="UTF-8"'}),
        Request("/v1/models/team%2Fmodel?a=%2525;..", method="GET"),
    ]:
        assert gate.call(request).outcome == SERVED, request


@pytest.mark.both_envoys
def test_a_websocket_is_refused_even_where_envoy_allows_them(lab):
    def allow_websockets(config):
        manager = listener(config)["filter_chains"][0]["filters"][0]["typed_config"]
        manager["upgrade_configs"] = [{"upgrade_type": "websocket"}]

    gate = lab.start(POLICY, edit=allow_websockets)
    upgrade = {"connection": "Upgrade", "upgrade": "WebSocket"}
    for method, path in [("GET", "/v1/realtime?model=big"), ("POST", "/v1/responses")]:
        request = Request(path, headers=upgrade, method=method)
        assert (gate.call(request).outcome, lab.main.seen) == ((426, "websocket_unsupported"), [])
