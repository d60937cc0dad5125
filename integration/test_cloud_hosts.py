"""One protocol at several hosts: only the path, the key and the envelope change."""

import json

import anthropic
import pytest
from botocore.eventstream import ChecksumMismatch
from botocore.exceptions import EventStreamError
from harness import sigv4
from harness.lab import Lab
from harness.pools import AMPLE_RETRIES, PATIENT_BREAKER
from harness.strict import clients
from harness.strict.callers import (
    BotoCaller,
    ChatCaller,
    GeminiCaller,
    MessagesCaller,
    ResponsesCaller,
)
from harness.strict.checks import check_conversation, metered
from harness.strict.hosts import KEY, TROUBLE, Anthropic, Azure, Bedrock, Gemini, OpenAi, Vertex
from harness.strict.task import forecast

HOSTS = {
    host.__name__.lower(): host for host in [OpenAi, Azure, Gemini, Anthropic, Bedrock, Vertex]
}
CLAUDES = {
    "anthropic": "claude-sonnet-4-5-20250929",
    "bedrock": "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
    "vertex": "claude-sonnet-4-5@20250929",
}
# The clouds' clients put names like these in the path, where some escape them.
BEDROCK_NAME, VERTEX_NAME = "us.anthropic.claude-at-{}-v1:0", "claude-at-{}@20250929"
BETAS = ["interleaved-thinking-2025-05-14", "context-1m-2025-08-07"]

STATUSES = {
    "ThrottlingException": (429, anthropic.RateLimitError),
    "ServiceQuotaExceededException": (400, anthropic.APIStatusError),
    "ModelErrorException": (424, anthropic.APIStatusError),
}
BREAKS = {
    "before-output": lambda it: it.break_streams(after_output=False, kind="throttlingException"),
    "after-output": lambda it: it.break_streams(
        after_output=True, kind="modelStreamErrorException"
    ),
    "bad-checksum": Bedrock.corrupt_streams,
    "cut": Bedrock.cut_streams,
}
# An error may pause its pool, so each has a pool and a model of its own.
TROUBLED = [*(f"{kind}-{stream}".lower() for kind in STATUSES for stream in [False, True]), *BREAKS]

streamed_and_not = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def policy(hosts):
    terms = {"credential": {"env": "KEY"}, "max_active": 8, "breaker": PATIENT_BREAKER}
    pools = {name: terms | {"provider": name, "url": host.url} for name, host in hosts.items()}
    pools |= dict.fromkeys(TROUBLED, pools["bedrock"])
    pools["bedrock"] = pools["bedrock"] | {"credential": {"aws": {"region": "us-east-1"}}}
    models = {name: {"pool": name} for name in pools}
    claudes = [{"pool": pool, "upstream_name": name} for pool, name in CLAUDES.items()]
    models["claude"] = {"pools": claudes}
    for form in [BEDROCK_NAME, VERTEX_NAME]:
        models |= {form.format(claude["pool"]): claude for claude in claudes}
    return {
        "pools": pools,
        "models": models,
        "classes": {"interactive": {"retry": AMPLE_RETRIES}, "once": {"priority": 1}},
        "tenants": {"*": {"classes": ["interactive", "once"]}},
    }


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("clouds")) as lab:
        hosts = {name: host(lab.provider()) for name, host in HOSTS.items()}
        env = sigv4.KEYS.env | {"KEY": KEY}
        yield lab.start(json.dumps(policy(hosts)), env=env, new_process=True), hosts


@pytest.fixture
def gate(shared):
    return shared[0]


@pytest.fixture
def hosts(shared):
    for host in shared[1].values():
        host.forget()
    return shared[1]


def check_served(gate, caller, served):
    check_conversation(caller, served)
    assert [metered(gate, turn) for turn in caller.turns] == [it.usage for it in served]
    assert not any("translated" in turn.actions for turn in caller.turns)


@pytest.mark.parametrize(
    ("stream", "fail"),
    [
        (False, lambda host: host.fail(503)),
        (True, lambda host: host.fail(503)),
        (True, lambda host: host.break_streams(after_output=False)),
    ],
    ids=["plain", "streamed", "error-in-stream"],
)
def test_a_tool_loop_with_thinking_goes_on_as_each_host_fails(gate, hosts, stream, fail):
    route = ["anthropic", "bedrock", "vertex", "bedrock", "anthropic"]
    task = forecast(rounds=len(route) - 1, thinking=True)
    caller, served = MessagesCaller(clients.at_anthropic(gate.url), task, stream=stream), []
    for healthy in route:
        for name in CLAUDES:
            fail(hosts[name])
        hosts[healthy].recover()
        caller.turn("claude")
        served.append(hosts[healthy].served[-1])

    check_conversation(caller, served)
    assert [it.prompt.model for it in served] == [CLAUDES[name] for name in route]
    assert all(it.prompt.thinks for it in served)
    assert [cause for name in CLAUDES for cause in hosts[name].refused] == []


@streamed_and_not
@pytest.mark.parametrize(
    ("talk", "client", "host", "path"),
    [
        (ChatCaller, clients.at_azure, "openai", "/v1/chat/completions"),
        (ResponsesCaller, clients.at_azure, "openai", "/v1/responses"),
        (ChatCaller, clients.at_openai, "azure", "/openai/v1/chat/completions"),
        (ResponsesCaller, clients.at_openai, "azure", "/openai/v1/responses"),
        (GeminiCaller, clients.at_gemini, "vertex", "/publishers/google/models/vertex:"),
        (GeminiCaller, clients.gemini_at_vertex, "gemini", "/models/gemini:"),
    ],
    ids=["openai", "openai-responses", "azure", "azure-responses", "vertex", "gemini"],
)
def test_a_client_is_served_by_its_protocols_other_host(
    gate, hosts, talk, client, host, path, stream
):
    caller = talk(client(gate.url), forecast(thinking=True), stream=stream)
    caller.finish(host)
    check_served(gate, caller, hosts[host].served)
    assert path in hosts[host].provider.last.path
    assert {it.prompt.model for it in hosts[host].served} == {host}


@streamed_and_not
@pytest.mark.parametrize("host", CLAUDES, ids="to-{}".format)
@pytest.mark.parametrize(
    ("talk", "client", "name"),
    [
        (MessagesCaller, clients.claude_at_bedrock, BEDROCK_NAME),
        (MessagesCaller, clients.claude_at_vertex, VERTEX_NAME),
        (BotoCaller, clients.boto_at_bedrock, BEDROCK_NAME),
    ],
    ids=["AnthropicBedrock", "AnthropicVertex", "boto3"],
)
def test_a_clouds_own_client_is_served_by_any_claude(gate, hosts, talk, client, name, host, stream):
    caller = talk(client(gate.url), forecast(thinking=True), stream=stream)
    caller.finish(name.format(host))
    check_served(gate, caller, hosts[host].served)
    assert {(it.prompt.model, it.prompt.thinks) for it in hosts[host].served} == {
        (CLAUDES[host], True)
    }


@pytest.mark.parametrize("host", CLAUDES, ids="to-{}".format)
@pytest.mark.parametrize("client", [clients.at_anthropic, clients.claude_at_bedrock])
def test_betas_move_between_the_header_and_the_body(gate, hosts, client, host):
    client = client(gate.url).with_options(default_headers={"anthropic-beta": ",".join(BETAS)})
    MessagesCaller(client, forecast()).turn(BEDROCK_NAME.format(host))
    assert [it.request.betas for it in hosts[host].served] == [BETAS]


def error_of(gate, model, stream):
    client = clients.at_anthropic(gate.url).with_options(
        default_headers={"x-weirgate-class": "once"}
    )
    with pytest.raises(anthropic.APIStatusError) as raised:
        MessagesCaller(client, forecast(), stream=stream).turn(model)
    # Raises unless the body has Anthropic's form, and one of its kinds of error.
    body = anthropic.types.ErrorResponse.model_validate(raised.value.body)
    return raised.value, body.error


@streamed_and_not
@pytest.mark.parametrize("kind", STATUSES)
def test_an_error_of_bedrocks_becomes_one_of_anthropics(gate, hosts, kind, stream):
    status, expected = STATUSES[kind]
    hosts["bedrock"].fail(status, kind)
    raised, error = error_of(gate, f"{kind}-{stream}".lower(), stream)
    assert isinstance(raised, expected)
    assert TROUBLE in error.message


@pytest.mark.parametrize("fault", BREAKS)
def test_a_broken_bedrock_stream_never_ends_normally(gate, hosts, fault):
    BREAKS[fault](hosts["bedrock"])
    _, error = error_of(gate, fault, stream=True)
    assert len(hosts["bedrock"].served) == 1
    assert (TROUBLE in error.message) == fault.endswith("output")
    assert (error.type == "rate_limit_error") == (fault == "before-output")


def test_botocore_reads_the_mocks_frames_as_they_are_meant(lab):
    """With no gate: the tests above are only as good as these frames."""
    bedrock = Bedrock(lab.provider())
    client = clients.boto_at_bedrock(bedrock.url)

    def with_bearer_key(request, **_):
        request.headers["Authorization"] = f"Bearer {KEY}"

    def talk():
        caller = BotoCaller(client, forecast(thinking=True), stream=True)
        caller.finish(CLAUDES["bedrock"])
        return caller

    client.meta.events.register("before-send", with_bearer_key)
    check_conversation(talk(), bedrock.served)
    BREAKS["after-output"](bedrock)
    with pytest.raises(EventStreamError, match=f"modelStreamErrorException.*{TROUBLE}"):
        talk()
    bedrock.corrupt_streams()
    with pytest.raises(ChecksumMismatch):
        talk()
