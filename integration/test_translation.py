"""Each protocol's SDK holds a conversation with a strict provider of each protocol."""

import json

import pytest
from harness.lab import Lab
from harness.strict.callers import caller_of
from harness.strict.checks import check_conversation, metered
from harness.strict.hosts import KEY, Anthropic, Gemini, OpenAi
from harness.strict.task import forecast

HOSTS = {"chat": OpenAi, "responses": OpenAi, "messages": Anthropic, "gemini": Gemini}
FOREIGN = [(own, other) for own in HOSTS for other in HOSTS if own != other]

streamed_and_not = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A pool and a model for each protocol, both named after it."""
    with Lab(tmp_path_factory.mktemp("translation")) as lab:
        hosts = {name: host(lab.provider()) for name, host in HOSTS.items()}
        terms = {"credential": {"env": "KEY"}, "max_active": 8}
        pools = {name: terms | {"url": it.url, "protocols": [name]} for name, it in hosts.items()}
        policy = {"pools": pools, "models": {name: {"pool": name} for name in pools}}
        yield lab.start(json.dumps(policy), env={"KEY": KEY}), hosts


@pytest.fixture
def gate(shared):
    return shared[0]


@pytest.fixture
def hosts(shared):
    for host in shared[1].values():
        host.forget()
    return shared[1]


@streamed_and_not
@pytest.mark.parametrize("thinking", [False, True], ids=["direct", "thinking"])
@pytest.mark.parametrize("provider", HOSTS, ids="to-{}".format)
@pytest.mark.parametrize("own", HOSTS)
def test_tools_an_image_and_a_schema_reach_any_provider(
    gate, hosts, own, provider, thinking, stream
):
    caller = caller_of(own, gate.url, forecast(thinking=thinking), stream=stream)
    turns, served = caller.finish(provider), hosts[provider].served

    check_conversation(caller, served)
    assert [it.request.protocol for it in served] == [provider] * 3
    # Later turns may have to do without, if the caller's protocol cannot carry the signature.
    assert served[0].prompt.thinks == thinking
    assert ["translated" in turn.actions for turn in turns] == [own != provider] * 3
    assert [metered(gate, turn) for turn in turns] == [it.usage for it in served]


@streamed_and_not
@pytest.mark.parametrize(("own", "other"), FOREIGN)
def test_a_provider_takes_back_a_conversation_after_a_turn_elsewhere(
    gate, hosts, own, other, stream
):
    caller = caller_of(own, gate.url, forecast(thinking=True), stream=stream)
    turns = [caller.turn(model) for model in [own, other, own]]

    (first, last), [middle] = hosts[own].served, hosts[other].served
    check_conversation(caller, [first, middle, last])
    assert ["translated" in turn.actions for turn in turns] == [False, True, False]


@pytest.mark.parametrize("other", ["chat", "responses", "gemini"])
def test_claude_takes_over_a_tool_turn_that_began_without_its_thinking(gate, hosts, other):
    caller = caller_of("messages", gate.url, forecast(rounds=1, thinking=True))
    caller.turn(other), caller.turn("messages")
    check_conversation(caller, hosts[other].served + hosts["messages"].served)
