"""Prices, budgets and `x-weirgate-max-cost`. A budget holds each call's worst case until it ends."""

import pytest
from harness.apis import Request, messages
from harness.client import SERVED
from harness.pools import outcomes
from harness.replies import Usage
from harness.scripts import answer, fail, held
from harness.waiting import wait_for

POLICY = """
classes:
  interactive: {max_wait: 60s}
  crowd: {priority: 2, max_wait: 60s, budget: {amount: 0.5, per: month}}
  trial: {priority: 3, max_wait: 60s, budget: {amount: 0.02, per: month}}
"""
EXHAUSTED = (429, "budget_exhausted")
# The filter cannot meter this path.
UNPARSED = Request("/v1/vector_stores", b'{"name": "notes"}')

pytestmark = pytest.mark.price(input=3, output=15, cache_read=0.3, cache_write=3.75)


def budget(amount):
    return pytest.mark.tenant(budget={"amount": amount, "per": "month"})


def cap_of(request):
    return request.json.get("max_tokens") or request.json["max_completion_tokens"]


def writes(tokens):
    """A model that stops at the request's cap."""
    return lambda request: answer(Usage(input=10, output=min(tokens, cap_of(request))))(request)


def micros(output):
    return 10 * 3 + output * 15


def test_each_kind_of_token_is_charged_at_its_own_price(pool):
    pool.provider.script = answer(Usage(input=10, cache_read=1000, cache_write=100, output=2))
    for stream in [False, True] * 3:
        pool.gate.call(pool.request(api=messages, stream=stream))
    cost = 6 * (30 + 300 + 375 + 30)
    pool.gate.wait_for("cost_micros_total", cost, tenant=pool.name, model=pool.name)


@pytest.mark.parametrize(
    ("class_", "cap"),
    [
        pytest.param("interactive", 1000, marks=budget(0.5), id="tenant"),
        pytest.param("interactive", None, marks=budget(0.5), id="tenant-with-no-cap"),
        pytest.param("crowd", 1000, id="class"),
    ],
)
def test_100_parallel_calls_spend_most_of_a_budget_and_never_more(pool, class_, cap):
    pool.provider.script = held(writes(600))
    request = pool.request(class_=class_).with_fields(max_tokens=cap)
    calls = [pool.gate.send(request) for _ in range(100)]
    wait_for(lambda: len(pool.provider.seen) + pool.gate.metric("queued"), 100, "calls")
    running = len(pool.provider.seen)
    assert running == 500_000 // (micros(cap) + 80) if cap else 3 <= running <= 8

    pool.provider.script = writes(600)
    for exchange in pool.provider.seen[:running]:
        exchange.release()
    assert set(outcomes(calls)) == {SERVED, EXHAUSTED}
    spent = sum(micros(min(600, cap_of(exchange))) for exchange in pool.provider.seen)
    print(f"Spent {spent / 500_000:.1%} of the budget in {len(pool.provider.seen)} calls")
    assert 450_000 <= spent <= 500_000
    pool.gate.wait_for("cost_micros_total", spent, model=pool.name)
    assert pool.gate.workers_used() == 4


@budget(2)
def test_calls_wait_for_money_that_is_only_held(pool):
    request = pool.request().with_fields(max_tokens=64_000)
    pool.provider.next(*[held(writes(100))] * 2, *[writes(100)] * 18)
    calls = pool.hold(2, request) + pool.enqueue([request] * 18)

    pool.provider.release_all()
    assert outcomes(calls) == {SERVED: 20}
    assert {cap_of(exchange) for exchange in pool.provider.seen} == {64_000}


@budget(0.05)
def test_a_spent_budget_refuses_a_stream_before_it_starts(pool):
    pool.provider.script = writes(1000)
    request = pool.request(stream=True).with_fields(max_tokens=1000)
    *served, refusal = [pool.gate.call(request) for _ in range(4)]

    assert [(reply.outcome, reply.whole) for reply in served] == [(SERVED, True)] * 3
    assert (refusal.outcome, refusal.headers["x-should-retry"]) == (EXHAUSTED, "false")
    assert refusal.json["error"]["code"] == "budget_exhausted"
    assert len(pool.provider.seen) == 3
    assert pool.gate.call(request.with_headers({"x-weirgate-tenant": "other"})).outcome == SERVED


def test_a_class_budget_is_shared_by_its_tenants_and_spares_other_classes(pool):
    def call(tenant, class_):
        request = pool.request(tenant=tenant, class_=class_).with_fields(max_tokens=1000)
        return pool.gate.call(request).outcome

    pool.provider.script = writes(1000)
    assert call("red", "trial") == SERVED
    assert call("blue", "trial") == EXHAUSTED
    assert call("blue", "interactive") == SERVED


@budget(0.1)
def test_an_open_cap_is_set_and_then_lowered_to_what_the_budget_still_buys(pool):
    pool.provider.script = writes(100_000)
    for count in [1, 2]:
        assert pool.gate.call(pool.request()).actions == {"capped"}
        pool.wait_for_ends(count)

    first, second = map(cap_of, pool.provider.seen)
    assert 0.7 < micros(first) / 100_000 <= 0.75
    assert 99_000 < micros(first) + micros(second) <= 100_000
    assert pool.gate.call(pool.request()).outcome == EXHAUSTED


@budget(0.02)
def test_a_worst_case_above_the_whole_budget_is_refused_and_blocks_no_one(pool):
    assert pool.gate.call(pool.request().with_fields(max_tokens=2000)).outcome == EXHAUSTED
    assert pool.gate.call(pool.request().with_fields(max_tokens=500, n=4)).outcome == EXHAUSTED
    assert pool.gate.call(pool.request().with_fields(max_tokens=1000)).outcome == SERVED


@budget(0.02)
def test_a_rejected_call_is_free_but_an_abandoned_one_is_not(pool):
    request = pool.request().with_fields(max_tokens=1000)
    pool.provider.next(fail(500))
    assert pool.gate.call(request).status == 500

    pool.hold(1, request)[0].hang_up()
    assert pool.gate.call(request).outcome == EXHAUSTED


@budget(1)
def test_a_caller_is_told_what_is_neither_spent_nor_held(pool):
    pool.provider.script = writes(100)
    request = pool.request().with_fields(max_tokens=1000)
    left = []
    for count in [1, 2]:
        left.append(float(pool.gate.call(request).headers["x-weirgate-remaining-budget"]))
        pool.wait_for_ends(count)

    assert left[0] == pytest.approx(1 - 0.015, abs=0.0002)
    assert left[0] - left[1] == pytest.approx(micros(100) / 1e6)


def test_max_cost_refuses_a_cap_that_could_cost_more(pool):
    request = pool.request(max_cost="0.02")
    assert pool.gate.call(request.with_fields(max_tokens=2000)).outcome == EXHAUSTED
    assert pool.gate.call(request.with_fields(max_tokens=1000)).actions == {"served"}


def test_max_cost_sets_a_cap_that_was_left_open(pool):
    assert pool.gate.call(pool.request(max_cost="0.02")).actions == {"capped"}
    assert 19_000 < micros(cap_of(pool.provider.last)) <= 20_000


@budget(0.02)
def test_max_cost_cannot_raise_a_budget(pool):
    request = pool.request(max_cost="100").with_fields(max_tokens=2000)
    assert pool.gate.call(request).outcome == EXHAUSTED


def test_a_max_cost_that_is_no_amount_is_refused_by_name(pool):
    for amount in ["cheap", "-1", "NaN", "1e99", "$5"]:
        refusal = pool.gate.call(pool.request(max_cost=amount))
        assert refusal.outcome == (400, "invalid_request"), amount
        assert "x-weirgate-max-cost" in refusal.json["error"]["message"]


@pytest.mark.parametrize(
    ("rule", "outcome"), [("", (403, "policy_denied")), ("other_requests: pass", SERVED)]
)
def test_under_a_budget_an_unparsed_call_passes_only_by_an_explicit_rule(lab, rule, outcome):
    gate = lab.start(f"""
        pools: {{main: {{max_active: 1}}}}
        models: {{big: {{price: {{input: 3, output: 15}}}}}}
        tenants: {{"*": {{budget: {{amount: 0, per: day}}}}}}
        {rule}
    """)
    assert gate.call(messages()).outcome == EXHAUSTED
    assert gate.call(UNPARSED).outcome == outcome
    assert gate.call(Request("/v1/models", method="GET")).outcome == SERVED
