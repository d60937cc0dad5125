"""Does Envoy's memory level off as a large policy is reloaded? Run it with `./build.sh reloads`."""

import argparse
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from random import Random
from statistics import linear_regression
from tempfile import TemporaryDirectory

import yaml
from harness import served
from harness.apis import chat
from harness.client import SERVED
from harness.config import Config, as_struct
from harness.discovery import Ecds
from harness.gate import Gate
from harness.lab import Lab
from harness.waiting import START_PATIENCE, wait_for

CALLS_BETWEEN = 100
ROW_EVERY = 5
MIB = 1 << 20

Reload = Callable[[Config], bool]


def policy(lab: Lab, tenants: int, edition: int) -> Config:
    def terms() -> Config:
        return {
            "requests_per_minute": 6000 + edition,
            "tokens_per_minute": 1_000_000,
            "budget": {"amount": 1000, "per": "month"},
        }

    written = lab.policy("""
        identity: {tenant: {header: x-weirgate-tenant}}
        pools: {main: {max_active: 400}}
        models: {"*": {price: {input: 3, output: 15}}}
    """)
    return written | {"tenants": {f"tenant{n}": terms() for n in range(tenants)}}


def by_serve(lab: Lab, folder: Path, first: Config, workers: int) -> tuple[Gate, Reload]:
    gate = served.serve(lab, folder, first, "--workers", str(workers))
    return gate, lambda it: served.reload(gate, folder, it).startswith("Reloaded")


def by_ecds(lab: Lab, folder: Path, first: Config, workers: int) -> tuple[Gate, Reload]:
    ecds = Ecds(folder)
    gate = lab.start(yaml.safe_dump(first), workers=workers, edit=ecds.install)
    return gate, lambda it: ecds.update(gate, as_struct(it))


def call_as(lab: Lab, gate: Gate, tenants: Iterable[int]) -> None:
    """Repeats the calls that are refused, as an SDK would: a busy machine can hold up the store."""
    waiting = [chat(tenant=f"tenant{n}") for n in tenants]

    def refusals() -> str:
        outcomes = [reply.outcome for reply in gate.call_all(waiting)]
        waiting[:] = [it for it, got in zip(waiting, outcomes, strict=True) if got != SERVED]
        gate.hang_up_all()
        lab.main.seen.clear()
        return ", ".join({str(got) for got in outcomes if got != SERVED})

    wait_for(refusals, "", "refusals", START_PATIENCE)


def main() -> int:
    ways = {"serve": by_serve, "ecds": by_ecds}
    parser = argparse.ArgumentParser(prog="./build.sh reloads")
    parser.add_argument("--by", choices=ways, default="serve")
    parser.add_argument("--tenants", type=int, default=5000)
    parser.add_argument("--workers", type=int, default=32)
    parser.add_argument("--reloads", type=int, default=200)
    flags = parser.parse_args()
    if min(flags.tenants, flags.workers) < 1 or flags.reloads < 2:
        parser.error("it needs a tenant, a worker and two reloads")

    with TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        first = policy(lab, flags.tenants, 0)
        gate, reload = ways[flags.by](lab, Path(folder), first, flags.workers)
        # A tenant's first call adds its metrics and its spend, which would look like a leak.
        for start in range(0, flags.tenants, CALLS_BETWEEN):
            call_as(lab, gate, range(start, min(start + CALLS_BETWEEN, flags.tenants)))

        print("reloads  resident MiB  of it, Envoy's own heap in use")
        resident, random = [], Random(1)
        for done in range(flags.reloads + 1):
            assert done == 0 or reload(policy(lab, flags.tenants, done)), gate.log
            call_as(lab, gate, random.choices(range(flags.tenants), k=CALLS_BETWEEN))
            gate.wait_until_idle()
            resident.append(gate.resident_bytes() / MIB)
            if done < ROW_EVERY or done % ROW_EVERY == 0:
                print(f"{done:7}{resident[-1]:14.0f}{gate.heap_bytes() / MIB:32.1f}", flush=True)

    half = flags.reloads // 2
    slope = linear_regression(range(half, len(resident)), resident[half:]).slope
    print(f"Over the second half, it grew by {slope:.2f} MiB a reload.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
