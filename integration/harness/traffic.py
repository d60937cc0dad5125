"""Callers that keep sending, for tests in which a pool must be watched over time."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event

from harness.apis import LABEL_HEADER, Request
from harness.client import Reply
from harness.gate import Gate

_THINKING_TIME = 0.05


@dataclass(frozen=True)
class Result:
    label: str
    sent: float
    took: float
    reply: Reply


# Gives the results so far of the requests with a label, in the order in which they ended.
Results = Callable[[str], list[Result]]


@contextmanager
def traffic(gate: Gate, requests: list[Request]) -> Iterator[Results]:
    """One caller for each request sends it again and again, until the block ends."""
    results: list[Result] = []
    stop = Event()

    def keep_calling(request: Request) -> None:
        while not stop.wait(_THINKING_TIME):
            sent = time.monotonic()
            reply = gate.call_and_close(request)
            label = request.headers[LABEL_HEADER]
            results.append(Result(label, sent, time.monotonic() - sent, reply))

    with ThreadPoolExecutor(len(requests)) as threads:
        callers = [threads.submit(keep_calling, request) for request in requests]
        try:
            yield lambda label: [result for result in results if result.label == label]
        finally:
            stop.set()
        for caller in callers:
            caller.result()
