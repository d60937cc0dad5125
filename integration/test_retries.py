"""On two hops, an attempt that fails before any output is followed by another."""

import json
from itertools import pairwise

import pytest
from harness.apis import ALL_APIS, STREAM_FORMATS, Request, chat, gemini, messages, responses
from harness.client import SERVED, Http1, Http2
from harness.pools import AMPLE_RETRIES, PATIENT_BREAKER
from harness.replies import Usage
from harness.scripts import (
    HOLD,
    RESET,
    Pause,
    at_first,
    before_output,
    document,
    error_inside_200,
    fail,
    held,
    ok,
    play,
    unfinished,
)
from harness.waiting import wait_for

POLICY = """
pools: {main: {max_active: 4}}
default_pool: main
classes: {interactive: {}}
"""


def retrying(**keys):
    return pytest.mark.own_class(**{"retry": AMPLE_RETRIES} | keys)


pytestmark = [
    pytest.mark.both_envoys,
    pytest.mark.pool(breaker=PATIENT_BREAKER),
    pytest.mark.price(input=0, output=1000),
    retrying(),
]

FAILURES = {
    "503": fail(503),
    "429": fail(429),
    "reset": play(RESET),
    "silence": held(),
    "error-inside-200": error_inside_200,
    "openers-then-silence": before_output(HOLD),
    "openers-then-reset": unfinished(0, Pause(0.05), RESET),
    "openers-then-close": unfinished(0, b"\n"),
}


def break_in_every_way(pool, script_of):
    """Meets each failure in each format, all at once. Returns the replies by their labels."""
    scripts = {name: script_of(failure) for name, failure in FAILURES.items()}
    pool.provider.script = lambda request: scripts[request.label.split()[0]](request)
    calls = {}
    for name in FAILURES:
        for api in STREAM_FORMATS:
            for http in [Http1, Http2]:
                label = f"{name} {api} {http.__name__}"
                calls[label] = pool.gate.send(pool.request(label, api, stream=True), http)
    return {label: call.result() for label, call in calls.items()}


def gaps(exchanges):
    return [later.arrived - earlier.arrived for earlier, later in pairwise(exchanges)]


@retrying(first_output_timeout="2s", fallback=[{}])
def test_each_failure_ends_in_one_whole_stream_from_the_fallback(pool):
    replies = break_in_every_way(pool, lambda failure: failure)
    for label, reply in replies.items():
        assert (reply.outcome, reply.whole, reply.attempts) == (SERVED, True, 2), label
        [_], [answer] = pool.provider.labelled(label), pool.spare.labelled(label)
        assert (reply.body, reply.actions) == (answer.sent, {"rerouted"}), label
        assert "x-weirgate-again" not in reply.headers

    pool.gate.wait_for("attempts_total", len(replies), pool=f"{pool.name}-spare", outcome="success")
    pool.wait_for_ends(len(replies))
    assert pool.gate.metric("attempts_total", pool=pool.name, outcome="success") == 0
    assert pool.gate.metric("attempts_total", pool=pool.name, outcome="abandoned") == 0
    assert pool.gate.metric("requests_total", tenant=pool.name) == len(replies)


@retrying(first_output_timeout="2s", fallback=[{"workloads": ["another"]}])
def test_with_no_approved_fallback_the_same_pool_gets_the_same_request_again(pool):
    for label, reply in break_in_every_way(pool, lambda failure: at_first(1, failure)).items():
        assert (reply.outcome, reply.whole, reply.attempts) == (SERVED, True, 2), label
        first, second = pool.provider.labelled(label)
        assert (second.path, second.body, second.headers) == (first.path, first.body, first.headers)
        assert (reply.body, reply.actions) == (second.sent, {"served"}), label
    assert pool.spare.seen == []


@retrying(first_output_timeout="2s", retry=AMPLE_RETRIES | {"max_attempts": 2})
def test_when_the_last_attempt_fails_too_the_caller_is_told_not_to_retry(pool):
    statuses = {"503": 503, "429": 429, "error-inside-200": 200, "openers-then-close": 200}
    replies = break_in_every_way(pool, lambda failure: failure)
    for label, reply in replies.items():
        failure = label.split()[0]
        assert reply.status == statuses.get(failure, 504 if "silence" in failure else 503), label
        assert (reply.attempts, reply.headers["x-should-retry"]) == (2, "false"), label
        assert len(pool.provider.labelled(label)) == 2, label
        assert b'"error"' in reply.body, label
        assert "x-weirgate-again" not in reply.headers
    pool.wait_for_ends(2 * len(replies))
    assert pool.gate.metric("requests_total", tenant=pool.name) == len(replies)


def test_plain_replies_are_retried_in_every_api(pool):
    pool.provider.script = at_first(1, fail(503))
    replies = pool.gate.call_all(pool.request(api.name, api) for api in ALL_APIS)
    for api, reply in zip(ALL_APIS, replies, strict=True):
        assert (reply.outcome, reply.attempts) == (SERVED, 2), api
        assert reply.body == pool.provider.labelled(api.name)[1].sent


@retrying(fallback=[{}])
def test_a_quota_error_after_openers_and_pings_is_a_failure_of_the_pool(pool):
    error = {"type": "error", "code": "insufficient_quota", "message": "No credit."}
    event = f"event: error\ndata: {json.dumps(error)}\n\n".encode()
    pool.provider.script = unfinished(0, b": ping\n\n", Pause(0.05), b": ping\n\n", event)
    reply = pool.gate.call(pool.request(api=responses, stream=True))
    assert (reply.attempts, reply.body) == (2, pool.spare.last.sent)
    pool.gate.wait_for("attempts_total", 1, pool=pool.name, outcome="quota_spent")


def test_the_callers_own_errors_are_not_retried(pool):
    for status in [400, 401, 404, 422]:
        pool.provider.next(fail(status))
        reply = pool.gate.call(pool.request(stream=True))
        assert (reply.status, reply.attempts, reply.body) == (status, 1, pool.provider.last.sent)
    assert len(pool.provider.seen) == 4


def test_a_class_without_retry_makes_one_attempt(pool):
    for failure in [fail(503), play(RESET)]:
        pool.provider.next(failure)
        reply = pool.gate.call(pool.request(class_="interactive"))
        assert (reply.status, reply.attempts) == (503, 1)
        assert reply.retry_after > 0
        assert reply.headers.get("x-should-retry") != "false"
    assert len(pool.provider.seen) == 2
    pool.gate.wait_for("requests_total", 2, tenant=pool.name)


@retrying(retry=AMPLE_RETRIES | {"max_attempts": 5})
def test_backoff_doubles_and_has_jitter(pool):
    pool.gate.call_all([pool.request("earns a retry")] * 50)
    pool.provider.script = at_first(4, fail(503))
    labels = [str(n) for n in range(10)]
    replies = pool.gate.call_all(pool.request(label) for label in labels)
    assert {(reply.outcome, reply.attempts) for reply in replies} == {(SERVED, 5)}

    pauses = list(zip(*(gaps(pool.provider.labelled(label)) for label in labels), strict=True))
    for pause, least in zip(pauses, [0.05, 0.1, 0.2, 0.4], strict=True):
        assert min(pause) >= least
    assert max(pauses[-1]) - min(pauses[-1]) > 0.1


def test_a_retry_waits_as_long_as_the_provider_asks(pool):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0.7s"}]
    error = {"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": details}}
    for api, failure in [
        (chat, fail(429, {"retry-after-ms": "700"})),
        (gemini, play(*document(429, json.dumps(error).encode()))),
    ]:
        pool.provider.next(failure)
        assert pool.gate.call(pool.request(api.name, api)).outcome == SERVED
        assert gaps(pool.provider.labelled(api.name))[0] >= 0.7


def test_no_retry_is_begun_that_the_deadline_could_not_hold(pool):
    pool.provider.next(fail(429, {"retry-after": "30"}))
    reply = pool.gate.call(pool.request(timeout="15s"))
    assert (reply.status, reply.attempts, reply.headers["retry-after"]) == (429, 1, "30")


def test_all_attempts_come_out_of_one_deadline(pool):
    pool.provider.next(fail(503), held())
    reply = pool.gate.call(pool.request(timeout="1500ms"))
    assert (reply.outcome, reply.attempts) == ((504, "deadline_exceeded"), 2)
    assert len({seen.headers["x-weirgate-deadline"] for seen in pool.provider.seen}) == 1


@pytest.mark.pool(max_active=1)
def test_a_retry_gives_up_its_slot_and_queues_again(pool):
    pool.provider.next(held(fail(503)), held())
    retried = pool.gate.send(pool.request("retried"))
    first = pool.provider.wait_for(1)
    pool.enqueue([pool.request("other")])
    first.release()
    other = pool.provider.wait_for(2)
    pool.wait_for_ends(1)
    wait_for(lambda: pool.gate.metric("queued", pool=pool.name), 1, "the retry in the queue")

    other.release()
    assert (retried.result().outcome, retried.result().attempts) == (SERVED, 2)
    assert (pool.provider.labels, pool.provider.peak) == (["retried", "other", "retried"], 1)


@pytest.mark.tenant(requests_per_minute=1)
def test_a_retry_counts_against_the_tenants_rate(pool):
    pool.provider.next(fail(503))
    reply = pool.gate.call(pool.request(max_wait="1s"))
    assert reply.status in {429, 503}
    assert (reply.attempts, len(pool.provider.seen)) == (1, 1)


def costing_one(pool, label):
    """A request whose worst case is 1.0, at 1,000 for a million output tokens."""
    return pool.request(label, stream=True).with_fields(max_tokens=1000)


@retrying(first_output_timeout="1s")
@pytest.mark.tenant(budget={"amount": 2.5, "per": "month"})
def test_every_attempt_is_charged_and_a_retry_needs_budget_left(pool):
    pool.provider.script = held()
    reply = pool.gate.call(costing_one(pool, "silent"))
    assert (reply.attempts, reply.headers["x-should-retry"]) == (2, "false")
    assert len(pool.provider.seen) == 2
    pool.gate.wait_for("cost_micros_total", 2_000_000, tenant=pool.name)


@pytest.mark.tenant(budget={"amount": 1.5, "per": "month"})
def test_a_rejected_attempt_gives_its_reservation_back(pool):
    pool.provider.script = at_first(2, fail(503))
    assert pool.gate.call(costing_one(pool, "rejected")).attempts == 3
    pool.wait_for_tokens(Usage())
    left = pool.gate.call(costing_one(pool, "rejected")).headers["x-weirgate-remaining-budget"]
    assert float(left) == pytest.approx(1.5 - 0.003 - 1)


@retrying(first_output_timeout="1s")
def test_provider_side_tools_are_retried_only_if_they_cannot_have_started(pool):
    failures = FAILURES | {"529": fail(529)}
    scripts = {name: at_first(1, failure) for name, failure in failures.items()}
    pool.provider.script = lambda request: scripts[request.label](request)
    search = [{"type": "web_search_20250305", "name": "web_search"}]
    requests = (pool.request(name, messages, stream=True) for name in failures)
    replies = pool.gate.call_all(request.with_fields(tools=search) for request in requests)

    for name, reply in zip(failures, replies, strict=True):
        is_retried = name in {"429", "529"}
        assert len(pool.provider.labelled(name)) == reply.attempts == 1 + is_retried, name
        assert is_retried or reply.headers["x-should-retry"] == "false", name


def test_a_retry_keeps_its_idempotency_key_through_its_backoff(pool):
    request = pool.request().with_headers({"idempotency-key": "order-1"})
    pool.provider.next(fail(503, {"retry-after": "1"}), held())
    call = pool.gate.send(request)
    pool.wait_for_ends(1)
    assert pool.gate.call(request).outcome == (409, "duplicate_in_flight")
    pool.provider.wait_for(2).release()
    assert (call.result().outcome, call.result().attempts) == (SERVED, 2)


def test_a_body_near_the_size_limit_is_retried(pool):
    pool.provider.next(fail(503))
    request = pool.request().with_fields(padding="x" * (31 << 20))
    assert pool.gate.call(request).attempts == 2
    assert [seen.body == request.body for seen in pool.provider.seen] == [True, True]


def test_a_caller_that_hangs_up_during_backoff_is_not_retried(pool, http):
    def hops_entered():
        return sum(pool.gate.envoy_stats(r"^http\.[^a].*\.downstream_rq_total$").values())

    before = hops_entered()
    pool.provider.next(fail(503, {"retry-after": "1"}))
    leaver = pool.gate.send(pool.request("leaver"), http)
    wait_for(hops_entered, before + 3, "the front hop, and the gate twice")
    leaver.hang_up()
    pool.gate.wait_for("requests_total", 1, tenant=pool.name, action="abandoned")

    pool.provider.next(lambda request: [Pause(0.3), *ok(request)])
    assert pool.gate.call(pool.request("later")).outcome == SERVED
    assert pool.provider.labels == ["leaver", "later"]


def test_a_post_that_is_not_inference_is_never_sent_twice(pool):
    marked = play(*document(200, b"{}", {"x-weirgate-again": "1"}))
    for count, failure in enumerate([play(RESET), fail(503), marked], start=1):
        pool.provider.next(failure)
        reply = pool.gate.call(Request("/v1/batches", b"{}"))
        assert reply.status == (200 if failure is marked else 503)
        assert len(pool.provider.seen) == count


def test_a_pool_that_cannot_be_reached_is_left_even_with_provider_side_tools(lab):
    gate = lab.start(f"""
        pools:
          main: {{max_active: 4, url: "{lab.provider(listening=False).url}"}}
          spare: {{max_active: 4}}
        models: {{big: {{pool: main}}, small: {{pool: spare, supports: [tools, hosted_tools]}}}}
        classes: {{interactive: {{retry: {{}}, fallback: [{{from: big, to: small}}]}}}}
    """)
    for request in [chat(stream=True), chat().with_fields(web_search_options={})]:
        reply = gate.call(request)
        assert (reply.attempts, reply.body) == (2, lab.spare.last.sent)
