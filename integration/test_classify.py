"""Classes, rules and sensitivity, and what a caller can and cannot ask for."""

import time

import pytest
from harness.apis import Request, chat, embeddings
from harness.client import SERVED

POLICY = """
identity: {tenant: {header: x-weirgate-tenant}}
pools:
  main: {max_active: 4, trusted_for: [internal]}
  spare: {max_active: 4, trusted_for: [internal, restricted]}
models:
  big: {pool: main}
  bulk-*: {pool: main}
  private: {pool: spare}
default_pool: main
classes:
  critical: {deadline: 60s}
  interactive: {deadline: 30s}
  background: {priority: 7, deadline: 10m}
tenants:
  oncall: {classes: [critical, background]}
  nightly: {}
rules:
  - {match: {app: etl-urgent}, class: interactive}
  - {match: {app: etl-*}, class: background}
  - {match: {tenant: nightly}, class: background}
  - {match: {model: bulk-*}, class: background}
  - {match: {path: /v1/embeddings}, class: background}
  - {match: {header: {user-agent: crawler/*}}, class: background}
  - {match: {app: reports, tenant: sales}, class: background}
  - {match: {app: etl-payroll}, sensitivity: restricted}
"""
DENIED = (403, "policy_denied")


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        pytest.param(chat(), "interactive", id="the-default"),
        pytest.param(chat(class_="background"), "background", id="a-lower-class"),
        pytest.param(chat(tenant="oncall"), "critical", id="the-first-of-a-tenants-list"),
        pytest.param(chat(tenant="oncall", class_="background"), "background", id="a-listed-class"),
        pytest.param(chat(app="etl-orders"), "background", id="rule-on-app"),
        pytest.param(chat(tenant="nightly"), "background", id="rule-on-tenant"),
        pytest.param(chat(model="bulk-7b"), "background", id="rule-on-model"),
        pytest.param(embeddings(), "background", id="rule-on-path"),
        pytest.param(
            chat().with_headers({"user-agent": "crawler/2"}), "background", id="rule-on-header"
        ),
        pytest.param(chat(app="reports", tenant="sales"), "background", id="rule-on-two-things"),
        pytest.param(chat(app="reports"), "interactive", id="half-a-match-is-none"),
        pytest.param(chat(app="etl-urgent"), "interactive", id="the-first-match-wins"),
        pytest.param(chat(app="etl-x", class_="interactive"), "interactive", id="header-over-rule"),
    ],
)
def test_the_class_of_a_request(gate, main, sent, expected):
    assert gate.call(sent).outcome == SERVED
    assert main.last.headers["x-weirgate-class"] == expected


@pytest.mark.parametrize(
    "sent",
    [chat(class_="critical"), chat(tenant="oncall", class_="interactive")],
    ids=["above-the-default", "not-on-the-list"],
)
def test_a_caller_cannot_take_a_class_it_was_not_given(gate, main, sent):
    assert gate.call(sent).outcome == DENIED
    assert main.seen == []


def test_a_model_that_is_not_listed_is_denied(gate):
    assert gate.call(chat(model="bigger")).outcome == DENIED


@pytest.mark.parametrize(
    "control",
    [
        {"sensitivity": "restricted"},
        {"sensitivity": "internal, restricted"},
        {"app": "etl-payroll"},
        {"app": "etl-payroll", "sensitivity": "internal"},
        {"app": "etl-payroll", "sensitivity": ""},
    ],
    ids=["header", "list", "later-rule", "header-adds-to-rule", "header-cannot-clear-rule"],
)
def test_sensitive_data_goes_only_to_a_pool_trusted_with_it(gate, main, control):
    assert gate.call(chat(model="big", **control)).outcome == DENIED
    assert gate.call(chat(model="private", **control)).outcome == SERVED
    assert main.seen == []


def test_control_headers_are_used_then_removed(gate, main):
    sent = chat(
        tenant="oncall",
        class_="background",
        app="notebook",
        workload="enrich",
        sensitivity="internal",
        timeout="20s",
        max_wait="1s",
        priority="0",
        made_up="1",
    )
    gate.call(sent)

    control = {k: v for k, v in main.last.headers.items() if k.startswith("x-weirgate-")}
    assert control.pop("x-weirgate-deadline").isdigit()
    assert control == {"x-weirgate-class": "background", "x-weirgate-priority": "7"}


@pytest.mark.parametrize(
    ("timeout", "deadline_in", "allowed"),
    [(None, None, 30), (5, None, 5), (None, 5, 5), (9, 5, 5), (5, 9, 5), (999, 999, 30)],
)
def test_a_caller_can_shorten_its_deadline_but_not_lengthen_it(
    gate, main, timeout, deadline_in, allowed
):
    before = time.time()
    control = {"timeout": f"{timeout}s"} if timeout else {}
    if deadline_in:
        control["deadline"] = f"{(before + deadline_in) * 1000:.0f}"
    gate.call(chat(**control))

    deadline = int(main.last.headers["x-weirgate-deadline"]) / 1000
    assert before - 0.1 <= deadline - allowed <= time.time() + 0.1


@pytest.mark.parametrize("sent", [chat(), Request("/v1/files")], ids=["inference", "other"])
def test_a_caller_cannot_choose_its_cluster(gate, main, spare, sent):
    gate.call(sent.with_headers({"x-weirgate-cluster": "spare"}))
    assert "x-weirgate-cluster" not in main.last.headers
    assert spare.seen == []
