"""Where prompts and keys go, whatever the path."""

import hashlib
import json
from dataclasses import replace

import pytest
from harness.apis import CALLER_KEY, PROMPT, Request, chat, gemini, messages
from harness.client import SERVED
from harness.scripts import document, held, play

ENV = {"OUTSIDE": "company-key", "OWN": "own-key"}
POLICY = """
    other_requests: pass
    pools:
      main: {max_active: 9, credential: {env: OUTSIDE}}
      spare: {max_active: 1, credential: {env: OWN}}
    models:
      big: {pool: main, price: {input: 1}}
      llama: {pool: spare, price: {input: 1}}
    classes: {interactive: {max_queue: 0}}
    tenants: {"*": {budget: {amount: 100, per: day}}}
"""
BODY = json.dumps({"model": "llama", "prompt": PROMPT}).encode()
FORM = (
    b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n\r\n\xff\x00\r\n'
    b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nllama\r\n--b--\r\n'
)
REPORT = play(*document(200, b'{"usage": {"total_tokens": 7}}'))


@pytest.mark.parametrize(
    "call",
    [
        Request("/v1/completions", BODY),
        Request("/v1/rerank", BODY),
        Request("/api/chat", BODY),
        Request("/v2/new/next-year", BODY),
        Request(
            "/v1/audio/transcriptions", FORM, {"content-type": "multipart/form-data; boundary=b"}
        ),
    ],
    ids=lambda call: call.path,
)
def test_a_call_of_any_api_takes_a_slot_at_its_models_pool_and_is_charged(gate, main, spare, call):
    spent = gate.metric("cost_micros_total")
    spare.next(held(REPORT))
    first = gate.send(call)
    spare.wait_for(1)
    assert gate.call(call).outcome == (429, "queue_full")
    spare.last.release()

    assert first.result().outcome == SERVED
    assert (spare.last.headers["authorization"], main.seen) == ("Bearer own-key", [])
    gate.wait_for("cost_micros_total", spent + 7)


def test_a_body_that_names_no_model_never_goes_to_a_guessed_pool(gate, main, spare):
    reply = gate.call(Request("/v1/rerank", json.dumps({"query": PROMPT}).encode()))
    assert (reply.outcome, main.seen, spare.seen) == ((403, "policy_denied"), [], [])


@pytest.mark.parametrize("credential", ["", "credential: caller,"])
def test_a_key_that_the_gate_checks_stops_there_unless_the_pool_asks_for_it(lab, credential):
    digest = hashlib.sha256(CALLER_KEY.encode()).hexdigest()
    gate = lab.start(f"""
        identity: {{tenant: {{api_keys: {{sales: [{digest}]}}}}}}
        pools: {{main: {{{credential} max_active: 9}}}}
    """)
    in_query = replace(gemini(), path=f"{gemini().path}?key={CALLER_KEY}", headers={})
    listing = Request("/v1/files", headers=chat.credential(CALLER_KEY), method="GET")
    for request in [chat(), messages(), gemini(), in_query, listing]:
        assert gate.call(request).outcome == SERVED
        sent = f"{lab.main.last.path} {lab.main.last.headers}"
        assert (CALLER_KEY in sent) == bool(credential), request.path


def test_groqs_path_is_not_taken_for_azures(gate, main):
    gate.call(replace(chat(), path="/openai/v1/chat/completions"))
    assert main.last.headers["authorization"] == "Bearer company-key"
    assert "api-key" not in main.last.headers
