"""A real Prometheus, which scrapes one Envoy and has the shipped alert rules."""

import json
import socket
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import yaml

from harness.programs import PROMETHEUS, ROOT
from harness.waiting import PATIENCE

MONITORING = ROOT / "monitoring"


def get(port: int, path: str, **query: str | float) -> str:
    with closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        connection.request("GET", f"{path}?{urlencode(query)}")
        return connection.getresponse().read().decode()


@contextmanager
def reserved_port() -> Iterator[int]:
    """For a program that must be told its port. While it is held, the kernel gives it to no other."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


class Prometheus:
    def __init__(self, port: int) -> None:
        self._port = port

    def api(self, route: str, **query: str | float) -> Any:
        answer = json.loads(get(self._port, f"/api/v1/{route}", **query))
        assert answer["status"] == "success", answer
        return answer["data"]


@contextmanager
def prometheus(folder: Path, admin_port: int) -> Iterator[Prometheus]:
    job = {
        "job_name": "weirgate",
        "metrics_path": "/stats/prometheus",
        "static_configs": [{"targets": [f"127.0.0.1:{admin_port}"]}],
    }
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(MONITORING / "alerts.yaml")],
        "scrape_configs": [job],
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    with reserved_port() as port, (folder / "prometheus.log").open("wb") as log:
        command = [str(PROMETHEUS), f"--web.listen-address=127.0.0.1:{port}"]
        with subprocess.Popen(command, cwd=folder, stderr=log) as server:
            try:
                yield Prometheus(port)
            finally:
                server.kill()
