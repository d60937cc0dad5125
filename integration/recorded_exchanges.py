"""Translates a folder of recorded exchanges through Envoy, in every direction, and counts the results.

The folder holds CASE/SOURCE/*request.json, *response.json and *response-streaming.json, as in
Braintrust's `lingua`. A stream is a JSON list of its events.
"""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from harness.apis import Protocol, Request
from harness.gate import Gate
from harness.lab import Lab
from harness.provider import Provider
from harness.replies import Json
from harness.scripts import EVENT_STREAM, Head, in_pieces, play
from harness.strict import chat, gemini, messages, responses
from harness.strict.folding import events_in, fold
from harness.strict.model import Prompt
from harness.strict.rules import Refused

SPEAKERS = {"chat": chat, "responses": responses, "messages": messages, "gemini": gemini}
PROTOCOLS: list[Protocol] = ["chat", "responses", "messages", "gemini"]
SOURCES: dict[str, Protocol] = {
    "chat-completions": "chat",
    "baseten": "chat",
    "responses": "responses",
    "anthropic": "messages",
    "bedrock-anthropic": "messages",
    "vertex-anthropic": "messages",
    "google": "gemini",
}
# Translation follows the model, so each pool has one of its own vendor's.
MODELS = {
    "chat": "gpt-4.1",
    "responses": "gpt-5.6",
    "messages": "claude-opus-4-6",
    "gemini": "gemini-3-flash",
}
TURNS = [{"role": "user", "content": "Hi"}]
HELLO: dict[Protocol, Json] = {
    "chat": {"messages": TURNS, "stream_options": {"include_usage": True}},
    "responses": {"input": TURNS},
    "messages": {"messages": TURNS, "max_tokens": 100},
    "gemini": {"contents": [{"parts": [{"text": "Hi"}]}]},
}
PIECE_SIZES = [1 << 20, 211, 13]


class Fault(Exception):
    pass


def expect(found: object, expected: object, what: str) -> None:
    if found != expected:
        raise Fault(f"{what}: {str(found)[:300]}, and not {str(expected)[:300]}")


def request_in(caller: Protocol, body: Json, pool: Protocol, *, streams: bool) -> Request:
    model, headers = MODELS[pool], {"content-type": "application/json"}
    body = {key: it for key, it in body.items() if key not in ("model", "stream")}
    if caller == "gemini":
        method = "streamGenerateContent?alt=sse" if streams else "generateContent"
        return Request(f"/v1beta/models/{model}:{method}", json.dumps(body).encode(), headers)
    path = "/v1/chat/completions" if caller == "chat" else f"/v1/{caller}"
    return Request(path, json.dumps(body | {"model": model, "stream": streams}).encode(), headers)


def prompt_of(protocol: Protocol, body: Json) -> Prompt:
    kept = {key: it for key, it in body.items() if key != "anthropic_version"}
    prompt: Prompt = SPEAKERS[protocol].read(kept | {"model": "any"})
    return prompt


def words(prompt: Prompt) -> str:
    return "".join((prompt.system + prompt.asked + prompt.said).split())


@dataclass
class Bench:
    gate: Gate
    provider: Provider

    def send_request(self, own: Protocol, other: Protocol, body: Json) -> str:
        """Returns the cause of its refusal, or nothing if the provider got all that matters."""
        self.provider.forget()
        self.provider.script = play(Head(400, {}), b"{}")
        reply = self.gate.call(request_in(own, body, other, streams=False))
        if not self.provider.seen:
            expect(reply.outcome, (400, "translation_unsupported"), "the refusal")
            return str(json.loads(reply.body)["error"]["message"]).split(", and ", 1)[1]
        sent = prompt_of(other, json.loads(self.provider.seen[0].body))
        with ExitStack() as lenient:
            # The recording was for another server, with its own signatures, ids and limits.
            for module in SPEAKERS.values():
                for rule in ["require_own", "require_form", "require_range"]:
                    lenient.enter_context(patch.object(module, rule, create=True))
            asked = prompt_of(own, body)
        expect(
            Counter(words(asked)) - Counter(words(sent)), Counter(), "the letters that were lost"
        )
        expect("".join(sent.said.split()), "".join(asked.said.split()), "the assistant's text")
        expect(
            (list(sent.tools), sent.images), (list(asked.tools), asked.images), "tools and images"
        )
        calls = [[(it.name, it.arguments) for it in prompt.calls] for prompt in (sent, asked)]
        expect(calls[0], calls[1], "the calls")
        for call, original in zip(sent.calls, asked.calls, strict=True):
            found, meant = ({*filter(str.isdigit, it.result or "")} for it in (call, original))
            expect(found, meant, "the figures in a result")
        expect(sent.schema is None, asked.schema is None, "the lack of a schema")
        return ""

    def play_reply(
        self, own: Protocol, caller: Protocol, events: list[Json], *, streams: bool
    ) -> str:
        """The same. A stream is asked for plainly too, and cut in several ways."""
        head, wire = Head(200, {"content-type": "application/json"}), json.dumps(events[0]).encode()
        if streams:
            head, wire = (
                EVENT_STREAM,
                b"".join(f"data: {json.dumps(it)}\n\n".encode() for it in events),
            )
            wire += b"data: [DONE]\n\n" * (own == "chat")
        causes: set[str] = set()
        for asks_for_stream, size in [
            (False, 1 << 20),
            *((True, it) for it in PIECE_SIZES if streams),
        ]:
            self.provider.script = play(head, *in_pieces(wire, size))
            reply = self.gate.call(request_in(caller, HELLO[caller], own, streams=asks_for_stream))
            got = events_in(reply.body)
            if error := got[-1].get("error") if "output" not in got[-1] else None:
                causes.add(error["message"].split("because ")[-1])
            else:
                causes.add("")
                expect(fold(caller, got), fold(own, events), "the reply")
        expect(len(causes), 1, f"the number of results among {causes}")
        return causes.pop()


def results(bench: Bench, file: Path) -> Iterator[tuple[str, str]]:
    """For each other protocol, its name and what came of the translation."""
    own, recorded = SOURCES[file.parent.name], json.loads(file.read_bytes())
    for other in (it for it in PROTOCOLS if it != own):
        try:
            if file.name.endswith("request.json"):
                cause = bench.send_request(own, other, recorded)
            else:
                events = recorded if isinstance(recorded, list) else [recorded]
                # Some recorders kept whole messages where they were asked for a stream.
                streams = isinstance(recorded, list) and recorded[0].get("type") != "message"
                cause = bench.play_reply(own, other, events, streams=streams)
            yield other, f"refused: {cause}" if cause else "intact"
        except (Fault, Refused) as fault:
            yield other, f"FAULT: {fault}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    files = sorted(it for it in folder.glob("*/*/*re*.json") if it.parent.name in SOURCES)
    if not files:
        parser.error(f"{folder} holds no exchanges")

    counts, causes = Counter[tuple[str, str]](), dict[str, set[str]]()
    with TemporaryDirectory() as scratch, Lab(Path(scratch)) as lab:
        terms = {"url": lab.main.url, "max_active": 4, "breaker": {"min_samples": 1000000}}
        pools = {name: terms | {"protocols": [name]} for name in MODELS}
        models = {model: {"pool": name} for name, model in MODELS.items()}
        bench = Bench(lab.start(json.dumps({"pools": pools, "models": models})), lab.main)
        for file in files:
            for other, result in results(bench, file):
                counts[file.stem.removeprefix("followup-"), result.split(":")[0]] += 1
                causes.setdefault(result, set()).add(f"{file.parent.relative_to(folder)} ({other})")
    for result in sorted(causes.keys() - {"intact"}):
        print(result, *sorted(causes[result]), sep="\n    ")
    for (kind, result), count in sorted(counts.items()):
        print(f"{kind}: {count} {result}")
    return int(any(result == "FAULT" for _, result in counts))


if __name__ == "__main__":
    sys.exit(main())
