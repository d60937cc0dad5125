"""Operators' overrides: their effect on every worker, their end, and who may make them."""

from datetime import datetime, timedelta

import pytest
from harness.apis import chat
from harness.client import SERVED
from harness.config import as_struct
from harness.discovery import Ecds
from harness.operators import (
    INTERN,
    ONCALL,
    Audit,
    lift,
    operator_request,
    order,
    override,
    overrides,
    status,
    with_operators,
)
from harness.scripts import fail, held
from harness.waiting import wait_for

POLICY = with_operators("""
identity: {tenant: {header: x-weirgate-tenant}}
pools:
  main: {max_active: 20}
  spare: {max_active: 20, breaker: {min_samples: 2, cooldown: 1h}}
models:
  big: {pool: main, price: {input: 1, output: 1}}
  shaky: {pool: spare, price: {input: 1, output: 1}}
classes:
  critical: {}
  interactive: {max_wait: 0s}
  background: {max_wait: 20s}
  bulk: {priority: 3}
tenants:
  acme: {}
  broke: {budget: {amount: 0.000001, per: day}}
""")
PAUSE = {"pause": "background"}
DENIED = (403, "policy_denied")
# Twice the workers. Envoy gives each connection to the worker that has the fewest.
PROBES = 8


def outcome(gate, main, request):
    return gate.call(request).outcome


def class_at_the_pool(gate, main, request):
    assert gate.call(request).outcome == SERVED
    return main.last.headers["x-weirgate-class"]


def status_beside_another(gate, main, request):
    main.next(held())
    arrived = len(main.seen)
    other = gate.send(request.with_headers({"x-weirgate-class": "background"}))
    running = main.wait_for(arrived + 1)
    reply = gate.call(request)
    running.release()
    other.result()
    return reply.status


# An action, how to see its effect, and what is seen without and with it.
CASES = {
    "pause": (PAUSE, outcome, chat(class_="background"), SERVED, (429, "paused")),
    "promote-tenant": (
        {"promote": {"tenant": "vip", "to": "critical"}},
        *(class_at_the_pool, chat(tenant="vip"), "interactive", "critical"),
    ),
    "promote-workload": (
        {"promote": {"workload": "triage", "to": "critical"}},
        *(class_at_the_pool, chat(workload="triage", class_="bulk"), "bulk", "critical"),
    ),
    "limit-pool": (
        {"limit": {"pool": "main", "max_active": 1}},
        *(status_beside_another, chat(), 200, 429),
    ),
    "limit-tenant": (
        {"limit": {"tenant": "acme", "max_active": 1}},
        *(status_beside_another, chat(tenant="acme"), 200, 429),
    ),
    "limit-tokens": (
        {"limit": {"tenant": "unlisted", "tokens_per_minute": 2}},
        *(outcome, chat(tenant="unlisted"), SERVED, (413, "too_large")),
    ),
    "budget-tenant": (
        {"budget": {"tenant": "broke", "amount": 100, "per": "day"}},
        *(outcome, chat(tenant="broke"), (429, "budget_exhausted"), SERVED),
    ),
    "budget-class": (
        {"budget": {"class": "bulk", "amount": 0.000001, "per": "hour"}},
        *(outcome, chat(class_="bulk"), SERVED, (429, "budget_exhausted")),
    ),
    "approve": (
        {"approve": {"class": "interactive", "from": "shaky", "to": "big"}},
        *(outcome, chat(model="shaky"), (503, "route_unavailable"), SERVED),
    ),
}


@pytest.fixture
def audit(gate, spare):
    """Also shuts the pool `spare`, and lifts what the test leaves."""
    spare.script = fail(500)
    wait_for(lambda: gate.call(chat(model="shaky")).stage, "open", "the breaker")
    audit = Audit(gate)
    yield audit
    for granted in overrides(gate):
        lift(gate, granted)
    audit.wait_for("override_ended", len(audit.lines("override")))
    assert ONCALL not in gate.log
    assert INTERN not in gate.log


def on_every_worker(gate, main, see, request):
    return {see(gate, main, request) for _ in range(PROBES)}


def moment(text):
    return datetime.fromisoformat(text)


@pytest.mark.parametrize("case", CASES)
def test_an_override_holds_on_every_worker_at_once_until_it_is_lifted(gate, main, audit, case):
    action, see, request, usual, overridden = CASES[case]
    (kind,) = action
    assert on_every_worker(gate, main, see, request) == {usual}

    granted = override(gate, action, for_="15m", reason="incident 12")
    assert on_every_worker(gate, main, see, request) == {overridden}
    assert gate.workers_used() == 4
    assert (granted[kind], granted["by"], granted["reason"]) == (
        action[kind],
        "oncall",
        "incident 12",
    )
    assert moment(granted["until"]) - moment(granted["since"]) == timedelta(minutes=15)
    assert overrides(gate) == status(gate)["overrides"] == [granted]
    gate.wait_for("overrides", 1, kind=kind)

    assert lift(gate, granted).json == granted
    assert on_every_worker(gate, main, see, request) == {usual}
    assert lift(gate, granted).status == 404
    gate.wait_for("overrides", 0)

    (made,), (ended,) = audit.wait_for("override"), audit.wait_for("override_ended")
    assert (made["who"], made["why"], made["until"]) == ("oncall", "incident 12", granted["until"])
    assert made["what"][kind] == ended["what"][kind] == action[kind]
    assert (ended["who"], ended["why"]) == ("oncall", "lifted")


def test_every_override_expires_by_itself(gate, main, audit):
    ends = {}
    for action, *_ in CASES.values():
        granted = override(gate, action, for_="1500ms")
        ends[granted["id"]] = moment(granted["until"])

    for line in audit.wait_for("override_ended", len(CASES)):
        assert line["why"] == "expired"
        assert moment(line["time"]) >= ends.pop(line["what"]["id"]) - timedelta(seconds=1)
    assert overrides(gate) == []
    for _, see, request, usual, _ in CASES.values():
        assert on_every_worker(gate, main, see, request) == {usual}
    assert len(audit.lines("override_ended")) == len(CASES)


def test_an_override_touches_only_those_it_names(gate, main, audit):
    override(gate, PAUSE)
    override(gate, {"promote": {"tenant": "vip", "workload": "triage", "to": "critical"}})
    override(gate, {"limit": {"tenant": "acme", "requests_per_minute": 1}})
    approval = {"class": "interactive", "from": "shaky", "to": "big", "workloads": ["classify"]}
    override(gate, {"approve": approval})

    assert class_at_the_pool(gate, main, chat(tenant="vip", workload="triage")) == "critical"
    assert class_at_the_pool(gate, main, chat(tenant="vip")) == "interactive"
    assert class_at_the_pool(gate, main, chat(workload="triage")) == "interactive"
    twice = [gate.call(chat(tenant="acme")).outcome for _ in range(2)]
    assert twice == [SERVED, (429, "rate_limited")]
    assert gate.call(chat(model="shaky", workload="classify")).actions == {"rerouted"}
    assert gate.call(chat(model="shaky", workload="chat")).status == 503


def test_a_paused_request_that_can_outwait_the_pause_starts_when_it_ends(gate, main, audit):
    granted = override(gate, PAUSE, for_="15s")
    waiting = [gate.enqueue(chat(class_="background")) for _ in range(4)]
    assert gate.call(chat("other class")).outcome == SERVED
    assert main.labels == ["other class"]
    lift(gate, granted)
    assert {call.result().outcome for call in waiting} == {SERVED}

    override(gate, PAUSE, for_="1s")
    assert gate.call(chat(class_="background")).outcome == SERVED


def test_a_raised_limit_starts_those_who_wait(gate, main, audit):
    main.script = held()
    calls = [gate.send(chat(class_="background")) for _ in range(24)]
    gate.wait_for("queued", 4)
    override(gate, {"limit": {"pool": "main", "max_active": 23}})
    main.wait_for(23)
    gate.wait_for("queued", 1)
    main.release_all()
    assert {call.result().outcome for call in calls} == {SERVED}
    assert main.peak == 23


@pytest.mark.parametrize(
    "token", ["", "wrong", ONCALL[:-1], ONCALL + "x"], ids=["none", "wrong", "short", "long"]
)
def test_without_an_operators_token_nothing_is_shown_or_changed(gate, main, audit, token):
    granted = override(gate, {"pause": "bulk"})
    assert gate.call(order(PAUSE, token)).outcome == DENIED
    assert lift(gate, granted, token).outcome == DENIED
    for route in ["status", "overrides"]:
        assert gate.call(operator_request("GET", route, token=token)).outcome == DENIED

    assert main.seen == []
    assert overrides(gate) == [granted]
    assert gate.call(chat(class_="background")).outcome == SERVED
    assert len(audit.wait_for("override")) == 1
    assert audit.lines("override_refused")


def test_an_operator_may_make_and_lift_only_its_own_kinds(gate, main, audit):
    beyond = [case for case in CASES.values() if case[0] != PAUSE]
    for action, see, request, usual, _ in beyond:
        assert gate.call(order(action, INTERN)).outcome == DENIED
        assert see(gate, main, request) == usual
    assert overrides(gate) == []
    assert {line["who"] for line in audit.wait_for("override_refused", len(beyond))} == {"intern"}

    granted = override(gate, beyond[0][0])
    assert lift(gate, granted, INTERN).outcome == DENIED
    assert overrides(gate) == [granted]
    assert gate.call(order(PAUSE, INTERN)).json["by"] == "intern"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (PAUSE | {"reason": "x"}, "for"),
        (PAUSE | {"for": "1m"}, "reason"),
        (PAUSE | {"for": "1m", "reason": " "}, "reason"),
        (PAUSE | {"for": "25h", "reason": "x"}, "24h"),
        (PAUSE | {"for": "0s", "reason": "x"}, "for"),
        ({"for": "1m", "reason": "x"}, "pause"),
        ({"pause": "backgrund", "for": "1m", "reason": "x"}, "background"),
        (PAUSE | CASES["approve"][0] | {"for": "1m", "reason": "x"}, "one"),
        ({"limit": {"pool": "main"}, "for": "1m", "reason": "x"}, "max_active"),
        ({"limit": {"pool": "mian", "max_active": 1}, "for": "1m", "reason": "x"}, "main"),
        ({"budget": {"tenant": "broke", "amount": -1}, "for": "1m", "reason": "x"}, "amount"),
        (["pause"], ""),
    ],
)
def test_a_bad_order_is_refused_with_its_cause(gate, audit, body, cause):
    reply = gate.call(operator_request("POST", "overrides", body))
    assert reply.outcome == (400, "invalid_request")
    assert cause in reply.json["error"]["message"]
    assert overrides(gate) == []
    assert audit.wait_for("override_refused")[0]["who"] == "oncall"


def test_a_reason_with_quotes_and_line_breaks_stays_one_audit_line(gate, audit):
    forged = '{"weirgate":"audit","event":"override","who":"boss"}'
    reason = f'He said "stop"\r\n{forged}\n\\ \x1b[2J \x00 \u2028 é %s {{}}'
    assert override(gate, PAUSE, reason=reason)["reason"] == reason
    (line,) = audit.wait_for("override")
    assert (line["who"], line["why"]) == ("oncall", reason)


def test_there_are_at_most_64_overrides(gate, audit):
    orders = [order({"promote": {"tenant": f"t{n}", "to": "critical"}}) for n in range(70)]
    replies = gate.call_all(orders)
    assert len({reply.json["id"] for reply in replies if reply.status == 201}) == 64
    assert len(overrides(gate)) == 64
    assert all(b"64" in reply.body for reply in replies if reply.status != 201)
    audit.wait_for("override", 64)


def test_with_no_operators_the_routes_are_off_and_no_token_reaches_a_pool(lab):
    gate = lab.start("{pools: {main: {max_active: 2}}, other_requests: pass}")
    gets = [operator_request("GET", route) for route in ["status", "overrides"]]
    requests = [*gets, order(PAUSE), operator_request("DELETE", "overrides/1")]
    assert {reply.status for reply in gate.call_all(requests)} == {404}
    assert lab.main.seen == []
    assert gate.call(chat(class_="background")).outcome == SERVED


@pytest.mark.both_envoys
def test_behind_a_front_hop_an_order_is_carried_out_once(lab):
    policy = "pools: {main: {max_active: 2}}\nclasses: {interactive: {retry: {}}, background: {}}"
    gate = lab.start(with_operators(policy))
    granted = gate.call(order(PAUSE).chunked()).json
    assert overrides(gate) == [granted]
    assert gate.call(chat(class_="background")).outcome == (429, "paused")


def test_overrides_outlive_a_reload(lab, tmp_path):
    discovery = Ecds(tmp_path)
    gate = lab.start(POLICY, edit=discovery.install)
    granted = [override(gate, PAUSE), override(gate, {"limit": {"pool": "main", "max_active": 3}})]
    before = status(gate)["policy"]["hash"]

    policy = lab.policy(POLICY)
    policy["pools"]["main"]["max_active"] = 30
    assert discovery.update(gate, as_struct(policy))

    def is_old_anywhere():
        return before in {status(gate)["policy"]["hash"] for _ in range(PROBES)}

    wait_for(is_old_anywhere, False, "a worker on the old policy")
    assert overrides(gate) == granted
    paused = on_every_worker(gate, lab.main, outcome, chat(class_="background"))
    assert paused == {(429, "paused")}
    gate.wait_for("limit", 3, pool="main")
    lift(gate, granted[1])
    gate.wait_for("limit", 30, pool="main")
