"""What operators do and what goes wrong, each in rounds of a random order."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from random import Random

from harness.apis import Request, chat
from harness.client import SERVED, Reply
from harness.config import as_struct
from harness.conversations import turn
from harness.operators import lift, override

from soak.callers import DENIED
from soak.keys import SUSPECT, sent_by
from soak.notes import Notes
from soak.provider import Weather
from soak.rig import Rig

# Is given a function that lets some time pass.
Disturbance = Callable[[Callable[[], object]], None]
# Of an override that is lifted within seconds. The fleet remembers it for this long.
_TERM = "2m"


class Disturbances:
    def __init__(self, rig: Rig, notes: Notes, seed: int) -> None:
        self._rig, self._notes, self._random, self._numbers = rig, notes, Random(seed), count(1)
        orders: dict[str, Disturbance] = {
            "reload": self._reload,
            "pause": self._pause,
            "drain one": lambda linger: self._drain(
                [self._random.choice(["east", "west"])], linger
            ),
            "drain both": partial(self._drain, ["east", "west"]),
            "rotate": lambda _: rig.key_file.rotate(),
            "revoke": self._revoke,
        }
        troubles: dict[str, Disturbance] = {
            "slow": partial(self._weather, ["main"], "slow"),
            "down": partial(self._weather, ["main"], "down"),
            "host down": partial(self._weather, ["east", "bedrock", "vertex", "azure"], "down"),
            "etcd": partial(self._cut, "etcd"),
            "store": partial(self._cut, "store"),
        }
        self._orders, self._troubles = self._rounds(orders), self._rounds(troubles)

    def give_orders(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._play(*next(self._orders), lambda: stop.wait(self._random.uniform(0.5, 2)))
            self._rig.gate.hang_up_all()

    def make_trouble(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._play(*next(self._troubles), lambda: stop.wait(self._random.uniform(1, 6)))

    def _rounds(self, kinds: dict[str, Disturbance]) -> Iterator[tuple[str, Disturbance]]:
        while True:
            yield from self._random.sample(list(kinds.items()), len(kinds))

    def _play(self, name: str, disturb: Disturbance, linger: Callable[[], object]) -> None:
        disturb(linger)
        self._notes.add(f"({name})")
        linger()

    def _reload(self, _: Callable[[], object]) -> None:
        rig = self._rig
        paying = rig.policy["tenants"]["paying"]
        paying["weight"] = paying["weight"] % 5 + 1
        assert rig.ecds.update(rig.gate, as_struct(rig.policy))

    def _pause(self, _: Callable[[], object]) -> None:
        override(self._rig.gate, {"pause": "background"}, for_="2s")

    def _drain(self, pools: list[str], linger: Callable[[], object]) -> None:
        rig, name = self._rig, f"drained{next(self._numbers)}"
        granted = [override(rig.gate, {"drain": pool}, for_=_TERM) for pool in pools]
        reply = self._call("paying", turn(chat, name, 0, model="agent", class_="agents"))
        assert all(name not in rig.replicas[pool].cache for pool in pools), "a drained pool served"
        if reply.outcome == SERVED:
            self._notes.add("served beside a drained pool")
        linger()
        for it in granted:
            assert lift(rig.gate, it).status < 300

    def _revoke(self, linger: Callable[[], object]) -> None:
        granted = override(self._rig.gate, {"revoke": SUSPECT}, for_=_TERM)
        for _ in range(2):
            assert self._call(SUSPECT, chat()).outcome == DENIED
            linger()
        assert lift(self._rig.gate, granted).status < 300
        assert self._call(SUSPECT, chat()).outcome != DENIED

    def _weather(self, pools: list[str], weather: Weather, linger: Callable[[], object]) -> None:
        script = self._rig.scripts[self._random.choice(pools)]
        script.weather = weather
        linger()
        script.weather = "fair"

    def _cut(self, link: str, linger: Callable[[], object]) -> None:
        self._rig.links[link].is_cut = True
        linger()
        self._rig.links[link].is_cut = False

    def _call(self, tenant: str, request: Request) -> Reply:
        return self._rig.gate.call_and_close(sent_by(tenant, request))
