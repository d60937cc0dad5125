"""Operators for a policy, their calls to a gate, and the audit lines that those leave."""

import json
from hashlib import sha256
from typing import Any

from harness.apis import Request
from harness.client import Reply
from harness.config import Config
from harness.gate import Gate
from harness.waiting import wait_for

# `oncall` may do everything, and `intern` may only pause.
ONCALL, INTERN = "oncall-secret-token", "intern-secret-token"
_AUDIT = '{"weirgate":"audit",'


def _operator(token: str, *may: str) -> Config:
    return {"token_sha256": sha256(token.encode()).hexdigest(), "may": may}


_OPERATORS = {
    "oncall": _operator(
        ONCALL, "pause", "drain", "promote", "limit", "budget", "approve", "revoke"
    ),
    "intern": _operator(INTERN, "pause"),
}


def with_operators(policy: str) -> str:
    return f"{policy}\noperators: {json.dumps(_OPERATORS)}"


def operator_request(method: str, route: str, body: Any = None, token: str = ONCALL) -> Request:
    content = b"" if body is None else json.dumps(body).encode()
    headers = {"authorization": f"Bearer {token}"} if token else {}
    return Request(f"/weirgate/v1/{route}", content, headers, method)


def order(action: Config, token: str = ONCALL, **terms: str) -> Request:
    body = action | {"for": terms.get("for_", "1h"), "reason": terms.get("reason", "a test")}
    return operator_request("POST", "overrides", body, token)


def override(gate: Gate, action: Config, **terms: str) -> Any:
    reply = gate.call(order(action, **terms))
    assert reply.status == 201, reply
    return reply.json


def lift(gate: Gate, granted: Config, token: str = ONCALL) -> Reply:
    return gate.call(operator_request("DELETE", f"overrides/{granted['id']}", token=token))


def overrides(gate: Gate) -> Any:
    return gate.call(operator_request("GET", "overrides")).json["overrides"]


def status(gate: Gate) -> Any:
    return gate.call(operator_request("GET", "status")).json


class Audit:
    """The audit lines that a gate writes from now on, or since its start."""

    def __init__(self, gate: Gate, *, since_start: bool = False) -> None:
        self._gate = gate
        self._skipped = 0
        if not since_start:
            self._skipped = len(self._all())

    def lines(self, event: str) -> list[Config]:
        return [line for line in self._all() if line["event"] == event]

    def wait_for(self, event: str, count: int = 1) -> list[Config]:
        """The lines of that event, once there are exactly `count`."""
        wait_for(lambda: len(self.lines(event)), count, f"audit lines of {event}")
        return self.lines(event)

    def _all(self) -> list[Config]:
        *whole, _ = self._gate.log.split("\n")
        found = (line[line.index(_AUDIT) :] for line in whole if _AUDIT in line)
        return [json.loads(line) for line in found][self._skipped :]
