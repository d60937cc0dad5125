"""What the soak's threads have seen: how often each thing happened, and what should not have."""

import threading
from collections import Counter


class Notes:
    def __init__(self) -> None:
        self.met: Counter[str] = Counter()
        self.faults: list[str] = []
        self._lock = threading.Lock()

    def add(self, *happenings: str) -> None:
        with self._lock:
            self.met.update(happenings)

    def require(self, is_right: object, fault: str) -> None:
        """For a provider's thread, where a failed assertion would only close a connection."""
        if not is_right:
            self.faults.append(fault)
