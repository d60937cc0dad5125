"""Counts the semantic cache's hits and false hits. Run it with `./build.sh semantic-cache`.

A real embedding model runs on llama.cpp. Each threshold is a class of one real Envoy.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.request import Request, urlopen

import yaml
from harness.apis import chat
from harness.client import Reply
from harness.gate import Gate
from harness.lab import Lab
from harness.llama import EMBEDDER, llama_server

SETS = sorted(Path(__file__).parent.glob("small_model/questions*.yaml"))
PARAPHRASES = ["retyped", "light", "free"]
COLUMNS = ["hits", *PARAPHRASES, "false hits"]
DEFAULT = "default"
THRESHOLDS = ["0.5", "0.8", "0.9", "0.95", "0.97", "0.99", DEFAULT]


class Pair(NamedTuple):
    """`first` is stored, and `second` follows. A kind that is no paraphrase is a near miss."""

    kind: str
    first: str
    second: str


def policy(url: str) -> str:
    def terms(threshold: str) -> dict[str, Any]:
        similarity = {} if threshold == DEFAULT else {"similarity": threshold}
        semantic = {"model": EMBEDDER.name, "timeout": "20s"} | similarity
        patience = {"deadline": "60s", "max_wait": "20s", "max_queue": 1000}
        return {"priority": 0, "cache": {"ttl": "1h", "semantic": semantic}} | patience

    return yaml.safe_dump(
        {
            "pools": {"main": {"max_active": 16}, "embedder": {"url": url, "max_active": 2}},
            "models": {"big": {"pool": "main"}, EMBEDDER.name: {"pool": "embedder"}},
            "classes": {threshold: terms(threshold) for threshold in THRESHOLDS},
            "default_class": DEFAULT,
            "tenants": {"*": {"classes": THRESHOLDS}},
        }
    )


def pairs(path: Path) -> list[Pair]:
    found = []
    for group in yaml.safe_load(path.read_text(encoding="utf-8")):
        first, same = group.pop("ask"), group.pop("same")
        others = dict(zip(PARAPHRASES, same, strict=True)) | group
        found += [Pair(kind, first, second) for kind, second in others.items()]
    return found


def cosine(url: str, pair: Pair) -> float:
    """Asks the embedder itself, whose vectors have a length of one."""
    body = json.dumps({"input": [pair.first, pair.second]}).encode()
    request = Request(f"{url}/v1/embeddings", body, {"content-type": "application/json"})
    with urlopen(request, timeout=60) as reply:
        first, second = (item["embedding"] for item in json.load(reply)["data"])
    return float(sum(left * right for left, right in zip(first, second, strict=True)))


def ask(gate: Gate, threshold: str, name: str, texts: list[str]) -> list[Reply]:
    """The seed and the user give each pair a context of its own, where nothing else can match."""
    request = chat(class_=threshold).with_fields(user=name)
    replies = gate.call_all(
        request.with_fields(seed=seed, messages=[{"role": "user", "content": text}])
        for seed, text in enumerate(texts)
    )
    gate.hang_up_all()
    gate.wait_until_idle()
    assert all(reply.status == 200 for reply in replies)
    return replies


def hits_at(gate: Gate, threshold: str, name: str, asked: list[Pair]) -> list[Pair]:
    ask(gate, threshold, name, [pair.first for pair in asked])
    replies = ask(gate, threshold, name, [pair.second for pair in asked])
    return [pair for pair, reply in zip(asked, replies, strict=True) if "cached" in reply.actions]


def tally(hits: list[Pair]) -> list[int]:
    """In the order of COLUMNS."""
    right = [sum(pair.kind == kind for pair in hits) for kind in PARAPHRASES]
    return [sum(right), *right, len(hits) - sum(right)]


def show(*cells: object) -> None:
    print(*(f"{cell!s:>10}" for cell in cells))


def measure(gate: Gate, url: str, path: Path) -> bool:
    """Prints one set's table. It passes if the default has hits, and no threshold a false one."""
    asked = pairs(path)
    cosines = {pair: cosine(url, pair) for pair in asked}
    print(f"\n{path.name}: Weirgate, then the cosine alone")
    show("similarity", *COLUMNS, *COLUMNS)
    show("pairs", *tally(asked), *tally(asked))
    hits = {threshold: hits_at(gate, threshold, path.name, asked) for threshold in THRESHOLDS}
    for threshold in THRESHOLDS[:-1]:
        near = [pair for pair in asked if cosines[pair] >= float(threshold)]
        show(threshold, *tally(hits[threshold]), *tally(near))
    show(DEFAULT, *tally(hits[DEFAULT]))

    false_hits = {pair for found in hits.values() for pair in found if pair.kind not in PARAPHRASES}
    for pair in sorted(false_hits):
        print(f"False hit at {cosines[pair]:.3f}: {pair}")
    return bool(hits[DEFAULT]) and not false_hits


def main() -> int:
    with (
        TemporaryDirectory() as folder,
        llama_server(2, Path(folder, "llama.log"), EMBEDDER) as url,
        Lab(Path(folder)) as lab,
    ):
        gate = lab.start(policy(url))
        passed = [measure(gate, url, path) for path in SETS]
        assert gate.metric("cache_lookups_total", outcome="no_embedding") == 0
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
