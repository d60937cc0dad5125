"""`weirgate check` finds the traps in an envoy.yaml, and they bite as it says."""

import json
import re
import subprocess

import pytest
import yaml
from harness.apis import Request, chat
from harness.client import SERVED
from harness.config import as_struct, http_filters, listener, render, weirgate_filter
from harness.programs import MODULE, ROOT, WEIRGATE
from harness.scripts import Pause, fail, held, mid_stream

POLICY = """
    version: 1
    other_requests: pass
    pools:
      main: {url: "http://127.0.0.1:8000", max_active: 8, credential: {env: KEY}}
      spare: {url: "http://127.0.0.1:8001", max_active: 8}
    models: {big: {pool: main}, small: {pool: spare}}
"""
TWO_HOPS = (
    POLICY
    + """
    identity: {tenant: {mtls: subject}}
    classes: {interactive: {retry: {}}}
"""
)
MANAGER = "filter_chains[0].filters[0].typed_config."
PLUGIN = MANAGER + "http_filters[0].typed_config.config."
HOST = MANAGER + "route_config.virtual_hosts[0]."
ROUTE = HOST + "routes[0].route."
FIRST = "static_resources.listeners[0]."
CLUSTER = "static_resources.clusters[0]."
BREAKER = CLUSTER + "circuit_breakers.thresholds[0]."


def put(config, path, value):
    """`None` removes it."""
    *steps, last = (int(s) if s.isdigit() else s for s in re.findall(r"\w+", path))
    for step in steps:
        config = config[step]
    if value is None:
        del config[last]
    else:
        config[last] = value


@pytest.fixture
def check(tmp_path):
    def check(config):
        text = config if isinstance(config, bytes) else yaml.safe_dump(config).encode()
        (tmp_path / "envoy.yaml").write_bytes(text)
        done = subprocess.run(
            [WEIRGATE, "check", tmp_path / "envoy.yaml"],
            check=False,
            capture_output=True,
            text=True,
        )
        findings = done.stderr.splitlines()
        assert done.returncode == any(line.startswith("error: ") for line in findings)
        return findings

    return check


@pytest.fixture
def rendered(tmp_path):
    return lambda text: render(yaml.safe_load(text), MODULE, tmp_path, {})


def test_what_weirgate_ships_and_renders_is_clean(check, rendered):
    example = (ROOT / "envoy/envoy.yaml").read_bytes()
    assert check(example) == []
    assert check(b"\xef\xbb\xbf" + example.replace(b"\n", b"\r\n")) == []
    for policy in [POLICY, TWO_HOPS, POLICY + "    mode: observe", POLICY + "    name: red"]:
        assert [
            line for line in check(rendered(policy)) if ".configuration.value:" not in line
        ] == []


ONE_HOP_TRAPS = [
    (FIRST + PLUGIN + "allow_on_headers_stop_iteration", None, "error", "set it to true"),
    (FIRST + PLUGIN + "failure_policy", None, "warning", "FAIL_RELOAD"),
    (FIRST + PLUGIN + "root_id", "behind-front", "error", "forge"),
    (FIRST + PLUGIN + "vm_config.environment_variables.host_env_keys", [], "error", "pools.main"),
    (FIRST + PLUGIN + "configuration.value", "version: 1", "error", "not JSON"),
    (
        FIRST + ROUTE + "timeout",
        None,
        "warning",
        "other requests, such as uploads, are cut after 15s",
    ),
    (FIRST + ROUTE + "retry_policy", {"retry_on": "5xx"}, "warning", "remove it"),
    (FIRST + HOST + "retry_policy", {"retry_on": "reset"}, "warning", "remove it"),
    (FIRST + ROUTE + "cluster", "mian", "error", "no cluster `mian`"),
    (FIRST + ROUTE + "idle_timeout", "30s", "warning", "above 3600s"),
    (FIRST + MANAGER + "stream_idle_timeout", None, "warning", "5m (the default)"),
    (FIRST + "per_connection_buffer_limit_bytes", None, "warning", "1048576 bytes"),
    (
        FIRST + MANAGER + "http2_protocol_options.initial_stream_window_size",
        65536,
        "warning",
        "413",
    ),
    (FIRST + MANAGER + "route_config.request_headers_to_remove", None, "warning", "providers see"),
    (BREAKER + "max_requests", 4, "warning", "4 of the 8"),
    ("stats_config.stats_tags", None, "warning", "labels"),
]
FRONT_TRAPS = [
    (FIRST + ROUTE + "timeout", None, "error", "cuts every call"),
    (FIRST + ROUTE + "retry_policy.retry_on", "5xx,retriable-headers", "warning", "also repeats"),
    (FIRST + ROUTE + "retry_policy", None, "warning", "nothing is retried"),
    (FIRST + HOST + "include_request_attempt_count", None, "error", "set it to true"),
    (FIRST + HOST + "request_headers_to_add", [], "error", "x-weirgate-caller"),
    (FIRST + "per_connection_buffer_limit_bytes", None, "warning", "never retried"),
    (FIRST + HOST + "request_body_buffer_limit", 1000, "warning", "over 1000 bytes"),
    (BREAKER + "max_retries", None, "warning", "only 3"),
    ("static_resources.listeners[1]." + PLUGIN + "root_id", None, "warning", "nothing is retried"),
]


@pytest.mark.parametrize(
    ("policy", "path", "value", "level", "words"),
    [(POLICY, *trap) for trap in ONE_HOP_TRAPS] + [(TWO_HOPS, *trap) for trap in FRONT_TRAPS],
    ids=[path.rpartition(".")[2] for path, *_ in ONE_HOP_TRAPS + FRONT_TRAPS],
)
def test_each_trap_is_found_at_its_path(check, rendered, policy, path, value, level, words):
    config = rendered(policy)
    put(config, path, value)
    findings = check(config)
    assert findings
    assert all(line.startswith(f"{level}: {path}: ") for line in findings)
    assert words in findings[0]


def test_the_route_timeout_is_reported_only_where_it_bites(check, rendered):
    def findings(policy):
        config = rendered(policy.replace("pass", "deny"))
        put(config, FIRST + ROUTE + "timeout", None)
        return "".join(check(config))

    assert findings(POLICY) == ""
    assert "observed calls" in findings(POLICY + "    classes: {interactive: {mode: observe}}")


def test_a_routes_buffer_limit_neither_lowers_nor_always_raises_the_filters(check, rendered):
    config = rendered(POLICY)
    put(config, FIRST + HOST + "request_body_buffer_limit", 1000)
    assert check(config) == []
    put(config, FIRST + HOST + "request_body_buffer_limit", 50_000_000)
    put(config, FIRST + "per_connection_buffer_limit_bytes", None)
    assert "413 from Envoy 1.36" in check(config)[0]


def test_routes_must_follow_the_header_wherever_the_filter_runs(check, rendered):
    config = rendered(POLICY)
    hosts = listener(config)["filter_chains"][0]["filters"][0]["typed_config"]["route_config"]
    everything = {"match": {"prefix": "/"}, "route": {"cluster": "main", "timeout": "0s"}}
    shop = {"name": "shop", "domains": ["shop.test"], "routes": [everything]}
    hosts["virtual_hosts"].append(shop)
    (finding,) = check(config)
    assert "virtual_hosts[1].routes: none follows `x-weirgate-cluster: spare`" in finding

    shop["typed_per_filter_config"] = {
        http_filters(listener(config))[0]["name"]: {"disabled": True}
    }
    assert check(config) == []
    hosts["virtual_hosts"][0]["routes"].insert(0, everything)
    assert "virtual_hosts[0].routes: none follows" in check(config)[0]

    everything["route"] = {"cluster_header": "x-weirgate-cluster", "timeout": "0s"}
    assert check(config) == []
    config["static_resources"]["clusters"].pop()
    assert "cluster_header: there is no cluster `spare`" in check(config)[0]


def test_an_inline_policy_is_read_as_envoy_reads_it(check, rendered):
    config = rendered(POLICY)
    plugin = weirgate_filter(listener(config))["typed_config"]["config"]
    plugin["configuration"] = as_struct(yaml.safe_load(POLICY) | {"default_pool": "PLACE"})
    text = yaml.safe_dump(config).encode()
    assert check(text.replace(b"PLACE", b"main")) == []
    assert re.search(r"value: default_pool: .*`main`", check(text.replace(b"PLACE", b"mian"))[0])
    assert "quote it" in check(text.replace(b"PLACE", b"no"))[0]


def test_json_with_camel_case_keys_is_understood(check, rendered):
    config = rendered(POLICY)
    put(config, FIRST + PLUGIN + "allow_on_headers_stop_iteration", False)

    def camel(key):
        return re.sub(r"_(\w)", lambda found: found[1].upper(), key[0])

    (finding,) = check(re.sub(r'(?<!\\)"\w+":', camel, json.dumps(config)).encode())
    assert finding.startswith("error: staticResources.listeners[0].filterChains[0]")


def test_it_says_what_it_cannot_check(check, rendered):
    config = rendered(POLICY)
    put(config, FIRST + MANAGER + "route_config", None)
    put(config, FIRST + MANAGER + "rds", {"route_config_name": "routes"})
    assert "not checked" in check(config)[0]
    http_filters(listener(config)).pop(0)
    assert "no listener in static_resources has the Weirgate filter" in check(config)[0]


def with_traps(traps):
    return lambda config: [put(config, path, value) for path, value in traps.items()]


def test_the_route_timeout_spares_only_enforced_calls(lab):
    policy = (
        "{pools: {main: {max_active: 2}}, classes: {interactive: {}, background: {mode: observe}}}"
    )
    gate = lab.start(policy, edit=with_traps({FIRST + ROUTE + "timeout": "0.2s"}))
    lab.main.script = mid_stream(Pause(0.5))
    assert gate.call(chat(stream=True)).whole
    lab.main.script = held()
    assert gate.call(chat(class_="background")).status == 504
    assert gate.call(Request("/v1/models", method="GET")).status == 504


def test_buffers_retries_breakers_and_missing_clusters_bite(lab):
    traps = {
        FIRST + "per_connection_buffer_limit_bytes": None,
        FIRST + MANAGER + "http2_protocol_options": None,
        FIRST + MANAGER + "route_config.request_headers_to_remove": None,
        FIRST + ROUTE + "retry_policy": {"retry_on": "retriable-4xx", "num_retries": 2},
        FIRST + HOST + "routes[1].route": {"cluster_header": "x-weirgate-cluster"},
        "static_resources.clusters[1]": None,
        BREAKER + "max_requests": 1,
    }
    policy = """
        pools: {main: {max_active: 8}, spare: {max_active: 8}}
        models: {big: {pool: main}, small: {pool: spare}}
    """
    gate = lab.start(policy, edit=with_traps(traps))
    assert gate.call(chat().with_fields(user="x" * 1_100_000)).outcome == (413, None)
    assert gate.call(chat(model="small")).status == 503

    lab.main.script = fail(409)
    assert (gate.call(chat()).attempts, len(lab.main.seen)) == (1, 3)
    assert lab.main.last.headers["x-weirgate-cluster"] == "main"

    lab.main.script = held()
    first = gate.send(chat())
    lab.main.wait_for(4)
    assert gate.call(chat()).status == 503
    lab.main.release_all()
    assert first.result().outcome == SERVED


def test_without_the_flag_a_call_hangs_until_its_deadline_or_the_idle_timeout(lab):
    traps = {
        FIRST + PLUGIN + "allow_on_headers_stop_iteration": None,
        FIRST + MANAGER + "stream_idle_timeout": "1.5s",
    }
    gate = lab.start("pools: {main: {max_active: 2}}", edit=with_traps(traps))
    assert gate.call(chat(timeout="100ms")).outcome == (504, "deadline_exceeded")
    assert gate.call(chat()).body == b"stream timeout"
    assert lab.main.seen == []
