"""Rules written beforehand, which act when a condition has held and are undone after it."""

from harness.apis import chat
from harness.client import SERVED
from harness.operators import Audit, overrides, with_operators
from harness.replies import Usage
from harness.scripts import answer, fail, held
from harness.waiting import wait_for

POLICY = with_operators("""
identity: {tenant: {header: x-weirgate-tenant}}
pools:
  main: {max_active: 2}
  spare: {max_active: 4, breaker: {min_samples: 2, cooldown: 1h}}
models:
  big: {pool: main, price: {input: 0, output: 1000}}
  shaky: {pool: spare, price: {input: 0, output: 1000}}
classes:
  interactive: {max_wait: 20s}
  background: {max_wait: 0s}
tenants: {etl: {budget: {amount: 10, per: month}}}
escalations:
  - when: {pool: main, queued: 3, class: interactive, for: 400ms}
    pause: background
    reason: chat is backing up
  - when: {pool: main, queued: 3, for: 1h}
    pause: interactive
  - when: {pool: spare, stage: open, for: 400ms}
    approve: {class: interactive, from: shaky, to: big}
  - when: {tenant: etl, budget_used: 80%, for: 400ms}
    limit: {tenant: etl, requests_per_minute: 1}
""")


def in_force(gate, rule):
    return [granted for granted in overrides(gate) if granted["by"] == f"escalations[{rule}]"]


def test_a_long_queue_pauses_a_class_until_it_has_cleared_and_can_do_so_again(gate, main):
    audit = Audit(gate)
    for times in [1, 2]:
        main.script = held()
        calls = [gate.send(chat()) for _ in range(6)]
        line = audit.wait_for("escalation", times)[-1]
        assert (line["who"], line["what"]["pause"]) == ("escalations[0]", "background")
        assert "chat is backing up" in line["why"]
        assert [(it["pause"], it["until"]) for it in in_force(gate, 0)] == [("background", None)]
        assert in_force(gate, 1) == []
        refusals = {gate.call(chat(class_="background")).outcome for _ in range(8)}
        assert refusals == {(429, "paused")}

        main.release_all()
        assert {call.result().outcome for call in calls} == {SERVED}
        assert audit.wait_for("escalation_ended", times)[-1]["who"] == "escalations[0]"
        assert in_force(gate, 0) == []
        assert gate.call(chat(class_="background")).outcome == SERVED
    assert len(audit.lines("escalation")) == len(audit.lines("escalation_ended")) == 2


def test_an_open_breaker_approves_a_fallback(gate, spare):
    audit = Audit(gate)
    assert in_force(gate, 2) == []
    spare.script = fail(500)
    wait_for(lambda: gate.call(chat(model="shaky")).stage, "open", "the breaker")
    assert audit.wait_for("escalation")[0]["who"] == "escalations[2]"
    replies = [gate.call(chat(model="shaky")) for _ in range(8)]
    assert {reply.headers["x-weirgate-model"] for reply in replies} == {"big"}
    assert len(audit.lines("escalation")) == 1


def test_a_nearly_spent_budget_slows_its_tenant(gate, main):
    audit = Audit(gate)
    request = chat(tenant="etl", max_wait="0s").with_fields(max_tokens=10)
    main.next(answer(Usage(output=7000)))
    assert [gate.call(request).outcome for _ in range(3)] == [SERVED] * 3
    assert in_force(gate, 3) == []

    main.next(answer(Usage(output=1500)))
    gate.call(request)
    assert audit.wait_for("escalation")[0]["who"] == "escalations[3]"
    assert [gate.call(request).outcome for _ in range(3)][-1] == (429, "rate_limited")
    assert gate.call(chat(tenant="other")).outcome == SERVED
