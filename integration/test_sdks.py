"""The providers' own SDKs work with only the base URL changed."""

import anthropic
import openai
import pytest
from google import genai
from harness.apis import CALLER_KEY, PROMPT, chat
from harness.replies import TEXT, VECTOR, WORDS
from harness.scripts import HOLD, document, held, mid_stream, play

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
MESSAGES = [{"role": "user", "content": PROMPT}]


class OpenAiChat:
    denied = openai.PermissionDeniedError
    rate_limited = openai.RateLimitError
    cut_short = openai.APIError

    def __init__(self, url, headers=None):
        self.client = openai.OpenAI(
            base_url=f"{url}/v1", api_key=CALLER_KEY, default_headers=headers
        )

    def call(self, model):
        reply = self.client.chat.completions.create(model=model, messages=MESSAGES)
        return reply.choices[0].message.content

    def stream(self, model):
        chunks = self.client.chat.completions.create(model=model, messages=MESSAGES, stream=True)
        return filter(None, (chunk.choices[0].delta.content for chunk in chunks))


class AzureChat(OpenAiChat):
    def __init__(self, url, headers=None):
        self.client = openai.AzureOpenAI(
            azure_endpoint=url,
            api_key=CALLER_KEY,
            api_version="2024-10-21",
            default_headers=headers,
        )


class OpenAiResponses(OpenAiChat):
    def call(self, model):
        return self.client.responses.create(model=model, input=PROMPT).output_text

    def stream(self, model):
        events = self.client.responses.create(model=model, input=PROMPT, stream=True)
        return (event.delta for event in events if event.type == "response.output_text.delta")


class Anthropic:
    denied = anthropic.PermissionDeniedError
    rate_limited = anthropic.RateLimitError
    cut_short = anthropic.APIStatusError

    def __init__(self, url, headers=None):
        self.client = anthropic.Anthropic(base_url=url, api_key=CALLER_KEY, default_headers=headers)

    def call(self, model):
        reply = self.client.messages.create(model=model, messages=MESSAGES, max_tokens=64)
        return reply.content[0].text

    def stream(self, model):
        with self.client.messages.stream(model=model, messages=MESSAGES, max_tokens=64) as stream:
            yield from stream.text_stream


class Gemini:
    denied = genai.errors.ClientError
    rate_limited = genai.errors.ClientError
    cut_short = genai.errors.ServerError

    def __init__(self, url, headers=None):
        options = {"base_url": url, "headers": headers}
        self.client = genai.Client(vertexai=False, api_key=CALLER_KEY, http_options=options)

    def call(self, model):
        return self.client.models.generate_content(model=model, contents=PROMPT).text

    def stream(self, model):
        chunks = self.client.models.generate_content_stream(model=model, contents=PROMPT)
        return filter(None, (chunk.text for chunk in chunks))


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
