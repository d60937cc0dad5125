"""A running Envoy with the filter: sends it requests, and reads its metrics and log."""

import json
import re
import signal
import socket
import ssl
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import yaml
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from harness.apis import CALLER_KEY, PROMPT, Request
from harness.client import Call, Http1, Reply
from harness.config import Config, publish
from harness.replies import NO_TOKENS, Usage
from harness.waiting import PATIENCE, START_PATIENCE, wait_for

# The filter refreshes its gauges every 100 ms.
_GAUGE_LAG = 0.15
# Enough of the log for a backtrace.
_LAST_WORDS = 12_000
_PANIC = re.compile(r"panicked|Function: \w+ failed|Caught Segmentation|assert failure")


class EnvoyExited(Exception):
    """Envoy refused its configuration. The message is its log."""


class Gate:
    port: int
    _admin_port: int
    _is_killed = False
    # How many calls had been sent when the gauge of waiters was last known to be right.
    _counted_calls = 0

    def __init__(
        self,
        config: Config,
        envoy: Path,
        workers: int,
        folder: Path,
        env: dict[str, str],
        flags: tuple[str, ...] = (),
    ) -> None:
        self.expects_panic = False
        # Connections stay open until the end, so that Envoy deals the next to another worker.
        self._calls: list[Call] = []
        self._log = folder / "envoy.log"
        self.access_log = folder / "access.log"
        self._admin_address = folder / "admin-address"
        (folder / "envoy.yaml").write_text(yaml.safe_dump(config))
        command = [str(envoy), "--config-path", str(folder / "envoy.yaml")]
        command += ["--concurrency", str(workers), "--disable-hot-restart"]
        command += ["--admin-address-path", str(self._admin_address)]
        command += ["--file-flush-interval-msec", "50", *flags]
        # Or a cluster that signs for AWS would ask the machine's metadata address for keys.
        env = env | {"AWS_EC2_METADATA_DISABLED": "true"}
        with self._log.open("ab") as log, self.access_log.open("ab") as records:
            self._process = subprocess.Popen(command, stdout=records, stderr=log, env=env)

    def wait_until_ready(self) -> None:
        self._wait_for_workers()
        listeners = json.loads(self._admin("/listeners", format="json"))["listener_statuses"]
        front = next(it for it in listeners if "socket_address" in it["local_address"])
        self.port = front["local_address"]["socket_address"]["port_value"]

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def records(self, count: int | None = None) -> list[Config]:
        """The decision records in the access log: so far, or once there are exactly `count`."""
        if count is not None:
            wait_for(lambda: self.access_log.read_text().count("\n"), count, "decision records")
        return [json.loads(line) for line in self.access_log.read_text().split("\n")[:-1][:count]]

    def connect(self) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def send(
        self, request: Request, http: type[Call] = Http1, tls: ssl.SSLContext | None = None
    ) -> Call:
        """Returns once the request is sent. Read the reply from the call."""
        connection = self.connect()
        if tls:
            connection = tls.wrap_socket(connection, server_hostname="localhost")
        self._calls.append(call := http(connection, request))
        return call

    def call(
        self, request: Request, http: type[Call] = Http1, tls: ssl.SSLContext | None = None
    ) -> Reply:
        return self.send(request, http, tls).result()

    def call_and_close(self, request: Request) -> Reply:
        """Unlike `call`, it leaves no connection open, so it suits threads and long runs."""
        with closing(Http1(self.connect(), request)) as call:
            return call.result()

    def call_all(self, requests: Iterable[Request], http: type[Call] = Http1) -> list[Reply]:
        """Sends them all before it reads any reply."""
        calls = [self.send(request, http) for request in requests]
        return [call.result() for call in calls]

    def enqueue(self, request: Request, http: type[Call] = Http1) -> Call:
        """Returns once the request is waiting, which fixes its place in the order of arrival."""
        if len(self._calls) != self._counted_calls:
            # The gauge may still show a call that waited for a moment, as for a grant.
            time.sleep(_GAUGE_LAG)
        waiting = self.metric("queued")
        call = self.send(request, http)
        self.wait_for("queued", waiting + 1)
        self._counted_calls = len(self._calls)
        return call

    def samples(self, name: str) -> list[Sample]:
        text = self._admin("/stats/prometheus", filter="weirgate")
        # Parsing is slow, and a gate with many pools has many lines.
        lines = (line for line in text.split("\n") if line.startswith(f"weirgate_{name}"))
        families = text_string_to_metric_families("\n".join(lines))
        return [s for family in families for s in family.samples if s.name == f"weirgate_{name}"]

    def metric(self, name: str, **labels: str) -> float:
        """The sum of `weirgate_NAME` over the series that have these labels."""
        wanted = {label.rstrip("_"): value for label, value in labels.items()}
        return sum(s.value for s in self.samples(name) if wanted.items() <= s.labels.items())

    def tokens(self, name: str, **labels: str) -> Usage:
        """A token metric, by kind."""
        counts = asdict(NO_TOKENS)
        for sample in self.samples(name):
            if labels.items() <= sample.labels.items():
                counts[sample.labels["kind"]] += int(sample.value)
        return Usage(**counts)

    def wait_for(self, name: str, value: float, **labels: str) -> None:
        wait_for(lambda: self.metric(name, **labels), value, f"weirgate_{name}{labels or ''}")

    def wait_until_idle(self) -> None:
        # A gauge at 0 may be older than the last request.
        time.sleep(_GAUGE_LAG)
        self.wait_for("active", 0)
        self.wait_for("queued", 0)

    def envoy_stats(self, pattern: str) -> dict[str, int]:
        stats = json.loads(self._admin("/stats", format="json", filter=pattern))["stats"]
        return {stat["name"]: stat["value"] for stat in stats if "value" in stat}

    def envoy_total(self, pattern: str) -> int:
        return sum(self.envoy_stats(pattern).values())

    def offer(self, file: Path, resources: list[Config], stats: str) -> bool:
        """Returns whether Envoy accepted them. `stats` matches the prefix of the discovery's."""

        def count(verdict: str) -> int:
            return self.envoy_total(rf"^{stats}\.update_({verdict})$")

        accepted, judged = count("success"), count("success|rejected")
        publish(file, resources)
        # An update may bring a module to compile.
        wait_for(lambda: count("success|rejected"), judged + 1, "judged updates", START_PATIENCE)
        return count("success") > accepted

    def heap_bytes(self) -> int:
        return int(json.loads(self._admin("/memory"))["allocated"])

    def resident_bytes(self) -> int:
        """Unlike the heap, it includes the memory of the filter's VMs."""
        kib = subprocess.check_output(["ps", "-o", "rss=", "-p", str(self._process.pid)])
        return int(kib) * 1024

    def workers_used(self) -> int:
        connections = self.envoy_stats(r"^listener\..*\.worker_\d+\.downstream_cx_total$")
        return sum(count > 0 for count in connections.values())

    def hang_up_all(self) -> None:
        while self._calls:
            self._calls.pop().close()

    def check_health(self) -> None:
        """What must hold after any test: no crash, no secret in the log, nothing left held."""
        self.hang_up_all()
        status = None if self._is_killed else self._process.poll()
        assert status is None, f"Envoy has exited with {status}:\n{self.log[-_LAST_WORDS:]}"
        assert bool(_PANIC.search(self.log)) == self.expects_panic, "see Envoy's log for a panic"
        if not self._is_killed:
            self.wait_until_idle()
        logs = self.log + self.access_log.read_text()
        assert PROMPT not in logs
        assert CALLER_KEY not in logs

    def kill(self) -> None:
        """Ends Envoy in the middle of a test, with no warning."""
        self._is_killed = True
        self._process.kill()
        self._process.wait()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def stop(self) -> None:
        self.hang_up_all()
        self._process.kill()
        self._process.wait()

    def _wait_for_workers(self) -> None:
        wait_for(self._workers_started, True, "Envoy's start", START_PATIENCE)

    def _workers_started(self) -> bool:
        if self._process.poll() is not None:
            raise EnvoyExited(self.log)
        if not (self._admin_address.exists() and (address := self._admin_address.read_text())):
            return False
        self._admin_port = int(address.rpartition(":")[2])
        try:
            started = self.envoy_stats(r"^listener_manager\.workers_started$")
        except (ConnectionError, TimeoutError):
            return False
        return any(started.values())

    def _admin(self, path: str, method: str = "GET", **query: str) -> str:
        with closing(HTTPConnection("127.0.0.1", self._admin_port, timeout=PATIENCE)) as admin:
            admin.request(method, f"{path}?{urlencode(query)}")
            return admin.getresponse().read().decode()
