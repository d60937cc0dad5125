"""Counts the cache hits of interleaved conversations at two real llama.cpp servers.

Run it with `./build.sh real-caches`.
"""

import json
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from harness.lab import Lab
from harness.llama import CHAT, MODEL, llama_server
from openai import OpenAI

SLOTS, CONVERSATIONS, TURNS = 3, 5, 5
TARGET = 0.8
# The slots are then all the cache that a server has. By default it also keeps 8 GB of prompts.
# And by default a shared system prompt is likeness enough to take another conversation's slot.
SMALL_CACHE = replace(CHAT, flags=("--cache-ram", "0", "--slot-prompt-similarity", "0.5"))
WORDS = ["river", "stone", "market", "winter", "garden", "engine", "letter", "bridge", "forest"]


@contextmanager
def servers(folder: Path) -> Iterator[list[str]]:
    with (
        llama_server(SLOTS, folder / "first.log", SMALL_CACHE, context=2048) as first,
        llama_server(SLOTS, folder / "second.log", SMALL_CACHE, context=2048) as second,
    ):
        yield [first, second]


def hit_share(next_url: Callable[[], str]) -> float:
    """Of the prompt tokens that each turn repeats from the turn before."""
    dice = random.Random(1)

    def text(words: int) -> dict[str, str]:
        return {"role": "user", "content": " ".join(dice.choices(WORDS, k=words))}

    system = {"role": "system", "content": "Continue each list of words. " * 20}
    conversations: list[list[Any]] = [[system, text(700)] for _ in range(CONVERSATIONS)]
    earlier, repeated, cached = [0] * CONVERSATIONS, 0, 0
    for _ in range(TURNS):
        for at in dice.sample(range(CONVERSATIONS), CONVERSATIONS):
            with OpenAI(base_url=f"{next_url()}/v1", api_key="none") as client:
                reply = client.chat.completions.create(
                    model=MODEL, messages=conversations[at], max_tokens=8, temperature=0
                )
            usage = reply.to_dict()["usage"]
            assert isinstance(usage, dict)
            repeated += earlier[at]
            cached += min(earlier[at], usage["prompt_tokens_details"]["cached_tokens"])
            earlier[at] = usage["prompt_tokens"]
            answer = {"role": "assistant", "content": reply.choices[0].message.content}
            conversations[at] += [answer, text(60)]
    return cached / repeated


def main() -> int:
    with TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        with servers(Path(folder)) as urls:
            pools = {f"p{at}": {"url": url, "max_active": SLOTS} for at, url in enumerate(urls)}
            policy = {"pools": pools, "models": {MODEL: {"pools": list(pools)}}}
            gate = lab.start(json.dumps(policy | {"classes": {"interactive": {"deadline": "5m"}}}))
            ours = hit_share(lambda: gate.url)
        with servers(Path(folder)) as urls:
            in_turn = hit_share(cycle(urls).__next__)
    print(f"Repeated prompt tokens from the caches: Weirgate {ours:.1%}, round robin {in_turn:.1%}")
    return 0 if ours > TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
