"""Checks the filter in front of a real llama.cpp server. Run it with `./build.sh real-server`."""

import json
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from harness.apis import Api, Request, chat, messages, responses
from harness.client import SERVED, Reply
from harness.gate import Gate
from harness.lab import Lab
from harness.llama import MODEL, llama_server

LIMIT = 2
POLICY = """
pools: {{main: {{url: "{url}", max_active: {limit}}}}}
classes:
  critical: {{deadline: 5m, max_wait: 5m}}
  background: {{deadline: 5m, max_wait: 5m}}
default_class: background
tenants: {{"*": {{classes: [background, critical]}}}}
"""
CAPITALS = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Italy": "Rome",
    "Germany": "Berlin",
    "Spain": "Madrid",
    "England": "London",
    "Russia": "Moscow",
    "China": "Beijing",
    "Egypt": "Cairo",
    "Greece": "Athens",
    "Portugal": "Lisbon",
    "Ireland": "Dublin",
}
TOKEN_KINDS = ["input", "cache_read", "cache_write", "output"]


def question(
    api: Api, country: str, *, stream: bool = False, class_: str = "background"
) -> Request:
    text = f"What is the capital of {country}?"
    request = api(model=MODEL, stream=stream, class_=class_).with_fields(temperature=0)
    if api is responses:
        return request.with_fields(input=text, max_output_tokens=16)
    return request.with_fields(messages=[{"role": "user", "content": text}], max_tokens=16)


def critical_clients_go_first(gate: Gate) -> bool:
    """Twelve clients arrive at once, the critical ones last."""
    print(f"{len(CAPITALS)} clients on a limit of {LIMIT}, in the order that they started:")
    classes = ["background"] * 8 + ["critical"] * 4
    calls = [
        gate.send(question(chat, country, class_=class_))
        for country, class_ in zip(CAPITALS, classes, strict=True)
    ]
    results = list(zip([call.result() for call in calls], classes, CAPITALS.values(), strict=True))
    results.sort(key=lambda result: waited_ms(result[0]))

    answered = 0
    for reply, class_, capital in results:
        served = reply.outcome == SERVED
        text = reply.json["choices"][0]["message"]["content"] if served else reply.body
        answered += served and capital in text
        print(f"  {class_:<10}  waited {waited_ms(reply):>5} ms  {text!r}")

    waiters = [class_ for _, class_, _ in results[LIMIT:]]
    critical_first = waiters == sorted(waiters, key=lambda class_: class_ != "critical")
    return answered == len(CAPITALS) and critical_first


def waited_ms(reply: Reply) -> int:
    return int(reply.headers.get("x-weirgate-queue-ms", 0))


def metered_tokens_equal_the_servers(gate: Gate) -> bool:
    print(f"Tokens ({', '.join(TOKEN_KINDS)}):")
    equal = True
    for api in [chat, responses, messages]:
        for stream in [False, True]:
            before = metered_tokens(gate)
            reported = reported_tokens(api, gate.call(question(api, "France", stream=stream)))
            metered = metered_tokens(gate) - before
            equal &= metered == reported and reported["output"] > 0
            server, ours = (
                [tokens[kind] for kind in TOKEN_KINDS] for tokens in (reported, metered)
            )
            form = "streamed" if stream else "whole"
            print(f"  {api.name:<9}  {form:<8}  server {server!s:<16}  Weirgate {ours}")
    return equal


def metered_tokens(gate: Gate) -> Counter[str]:
    gate.wait_until_idle()
    return Counter({kind: int(gate.metric("tokens_total", kind=kind)) for kind in TOKEN_KINDS})


def reported_tokens(api: Api, reply: Reply) -> Counter[str]:
    events = [line[5:] for line in reply.body.splitlines() if line.startswith(b"data: {")]
    usage: dict[str, Any] = {}
    for event in map(json.loads, events or [reply.body]):
        usage |= event.get("response", event.get("message", event)).get("usage") or {}

    if api is messages:
        cached = usage.get("cache_read_input_tokens", 0)
        return Counter(
            input=usage["input_tokens"], cache_read=cached, output=usage["output_tokens"]
        )
    prompt, output = ("prompt", "completion") if api is chat else ("input", "output")
    cached = usage.get(f"{prompt}_tokens_details", {}).get("cached_tokens", 0)
    uncached = usage[f"{prompt}_tokens"] - cached
    return Counter(input=uncached, cache_read=cached, output=usage[f"{output}_tokens"])


def main() -> int:
    failures = 0
    with (
        TemporaryDirectory() as folder,
        llama_server(LIMIT, Path(folder, "llama.log")) as url,
        Lab(Path(folder)) as lab,
    ):
        gate = lab.start(POLICY.format(url=url, limit=LIMIT))
        for check in [critical_clients_go_first, metered_tokens_equal_the_servers]:
            passed = check(gate)
            failures += not passed
            print(f"{'PASS' if passed else 'FAIL'}: {check.__name__.replace('_', ' ')}\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
