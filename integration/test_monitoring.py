"""The dashboard and the alert rules, against a real Prometheus that has scraped a drill."""

import json
import math
import re
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException

import pytest
import yaml
from harness.apis import chat, embeddings
from harness.client import Request
from harness.conversations import turn
from harness.embedder import embed
from harness.installed import running
from harness.lab import Lab
from harness.operators import with_operators
from harness.ports import reserved_port
from harness.programs import PROMTOOL, ROOT, WEIRGATE
from harness.prometheus import MONITORING, Prometheus, get, prometheus
from harness.waiting import PATIENCE

POLICY = with_operators("""
version: 1
name: edge
identity: {tenant: {header: x-weirgate-tenant}}
pools: {main: {max_active: 8, breaker: {min_samples: 5, window: 2s, cooldown: 3s, ramp: 1s}}}
models: {"*": {price: {input: 3, output: 15}}}
classes: {critical: {}, interactive: {max_wait: 400ms, cache: {}}, background: {mode: observe}}
tenants: {oncall: {classes: [critical]}}
""")
# Envoy updates its histograms every 5 seconds, and a rate needs two readings.
SCENARIO = """
description: A short outage under load.
length: 20s
usual_load: 90%
faults: [{kind: cut, share: 20%}, {kind: error, status: 503, from: 8s, until: 12s}]
"""
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
QUERIES = {
    f"{panel['title']} {target['refId']}": target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", [])
}
# Envoy cannot give a filter's metric a help text, and its histograms hold only whole numbers,
# which is why times are in milliseconds.
UNAVOIDABLE = re.compile(
    r"\w+ no help text|\w+_ms metric names should not contain abbreviated units"
)


@dataclass
class Scraped:
    server: Prometheus
    span: dict
    last_page: str
    observed_page: str

    def values(self, query):
        series = self.server.api("query_range", query=query, step=1, **self.span)["result"]
        values = (float(value) for one in series for _, value in one["values"])
        return [value for value in values if math.isfinite(value)]

    def label_values(self, label):
        return self.server.api(f"label/{label}/values", **{"match[]": "weirgate_active"})


def observe(folder, admin_port, server):
    """The drill observes no class, embeds nothing and has one pool, so a gate follows it."""

    def on_that_port(config):
        config["admin"]["address"]["socket_address"]["port_value"] = admin_port

    with Lab(folder) as lab:
        policy = yaml.safe_load(POLICY)
        policy["classes"]["critical"]["batch"] = {"max_wait": "15s", "max_inputs": 2}
        policy["pools"]["spare"] = {"max_active": 8}
        policy["models"]["*"]["pools"] = ["main", "spare"]
        gate = lab.start(yaml.safe_dump(policy), edit=on_that_port, new_process=True)
        end = time.time() + PATIENCE
        while not server.api("query", query="rate(weirgate_observed_total[15s])")["result"]:
            assert time.time() < end, "Prometheus never saw an observed request"
            gate.call(Request(chat().path, chat().body, {"x-weirgate-class": "background"}))
            gate.call(turn(chat, "task", 0))
            time.sleep(0.2)
        lab.main.script = lab.spare.script = embed
        gate.call_all([embeddings(tenant="oncall")] * 2)
        # The span's last step must come after that.
        time.sleep(1)
        return get(admin_port, "/stats/prometheus", filter="^wasmcustom")


@pytest.fixture(scope="module")
def scraped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitoring")
    (folder / "policy.yaml").write_text(POLICY)
    (folder / "outage.yaml").write_text(SCENARIO)
    start, page = time.time(), ""
    with reserved_port() as port, prometheus(folder, port) as server:
        command = [WEIRGATE, "drill", "policy.yaml", "outage.yaml", "--admin-port", str(port)]
        with running(command, folder) as drill:
            while drill.poll() is None:
                # Envoy listens but does not answer while it compiles the module.
                with suppress(ConnectionError, TimeoutError, HTTPException):
                    page = get(port, "/stats/prometheus", filter="^wasmcustom")
                time.sleep(0.5)
        observed_page = observe(folder, port, server)
        yield Scraped(server, {"start": start, "end": time.time()}, page, observed_page)


def test_promtool_passes_the_alerts_and_each_has_a_test():
    for arguments in [["check", "rules", "alerts.yaml"], ["test", "rules", "alerts.test.yaml"]]:
        subprocess.run([PROMTOOL, *arguments], cwd=MONITORING, check=True)
    (group,) = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"]
    tests = yaml.safe_load((MONITORING / "alerts.test.yaml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    for fires in [True, False]:
        tested = {case["alertname"] for case in cases if ("exp_alerts" in case) == fires}
        assert tested == {rule["alert"] for rule in group["rules"] if "alert" in rule}


def test_promtool_passes_the_metrics(scraped):
    command = [PROMTOOL, "check", "metrics"]
    lint = subprocess.run(
        command, input=scraped.last_page, capture_output=True, text=True, check=False
    )
    assert "weirgate_duration_ms_bucket" in scraped.last_page
    # 3 means that it could read them all, and has remarks.
    assert lint.returncode == 3
    assert [line for line in lint.stderr.splitlines() if not UNAVOIDABLE.fullmatch(line)] == []


def test_the_manual_lists_the_metrics_that_are_scraped(scraped):
    manual = (ROOT / "docs/telemetry.md").read_text()
    listed = set(re.findall(r"`(weirgate_\w+)`", manual))
    pages = scraped.last_page + scraped.observed_page
    assert set(re.findall(r"^# TYPE (\w+)", pages, re.MULTILINE)) == listed


@pytest.mark.parametrize("name", QUERIES)
def test_a_dashboard_query_returns_data(scraped, name):
    (instance,), (policy,) = scraped.label_values("instance"), scraped.label_values("policy")
    query = QUERIES[name].replace("$__rate_interval", "15s")
    assert scraped.values(query.replace("$instance", ".*").replace("$policy", ".*"))
    assert scraped.values(query.replace("$instance", instance).replace("$policy", policy))
    assert not scraped.values(query.replace("$instance", ".*").replace("$policy", "another"))


def test_the_alerts_read_real_series_and_notice_the_outage(scraped):
    for name in set(re.findall(r"(?<!:)\bweirgate_\w+", (MONITORING / "alerts.yaml").read_text())):
        assert scraped.values(name), name
    (group,) = scraped.server.api("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    for alert in ["PoolDown", "PoolFailing", "InteractiveRefused", "LastingScarcity"]:
        assert scraped.values(f'ALERTS{{alertname="Weirgate{alert}"}}'), alert
