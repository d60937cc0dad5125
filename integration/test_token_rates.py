"""`tokens_per_minute`: an estimate is reserved at the start, and corrected at the end."""

import pytest
from harness.apis import PROMPT_TOKENS
from harness.client import SERVED
from harness.pools import outcomes
from harness.replies import Usage
from harness.scripts import answer, held

POLICY = """
classes:
  critical: {max_wait: 60s}
  interactive: {max_wait: 60s}
  background: {max_wait: 60s}
"""
LIMITED = (429, "rate_limited")
TOO_LARGE = (413, "too_large")


def limit_of(tokens):
    """Runs a test with the limit on its pool, and again with it on its tenant."""
    marks = {"pool": pytest.mark.pool, "tenant": pytest.mark.tenant}
    owners = [pytest.param(name, marks=marks[name](tokens_per_minute=tokens)) for name in marks]
    return pytest.mark.parametrize("owner", owners)


def estimated_at(tokens, pool, label="", **control):
    return pool.request(label, **control).with_fields(max_tokens=tokens - PROMPT_TOKENS)


def with_content(request, content):
    return request.with_fields(messages=[{"role": "user", "content": content}])


@limit_of(100)
def test_of_five_calls_at_once_only_the_one_that_fits_starts(pool, owner):
    pool.provider.script = held()
    calls = [pool.gate.send(estimated_at(60, pool, max_wait="0s")) for _ in range(5)]
    pool.gate.wait_for("requests_total", 4, model=pool.name, reason="rate_limited")
    pool.provider.release_all()
    assert outcomes(calls) == {SERVED: 1, LIMITED: 4}


@limit_of(100)
def test_a_tenants_limit_binds_only_that_tenant(pool, owner):
    pool.hold(1, estimated_at(90, pool))
    pool.provider.next(answer(Usage()))
    neighbour = pool.gate.call(estimated_at(90, pool, tenant="neighbour", max_wait="0s"))
    assert neighbour.outcome == (SERVED if owner == "tenant" else LIMITED)


@limit_of(1000)
def test_what_a_call_did_not_use_goes_to_the_next_waiter(pool, owner):
    pool.hold(1, estimated_at(900, pool))
    waiter = pool.gate.enqueue(estimated_at(900, pool))
    pool.provider.release_all()
    assert waiter.result().outcome == SERVED


@limit_of(600)
def test_what_a_call_used_beyond_its_estimate_is_paid_for_by_waiting(pool, owner):
    pool.provider.next(answer(Usage(input=890, output=10)))
    pool.gate.call(estimated_at(50, pool))
    pool.wait_for_ends(1)

    refusal = pool.gate.call(estimated_at(50, pool, max_wait="0s"))
    assert refusal.outcome == LIMITED
    assert 25 < refusal.retry_after < 35 * 1.5


@limit_of(1000)
def test_a_request_that_could_never_fit_is_refused_for_good_and_blocks_no_one(pool, owner):
    tool = {"type": "function", "function": {"name": "look", "description": "word " * 1000}}
    for request in [
        with_content(pool.request(), "word " * 1000),
        pool.request().with_fields(tools=[tool]),
        pool.request().with_fields(max_tokens=1000),
        pool.request().with_fields(max_tokens=300, n=4),
    ]:
        refusal = pool.gate.call(request)
        assert (refusal.outcome, refusal.headers["x-should-retry"]) == (TOO_LARGE, "false")
    assert pool.gate.call(estimated_at(1000, pool, max_wait="0s")).outcome == SERVED


@limit_of(50_000)
def test_an_image_has_a_bounded_price(pool, owner):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 2_000_000}}
    request = with_content(pool.request(max_wait="0s"), [image, {"type": "text", "text": "Who?"}])
    assert pool.gate.call(request).outcome == SERVED


@limit_of(500)
def test_a_request_with_no_cap_fits_a_limit_below_the_default_estimate(pool, owner):
    reply = pool.gate.call(pool.request(max_wait="0s"))
    assert (reply.outcome, reply.actions) == (SERVED, {"served"})


@pytest.mark.tenant(tokens_per_minute=2100)
def test_the_cap_is_reserved_for_each_choice(pool):
    reply = pool.gate.call(pool.request().with_fields(max_tokens=500, n=4))
    # The bucket refills a little meanwhile, but not by another choice.
    assert 0 <= int(reply.headers["x-weirgate-remaining-tokens"]) - (100 - PROMPT_TOKENS) < 400


@pytest.mark.pool(tokens_per_minute=1000)
def test_once_outputs_are_known_to_be_short_less_than_the_cap_is_reserved(pool):
    for _ in range(12):
        pool.gate.call(estimated_at(600, pool))
    pool.wait_for_ends(12)

    calls = pool.hold(10, estimated_at(600, pool, max_wait="0s"))
    pool.provider.release_all()
    assert outcomes(calls) == {SERVED: 10}


@limit_of(6000)
def test_scarce_tokens_go_to_the_most_urgent_waiter(pool, owner):
    pool.hold(1, estimated_at(6000, pool))
    for class_ in ["background", "critical"]:
        pool.gate.enqueue(estimated_at(5000, pool, class_, class_=class_))

    for turn, class_ in enumerate(["critical", "background"], start=2):
        pool.provider.last.release()
        assert pool.provider.wait_for(turn).label == class_


@limit_of(6000)
@pytest.mark.parametrize("class_", ["interactive", "background"])
def test_small_requests_that_would_fit_do_not_starve_a_large_one(pool, owner, class_):
    pool.hold(1, estimated_at(3000, pool))
    pool.gate.enqueue(estimated_at(5990, pool, "large"))
    pool.enqueue([estimated_at(500, pool, "small", class_=class_)] * 3)

    pool.provider.last.release()
    assert pool.provider.wait_for(2).label == "large"


@pytest.mark.tenant(requests_per_minute=1, burst=2, tokens_per_minute=100)
def test_a_caller_is_told_what_is_left_of_its_own_rates(pool):
    pool.provider.script = answer(Usage(input=10, output=30))
    replies = [pool.gate.call(estimated_at(40, pool, max_wait="0s")) for _ in range(3)]

    assert [reply.outcome for reply in replies] == [SERVED, SERVED, LIMITED]
    assert [reply.headers["x-weirgate-remaining-requests"] for reply in replies] == ["1", "0", "0"]
    for reply, left in zip(replies, [60, 20, 20], strict=True):
        assert left <= int(reply.headers["x-weirgate-remaining-tokens"]) < left + 20


@pytest.mark.pool(requests_per_minute=600, tokens_per_minute=1000)
def test_a_caller_with_no_limit_of_its_own_is_not_told_the_pools(pool):
    reply = pool.gate.call(pool.request())
    assert (reply.outcome, [name for name in reply.headers if "remaining" in name]) == (SERVED, [])
