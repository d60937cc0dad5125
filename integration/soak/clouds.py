"""Bedrock, Vertex and Azure, which check each request's form and credential."""

import time
from dataclasses import replace

from harness.clouds import Cloud
from harness.provider import Provider
from harness.replies import NO_TOKENS, Usage
from harness.scripts import RESET, Pause, Received, Step
from harness.strict import hosts

from soak.keys import GRACE
from soak.notes import Notes
from soak.provider import Fickle


class Hosted(Fickle):
    """With no `issuer` of tokens, the host checks a signature."""

    # So that a short run sees fallbacks of each kind.
    rejected_share = 0.2

    def __init__(
        self,
        seed: int,
        kind: type[hosts.Host],
        provider: Provider,
        notes: Notes,
        issuer: Cloud | None = None,
    ) -> None:
        super().__init__(seed)
        self._name, self._notes, self._issuer = kind.__name__, notes, issuer
        self.host = kind(provider)
        self._reply = provider.script

    def _answer(self, request: Received) -> tuple[Usage, list[Step]]:
        steps = self._reply(self._with_key(request, self._issuer) if self._issuer else request)
        if self.host.refused:
            self._notes.faults.append(f"{self._name} refused: {self.host.refused.pop()}")
            return NO_TOKENS, steps
        served = self.host.served.pop()
        self._notes.add(f"{self._name}, {'streamed' if served.request.streams else 'plain'}")
        return served.usage, steps

    def _with_key(self, request: Received, issuer: Cloud) -> Received:
        """Checks its token, and puts the host's own key in its place."""
        headers = dict(request.headers)
        token = headers.pop("authorization", "").removeprefix("Bearer ")
        is_good = time.time() < issuer.issued.get(token, 0) + GRACE
        self._notes.require(is_good, f"{self._name} got a token that is unknown or has expired")
        if is_good and token != next(iter(issuer.issued.copy())):
            self._notes.add(f"{self._name}, renewed token")
        name = self.host.key_headers[0]
        headers[name] = f"Bearer {hosts.KEY}" if name == "authorization" else hosts.KEY
        return replace(request, headers=headers)

    def _broken_stream(self, request: Received, *, is_rough: bool) -> list[Step] | None:
        if not is_rough or self._random.random() < 0.7:
            return None
        _, steps = self._answer(request)
        return [*steps[: self._random.randint(1, len(steps))], Pause(0.01), RESET]
