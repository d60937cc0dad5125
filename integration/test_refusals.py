"""A refusal has the error shape of the caller's protocol, and says whether to retry."""

import math

import pytest
from harness.apis import ALL_APIS, chat
from harness.scripts import RESET, held, play

POLICY = """
max_body_bytes: 2KiB
identity: {tenant: {header: x-weirgate-tenant}}
pools:
  main: {max_active: 1}
  spare: {max_active: 8, breaker: {min_samples: 1000}}
models: {big: {pool: main}, broken: {pool: spare}}
classes:
  interactive: {max_queue: 0}
  background: {max_wait: 50ms}
tenants: {slow: {requests_per_minute: 1}}
"""

# reason: (status, how to provoke it)
FINAL = {
    "invalid_request": (400, lambda api: api().with_body(b"{")),
    "policy_denied": (403, lambda api: api(model="unlisted")),
    "too_large": (413, lambda api: api().with_fields(padding="x" * 3000)),
    "deadline_exceeded": (504, lambda api: api(deadline="1000")),
}
WORTH_RETRYING = {
    "queue_full": (429, lambda api: api()),
    "queue_timeout": (429, lambda api: api(class_="background")),
    "rate_limited": (429, lambda api: api(model="broken", tenant="slow")),
    "route_unavailable": (503, lambda api: api(model="broken")),
}
GOOGLE_STATUS = {
    400: "INVALID_ARGUMENT",
    403: "PERMISSION_DENIED",
    413: "INVALID_ARGUMENT",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
ANTHROPIC_TYPE = {
    400: ["invalid_request_error"],
    403: ["permission_error"],
    413: ["request_too_large"],
    429: ["rate_limit_error"],
    503: ["overloaded_error", "api_error"],
    504: ["timeout_error"],
}


@pytest.fixture(autouse=True)
def nothing_to_spare(gate, main, spare):
    gate.wait_until_idle()
    main.script = held()
    spare.script = play(RESET)
    gate.send(chat())
    main.wait_for(1)
    gate.call(chat(model="broken", tenant="slow"))


def assert_refusal(reply, api, status, reason):
    assert (reply.outcome, reply.actions) == ((status, reason), {"refused"}), api
    assert reply.headers["content-type"] == "application/json"
    error = reply.json["error"]
    assert reason.encode() in reply.body
    assert len(error["message"].split()) > 3
    if api.protocol == "messages":
        assert reply.json["type"] == "error"
        assert error["type"] in ANTHROPIC_TYPE[status]
    elif api.protocol == "gemini":
        assert (error["code"], error["status"]) == (status, GOOGLE_STATUS[status])
    else:
        assert error.keys() >= {"message", "type", "param", "code"}
        assert error["code"] == reason


@pytest.mark.parametrize("reason", FINAL)
def test_a_final_refusal_says_not_to_retry(gate, reason):
    status, provoke = FINAL[reason]
    for api in ALL_APIS:
        reply = gate.call(provoke(api))
        assert_refusal(reply, api, status, reason)
        assert reply.headers["x-should-retry"] == "false"
        assert "retry-after" not in reply.headers


@pytest.mark.parametrize("reason", WORTH_RETRYING)
def test_a_passing_refusal_says_when_to_retry(gate, reason):
    status, provoke = WORTH_RETRYING[reason]
    for api in ALL_APIS:
        reply = gate.call(provoke(api))
        assert_refusal(reply, api, status, reason)
        assert reply.headers.get("x-should-retry") != "false"
        assert 0 < reply.retry_after <= 90
        assert int(reply.headers["retry-after"]) == math.ceil(reply.retry_after)


def test_a_refused_stream_gets_a_whole_error_and_no_events(gate, http):
    assert_refusal(gate.call(chat(stream=True), http), chat, 429, "queue_full")


def test_refused_callers_are_not_all_told_the_same_moment(gate):
    assert len({gate.call(chat()).retry_after for _ in range(20)}) > 5
