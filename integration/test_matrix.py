"""While a pool is shut, a request goes to the first fallback that is fit for it, or to none."""

import json

import pytest
from harness.apis import azure_chat, chat, embeddings, gemini, messages, responses, vertex_claude
from harness.client import SERVED
from harness.lab import Lab
from harness.scripts import fail, held

POLICY = """
identity: {tenant: {header: x-weirgate-tenant}}
pools:
  main: {max_active: 4, trusted_for: [restricted], breaker: {min_samples: 2, cooldown: 10m}}
  spare: {max_active: 4}
  vault: {max_active: 4, trusted_for: [restricted], url: SPARE}
  busy: {max_active: 1, url: MAIN}
models:
  "*": {pool: main, price: {input: 1, output: 1}}
  busy: {pool: busy, price: {input: 1, output: 1}}
  plain:
    pool: spare
    context: 2000
    protocols: [chat, responses, messages, gemini]
    price: {input: 1000, output: 1, cache_read: 0}
  able:
    pool: vault
    supports: [tools, hosted_tools, json_schema, images, audio, files]
    price: {input: 1, output: 1}
default_class: chain
classes:
  chain:
    priority: 1
    fallback: [{from: "*", to: plain}, {from: "*", to: able}]
  narrow:
    priority: 2
    fallback: [{from: big, to: plain, workloads: [classify]}]
  spilling:
    priority: 3
    fallback: [{from: busy, to: plain, spill_after: 300ms}]
tenants:
  "*": {}
  thrifty: {budget: {amount: 0.5, per: month}}
"""


def saying(api, *parts):
    turns, content = {"responses": ("input", "content"), "gemini": ("contents", "parts")}.get(
        api.protocol, ("messages", "content")
    )
    return api().with_fields(**{turns: [{"role": "user", content: list(parts)}]})


def text(tokens):
    return {"type": "text", "text": "word" * tokens}


def inline(kind):
    return {"inlineData": {"mimeType": kind, "data": "AAAA"}}


SCHEMA = {"type": "json_schema", "schema": {}}
# Requests that only the model `able` can serve, and the cause that their refusal names.
DEMANDING = [
    (chat().with_fields(tools=[{"type": "function", "function": {"name": "f"}}]), "tools"),
    (responses().with_fields(tools=[{"type": "web_search"}]), "tools"),
    (saying(messages, {"type": "tool_result", "tool_use_id": "t"}), "tools"),
    (gemini().with_fields(tools=[{"function_declarations": [{"name": "f"}]}]), "tools"),
    (chat().with_fields(response_format={"type": "json_object"}), "json_schema"),
    (responses().with_fields(text={"format": SCHEMA}), "json_schema"),
    (messages().with_fields(output_config={"format": SCHEMA}), "json_schema"),
    (gemini().with_fields(generationConfig={"responseSchema": {}}), "json_schema"),
    (saying(chat, {"type": "image_url", "image_url": {"url": "data:,"}}), "images"),
    (saying(responses, {"type": "input_image", "image_url": "data:,"}), "images"),
    (saying(messages, {"type": "image", "source": {"type": "base64"}}), "images"),
    (saying(gemini, inline("image/png")), "images"),
    (chat().with_fields(modalities=["text", "audio"]), "audio"),
    (saying(gemini, inline("audio/wav")), "audio"),
    (saying(messages, {"type": "document", "source": {"type": "base64"}}), "files"),
    (saying(chat, text(2100)), "context"),
    (saying(chat, text(1000)).with_fields(max_tokens=1100), "context"),
    (embeddings(), "embeddings"),
    (azure_chat(), "azure"),
    (vertex_claude(), "vertex"),
    (chat(sensitivity="restricted"), "restricted"),
    (saying(chat, text(1000)).with_headers({"x-weirgate-tenant": "thrifty"}), "budget"),
    (saying(chat, text(1000)).with_headers({"x-weirgate-max-cost": "0.5"}), "budget"),
]
TIED_TO_THE_PROVIDER = [
    responses().with_fields(previous_response_id="resp_1"),
    responses().with_fields(input=[{"type": "reasoning", "encrypted_content": "e"}]),
    saying(chat, {"type": "file", "file": {"file_id": "file_1"}}),
    messages().with_fields(container="container_1"),
    gemini().with_fields(cachedContent="cachedContents/1"),
]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("matrix")) as lab:
        gate = lab.start(POLICY.replace("SPARE", lab.spare.url).replace("MAIN", lab.main.url))
        lab.main.script = fail(500)
        for tenant in ["red", "red", "blue", "blue"]:
            gate.call(chat(tenant=tenant, model=tenant))
        gate.wait_for("pool_stage", 4, pool="main")
        yield lab, gate


def narrowly(request, workload="classify"):
    return request.with_headers({"x-weirgate-class": "narrow", "x-weirgate-workload": workload})


def assert_unsupported(reply, cause):
    assert reply.outcome == (503, "fallback_unsupported"), cause
    assert cause in reply.json["error"]["message"]
    assert reply.retry_after > 60


def test_plain_text_goes_to_the_first_fallback(gate):
    requests = [api() for api in [chat, responses, messages, gemini]]
    requests += [chat().with_fields(tools=[], response_format=None), chat(tenant="thrifty")]
    for request in requests + [narrowly(request) for request in requests]:
        reply = gate.call(request)
        assert (reply.outcome, reply.headers["x-weirgate-model"]) == (SERVED, "plain"), request


def test_a_fallback_that_is_unfit_is_passed_over_for_the_next(gate, spare):
    for request, _ in DEMANDING:
        reply = gate.call(request)
        assert (reply.outcome, reply.headers["x-weirgate-model"]) == (SERVED, "able"), request
        assert spare.last.json.get("model") == "able" or "/able" in spare.last.path


def test_with_no_fit_fallback_the_refusal_names_the_cause(gate, main, spare):
    for request, cause in DEMANDING:
        assert_unsupported(gate.call(narrowly(request)), cause)
    assert_unsupported(gate.call(narrowly(chat(), "chat")), "workload")
    assert main.seen == spare.seen == []


def test_a_request_tied_to_server_side_state_stays_put(gate, spare):
    for request in TIED_TO_THE_PROVIDER:
        assert_unsupported(gate.call(request), "state")
    assert spare.seen == []


def test_the_fallback_is_named_even_if_the_request_named_no_model(gate, spare):
    assert gate.call(responses().without_field("model")).outcome == SERVED
    assert spare.last.json == json.loads(responses(model="plain").body)


def test_a_long_wait_spills_to_a_fallback_that_is_fit(gate, main, spare):
    request = chat(model="busy", class_="spilling")
    assert gate.call(request).actions == {"served"}
    main.script = held()
    gate.send(request)
    main.wait_for(2)
    unfit = gate.enqueue(request.with_fields(response_format={"type": "json_object"}))
    for reply in gate.call_all([request] * 4):
        assert (reply.actions, reply.stage) == ({"rerouted"}, "normal")

    main.release_all()
    assert unfit.result().actions == {"served"}
    assert len(spare.seen) == 4
