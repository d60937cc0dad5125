"""Tries `cargo install --git` on the last commit. Run it with `./build.sh install-check`."""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.installed import serves_and_drills
from harness.programs import ROOT


def install(folder: Path) -> Path:
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    # Outside the checkout, nothing of it applies: no toolchain file, Cargo settings or built files.
    unset = {"WEIRGATE_MODULE", "CARGO_TARGET_DIR"}
    env = {name: value for name, value in os.environ.items() if name not in unset}
    source = ["--git", ROOT.as_uri(), "--rev", commit, "weirgate-cli"]
    command = ["cargo", "install", "--locked", "--root", str(folder), *source]
    subprocess.run(command, cwd=folder, env=env, check=True)
    return folder / "bin/weirgate"


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        serves_and_drills(install(Path(name)), Path(name))
    print("The installed command served a policy and ran a drill.")
