"""Weirgate is the one owner of retries: its own and its callers' come out of one budget."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.client import SERVED
from harness.pools import AMPLE_RETRIES, PATIENT_BREAKER
from harness.scripts import fail
from harness.sdks import Anthropic, Gemini, OpenAiChat

POLICY = "classes: {interactive: {}}"
FLOOR, FLOOR_REFILL_SECONDS = 5, 10
pytestmark = pytest.mark.pool(breaker=PATIENT_BREAKER)


def as_retry(count, request):
    return request.with_headers({"x-stainless-retry-count": str(count)})


def fail_through_sdks(url, name, calls_each):
    """Calls with each SDK's default retries. Returns the number of first tries."""

    def call(client):
        with pytest.raises((client.cut_short, client.rate_limited)):
            client.call(name)

    clients = [sdk(url, {"x-weirgate-tenant": name}) for sdk in [OpenAiChat, Anthropic, Gemini]]
    with ThreadPoolExecutor(60) as threads:
        return len(list(threads.map(call, clients * calls_each)))


@pytest.mark.own_class(retry={"budget": "10%"})
def test_real_sdks_cannot_multiply_the_load_on_a_failing_provider(pool):
    pool.provider.script = pool.spare.script = fail(503)
    began = time.monotonic()
    first_tries = fail_through_sdks(pool.gate.url, pool.name, 60)
    floor = FLOOR + (time.monotonic() - began) / FLOOR_REFILL_SECONDS
    fail_through_sdks(pool.spare.url, pool.name, 60)

    behind, direct = len(pool.provider.seen), len(pool.spare.seen)
    print(f"{first_tries} first tries: {behind} attempts behind Weirgate, {direct} without it")
    assert first_tries < behind <= 1.1 * first_tries + floor < direct


@pytest.mark.own_class(retry=AMPLE_RETRIES | {"max_attempts": 2})
def test_the_retries_of_the_gate_envoy_and_an_sdk_do_not_multiply(pool):
    pool.provider.script = fail(503)
    envoys_own = {"x-envoy-retry-on": "5xx", "x-envoy-max-retries": "5"}
    for sdk in [OpenAiChat, Anthropic, Gemini]:
        pool.provider.seen.clear()
        client = sdk(pool.gate.url, {"x-weirgate-tenant": pool.name} | envoys_own)
        with pytest.raises(sdk.cut_short):
            client.call(pool.name)
        assert len(pool.provider.seen) == 2, sdk


@pytest.mark.own_class(retry=AMPLE_RETRIES | {"max_attempts": 3})
def test_a_callers_earlier_tries_count_as_attempts(pool):
    pool.provider.script = fail(503)
    for count, attempts in [(0, 3), (1, 2), (2, 1)]:
        reply = pool.gate.call(as_retry(count, pool.request(str(count))))
        assert reply.headers["x-should-retry"] == "false"
        assert len(pool.provider.labelled(str(count))) == attempts


@pytest.mark.own_class(retry={"budget": "25%"})
def test_a_callers_retries_are_refused_until_first_tries_have_earned_more(pool):
    retry = as_retry(1, pool.request())
    replies = [pool.gate.call(retry) for _ in range(FLOOR + 1)]
    assert [reply.outcome for reply in replies[:-1]] == [SERVED] * FLOOR
    assert replies[-1].outcome == (429, "retry_budget_exhausted")
    assert replies[-1].headers["x-should-retry"] == "false"

    for _ in range(4):
        assert pool.gate.call(as_retry(0, pool.request())).outcome == SERVED
    assert [pool.gate.call(retry).status for _ in range(2)] == [200, 429]
