"""The callers' keys, and the key file of the pools."""

import time
from hashlib import sha256
from itertools import count
from pathlib import Path

from harness.apis import CALLER_KEY, Request
from harness.config import Config

SMALL_TENANTS = [f"tenant{number}" for number in range(20)]
# The first key is revoked for the whole run, and the second now and then.
LEAKED, SUSPECT = "leaked", "suspect"
# Seconds for which a provider bears with a replaced or expired credential, as the machine may lag.
GRACE = 20


def identity() -> Config:
    """Each tenant has one key, of the same name."""

    def entry(name: str) -> Config:
        return {"name": name, "sha256": sha256(_key(name).encode()).hexdigest()}

    names = ["paying", LEAKED, SUSPECT, *SMALL_TENANTS]
    return {"tenant": {"api_keys": {name: [entry(name)] for name in names}}}


def sent_by(tenant: str, request: Request) -> Request:
    own = {name: it.replace(CALLER_KEY, _key(tenant)) for name, it in request.headers.items()}
    return request.with_headers(own)


def _key(tenant: str) -> str:
    return f"{CALLER_KEY}-{tenant}"


class KeyFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._keys = (f"sk-pool-{number}" for number in count())
        self._replaced_at: dict[str, float] = {}
        self.first = self.current = next(self._keys)
        path.write_text(self.current)

    def rotate(self) -> None:
        self._replaced_at[self.current] = time.monotonic()
        self.current = next(self._keys)
        draft = self.path.with_suffix(".new")
        draft.write_text(self.current)
        draft.rename(self.path)

    def accepts(self, key: str) -> bool:
        return key == self.current or time.monotonic() - GRACE < self._replaced_at.get(key, -GRACE)
