"""Providers that fail at random, and count the tokens that they report."""

import threading
from collections import Counter
from dataclasses import asdict
from random import Random
from typing import Literal

from harness import embedder
from harness.replies import Usage
from harness.scripts import (
    HOLD,
    RESET,
    Pause,
    Received,
    Step,
    answer,
    error_inside_200,
    fail,
    play,
    unfinished,
)

# Calls to these are given up or cut at any moment, so nobody can know what the gate saw of them.
ROUGH_MODELS = ["rough", "agent-rough", "claude-rough", "embedder-rough"]

Weather = Literal["fair", "slow", "down"]

_REJECTIONS = [fail(500), fail(503), fail(400), fail(429, {"retry-after-ms": "50"}), play(RESET)]
_BREAKS = [unfinished(1), unfinished(2, Pause(0.01), RESET), error_inside_200]
_STALLS = [play(HOLD), unfinished(1, HOLD)]


class Fickle:
    """Speaks every protocol, in short."""

    rejected_share = 0.05

    def __init__(self, seed: int) -> None:
        self.weather: Weather = "fair"
        self.reported: Counter[str] = Counter()
        self._random = Random(seed)
        self._lock = threading.Lock()

    def __call__(self, request: Received) -> list[Step]:
        is_rough = "rough" in request.path or request.json.get("model") in ROUGH_MODELS
        delay = Pause(self._random.expovariate(30) + (0.25 if self.weather == "slow" else 0))
        if self.weather == "down" or self._random.random() < self.rejected_share:
            return [delay, *self._random.choice(_REJECTIONS)(request)]
        with self._lock:
            if request.streamed and (broken := self._broken_stream(request, is_rough=is_rough)):
                return [delay, *broken]
            usage, steps = self._answer(request)
            if not is_rough:
                self.reported.update(asdict(usage))
        return [delay, *steps]

    def _answer(self, request: Received) -> tuple[Usage, list[Step]]:
        if request.protocol == "embeddings":
            tokens = embedder.tokens(embedder.inputs(request))
            return Usage(input=tokens, output=0), embedder.embed(request)
        count = self._random.randint
        usage = Usage(input=count(1, 40), cache_read=count(0, 9), output=count(1, 50))
        return usage, answer(usage)(request)

    def _broken_stream(self, request: Received, *, is_rough: bool) -> list[Step] | None:
        # Other protocols report part of their usage before the end.
        if not (is_rough or request.protocol in {"chat", "responses"}):
            return None
        luck = self._random.random()
        if luck < 0.05:
            return self._random.choice(_BREAKS)(request)
        is_stalled = luck < (0.15 if is_rough else 0.055)
        return self._random.choice(_STALLS)(request) if is_stalled else None
