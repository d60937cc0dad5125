"""The providers' own SDKs work with only the base URL changed."""

import pytest
from harness.apis import PROMPT, chat
from harness.replies import TEXT, VECTOR, WORDS
from harness.scripts import HOLD, document, held, mid_stream, play
from harness.sdks import Anthropic, AzureChat, Gemini, OpenAiChat, OpenAiResponses

POLICY = """
pools:
  main: {max_active: 4}
  spare: {max_active: 1}
models:
  big: {pool: main}
  scarce: {pool: spare}
classes:
  interactive: {max_queue: 0}
"""
every_sdk = pytest.mark.parametrize(
    "sdk", [OpenAiChat, AzureChat, OpenAiResponses, Anthropic, Gemini]
)


@every_sdk
def test_an_sdk_calls_and_streams(gate, main, sdk):
    client = sdk(gate.url)
    assert client.call("big") == TEXT
    assert list(client.stream("big")) == WORDS
    assert [seen.headers["x-weirgate-class"] for seen in main.seen] == ["interactive"] * 2


def test_the_openai_sdk_embeds(gate):
    reply = OpenAiChat(gate.url).client.embeddings.create(model="big", input=PROMPT)
    assert reply.data[0].embedding == VECTOR


def test_the_gemini_sdk_embeds(gate, main):
    main.script = play(*document(200, b'{"embeddings": [{"values": [0.5, 1.0]}]}'))
    sdk = Gemini(gate.url)
    reply = sdk.client.models.embed_content(model="big", contents=PROMPT)
    assert reply.embeddings[0].values == [0.5, 1.0]
    assert main.last.headers["x-weirgate-class"] == "interactive"


@every_sdk
def test_a_denied_call_raises_the_sdks_own_error(gate, sdk):
    client = sdk(gate.url)
    with pytest.raises(sdk.denied, match="policy_denied"):
        client.call("unlisted")
    with pytest.raises(sdk.denied, match="policy_denied"):
        list(client.stream("unlisted"))


@every_sdk
def test_a_full_queue_raises_the_sdks_rate_limit_error(gate, spare, sdk):
    gate.wait_until_idle()
    spare.script = held()
    gate.send(chat(model="scarce"))
    spare.wait_for(1)

    client = sdk(gate.url)
    with pytest.raises(sdk.rate_limited, match="queue_full"):
        client.call("scarce")


@every_sdk
def test_a_stream_cut_by_its_deadline_raises_the_sdks_own_error(gate, main, sdk):
    main.script = mid_stream(HOLD)
    client = sdk(gate.url, {"x-weirgate-timeout": "1s"})
    words = client.stream("big")
    assert next(words) == WORDS[0]
    with pytest.raises(sdk.cut_short, match="deadline"):
        next(words)


@pytest.mark.parametrize("sdk", [OpenAiChat, Anthropic])
def test_an_sdk_does_not_retry_a_final_refusal(gate, main, sdk):
    main.script = held()
    with pytest.raises(sdk.cut_short, match="deadline_exceeded"):
        sdk(gate.url, {"x-weirgate-timeout": "500ms"}).call("big")
    assert len(main.seen) == 1


@pytest.mark.parametrize("sdk", [OpenAiChat, Anthropic])
def test_an_sdk_that_obeys_retry_after_is_served_on_its_retry(lab, sdk):
    gate = lab.start("""
        pools: {main: {max_active: 4, requests_per_minute: 30, burst: 1}}
        classes: {interactive: {max_wait: 0s}}
    """)
    client = sdk(gate.url)
    assert [client.call("big"), client.call("big")] == [TEXT, TEXT]
    assert [seen.headers["x-stainless-retry-count"] for seen in lab.main.seen] == ["0", "1"]
