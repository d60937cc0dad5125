"""A gate that `weirgate serve` runs."""

import os
import re
import subprocess
from pathlib import Path

import yaml

from harness.config import Config
from harness.gate import EnvoyExited, Gate
from harness.lab import Lab
from harness.programs import ENVOY, WEIRGATE
from harness.waiting import PATIENCE, START_PATIENCE, wait_for


class Served(Gate):
    def __init__(self, policy: Path, flags: list[str], folder: Path, env: dict[str, str]) -> None:
        self.expects_panic = False
        self._calls = []
        self._log, self.access_log = folder / "serve.log", folder / "access.log"
        if "--access-log" in flags:
            self.access_log = folder / flags[flags.index("--access-log") + 1]
        else:
            flags = [*flags, "--access-log", str(self.access_log)]
        command = [str(WEIRGATE), "serve", str(policy)]
        usual = {"--port": "0", "--admin-port": "0", "--workers": "4"}
        command += [f"{flag}={it}" for flag, it in usual.items() if flag not in flags] + flags
        env = env | {"XDG_STATE_HOME": str(folder / "state"), "AWS_EC2_METADATA_DISABLED": "true"}
        with self._log.open("wb") as log:
            # Python ignores SIGXFSZ, and so must `serve` for a test to fill its disk.
            self._process = subprocess.Popen(
                command,
                stdout=log,
                stderr=log,
                env=env,
                cwd=folder,
                restore_signals=False,
                start_new_session=True,
            )
        self.pid = self._process.pid

    def wait_until_ready(self) -> None:
        wait_for(lambda: len(self._ports()), 2, "the URLs that serve prints", START_PATIENCE)
        self.port, self._admin_port = self._ports()

    def verdicts(self) -> list[str]:
        """What it has said of each change to the file."""
        kept = r"^error: (?s:.*?)keeps serving\.$"
        return re.findall(rf"^Reloaded .*|{kept}|^.* already serving$", self.log, re.MULTILINE)

    def resident_bytes(self) -> int:
        """Envoy's, which is the command's only child."""
        return int(subprocess.check_output(["ps", "-o", "rss=", "--ppid", str(self.pid)])) * 1024

    def signal(self, number: int) -> None:
        """To its whole group, as a terminal sends Ctrl-C."""
        os.killpg(self.pid, number)

    def exit_status(self) -> int:
        return self._process.wait(PATIENCE)

    def stop(self) -> None:
        self.hang_up_all()
        self._process.terminate()
        self._process.wait()

    def _ports(self) -> list[int]:
        if self._process.poll() is not None:
            raise EnvoyExited(self.log)
        return [int(port) for port in re.findall(r" at http://127.0.0.1:(\d+)\D", self.log)]


def serve(lab: Lab, folder: Path, policy: Config, *flags: str, envoy: Path = ENVOY) -> Served:
    """With its spend kept. A later one in the same folder is its successor."""
    folder.mkdir(exist_ok=True)
    save(folder, policy)
    env = os.environ | {"ENVOY": str(envoy), "KEY": "sk-pool"}
    workers = [] if "--workers" in flags else ["--workers", "2"]
    gate = Served(folder / "policy.yaml", [*workers, *flags], folder, env)
    lab.callback(gate.stop)
    gate.wait_until_ready()
    return gate


def save(folder: Path, policy: Config) -> None:
    kept = {key: value for key, value in policy.items() if key != "spend"}
    (folder / "policy.new").write_text(yaml.dump(kept, Dumper=yaml.CSafeDumper))
    (folder / "policy.new").rename(folder / "policy.yaml")


def reload(gate: Served, folder: Path, policy: Config) -> str:
    """Returns what `serve` says of it."""
    earlier = len(gate.verdicts())
    save(folder, policy)
    wait_for(lambda: len(gate.verdicts()), earlier + 1, "verdicts on the file", START_PATIENCE)
    return gate.verdicts()[-1]
