"""Conversations stay where they are cached, keep their state, and count as the provider counts."""

from collections import Counter

import anthropic
import openai
import pytest
from harness.apis import STREAM_FORMATS, chat, messages
from harness.client import SERVED
from harness.conversations import StoringHost, thinking_host, turn
from harness.replies import Usage
from harness.scripts import Head, answer, fail
from harness.sdks import Anthropic, OpenAiResponses

POLICY = """
identity: {tenant: {header: x-weirgate-tenant}}
pools:
  main: {max_active: 8, credential: {env: KEY}}
  spare: {max_active: 8, credential: {env: KEY}}
models: {big: {pools: [main, spare]}}
classes: {interactive: {}}
"""
ENV = {"KEY": "sk-pool"}
TOOLS = [{"name": "run", "input_schema": {"type": "object"}}]


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("api", STREAM_FORMATS, ids=str)
def test_conversations_with_one_system_prompt_spread_and_then_stay(gate, main, spare, api, stream):
    main.script = spare.script = answer(Usage(input=2700))
    # With an odd number, mere turn-taking would move each of them every time.
    names = [f"{api}-{stream}-{number}" for number in range(7)]
    for number in range(4):
        assert {gate.call(turn(api, it, number, stream=stream)).outcome for it in names} == {SERVED}
    homes = [Counter(provider.labels) for provider in [main, spare]]
    assert [set(home.values()) for home in homes] == [{4}, {4}]


def test_the_record_names_the_conversation_and_why_its_pool_was_chosen(lab):
    gate = lab.start(POLICY, env=ENV)
    for tenant, number in [("a", 0), ("a", 1), ("b", 1)]:
        gate.call(turn(chat, "task", number, tenant=tenant))
        gate.wait_until_idle()
    first, second, other = gate.records(3)
    reasons = [record["pool_reason"] for record in [first, second, other]]
    assert reasons == ["least_loaded", "warm", "least_loaded"]
    assert first["conversation"] == second["conversation"] != other["conversation"]


def test_a_session_keeps_its_pool_when_its_prompt_is_rewritten(gate, main, spare):
    for version in range(3):
        request = turn(chat, "session", 0, system=f"Summary {version}. " * 500)
        gate.call(request.with_headers({"x-claude-code-session-id": "one"}))
    assert sorted([len(main.seen), len(spare.seen)]) == [0, 3]


def tool_loop(client, task, turns, stream):
    """Yields after each turn."""
    said = [{"role": "user", "content": task}]
    thinking = {"type": "enabled", "budget_tokens": 1024}
    for _ in range(turns):
        asked = {"model": "big", "max_tokens": 2000, "thinking": thinking, "tools": TOOLS}
        if stream:
            with client.messages.stream(messages=said, **asked) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(messages=said, **asked)
        result = {"type": "tool_result", "tool_use_id": reply.content[1].id, "content": "done"}
        said += [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": [result]},
        ]
        yield reply.content[0].signature.partition("-")[0]


@pytest.mark.parametrize("retry", ["retry: {}", ""], ids=["gate-retries", "sdk-retries"])
def test_tool_loops_with_signed_thinking_go_on_while_one_host_is_down(lab, retry):
    gate = lab.start(POLICY.replace("interactive: {}", f"interactive: {{{retry}}}"), env=ENV)
    lab.main.script = lab.spare.script = thinking_host
    client = Anthropic(gate.url).client
    loops = [tool_loop(client, f"task{number}", 6, number % 3 == 0) for number in range(10)]
    rounds = zip(*loops, strict=True)
    next(rounds), next(rounds)
    assert lab.main.seen
    lab.main.script, before = fail(529), len(lab.spare.seen)
    assert len(list(rounds)) == 4
    assert len(lab.spare.seen) - before == 40


WITH_FALLBACK = """
pools: {main: {max_active: 8}, spare: {max_active: 8, credential: {env: KEY}}}
models: {big: {pool: main}, other: {pool: spare, supports: [tools]}}
classes: {interactive: {retry: {}, fallback: [{from: big, to: other}]}}
"""


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_signed_thinking_returns_to_the_fallback_that_signed_it(lab, stream):
    gate = lab.start(WITH_FALLBACK, env=ENV)
    lab.main.script = lab.spare.script = thinking_host
    lab.main.next(fail(529))
    client = Anthropic(gate.url).client.with_options(max_retries=0)
    assert list(tool_loop(client, "begun elsewhere", 3, stream)) == ["other"] * 3
    assert list(tool_loop(client, "begun at home", 3, stream)) == ["big"] * 3
    lab.main.script = fail(529)
    loop = tool_loop(client, "begun at home", 2, stream)
    lab.main.next(thinking_host)
    next(loop)
    with pytest.raises(anthropic.APIStatusError):
        next(loop)
    assert len(lab.spare.seen) == 3


def storing(main, spare):
    main.script, spare.script = hosts = StoringHost("main"), StoringHost("spare")
    return hosts


def respond(client, stream=False, **fields):
    reply = client.responses.create(model="big", input="Go on.", stream=stream, **fields)
    return list(reply)[-1].response.id if stream else reply.id


def test_a_stored_response_is_asked_only_of_its_pool_and_only_for_its_tenant(gate, main, spare):
    hosts = storing(main, spare)
    client = OpenAiResponses(gate.url, {"x-weirgate-tenant": "a"}).client
    ids = [respond(client, stream=n % 3 == 0, background=n % 4 == 0) for n in range(9)]
    assert all(host.made for host in hosts)
    for stream in [True, False]:
        ids = [respond(client, stream, previous_response_id=it) for it in ids]
    assert [client.responses.retrieve(it).id for it in ids] == ids
    assert [client.responses.cancel(it).id for it in ids] == ids
    assert [host.strangers for host in hosts] == [0, 0]

    stranger = OpenAiResponses(gate.url, {"x-weirgate-tenant": "b"}).client
    with pytest.raises(openai.PermissionDeniedError):
        stranger.responses.retrieve(ids[0])
    with pytest.raises(openai.PermissionDeniedError):
        respond(stranger, previous_response_id=ids[0])


def test_a_response_that_this_envoy_did_not_see_made_is_looked_for(gate, main, spare):
    _, far = storing(main, spare)
    far.made.add("resp_earlier")
    client = OpenAiResponses(gate.url).client
    assert respond(client, previous_response_id="resp_earlier") in far.made
    assert {exchange.method for exchange in main.seen} == {"GET"}


def test_a_response_that_a_fallback_made_is_asked_of_the_fallback(lab):
    gate = lab.start(WITH_FALLBACK, env=ENV)
    near, far = storing(lab.main, lab.spare)
    lab.main.next(fail(503))
    client = OpenAiResponses(gate.url).client
    second = respond(client, previous_response_id=respond(client))
    assert client.responses.retrieve(second).id in far.made
    assert near.strangers == 0


def long_turn(number):
    request = turn(messages, "long", number, system="The whole repository. " * 27_000)
    return request.with_fields(max_tokens=32_000)


def cached_turn(number):
    if number == 0:
        return Usage(input=10, cache_write=150_000, output=500)
    return Usage(input=10, cache_read=150_000 + 150 * (number - 1), cache_write=150, output=500)


def test_cached_turns_can_spend_most_of_a_budget_and_never_more(lab):
    gate = lab.start("""
        pools: {main: {max_active: 8, provider: anthropic}}
        models: {big: {price: {input: 5, output: 25, cache_read: 0.5, cache_write: 6.25}}}
        classes: {interactive: {budget: {amount: 5, per: month}}}
    """)
    spent = 0
    for number in range(100):
        lab.main.script = answer(usage := cached_turn(number))
        if (reply := gate.call(long_turn(number))).outcome != SERVED:
            break
        spent += (5 * usage.input + 25 * usage.output) / 1e6
        spent += (0.5 * usage.cache_read + 6.25 * usage.cache_write) / 1e6
    print(f"Spent {spent:.2f} in {number} turns")
    assert reply.outcome[1] == "budget_exhausted"
    assert 3.5 < spent <= 5


@pytest.mark.parametrize("holder", ["pool", "tenant", "headers"])
def test_cache_reads_take_nothing_of_a_limit_at_anthropic(lab, holder):
    limit = {holder: "tokens_per_minute: 450000"}
    gate = lab.start(f"""
        pools: {{main: {{max_active: 8, provider: anthropic, {limit.get("pool", "")}}}}}
        classes: {{interactive: {{max_wait: 100ms}}}}
        tenants: {{"*": {{{limit.get("tenant", "")}}}}}
    """)
    told = {"limit": "450000", "remaining": "449000"} if holder == "headers" else {}
    headers = {f"anthropic-ratelimit-input-tokens-{name}": value for name, value in told.items()}
    for number in range(20):

        def script(request, number=number):
            head, body = answer(cached_turn(number))(request)
            return [Head(200, head.headers | headers), body]

        lab.main.script = script
        assert gate.call(long_turn(number)).outcome == SERVED, number
