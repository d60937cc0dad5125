"""In observe mode the gate says what it would do, and callers and pools meet plain Envoy."""

import gzip
from dataclasses import replace

import pytest
from harness.apis import ALL_APIS, STREAM_FORMATS, STREAMING_APIS, Request, chat
from harness.client import SERVED, Http1
from harness.lab import Lab
from harness.replies import WORDS
from harness.scripts import (
    HOLD,
    RESET,
    Pause,
    before_output,
    document,
    error_inside_200,
    fail,
    held,
    mid_stream,
    ok,
    play,
    unfinished,
)

# Enforced, this would refuse, cap, reroute or cut nearly every request.
STRICT = """
mode: observe
identity: {tenant: {header: x-weirgate-tenant}}
max_body_bytes: 4096
other_requests: deny
default_pool: main
pools:
  main: {max_active: 1, breaker: {min_samples: 2, cooldown: 1h}}
  spare: {max_active: 1}
models:
  big: {pool: main, price: {input: 1, output: 1}}
  small: {pool: spare, price: {input: 1, output: 1}}
classes:
  critical: {}
  interactive:
    max_wait: 20s
    max_output_tokens: 5
    first_output_timeout: 100ms
    stall_timeout: 100ms
    fallback: [{from: big, to: small}]
    %s
tenants:
  slow: {requests_per_minute: 1}
  broke: {budget: {amount: 0.000001, per: day}}
"""
# Envoy makes these anew for each request.
UNIQUE = {"x-request-id", "date"}
SDK_HEADERS = {"accept-encoding": "gzip", "cookie": "a=b", "x-stainless-retry-count": "7"}
REQUESTS = {
    **{str(api): api() for api in ALL_APIS},
    **{f"{api}-stream": api(stream=True) for api in STREAMING_APIS},
    "stream-without-usage": chat(stream=True).without_field("stream_options"),
    "odd-spacing": chat().with_body(b' {"model" :"big",\r\n"max_tokens": 1e3,"messages":[ ]}\n'),
    "chunked": chat().chunked(),
    "sdk-headers": chat().with_headers(SDK_HEADERS),
    "idempotent": chat().with_headers({"idempotency-key": "same"}),
    "over-its-rate": chat(tenant="slow"),
    "over-its-budget": chat(tenant="broke"),
    "forbidden-class": chat(class_="critical"),
    "unknown-class": chat(class_="nonsense"),
    "unknown-model": chat(model="nonsense"),
    "sensitive": chat(sensitivity="restricted"),
    "past-its-deadline": chat(deadline="1000"),
    "too-large": chat().with_fields(user="x" * 100_000),
    "too-large-chunked": chat().with_fields(user="x" * 100_000).chunked(),
    "not-json": chat().with_body(b"{nonsense"),
    "no-body": chat().with_body(b""),
    "compressed": chat()
    .with_body(gzip.compress(chat().body))
    .with_headers({"content-encoding": "gzip"}),
    "not-inference": replace(chat(), path="/v1/files?key=abc"),
    "listing": Request("/v1/models", headers=chat().headers, method="GET"),
}
TROUBLES = {
    "400": fail(400),
    "429": fail(429),
    "429-with-a-pause": fail(429, {"retry-after": "3600", "x-ratelimit-remaining-tokens": "0"}),
    "500": fail(500),
    "reset": play(RESET),
    "error-inside-200": error_inside_200,
    "slow-start": before_output(Pause(0.25)),
    "stall": mid_stream(Pause(0.25)),
    "unfinished": unfinished(2),
}


def without_the_filter(config):
    manager = config["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0]
    del manager["typed_config"]["http_filters"][0]
    (host,) = manager["typed_config"]["route_config"]["virtual_hosts"]
    del host["routes"][0]["match"]["headers"]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("observe")) as lab:
        bare = lab.start("pools: {main: {max_active: 1}}", edit=without_the_filter)
        yield lab, bare, {1: lab.start(STRICT % ""), 2: lab.start(STRICT % "retry: {}")}


def foreign(headers):
    kept = {name: value for name, value in headers.items() if not name.startswith("x-weirgate-")}
    return kept | dict.fromkeys(UNIQUE & kept.keys(), "unique")


def crossing(lab, gate, request, script, http):
    """All that the pools and the caller saw, apart from Weirgate's own headers."""
    lab.main.forget()
    lab.main.script = script
    reply = gate.call(request, http)
    gate.hang_up_all()
    sent = [(it.method, it.path, foreign(it.headers), it.body) for it in lab.main.seen]
    assert (len(sent), lab.spare.seen) == (1, [])
    return sent, replace(reply, headers=foreign(reply.headers))


@pytest.mark.both_hops
@pytest.mark.parametrize("name", REQUESTS)
def test_a_request_and_its_reply_are_as_with_no_gate(rig, hops, http, name):
    lab, bare, observers = rig
    is_valid = name not in {"not-json", "compressed"}
    script = ok if is_valid else play(*document(400, b"bad"))
    expected = crossing(lab, bare, REQUESTS[name], script, http)
    # The second meets the rate and the idempotency key that the first has used.
    for _ in range(2):
        assert crossing(lab, observers[hops], REQUESTS[name], script, http) == expected


@pytest.mark.both_hops
@pytest.mark.parametrize("trouble", TROUBLES)
def test_a_providers_trouble_reaches_the_caller_as_with_no_gate(rig, hops, trouble):
    lab, bare, observers = rig
    for api in STREAM_FORMATS:
        crossed = [
            crossing(lab, gate, api(stream=True), TROUBLES[trouble], Http1)
            for gate in [bare, observers[hops]]
        ]
        assert crossed[1] == crossed[0]


@pytest.mark.both_envoys
def test_nothing_waits_or_is_cut_and_each_reply_says_what_would_have_happened(lab):
    gate = lab.start("""
        mode: observe
        pools: {main: {max_active: 2}}
        classes: {interactive: {max_wait: 60s, max_queue: 3}, short: {priority: 2, deadline: 100ms}}
    """)
    lab.main.script = mid_stream(HOLD)
    calls = []
    for _ in range(8):
        calls.append(gate.send(chat(stream=True)))
        calls[-1].read_until(WORDS[0])
    assert lab.main.peak == 8
    lab.main.release_all()

    replies = [call.result() for call in calls]
    assert {(reply.outcome, reply.whole) for reply in replies} == {(SERVED, True)}
    would = [reply.headers["x-weirgate-would"] for reply in replies]
    assert would == ["served"] * 2 + ["queued"] * 3 + ["refused"] * 3
    assert replies[-1].headers["x-weirgate-would-reason"] == "queue_full"
    assert sorted(record["would"] for record in gate.records(8)) == sorted(would)
    gate.wait_for("observed_total", 3, action="refused", reason="queue_full")
    assert gate.metric("requests_total", action="served") == 8
    assert gate.tokens("tokens_total").output == 8 * len(WORDS)

    lab.main.next(mid_stream(Pause(0.4)))
    late = gate.call(chat(stream=True, class_="short"))
    assert (late.whole, late.body) == (True, lab.main.last.sent)


def test_one_class_is_observed_while_the_others_are_enforced(lab):
    gate = lab.start("""
        pools: {main: {max_active: 2}}
        classes:
          critical: {}
          interactive: {max_wait: 0s, max_output_tokens: 5}
          background: {mode: observe, max_wait: 0s, max_output_tokens: 5}
    """)
    observed = chat("observed", class_="background")
    assert gate.call(observed).headers["x-weirgate-would"] == "capped"
    assert lab.main.last.body == observed.body
    enforced = gate.call(chat())
    assert (enforced.actions, "x-weirgate-would" in enforced.headers) == ({"capped"}, False)
    assert gate.call(chat(class_="critical")).outcome == (403, "policy_denied")
    assert gate.call(observed.with_body(b"{nonsense")).outcome == (400, "invalid_request")

    lab.main.forget()
    lab.main.script = held()
    running = [gate.send(chat()) for _ in range(2)]
    lab.main.wait_for(2)
    assert gate.call(chat()).status == 429
    beyond = [gate.send(observed) for _ in range(6)]
    lab.main.wait_for(8)
    lab.main.release_all()
    assert {call.result().outcome for call in running + beyond} == {SERVED}
    assert {call.result().headers["x-weirgate-would"] for call in beyond} == {"refused"}
    assert {seen.body for seen in lab.main.labelled("observed")} == {observed.body}
