"""A class's `max_output_tokens` bounds the output cap, in each protocol's spelling."""

import json

import pytest
from harness.apis import chat, embeddings, gemini, messages, responses, vertex_claude

POLICY = """
pools: {main: {max_active: 4}}
classes:
  interactive: {max_output_tokens: 2000}
  background: {}
"""

every_spelling = pytest.mark.parametrize(
    "capped_at",
    [
        lambda cap: chat().with_fields(max_tokens=cap),
        lambda cap: chat().with_fields(max_completion_tokens=cap),
        lambda cap: chat().with_fields(max_tokens=cap, max_completion_tokens=cap),
        lambda cap: responses().with_fields(max_output_tokens=cap),
        lambda cap: messages().with_fields(max_tokens=cap),
        lambda cap: vertex_claude().with_fields(max_tokens=cap),
        lambda cap: gemini().with_fields(generationConfig={"maxOutputTokens": cap, "topK": 3}),
        lambda cap: gemini().with_fields(generation_config={"max_output_tokens": cap}),
    ],
    ids=["chat-old", "chat", "chat-both", "responses", "messages", "vertex", "gemini", "snake"],
)


@every_spelling
def test_a_cap_over_the_allowance_is_lowered_and_nothing_else_changes(gate, main, capped_at, http):
    reply = gate.call(capped_at(100_000), http)
    expected = capped_at(2000).body
    if b'"max_tokens"' not in expected:
        # Some servers ignore the newer field.
        expected = expected.replace(b"max_completion_tokens", b"max_tokens")
    assert main.last.body == expected
    assert reply.actions == {"capped"}


@every_spelling
def test_a_cap_within_the_allowance_is_left_alone(gate, main, capped_at):
    reply = gate.call(capped_at(2000))
    assert main.last.body == capped_at(2000).body
    assert reply.actions == {"served"}


@pytest.mark.parametrize(
    ("sent", "added"),
    [
        (chat(), {"max_tokens": 2000}),
        (chat().chunked(), {"max_tokens": 2000}),
        (chat().with_fields(max_completion_tokens=None), {"max_tokens": 2000}),
        (responses(), {"max_output_tokens": 2000}),
        (gemini(), {"generationConfig": {"maxOutputTokens": 2000}}),
        (
            gemini().with_fields(generationConfig={}),
            {"generationConfig": {"maxOutputTokens": 2000}},
        ),
        (
            gemini().with_fields(generationConfig={"topK": 3}),
            {"generationConfig": {"topK": 3, "maxOutputTokens": 2000}},
        ),
    ],
    ids=["chat", "chunked", "null", "responses", "gemini", "gemini-empty", "gemini-config"],
)
def test_a_request_with_no_cap_gets_the_allowance(gate, main, sent, added):
    reply = gate.call(sent)
    assert main.last.json == json.loads(sent.body) | added
    assert reply.actions == {"capped"}


def test_a_thinking_budget_stays_below_the_lowered_cap(gate, main):
    thinking = {"type": "enabled", "budget_tokens": 8000}
    gate.call(messages().with_fields(max_tokens=16_000, thinking=thinking))
    assert (
        1024 <= main.last.json["thinking"]["budget_tokens"] < main.last.json["max_tokens"] == 2000
    )


@pytest.mark.parametrize(
    "sent", [embeddings(), chat(class_="background")], ids=["no-output", "no-allowance"]
)
def test_nothing_is_added_where_no_cap_applies(gate, main, sent):
    assert gate.call(sent).actions == {"served"}
    assert main.last.body == sent.body
