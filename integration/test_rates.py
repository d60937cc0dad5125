"""`requests_per_minute` and `burst`, shared by all workers."""

import time
from collections import Counter

import pytest
from harness.apis import chat
from harness.client import SERVED
from harness.scripts import held

pytestmark = pytest.mark.both_envoys

LIMITED = (429, "rate_limited")


def outcomes(gate, requests):
    calls = [gate.send(request) for request in requests]
    return Counter(call.result().outcome for call in calls)


def test_a_pool_admits_exactly_its_burst(lab):
    gate = lab.start("pools: {main: {max_active: 50, requests_per_minute: 1, burst: 5}}")
    assert outcomes(gate, [chat()] * 40) == {SERVED: 5, LIMITED: 35}
    assert (len(lab.main.seen), gate.workers_used()) == (5, 4)


def test_the_default_burst_is_at_least_one(lab):
    gate = lab.start("pools: {main: {max_active: 50, requests_per_minute: 1}}")
    assert outcomes(gate, [chat()] * 8) == {SERVED: 1, LIMITED: 7}


def test_each_tenant_has_its_own_bucket_for_all_pools(lab):
    gate = lab.start("""
        identity: {tenant: {header: x-weirgate-tenant}}
        pools: {main: {max_active: 50}, spare: {max_active: 50}}
        models: {big: {pool: main}, small: {pool: spare}}
        tenants:
          etl: {requests_per_minute: 1, burst: 3}
          "*": {requests_per_minute: 1, burst: 2}
    """)
    for tenant, burst in [("etl", 3), ("red", 2), ("blue", 2)]:
        requests = [chat(tenant=tenant, model=model) for model in ["big", "small"] * 5]
        assert outcomes(gate, requests) == {SERVED: burst, LIMITED: 10 - burst}, tenant


def test_a_tenants_refused_requests_do_not_spend_the_pools_rate(lab):
    gate = lab.start("""
        identity: {tenant: {header: x-weirgate-tenant}}
        pools: {main: {max_active: 50, requests_per_minute: 1, burst: 4}}
        tenants: {etl: {requests_per_minute: 1, burst: 1}}
    """)
    assert outcomes(gate, [chat(tenant="etl")] * 10) == {SERVED: 1, LIMITED: 9}
    assert outcomes(gate, [chat(tenant="web")] * 10) == {SERVED: 3, LIMITED: 7}


def test_a_request_refused_for_want_of_a_slot_spends_no_rate(lab):
    gate = lab.start("""
        pools: {main: {max_active: 1, requests_per_minute: 1, burst: 2}}
        classes: {interactive: {max_queue: 0}}
    """)
    lab.main.next(held())
    gate.send(chat())
    lab.main.wait_for(1)
    assert outcomes(gate, [chat()] * 5) == {(429, "queue_full"): 5}

    lab.main.release_all()
    gate.wait_until_idle()
    assert gate.call(chat()).outcome == SERVED


@pytest.mark.parametrize("owner", ["pool", "tenant"])
def test_requests_wait_for_the_bucket_if_max_wait_allows(lab, owner):
    rate = {"pool": "", "tenant": ""} | {owner: "requests_per_minute: 300, burst: 1"}
    gate = lab.start(f"""
        pools: {{main: {{max_active: 50, {rate["pool"]}}}}}
        tenants: {{"*": {{{rate["tenant"]}}}}}
        classes: {{interactive: {{max_wait: 20s}}}}
    """)
    sent = time.monotonic()
    assert outcomes(gate, [chat()] * 6) == {SERVED: 6}
    assert time.monotonic() - sent >= 5 * 0.2 - 0.02


def test_the_next_token_goes_to_the_most_urgent_waiter(lab):
    gate = lab.start("""
        pools: {main: {max_active: 50, requests_per_minute: 30, burst: 1}}
        classes: {interactive: {max_wait: 20s}, background: {max_wait: 20s}}
    """)
    gate.call(chat())
    gate.enqueue(chat("background", class_="background"))
    gate.enqueue(chat("interactive"))
    assert lab.main.wait_for(2).label == "interactive"


def test_retry_after_says_when_the_bucket_has_room(lab):
    gate = lab.start("""
        pools: {main: {max_active: 50, requests_per_minute: 30, burst: 1}}
        classes: {interactive: {max_wait: 0s}}
    """)
    gate.call(chat())
    refusal = gate.call(chat())
    assert refusal.outcome == LIMITED
    assert refusal.retry_after <= 3

    time.sleep(refusal.retry_after)
    assert gate.call(chat()).outcome == SERVED
