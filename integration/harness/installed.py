"""Trying an installed `weirgate` command, in a folder with nothing of the checkout."""

import json
import os
import re
import socket
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import yaml

from harness.apis import chat
from harness.client import SERVED, Http1
from harness.lab import Lab
from harness.programs import ENVOY
from harness.waiting import PATIENCE

_POLICY = "pools: {main: {max_active: 8}}"
_SCENARIO = "{description: A quiet moment., length: 3s, usual_load: 30%}"


@contextmanager
def running(command: list[str | Path], folder: Path) -> Iterator[subprocess.Popen[str]]:
    """Its temporary files go to `folder`, and its stdout can be read."""
    env = os.environ | {"ENVOY": str(ENVOY), "TMPDIR": str(folder), "XDG_STATE_HOME": str(folder)}
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.terminate()


def serves_and_drills(command: Path, folder: Path) -> None:
    with Lab(folder) as lab:
        (folder / "policy.yaml").write_text(yaml.safe_dump(lab.policy(_POLICY)))
        flags = ["--port", "0", "--admin-port", "0", "--workers", "2"]
        with running([command, "serve", "policy.yaml", *flags], folder) as serve:
            ready = re.search(r"127.0.0.1:(\d+)", serve.stdout.readline() if serve.stdout else "")
            assert ready, "serve did not start"
            connection = socket.create_connection(("127.0.0.1", int(ready[1])), timeout=PATIENCE)
            with closing(Http1(connection, chat("installed"))) as call:
                reply = call.result()
        assert (reply.outcome, reply.actions) == (SERVED, {"served"})
        assert lab.main.labels == ["installed"]

    (folder / "quiet.yaml").write_text(_SCENARIO)
    with running([command, "drill", "policy.yaml", "quiet.yaml", "--json"], folder) as drill:
        result = json.loads(drill.communicate()[0])
    # On a busy machine calls can be late, which fails a drill but not an install.
    assert drill.returncode == (0 if result["passed"] else 1)
    assert result["weirgate"]["figures"]["total"]["useful"] > 0
    assert list(folder.glob("*.wasm")) == [], "an unpacked module was left behind"
