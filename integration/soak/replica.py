"""One of a model's servers. It caches prompts, stores responses and checks its key."""

import json
from itertools import count

from harness import replies
from harness.replies import Usage
from harness.scripts import Received, Step, answer, document, fail

from soak.keys import KeyFile
from soak.notes import Notes
from soak.provider import Fickle

_CACHED_CONVERSATIONS = 50


class Replica(Fickle):
    def __init__(self, seed: int, name: str, keys: KeyFile, notes: Notes) -> None:
        super().__init__(seed)
        self._name, self._keys, self._notes = name, keys, notes
        self._responses = count()
        # The tokens of each conversation's last prompt, the least recently used first.
        self.cache: dict[str, int] = {}

    def __call__(self, request: Received) -> list[Step]:
        headers = request.headers
        given = headers.get("x-api-key") or headers.get("x-goog-api-key")
        key = given or headers.get("authorization", "").removeprefix("Bearer ")
        self._notes.require(self._keys.accepts(key), f"{self._name} got the key {key!r}")
        if key != self._keys.first:
            self._notes.add("rotated key")

        if request.method == "GET":
            # The gate may ask every pool for a response that it has forgotten.
            asked = request.path.rpartition("/")[2]
            stored = replies.whole("responses", Usage()) | {"id": asked}
            is_own = self._has_made(asked)
            return document(200, json.dumps(stored).encode()) if is_own else fail(404)(request)
        if earlier := request.json.get("previous_response_id"):
            self._notes.require(
                self._has_made(earlier), f"{self._name} was to go on from {earlier}"
            )
        return super().__call__(request)

    def _has_made(self, response: str) -> bool:
        return response.startswith(f"resp_{self._name}")

    def _answer(self, request: Received) -> tuple[Usage, list[Step]]:
        tokens = len(request.body) // 4
        cached = min(tokens, self.cache.pop(request.label, 0))
        if request.label:
            self.cache[request.label] = tokens
        if len(self.cache) > _CACHED_CONVERSATIONS:
            del self.cache[next(iter(self.cache))]
        if cached:
            self._notes.add("cached prompt")

        usage = Usage(input=tokens - cached, cache_read=cached, output=self._random.randint(1, 50))
        steps = answer(usage)(request)
        if request.protocol != "responses":
            return usage, steps
        own = f'"resp_{self._name}{next(self._responses)}"'.encode()
        steps = [it.replace(b'"r1"', own) if isinstance(it, bytes) else it for it in steps]
        _, body, *_ = steps
        assert isinstance(body, bytes)
        return usage, steps if request.streamed else document(200, body)
