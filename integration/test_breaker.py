"""A failing pool is left for an approved one, and traffic returns by probes and a ramp."""

import time

import pytest
from harness.apis import chat
from harness.client import SERVED
from harness.replies import WORDS
from harness.scripts import HOLD, RESET, Pause, error_inside_200, fail, held, mid_stream, ok, play
from harness.waiting import wait_for

pytestmark = pytest.mark.both_envoys

NORMAL, OPEN, PROBING, RAMPING = 0, 4, 5, 6
UNAVAILABLE = (503, "route_unavailable")
UNAPPROVED = (503, "fallback_unsupported")
MIN_SAMPLES = 4


def start(lab, cooldown="30s", ramp="1s", slots=8, window="60s"):
    """Only the workload `classify` may leave the main pool."""
    return lab.start(f"""
        pools:
          main:
            max_active: {slots}
            breaker:
              min_samples: {MIN_SAMPLES}
              failure_rate: 50%
              window: {window}
              cooldown: {cooldown}
              probes: 2
              ramp: {ramp}
          spare: {{max_active: 50}}
        models: {{big: {{pool: main}}, small: {{pool: spare}}}}
        classes:
          interactive:
            max_wait: 20s
            fallback: [{{from: big, to: small, workloads: [classify]}}]
          background: {{deadline: 300ms}}
    """)


def approved(label=""):
    return chat(label, workload="classify")


def trip(gate, provider):
    provider.next(*[fail(500)] * MIN_SAMPLES)
    assert [gate.call(chat()).status for _ in range(MIN_SAMPLES)] == [500] * MIN_SAMPLES
    wait_for_stage(gate, OPEN)
    provider.forget()


def wait_for_stage(gate, stage):
    gate.wait_for("pool_stage", stage, pool="main")


@pytest.mark.parametrize(
    ("script", "sent"),
    [
        pytest.param(fail(529), chat(), id="529"),
        pytest.param(play(RESET), chat(), id="reset"),
        pytest.param(mid_stream(Pause(0.05), RESET), chat(stream=True), id="reset-mid-stream"),
        pytest.param(held(), chat(class_="background"), id="the-policys-deadline"),
        pytest.param(error_inside_200, chat(stream=True), id="error-inside"),
    ],
)
def test_failures_on_different_workers_add_up_and_open_the_breaker(lab, script, sent):
    gate = start(lab)
    lab.main.script = script
    for _ in range(MIN_SAMPLES):
        gate.call(sent)

    wait_for_stage(gate, OPEN)
    assert gate.call(chat()).outcome == UNAPPROVED
    assert len(lab.main.seen) == MIN_SAMPLES


def test_failures_below_the_failure_rate_leave_it_closed(lab):
    gate = start(lab)
    lab.main.next(*[ok, ok, fail(500)] * 5)
    assert [gate.call(chat()).status for _ in range(16)] == [200, 200, 500] * 5 + [200]


def test_failures_older_than_the_window_are_forgotten(lab):
    gate = start(lab, window="500ms")
    lab.main.script = fail(500)
    for _ in range(2):
        assert [gate.call(chat()).status for _ in range(MIN_SAMPLES - 1)] == [500] * 3
        time.sleep(1.1)


def test_one_callers_bad_requests_tiny_deadlines_and_hang_ups_do_not_open_it(lab):
    gate = start(lab)
    for status in [400, 401, 404, 422]:
        lab.main.next(fail(status))
        assert gate.call(chat()).status == status

    for script in [held(), mid_stream(HOLD)]:
        lab.main.script = script
        for call in [gate.send(chat(stream=True, timeout="300ms")) for _ in range(MIN_SAMPLES)]:
            assert b"deadline_exceeded" in call.result().body
        for _ in range(MIN_SAMPLES):
            count = len(lab.main.seen)
            call = gate.send(chat(stream=True))
            exchange = lab.main.wait_for(count + 1)
            call.hang_up()
            exchange.wait_for_hang_up()

    gate.wait_until_idle()
    lab.main.release_all()
    assert gate.metric("pool_stage", pool="main") == NORMAL
    assert gate.call(chat()).outcome == SERVED
    # Nor did they count as successes, which would dilute real failures.
    lab.main.script = fail(500)
    for _ in range(MIN_SAMPLES - 1):
        gate.call(chat())
    wait_for_stage(gate, OPEN)


def test_an_answer_that_talks_about_errors_is_not_a_failure(lab):
    gate = start(lab)
    text = rb'data: {"choices": [{"delta": {"content": "event: error\ndata: {\"error\": {}}"}}]}'
    lab.main.script = mid_stream(text + b"\n\n", b'data: {"choices": [], "error": null}\n\n')
    for _ in range(MIN_SAMPLES + 1):
        assert gate.call(chat(stream=True)).outcome == SERVED
    gate.wait_for("attempts_total", MIN_SAMPLES + 1, outcome="success")


def test_while_open_approved_work_is_rerouted_and_the_rest_told_when_to_return(lab):
    gate = start(lab, cooldown="30s")
    trip(gate, lab.main)

    rerouted = gate.call(approved("approved"))
    assert (rerouted.outcome, rerouted.actions) == (SERVED, {"rerouted"})
    assert rerouted.headers["x-weirgate-model"] == "small"

    for request, outcome in [
        (chat(), UNAPPROVED),
        (chat(workload="chat"), UNAPPROVED),
        (chat(workload="classify", class_="background"), UNAVAILABLE),
    ]:
        refusal = gate.call(request)
        assert (refusal.outcome, refusal.stage) == (outcome, "open")
        assert 24 <= int(refusal.headers["retry-after"]) <= 38
    assert (lab.main.labels, lab.spare.labels) == ([], ["approved"])


def test_when_every_route_rests_retry_after_says_for_how_long(lab):
    gate = lab.start("""
        pools:
          main: {max_active: 1, breaker: {min_samples: 2, cooldown: 30s}}
          spare: {max_active: 1, breaker: {min_samples: 2, cooldown: 30s}}
        models: {big: {pool: main}, small: {pool: spare}}
        classes: {interactive: {fallback: [{from: big, to: small}]}}
    """)
    lab.main.script = lab.spare.script = fail(500)
    for pool in ["main", "spare"]:
        assert [gate.call(chat()).status for _ in range(2)] == [500, 500]
        gate.wait_for("pool_stage", OPEN, pool=pool)

    refusal = gate.call(chat())
    assert refusal.outcome == UNAVAILABLE
    assert 24 <= int(refusal.headers["retry-after"]) <= 38


def test_waiters_move_to_the_fallback_or_are_refused_when_it_opens(lab):
    gate = start(lab, slots=1)
    lab.main.next(*[fail(500)] * (MIN_SAMPLES - 1), held(fail(500)))
    for _ in range(MIN_SAMPLES - 1):
        gate.call(chat())
    gate.send(chat())
    last_straw = lab.main.wait_for(MIN_SAMPLES)
    moving = [gate.enqueue(approved()) for _ in range(4)]
    stuck = [gate.enqueue(chat()) for _ in range(4)]

    last_straw.release()
    assert [call.result().actions for call in moving] == [{"rerouted"}] * 4
    assert [call.result().outcome for call in stuck] == [UNAPPROVED] * 4
    assert [seen.json["model"] for seen in lab.spare.seen] == ["small"] * 4
    assert len(lab.main.seen) == MIN_SAMPLES


def test_a_stream_that_is_running_when_it_opens_may_finish(lab):
    gate = start(lab)
    lab.main.next(mid_stream(HOLD))
    stream = gate.send(chat(stream=True))
    stream.read_until(WORDS[0])
    running = lab.main.last
    trip(gate, lab.main)

    running.release()
    assert (stream.result().body, stream.result().whole) == (running.sent, True)


def start_probes(lab, script, **settings):
    """Trips the breaker, and returns once both probes have reached the main pool."""
    gate = start(lab, cooldown="1s", **settings)
    trip(gate, lab.main)
    lab.main.script = script
    wait_for_stage(gate, PROBING)
    probes = [gate.send(approved("probe")) for _ in range(2)]
    lab.main.wait_for(2)
    return gate, probes


def test_after_the_cooldown_only_the_probes_try_the_pool(lab):
    gate, _ = start_probes(lab, held())
    for reply in gate.call_all([approved()] * 4):
        assert (reply.actions, reply.stage) == ({"rerouted"}, "probing")
    waiter = gate.enqueue(chat())
    assert lab.main.labels == ["probe", "probe"]

    lab.main.release_all()
    assert waiter.result().outcome == SERVED


def test_a_failed_probe_opens_it_again(lab):
    gate, _ = start_probes(lab, held(fail(500)))
    waiter = gate.enqueue(chat())
    lab.main.last.release()
    assert waiter.result().outcome == UNAPPROVED
    assert lab.main.labels == ["probe", "probe"]


def test_a_probe_that_hangs_up_makes_room_for_another(lab):
    gate, probes = start_probes(lab, held())
    gate.enqueue(chat("next probe"))
    probes[0].hang_up()
    assert lab.main.wait_for(3).label == "next probe"
    assert gate.metric("pool_stage", pool="main") == PROBING


def test_after_good_probes_traffic_returns_gradually(lab):
    gate, _ = start_probes(lab, ok, ramp="5s", slots=20)
    wait_for_stage(gate, RAMPING)

    def share_of_twenty():
        lab.main.forget()
        lab.spare.forget()
        lab.main.script = held()
        calls = [gate.send(approved()) for _ in range(20)]
        wait_for(lambda: len(lab.main.seen) + len(lab.spare.seen), 20, "requests at either pool")
        lab.main.release_all()
        assert {call.result().outcome for call in calls} == {SERVED}
        return len(lab.main.seen)

    early = share_of_twenty()
    time.sleep(2)
    later = share_of_twenty()
    wait_for_stage(gate, NORMAL)
    assert 0 < early < later <= share_of_twenty() == 20
