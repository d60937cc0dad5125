"""What a provider says of its own limits is heeded by every worker."""

import json
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from harness import replies
from harness.apis import chat, gemini, messages, responses
from harness.client import SERVED
from harness.pools import outcomes
from harness.replies import Usage
from harness.scripts import EVENT_STREAM, Head, document, fail, held, ok, play

POLICY = """
pools: {main: {max_active: 4}, spare: {max_active: 4}}
models: {big: {pool: main}, small: {pool: spare}}
classes:
  interactive: {max_wait: 20s, fallback: [{from: big, to: small}]}
"""
LIMITED = (429, "rate_limited")
LONGEST_REST = 300


def in_seconds(seconds):
    return datetime.now(UTC) + timedelta(seconds=seconds)


def ok_with(headers):
    def script(request):
        head, *body = ok(request)
        return [Head(200, head.headers | headers), *body]

    return script


def error(status, /, **fields):
    return play(*document(status, json.dumps({"error": fields}).encode()))


def gemini_429(quota):
    details = [
        {
            "@type": "type.googleapis.com/google.rpc.QuotaFailure",
            "violations": [{"quotaId": quota}],
        },
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "36s"},
    ]
    return error(429, code=429, status="RESOURCE_EXHAUSTED", details=details)


QUOTA_ERROR_IN_A_STREAM = play(
    EVENT_STREAM,
    *replies.stream("responses", Usage()).opening,
    b'event: error\ndata: {"type": "error", "code": "insufficient_quota"}\n\n',
)


def openai_limit(measure, **parts):
    return {f"x-ratelimit-{part}-{measure}": str(value) for part, value in parts.items()}


def anthropic_limit(measure, **parts):
    return {f"anthropic-ratelimit-{measure}-{part}": str(value) for part, value in parts.items()}


def assert_pause(pool, script, seconds, api=chat, outcome=LIMITED):
    """After a reply from `script`, callers are told to come back in about `seconds`."""
    pool.provider.next(script)
    began = time.monotonic()
    assert pool.gate.call(pool.request(api=api)).body == pool.provider.last.sent
    pool.wait_for_ends(1)

    for _ in range(4):
        refusal = pool.gate.call(pool.request(api=api, max_wait="0s"))
        assert refusal.outcome == outcome
        # An HTTP date has whole seconds, and the filter adds jitter.
        assert seconds - (time.monotonic() - began) - 2 <= refusal.retry_after <= seconds * 1.3
    assert len(pool.provider.seen) == 1


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"retry-after": "30"}, 30),
        (503, {"retry-after": "30"}, 30),
        (429, {"retry-after-ms": "45500"}, 45.5),
        (429, {"retry-after-ms": "20000", "retry-after": "90"}, 20),
        (429, {"retry-after": "9" * 30}, LONGEST_REST),
    ],
    ids=["seconds", "on-a-503", "milliseconds", "milliseconds-win", "capped"],
)
def test_retry_after_rests_the_pool(pool, status, headers, seconds):
    assert_pause(pool, fail(status, headers), seconds)


def test_retry_after_may_be_a_date(pool):
    assert_pause(pool, fail(429, {"retry-after": format_datetime(in_seconds(40), True)}), 40)


def test_geminis_retry_info_rests_the_pool(pool):
    assert_pause(pool, gemini_429("GenerateRequestsPerMinute"), 36, gemini)


@pytest.mark.parametrize("value", ["-5", "soon", "NaN", "Thu, 01 Jan 2015 00:00:00 GMT"])
def test_a_retry_after_that_makes_no_sense_means_a_short_wait(pool, value):
    pool.provider.next(fail(429, {"retry-after": value}))
    began = time.monotonic()
    pool.gate.call(pool.request())
    assert pool.gate.call(pool.request(max_wait="5s")).outcome == SERVED
    assert time.monotonic() - began >= 0.99


@pytest.mark.parametrize("rests", [["1", "40"], ["40", "1"]], ids=["longer-last", "longer-first"])
def test_of_two_rests_the_later_end_counts(pool, rests):
    pool.provider.next(*[held(fail(429, {"retry-after": rest})) for rest in rests])
    pool.hold(2, pool.request())
    for count, exchange in enumerate(pool.provider.seen, start=1):
        exchange.release()
        pool.wait_for_ends(count)
    assert 20 < pool.gate.call(pool.request(max_wait="0s")).retry_after <= 40 * 1.3


@pytest.mark.parametrize("status", [200, 400])
def test_retry_after_on_a_reply_that_blames_no_pool_is_ignored(pool, status):
    headers = {"retry-after": "30"}
    pool.provider.next(ok_with(headers) if status == 200 else fail(status, headers))
    assert pool.gate.call(pool.request()).status == status
    assert pool.gate.call(pool.request(max_wait="0s")).outcome == SERVED


def test_a_resting_pools_requests_go_to_their_fallback(pool):
    pool.provider.next(fail(429, {"retry-after": "60"}))
    assert pool.gate.call(chat()).status == 429
    reply = pool.gate.call(chat())
    assert (reply.actions, reply.headers["x-weirgate-model"]) == ({"rerouted"}, "small")


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        (openai_limit("requests", limit=100, remaining=0, reset="30s"), 30),
        (openai_limit("requests", limit=1, remaining=0, reset="1m30s"), 90),
        (openai_limit("tokens", limit=90_000, remaining=0, reset="25.5s"), 25.5),
        (openai_limit("requests", remaining=0, reset=30), 30),
        (openai_limit("requests", remaining=0, reset="9000h"), LONGEST_REST),
    ],
    ids=["requests", "minutes", "tokens", "azure", "capped"],
)
def test_openais_spent_allowance_pauses_the_pool_before_any_429(pool, headers, seconds):
    assert_pause(pool, ok_with(headers), seconds)


@pytest.mark.parametrize("measure", ["requests", "tokens", "input-tokens", "output-tokens"])
def test_anthropics_spent_allowance_pauses_the_pool_before_any_429(pool, measure):
    headers = anthropic_limit(measure, limit=9000, remaining=0, reset=in_seconds(30).isoformat())
    assert_pause(pool, ok_with(headers), 30, messages)


@pytest.mark.parametrize(
    "headers",
    [
        openai_limit("requests", limit=100, remaining=3, reset="40s"),
        openai_limit("tokens", limit=10_000, remaining=4000, reset="25s"),
    ],
    ids=["requests", "tokens"],
)
def test_only_what_the_provider_has_left_is_sent(pool, headers):
    request = pool.request(max_wait="0s").with_fields(max_tokens=1000)
    pool.provider.next(ok_with(headers))
    pool.gate.call(request)
    assert outcomes([pool.gate.send(request) for _ in range(12)]) == {SERVED: 3, LIMITED: 9}


def test_a_waiter_starts_when_the_allowance_resets(pool):
    pool.provider.next(ok_with(openai_limit("requests", limit=100, remaining=0, reset="1s")))
    began = time.monotonic()
    assert [pool.gate.call(pool.request()).outcome for _ in range(2)] == [SERVED, SERVED]
    assert time.monotonic() - began >= 0.99


def test_an_allowance_that_makes_no_sense_is_ignored(pool):
    for headers in [
        openai_limit("requests", limit=-1, remaining=-1, reset=-1),
        openai_limit("requests", limit=0, remaining=0, reset="30s"),
        openai_limit("tokens", limit=1, remaining=2, reset="30s"),
        openai_limit("tokens", limit="1e999", remaining="NaN", reset="30s"),
        openai_limit("tokens", remaining=0, reset="soon"),
        anthropic_limit("requests", limit="many", remaining="\xff", reset="2026-13-45"),
        {},
    ]:
        pool.provider.next(ok_with(headers))
        assert pool.gate.call(pool.request(max_wait="0s")).outcome == SERVED


@pytest.mark.parametrize(
    ("api", "script"),
    [
        (chat, error(429, type="insufficient_quota", code="credit_balance_exhausted")),
        (
            messages,
            error(
                429, type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}
            ),
        ),
        (messages, error(402, type="billing_error")),
        (gemini, gemini_429("GenerateRequestsPerDayPerProject")),
        (responses, QUOTA_ERROR_IN_A_STREAM),
    ],
    ids=["openai", "anthropic", "billing", "gemini", "inside-a-200"],
)
def test_a_spent_quota_shuts_the_pool_at_once_for_a_minute(pool, api, script):
    assert_pause(pool, script, 60, api, (503, "route_unavailable"))
    pool.gate.wait_for("attempts_total", 1, pool=pool.name, outcome="quota_spent")
    pool.gate.wait_for("pool_stage", 4, pool=pool.name)


@pytest.mark.parametrize(
    ("api", "script"),
    [
        (chat, error(429, type="tokens", code="rate_limit_exceeded")),
        (messages, error(429, type="rate_limit_error")),
        (gemini, error(429, code=429, status="RESOURCE_EXHAUSTED")),
    ],
    ids=["openai", "anthropic", "gemini"],
)
def test_a_passing_rate_limit_does_not_shut_the_pool(pool, api, script):
    pool.provider.next(script)
    pool.gate.call(pool.request(api=api))
    pool.gate.wait_for("attempts_total", 1, pool=pool.name, outcome="rate_limited")
    assert pool.gate.call(pool.request(api=api)).outcome == SERVED
