"""A slow pool is contained, reduced and rerouted in turn, and each stage is undone gradually."""

import time
from itertools import groupby
from statistics import median

import pytest
from harness.apis import STREAM_FORMATS, chat, gemini, messages, responses
from harness.client import SERVED
from harness.scripts import HOLD, Pause, before_output, held, mid_stream, ok
from harness.traffic import traffic
from harness.waiting import wait_for

POLICY = """
classes:
  critical: {max_wait: 20s}
  interactive: {}
  background: {max_wait: 60s}
"""
STAGES = ["normal", "contain", "reduce", "reroute"]
REDUCE = {"duplicates": True, "max_output_tokens": 500, "reasoning_effort": "low"}
FAST, SLOW = 0.06, 0.6
DOCUMENT = "All the context that the model needs. " * 50


def watched(first_output, sustain, **keys):
    slowdown = {"first_output": first_output, "sustain": sustain, "min_samples": 4}
    return pytest.mark.pool(slowdown=slowdown, **keys)


def taking(seconds):
    """Openers and pings come at once, and the first word only later."""
    return lambda request: (
        before_output(Pause(seconds))(request)
        if request.streamed
        else [Pause(seconds), *ok(request)]
    )


def stages(results):
    return [stage for stage, _ in groupby(result.reply.stage for result in results)]


def wait_for_stage(pool, stage):
    pool.gate.wait_for("pool_stage", STAGES.index(stage), pool=pool.name)


@watched("350ms", "1500ms", max_active=24)
@pytest.mark.own_class(reduce=REDUCE, fallback=[{"workloads": ["classify"]}])
def test_a_tenfold_slowdown_climbs_the_ladder_and_recovery_is_a_ramp(pool):
    gate, main = pool.gate, pool.provider
    main.script = pool.spare.script = taking(FAST)
    critical = pool.request("critical", stream=True, class_="critical", workload="classify")
    approved = pool.request("approved", stream=True, workload="classify")
    others = [pool.request("other", api, stream=True) for api in STREAM_FORMATS]
    background = pool.request("backlog", stream=True, class_="background")

    with traffic(gate, [critical, approved, approved, *others]) as results:
        wait_for(lambda: len(results("critical")) >= 5, True, "traffic before the slowdown")
        main.script = taking(SLOW)
        wait_for_stage(pool, "contain")
        gate.wait_for("limit", 12, pool=pool.name)
        refusal = gate.call(background.with_headers({"x-weirgate-max-wait": "200ms"}))
        assert (refusal.outcome, refusal.retry_after > 1) == ((429, "paused"), True)
        backlog = [gate.send(background) for _ in range(12)]

        wait_for_stage(pool, "reroute")
        rerouted_at = time.monotonic()

        def since_rerouted(label):
            return [result for result in results(label) if result.sent > rerouted_at]

        wait_for(lambda: len(since_rerouted("critical")) >= 2, True, "traffic while rerouted")
        on_fallback, on_main = since_rerouted("approved"), since_rerouted("other")
        assert main.labelled("backlog") == []

        main.script = lambda request: (
            mid_stream(HOLD) if request.label == "backlog" else taking(FAST)
        )(request)
        wait_for(lambda: len(main.labelled("backlog")), len(backlog), "the backlog's return")
        gate.wait_for("limit", 24, pool=pool.name)
        main.release_all()

    assert stages(results("critical")) == STAGES + STAGES[-2::-1]
    everything = results("critical") + results("approved") + results("other")
    assert {(result.reply.outcome, result.reply.whole) for result in everything} == {(SERVED, True)}

    assert all(result.reply.actions == {"rerouted"} for result in on_fallback)
    assert median(result.took for result in on_fallback) < SLOW <= min(r.took for r in on_main)
    assert any("reduced" in result.reply.actions for result in on_main)
    assert results("approved")[-1].reply.actions == {"served"}
    assert set(pool.spare.labels) == {"approved"}
    assert all(result.reply.actions == {"served"} for result in results("critical"))
    assert {seen.body for seen in main.labelled("critical")} == {critical.body}

    # The slots for them grow by a steady factor over 3 s, and reach 12 after 2.3 s.
    returns = [seen.arrived for seen in main.labelled("backlog")]
    assert returns[3] - returns[0] > 0.5
    assert returns[-1] - returns[0] > 1.5
    assert {call.result().outcome for call in backlog} == {SERVED}


@watched("400ms", "200ms")
@pytest.mark.parametrize(
    ("script", "stream", "fields", "control"),
    [
        pytest.param(taking(SLOW), True, {"user": "word" * 50_000}, {}, id="huge-prompts"),
        pytest.param(held(), True, {}, {"timeout": "100ms"}, id="tiny-deadlines"),
    ],
)
def test_large_jobs_and_tiny_deadlines_move_no_stage(pool, script, stream, fields, control):
    pool.provider.script = script
    request = pool.request("odd", stream=stream, **control).with_fields(**fields)
    with traffic(pool.gate, [request] * 4) as results:
        wait_for(lambda: sum(r.took for r in results("odd")) > 4 * 2 * SLOW, True, "two rounds")
    assert stages(results("odd")) == ["normal"]
    pool.provider.script = ok
    assert pool.gate.call(pool.request()).stage == "normal"


@watched("400ms", "200ms")
def test_the_same_delay_for_small_requests_does(pool):
    pool.provider.script = taking(SLOW)
    with traffic(pool.gate, [pool.request("small", stream=True)] * 4) as results:
        wait_for(lambda: sum(r.took for r in results("small")) > 4 * 2 * SLOW, True, "two rounds")
    assert pool.gate.call(pool.request()).stage != "normal"


@watched("300ms", "400ms")
@pytest.mark.own_class(fallback=[{}])
def test_a_pool_whose_traffic_is_all_rerouted_still_shows_its_recovery(pool):
    pool.provider.script = taking(0.4)
    with traffic(pool.gate, [pool.request("approved", stream=True)] * 6):
        wait_for_stage(pool, "reroute")
        pool.wait_for_ends(len(pool.provider.seen))
        pool.provider.peak = 0
        pool.provider.wait_for(len(pool.provider.seen) + 3)
        assert pool.provider.peak == 1
        pool.provider.script = ok
        wait_for_stage(pool, "normal")


def conversation(api, copies, cap, effort):
    """A request with instructions, `copies` of a document, and a last turn that holds it too."""
    if api is gemini:
        turn = {"role": "user", "parts": [{"text": DOCUMENT}]}
        thinking = {"thinkingLevel": effort.upper()}
        return {
            "systemInstruction": {"parts": [{"text": DOCUMENT}] * 2},
            "contents": [turn] * (copies + 1),
            "generationConfig": {"maxOutputTokens": cap, "thinkingConfig": thinking},
        }
    turns = [{"role": "user", "content": DOCUMENT}] * (copies + 1)
    system = [{"role": "system", "content": DOCUMENT}] * 2
    return (
        api.cap(cap)
        | {
            chat: {"messages": system + turns, "reasoning_effort": effort},
            responses: {"input": system + turns, "reasoning": {"effort": effort}},
            messages: {"system": DOCUMENT, "messages": turns, "output_config": {"effort": effort}},
        }[api]
    )


@pytest.fixture
def slow_pool(pool):
    """It is kept at the top of its ladder, with no fallback."""
    pool.provider.script = taking(0.1)
    with traffic(pool.gate, [pool.request("load", stream=True, class_="critical")] * 2):
        wait_for_stage(pool, "reroute")
        yield pool


@watched("20ms", "400ms")
@pytest.mark.own_class(reduce=REDUCE | {"workloads": ["chat"]})
def test_a_reduced_request_loses_only_what_may_go_and_its_reply_says_so(slow_pool, http):
    def send(request):
        reply = slow_pool.gate.call(request, http)
        assert (reply.outcome, reply.stage) == (SERVED, "reroute")
        return reply, slow_pool.provider.labelled("test")[-1].body

    for api in STREAM_FORMATS:
        request = slow_pool.request("test", api, workload="chat")
        full = request.with_fields(**conversation(api, 3, 4000, "high"))
        reply, body = send(full)
        assert body == request.with_fields(**conversation(api, 1, 500, "low")).body
        assert reply.actions == {"reduced"}
        assert reply.headers["x-weirgate-reduced"] == "duplicates,output,reasoning"

        for unreduced in [
            full.with_headers({"x-weirgate-workload": "extract"}),
            full.with_headers({"x-weirgate-class": "critical"}),
            full.with_headers({"x-weirgate-class": "interactive"}),
            request.with_fields(**conversation(api, 1, 100, "low")),
        ]:
            reply, body = send(unreduced)
            assert (reply.actions, body) == ({"served"}, unreduced.body)
            assert "x-weirgate-reduced" not in reply.headers


@watched("20ms", "400ms")
@pytest.mark.own_class(reduce=REDUCE)
def test_json_tool_calls_and_cached_context_are_spared(slow_pool):
    schema = {"type": "json_schema", "schema": {"type": "object"}}
    part = {"type": "text", "text": DOCUMENT}
    cached = [part, part | {"cache_control": {"type": "ephemeral"}}]
    turns = [{"role": "user", "content": content} for content in [[part], cached, "Well?"]]
    for api, fields in [
        (chat, {"response_format": {"type": "json_object"}}),
        (chat, {"tools": [{"type": "function", "function": {"name": "f"}}]}),
        (responses, {"text": {"format": schema}}),
        (messages, {"max_tokens": 4000, "output_config": {"format": schema}}),
        (gemini, {"generationConfig": {"responseMimeType": "application/json"}}),
        (messages, {"messages": turns}),
    ]:
        request = slow_pool.request("test", api).with_fields(**fields)
        assert slow_pool.gate.call(request).actions == {"served"}, fields
        assert slow_pool.provider.labelled("test")[-1].body == request.body


@watched("20ms", "400ms")
@pytest.mark.own_class(reduce=REDUCE)
def test_the_caller_can_have_the_full_reply_at_the_lower_class_that_it_is_told(pool):
    pool.provider.script = taking(0.1)
    request = pool.request("test", stream=True).with_fields(max_tokens=4000)
    wait_for(lambda: pool.gate.call(request).actions, {"reduced"}, "a reduced reply")
    reduced = pool.gate.call(request)
    assert pool.provider.last.json["max_tokens"] == 500
    full_class = reduced.headers["x-weirgate-full-class"]
    assert full_class == "background"

    full = pool.gate.call(request.with_headers({"x-weirgate-class": full_class}))
    assert (full.actions, pool.provider.last.body) == ({"served"}, request.body)
