"""The metrics on /stats/prometheus, and their labels."""

import time

from harness.apis import chat, messages
from harness.replies import Usage
from harness.scripts import HOLD, Pause, before_output, fail, held, mid_stream
from harness.waiting import wait_for

POLICY = """
identity: {tenant: {header: x-weirgate-tenant}}
pools: {main: {max_active: 2}, spare: {max_active: 2}}
models: {llama-3.1/8b: {pool: main}, small: {pool: spare}}
classes:
  interactive: {max_wait: 20s}
  background: {max_wait: 20s, max_output_tokens: 10}
tenants: {acme.eu: {}}
"""
MODEL = "llama-3.1/8b"


def test_requests_are_counted_across_workers_with_every_label(lab):
    gate = lab.start(POLICY)
    for _ in range(5):
        gate.call(chat(model=MODEL, tenant="acme.eu"))
    gate.call(chat(model="small", class_="background"))
    # Refused before its body, and so its model, is read.
    gate.call(chat(model="small", deadline="1000"))

    gate.wait_for("requests_total", 7)
    names = ["class", "tenant", "model", "action", "reason"]
    counted = {
        tuple(sample.labels[name] for name in names): sample.value
        for sample in gate.samples("requests_total")
        if sample.value
    }
    assert counted == {
        ("interactive", "acme.eu", MODEL, "served", "none"): 5,
        ("background", "anonymous", "small", "capped", "none"): 1,
        ("interactive", "anonymous", "none", "refused", "deadline_exceeded"): 1,
    }


def test_a_busy_workers_counts_all_arrive(lab):
    gate = lab.start("pools: {main: {max_active: 200}}", workers=2)
    lab.main.script = held()
    calls = [gate.send(chat()) for _ in range(150)]
    lab.main.wait_for(150)
    # They all end within a tick or two, which is more than a worker counts one by one.
    with gate.frozen():
        lab.main.release_all()
        wait_for(lambda: all(it.sent for it in lab.main.seen), True, "the provider's replies")
    assert {call.result().status for call in calls} == {200}
    gate.wait_for("requests_total", 150)
    gate.wait_for("tokens_total", 150 * Usage().output, kind="output")


def test_gauges_show_what_is_running_and_waiting(lab):
    gate = lab.start(POLICY)
    lab.main.script = lab.spare.script = held()
    for model in [MODEL, MODEL, "small"]:
        gate.send(chat(model=model))
    gate.wait_for("active", 2, pool="main")
    gate.wait_for("active", 1, pool="spare")

    for class_ in ["interactive", "background", "background", "background"]:
        gate.send(chat(model=MODEL, class_=class_))
    gate.wait_for("queued", 1, pool="main", class_="interactive")
    gate.wait_for("queued", 3, pool="main", class_="background")
    assert gate.metric("queued", pool="spare") == 0
    stages = {sample.labels["pool"]: sample.value for sample in gate.samples("pool_stage")}
    assert stages == {"main": 0, "spare": 0}


def test_attempts_are_counted_by_outcome(lab):
    gate = lab.start(POLICY)
    lab.spare.next(held())
    leaver = gate.send(chat(model="small"))
    lab.spare.wait_for(1)
    leaver.hang_up()

    gate.call(chat(model="small"))
    lab.spare.next(fail(400), fail(500), held(), fail(429))
    for _ in range(4):
        gate.call(chat(model="small", timeout="1s"))

    for outcome in ["abandoned", "success", "client_error", "failure", "timeout", "rate_limited"]:
        gate.wait_for("attempts_total", 1, pool="spare", outcome=outcome)
    assert gate.metric("attempts_total") == 6


def test_histograms_time_the_wait_the_first_output_and_the_whole(lab):
    gate = lab.start(POLICY, edit=lambda config: config.update(stats_flush_interval="0.1s"))
    lab.spare.next(held(), held(), before_output(Pause(0.3)))
    lab.main.next(mid_stream(HOLD))
    long_answer = gate.send(chat(model=MODEL, stream=True))
    for count in [1, 2]:
        gate.send(chat(model="small", class_="background"))
        lab.spare.wait_for(count)
    waiter = gate.enqueue(messages(model="small", stream=True))
    time.sleep(0.3)
    lab.spare.release_all()
    waiter.result()
    lab.main.release_all()
    long_answer.result()

    def timings(model):
        labels = {"class_": "interactive", "model": model}
        names = ["queue_wait_ms", "first_output_ms", "duration_ms"]
        for name in names:
            gate.wait_for(f"{name}_count", 1, **labels)
            assert gate.metric(f"{name}_bucket", le="+Inf", **labels) == 1
        return [gate.metric(f"{name}_sum", **labels) for name in names]

    # Envoy keeps two digits of each value.
    waited, first_output, duration = timings("small")
    assert min(waited, first_output, duration / 2) >= 290
    waited, first_output, duration = timings(MODEL)
    assert duration >= max(waited + first_output + 500, 590)


def test_endless_names_add_no_series_and_leave_a_listed_tenant_alone(lab):
    gate = lab.start("""
        identity: {tenant: {header: x-weirgate-tenant}}
        pools: {main: {max_active: 16}}
        models: {"*": {price: {input: 1, output: 1}}, big: {price: {input: 1, output: 1}}}
        tenants:
          "*": {budget: {amount: 1, per: month}}
          early: {requests_per_minute: 1}
          late: {}
    """)

    def series_after(numbers):
        for n in numbers:
            assert gate.call(chat(tenant=f"tenant-{n}", model=f"model-{n}")).status == 200
        return len(gate.envoy_stats("weirgate[.].*=[.]="))

    assert gate.call(chat(tenant="early")).status == 200
    assert series_after(range(200)) == series_after(range(200, 1000))
    assert gate.call(chat(tenant="late")).status == 200

    gate.wait_for("requests_total", 1, tenant="late", model="big")
    assert gate.metric("requests_total", tenant="other", model="other") == 1000 - 64
    for label, listed in [("tenant", 2), ("model", 1)]:
        values = {sample.labels[label] for sample in gate.samples("requests_total")}
        assert len(values - {"other"}) == 64 + listed
    assert gate.call(chat(tenant="early")).outcome == (429, "rate_limited")


def test_a_caller_cannot_forge_a_label(lab):
    gate = lab.start("""
        identity: {tenant: {header: x-weirgate-tenant}}
        pools: {main: {max_active: 4}}
    """)
    gate.call(chat(tenant='x;.;reason=.=forged;.;"', model="x;.;action=.=forged;.;"))
    gate.wait_for("requests_total", 1, action="served", reason="none")
