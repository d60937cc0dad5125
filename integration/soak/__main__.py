"""Run it with `./build.sh soak`."""

import argparse
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from harness.lab import Lab

from soak.run import Soak

PARTS = 6
# Over the second half.
MOST_GROWTH = 0.05
# Every worker keeps this many. The callers alone would take most of a run to fill that table, as a leak would.
REMEMBERED_KEYS = 20_000


def main() -> int:
    parser = argparse.ArgumentParser(prog="./build.sh soak")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=1)
    flags = parser.parse_args()

    with TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        soak, memory = Soak(lab, Path(folder), flags.seed, REMEMBERED_KEYS), []
        for part in range(1, PARTS + 1):
            soak.memory.clear()
            soak.play(60 * flags.minutes / PARTS)
            memory.append(median(soak.memory))
            print(f"Part {part} of {PARTS}: {memory[-1] / 1e6:.0f} MB resident", flush=True)
        print(*(f"{count:>8} {what}" for what, count in sorted(soak.met().items())), sep="\n")
        print("Tokens, by the gate and by the providers:", dict(soak.check_end()))
    growth = memory[-1] / memory[PARTS // 2 - 1] - 1
    print(f"Nothing is held, and no VM crashed. Memory grew by {growth:.1%} in the second half.")
    return 0 if growth <= MOST_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
