"""`weirgate serve`, as a user runs it."""

import os
import signal
import socket
import subprocess
from contextlib import suppress

import pytest
import requests
import yaml
from harness.apis import chat
from harness.programs import WEIRGATE
from harness.waiting import PATIENCE, wait_for


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return a.getsockname()[1], b.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def session():
    with requests.Session() as session:
        session.trust_env = False
        yield session


@pytest.fixture
def serve(lab, tmp_path, envoy):
    def serve(text, port, admin_port, **env):
        (tmp_path / "my policy.yaml").write_text(yaml.safe_dump(lab.policy(text)))
        flags = ["--port", str(port), "--admin-port", str(admin_port), "--workers", "3"]
        process = subprocess.Popen(
            [WEIRGATE, "serve", "my policy.yaml", *flags],
            cwd=tmp_path,
            env=os.environ | {"ENVOY": str(envoy)} | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        lab.callback(stop, process)
        return process

    def stop(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()

    return serve


@pytest.mark.both_envoys
def test_it_serves_a_policy_on_loopback_with_a_key_from_the_environment(lab, serve, session):
    port, admin_port = free_ports()
    policy = "pools: {main: {max_active: 2, credential: {env: MAIN_KEY}}}"
    serve(policy, port, admin_port, MAIN_KEY="sk-main-secret")
    wait_for(lambda: is_listening(port), True, "the listener")

    reply = session.post(f"http://127.0.0.1:{port}{chat().path}", data=chat().body)
    assert (reply.status_code, reply.headers["x-weirgate-action"]) == (200, "served")
    assert lab.main.last.headers["authorization"] == "Bearer sk-main-secret"

    def admin(path):
        return session.get(f"http://127.0.0.1:{admin_port}/{path}")

    assert admin("server_info").json()["command_line_options"]["concurrency"] == 3
    assert f"::127.0.0.1:{port}" in admin("listeners").text
    assert 'weirgate_active{pool="main"}' in admin("stats/prometheus").text
    assert "sk-main-secret" not in admin("config_dump").text


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM], ids=lambda s: s.name)
def test_a_signal_stops_envoy_too(serve, ending):
    port, admin_port = free_ports()
    process = serve("pools: {main: {max_active: 2}}", port, admin_port)
    wait_for(lambda: is_listening(port), True, "the listener")

    process.send_signal(ending)
    process.wait(PATIENCE)
    wait_for(lambda: is_listening(port), False, "the listener")


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ("pools: {main: {max_actve: 2}}", "max_active"),
        ("pools: {main: {max_active: 2, credential: {env: UNSET_TEST_KEY}}}", "UNSET_TEST_KEY"),
    ],
    ids=["bad-policy", "missing-key"],
)
def test_it_exits_with_the_cause_if_it_cannot_serve(serve, policy, cause):
    process = serve(policy, *free_ports())
    output, _ = process.communicate(timeout=PATIENCE)
    assert process.returncode == 1
    assert cause in output


def test_it_names_a_port_that_is_taken(lab, serve):
    process = serve("pools: {main: {max_active: 2}}", lab.spare.port, free_ports()[0])
    output, _ = process.communicate(timeout=PATIENCE)
    assert process.returncode == 1
    assert str(lab.spare.port) in output
