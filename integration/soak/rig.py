"""The Envoy of a soak, and everything that it talks to."""

import shutil
from collections import Counter
from pathlib import Path

import yaml
from harness import programs, sigv4
from harness.clouds import Entra, Google
from harness.discovery import Ecds
from harness.etcd import Link, start_cluster
from harness.fleet import in_fleet
from harness.lab import Lab
from harness.operators import with_operators
from harness.store import BUCKET, KEYS, Store
from harness.strict import hosts
from harness.waiting import START_PATIENCE, wait_for

from soak import keys
from soak.clouds import Hosted
from soak.notes import Notes
from soak.provider import Fickle
from soak.replica import Replica

REPLICAS = ["east", "west", "metered"]

_POLICY = Path(__file__).with_name("policy.yaml")
_TOKEN_SECONDS = 12


class Rig:
    """`providers` and `scripts` are by pool. The scripts play from `open` on."""

    def __init__(self, lab: Lab, folder: Path, seed: int, notes: Notes) -> None:
        self.ecds, self.key_file = Ecds(folder), keys.KeyFile(folder / "pool.key")
        google = Google(lab, _TOKEN_SECONDS, folder / "account.json")
        entra = Entra(lab, _TOKEN_SECONDS)
        self.providers = {name: lab.provider() for name in [*REPLICAS, "bedrock"]}
        self.providers |= {"main": lab.main, "spare": lab.spare}
        self.providers |= {"vertex": google.provider, "azure": entra.provider}
        self.replicas = {
            name: Replica(seed + n, name, self.key_file, notes) for n, name in enumerate(REPLICAS)
        }
        self.scripts: dict[str, Fickle] = {
            **self.replicas,
            "main": Fickle(seed + 3),
            "spare": Fickle(seed + 4),
            "bedrock": Hosted(seed + 5, hosts.Bedrock, self.providers["bedrock"], notes),
            "vertex": Hosted(seed + 6, hosts.Vertex, google.provider, notes, google),
            "azure": Hosted(seed + 7, hosts.Azure, entra.provider, notes, entra),
        }

        (etcd,) = start_cluster(lab, folder, flags=["--auto-compaction-retention", "1m"])
        store = Store(lab, folder)
        store.start()
        store.add_bucket()
        self.links = {"etcd": Link(lab, etcd.port), "store": Link(lab, store.port)}

        written = yaml.safe_load(_POLICY.read_text()) | {"identity": keys.identity()}
        pools = written["pools"]
        pools["vertex"], pools["azure"] = google.pool | pools["vertex"], entra.pool | pools["azure"]
        for name, provider in self.providers.items():
            pools[name]["url"] = provider.url + (hosts.Vertex.base if name == "vertex" else "")
        for name in REPLICAS:
            pools[name]["credential"] = {"file": str(self.key_file.path)}
        # The usual variables hold Bedrock's keys.
        names = {"id_env": "STORE_ID", "secret_env": "STORE_SECRET"}
        s3 = {"url": self.links["store"].url, "bucket": BUCKET, "credential": names}
        written["store"] = {"s3": s3, "keep_results": "10s", "takeover_after": "10s"}
        text = in_fleet(with_operators(yaml.safe_dump(written)), self.links["etcd"].url)
        self.policy = lab.policy(text)

        env = dict(zip(names.values(), KEYS.values(), strict=True)) | {"POOL_KEY": "sk"}
        env |= sigv4.KEYS.env | entra.env
        # Each reload reads the file again, and a module that was rebuilt meanwhile would be compiled.
        module = Path(shutil.copy(programs.MODULE, folder))
        self.gate = lab.start(
            text, module=module, edit=self.ecds.install, env=env, new_process=True
        )
        wait_for(lambda: self.gate.metric("store_up"), 1.0, "the store's check", START_PATIENCE)
        self.gate.wait_for("fleet_connected", 1)

    def open(self) -> None:
        for name, provider in self.providers.items():
            provider.script = self.scripts[name]

    def reported_tokens(self) -> Counter[str]:
        return sum((script.reported for script in self.scripts.values()), Counter())
