"""A pool, model and tenant for each test, so that tests which leave state can share one Envoy."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import yaml

from harness.apis import Api, Request, chat
from harness.client import Call
from harness.config import Config
from harness.gate import Gate
from harness.provider import Provider
from harness.replies import Usage
from harness.scripts import held
from harness.waiting import wait_for

# Each first try earns a retry, so that only the tests of the budget meet it.
AMPLE_RETRIES = {"budget": "100%"}
PATIENT_BREAKER = {"min_samples": 10_000}


@dataclass(frozen=True)
class Terms:
    """What a test's marks of the same names ask for."""

    pool: Config
    tenant: Config
    price: Config
    own_class: Config


def policy_with(base: str, terms_by_name: dict[str, Terms], url: str, spare_url: str) -> str:
    """Adds to `base` a pool, a model and a tenant of each name. Any tenant may use any class."""
    policy: Config = {"pools": {}, "models": {}, "tenants": {}} | yaml.safe_load(base)
    policy["identity"] = {"tenant": {"header": "x-weirgate-tenant"}}
    for name, terms in terms_by_name.items():
        policy["pools"][name] = {"url": url, "max_active": 100} | terms.pool
        policy["models"][name] = {"pool": name} | ({"price": terms.price} if terms.price else {})
        policy["tenants"][name] = dict(terms.tenant)
    policy["tenants"].setdefault("*", {})
    for tenant in policy["tenants"].values():
        # The first is the default.
        tenant["classes"] = sorted(policy["classes"], key=lambda name: name != "interactive")
    for name, terms in terms_by_name.items():
        if terms.own_class:
            _add_class(policy, name, terms.own_class, spare_url)
    return yaml.safe_dump(policy)


def _add_class(policy: Config, name: str, keys: Config, spare_url: str) -> None:
    """It is its tenant's default. Its fallbacks lead to a pool and model called NAME-spare."""
    policy["classes"][name] = {"priority": 1} | keys
    policy["tenants"][name]["classes"].insert(0, name)
    if "fallback" in keys:
        spare = f"{name}-spare"
        policy["pools"][spare] = {"url": spare_url, "max_active": 100}
        policy["models"][spare] = policy["models"][name] | {"pool": spare}
        ends = {"from": name, "to": spare}
        policy["classes"][name]["fallback"] = [ends | entry for entry in keys["fallback"]]


@dataclass(frozen=True)
class Pool:
    """The pool, its model and its tenant are all called `name`."""

    name: str
    gate: Gate
    provider: Provider
    spare: Provider

    def request(self, label: str = "", api: Api = chat, **control: Any) -> Request:
        control = {"model": self.name, "tenant": self.name} | control
        return api(label, **control)

    def hold(self, count: int, request: Request) -> list[Call]:
        """Starts requests that run until they are released, as will all that follow."""
        self.provider.script = held()
        before = len(self.provider.seen)
        calls = [self.gate.send(request) for _ in range(count)]
        self.provider.wait_for(before + count)
        return calls

    def enqueue(self, requests: list[Request]) -> list[Call]:
        """Returns once all are waiting, in no particular order."""
        waiting = self.gate.metric("queued")
        calls = [self.gate.send(request) for request in requests]
        self.gate.wait_for("queued", waiting + len(calls))
        return calls

    def wait_for_ends(self, count: int) -> None:
        """A caller can read a reply a moment before the filter has settled it."""
        self.gate.wait_for("attempts_total", count, pool=self.name)

    def tokens(self, metric: str = "tokens_total") -> Usage:
        return self.gate.tokens(metric, model=self.name)

    def wait_for_tokens(self, usage: Usage, metric: str = "tokens_total") -> None:
        wait_for(lambda: self.tokens(metric), usage, f"weirgate_{metric}")


def outcomes(calls: Iterable[Call]) -> Counter[tuple[int, str | None]]:
    return Counter(call.result().outcome for call in calls)
