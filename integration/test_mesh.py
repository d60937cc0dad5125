"""The pieces that `weirgate envoy --for` renders, in an Envoy with a mesh's defaults."""

import json
import subprocess

import pytest
import yaml
from harness import programs
from harness.apis import chat, embeddings
from harness.client import SERVED, Http1, Http2
from harness.clouds import Aws, Entra
from harness.embedder import embed
from harness.lab import Lab
from harness.mesh import (
    OTHER_HOST,
    SERVICE,
    EnvoyGateway,
    EnvoyGatewayV2,
    Istio,
    Listener,
    write_as_kubelet,
)
from harness.replies import WORDS
from harness.scripts import HOLD, Pause, at_first, document, fail, held, mid_stream, play
from harness.waiting import wait_for

PLACEHOLDER = "pools: {main: {max_active: 1}}"
# Longer than the mesh's own timeouts in these tests.
SILENCE = Pause(1.3)


def policy(lab, retries, cap=100):
    retry = {"retry": {}} if retries else {}
    return lab.policy(PLACEHOLDER) | {
        "other_requests": "pass",
        "identity": {"tenant": {"header": "x-weirgate-tenant"}},
        "pools": {
            "main": {"url": lab.main.url + "/api", "max_active": 2, "credential": {"env": "KEY"}},
            "service": {"cluster": SERVICE, "max_active": 2},
        },
        "models": {"big": {"pool": "main"}, "small": {"pool": "service"}},
        # No text may change the manifests' structure.
        "tenants": {'no: \u2028--- "x" #{{ y }} é': {}},
        "classes": {
            "interactive": {"max_wait": "20s", "max_output_tokens": cap, "stall_timeout": "20s"},
            "background": retry | {"batch": {"max_wait": "15s", "max_inputs": 2}},
        },
    }


def start(lab, mesh):
    return lab.start(PLACEHOLDER, edit=mesh.install, env=mesh.env, new_process=True)


KINDS = {
    "listener": (Listener, False),
    "listener-with-retries": (Listener, True),
    "istio": (Istio, True),
    "envoy-gateway": (EnvoyGateway, True),
}
ENVOYS = {"current": programs.ENVOY, "oldest": programs.ENVOY_OLDEST}

MESHES = [f"{kind} {age}" for kind in KINDS for age in ENVOYS]
# Each takes a new Envoy, and the listener with retries shows that the oldest takes these pieces.
MESHES.remove("listener oldest")


@pytest.fixture(scope="module", params=MESHES)
def running(request, tmp_path_factory):
    kind, age = request.param.split()
    (model, retries), folder = KINDS[kind], tmp_path_factory.mktemp("mesh")
    with Lab(folder, ENVOYS[age]) as lab:
        clouds = {"aws": Aws(lab, life=3600), "entra": Entra(lab, life=3600)}
        mesh = model(folder, lab.spare.port, {"KEY": "sk-pool"} | clouds["entra"].env)
        document = policy(lab, retries)
        document["pools"] |= {name: cloud.pool for name, cloud in clouds.items()}
        document["models"] |= {name: {"pool": name} for name in clouds}
        mesh.add(document)
        mesh.env |= clouds["aws"].env
        yield lab, start(lab, mesh), mesh, retries


@pytest.fixture
def shared(running):
    return running[:2]


def test_calls_reach_their_pools_and_are_recorded_and_counted(gate, main, spare):
    assert gate.call(chat(workload="first")).outcome == SERVED
    assert main.last.path == "/api/v1/chat/completions"
    assert main.last.headers["authorization"] == "Bearer sk-pool"
    assert gate.call(chat(model="small", workload="second", cluster="main")).outcome == SERVED
    assert spare.last.headers["authorization"] != "Bearer sk-pool"
    for seen in [main.last, spare.last]:
        assert not {"x-weirgate-cluster", "x-weirgate-request"} & seen.headers.keys()

    def recorded():
        return {r["workload"]: r["pool"] for r in gate.records() if r.get("workload")}

    wait_for(recorded, {"first": "main", "second": "service"}, "the records")
    assert gate.metric("requests_total", class_="interactive", model="small") == 1


def test_the_meshs_timeouts_cut_neither_a_waiter_nor_a_silent_stream(gate, main):
    main.next(mid_stream(SILENCE), mid_stream(SILENCE))
    calls = [gate.send(chat(stream=True)) for _ in range(3)]
    replies = [call.result() for call in calls]
    assert {(reply.outcome, reply.whole) for reply in replies} == {(SERVED, True)}
    assert main.peak == 2


def test_the_meshs_buffers_stop_neither_a_large_body_nor_a_large_reply(gate, main):
    answer = json.dumps({"choices": [{"message": {"content": "y" * 2_000_000}}]}).encode()
    main.script = play(*document(200, answer))
    for http in [Http1, Http2]:
        reply = gate.call(chat().with_fields(user="x" * 2_000_000), http)
        assert (reply.outcome, reply.body == answer) == (SERVED, True)


def test_only_the_filter_retries(running, gate, main):
    main.script = at_first(1, fail(503))
    assert gate.call(chat("plain")).status == 503
    assert main.labels == ["plain"]

    *_, retries = running
    reply = gate.call(chat("large", class_="background").with_fields(user="x" * 2_000_000))
    assert (reply.status, reply.attempts) == ((200, 2) if retries else (503, 1))
    assert "x-weirgate-again" not in reply.headers


def test_a_merged_call_goes_where_a_single_one_does(gate, main, spare):
    for provider, model in [(main, "big"), (spare, "small")]:
        provider.script = embed
        gate.call(embeddings(model=model))
        replies = gate.call_all([embeddings(model=model, class_="background")] * 2)
        assert [(reply.status, reply.actions) for reply in replies] == [(200, {"batched"})] * 2
        single, merged = (
            (seen.path, seen.headers["host"], seen.headers["authorization"])
            for seen in provider.seen
        )
        assert merged == single


def test_calls_get_a_clouds_signature_or_token(gate):
    assert [gate.call(chat(model=name)).outcome for name in ["aws", "entra"]] == [SERVED] * 2


def test_other_hosts_are_left_alone(gate, spare):
    request = chat(class_="no-such-class").with_headers({"host": OTHER_HOST})
    reply = gate.call(request)
    assert (reply.status, spare.last.body) == (200, request.body)
    assert "x-weirgate-action" not in reply.headers


def test_the_result_passes_check(running, tmp_path):
    (tmp_path / "envoy.yaml").write_text(yaml.safe_dump(running[2].config))
    command = [programs.WEIRGATE, "check", tmp_path / "envoy.yaml"]
    checked = subprocess.run(command, check=False, capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")


@pytest.mark.parametrize("model", [Istio, EnvoyGateway])
def test_new_manifests_change_the_policy_and_cut_no_stream(lab, tmp_path, model):
    mesh = model(tmp_path, lab.spare.port, {"KEY": "sk-pool"})
    mesh.add(policy(lab, retries=False))
    gate = start(lab, mesh)
    lab.main.next(mid_stream(HOLD))
    stream = gate.send(chat(stream=True))
    stream.read_until(WORDS[0])

    def cap():
        assert gate.call(chat()).outcome == SERVED
        return lab.main.last.json["max_tokens"]

    mesh.update(policy(lab, retries=True, cap=50))
    wait_for(lambda: {cap() for _ in range(8)}, {50}, "the cap")
    lab.main.next(fail(503))
    assert gate.call(chat(class_="background")).attempts == 2
    lab.main.release_all()
    assert stream.result().whole


@pytest.mark.parametrize("model", [Listener, Istio, EnvoyGatewayV2])
def test_a_key_follows_its_mounted_secret(lab, tmp_path, model):
    write_as_kubelet(tmp_path / "secret", {"key": b"sk-first\n"})
    mounted = policy(lab, retries=False)
    mounted["pools"]["main"]["credential"] = {"file": str(tmp_path / "secret/key")}
    mesh = model(tmp_path, lab.spare.port, {})
    mesh.add(mounted)
    gate = start(lab, mesh)

    def key_sent():
        assert gate.call(chat()).outcome == SERVED
        return lab.main.last.headers["authorization"]

    assert key_sent() == "Bearer sk-first"
    write_as_kubelet(tmp_path / "secret", {"key": b"sk-second"})
    wait_for(key_sent, "Bearer sk-second", "the key")


def test_two_policies_in_one_envoy_keep_their_state_keys_and_metrics_apart(lab, tmp_path):
    mesh = Listener(tmp_path, lab.spare.port, {"RED": "sk-red", "BLUE": "sk-blue"})
    for name, provider in [("red", lab.main), ("blue", lab.spare)]:
        pool = {"url": provider.url, "max_active": 1, "credential": {"env": name.upper()}}
        classes = {"interactive": {"max_queue": 0}}
        document = {"version": 1, "name": name, "pools": {"main": pool}, "classes": classes}
        mesh.add(document, host=f"{name}.test")
    gate = start(lab, mesh)
    red, blue = (chat().with_headers({"host": f"{name}.test"}) for name in ["red", "blue"])

    lab.main.script = held()
    gate.send(red)
    assert lab.main.wait_for(1).headers["authorization"] == "Bearer sk-red"
    assert gate.call(red).outcome == (429, "queue_full")
    assert [gate.call(blue).outcome for _ in range(4)] == [SERVED] * 4
    assert lab.spare.last.headers["authorization"] == "Bearer sk-blue"

    gate.wait_for("requests_total", 4, policy="blue")
    gate.wait_for("requests_total", 1, policy="red")
    gate.wait_for("active", 1, policy="red", pool="main")
    gate.wait_for("active", 0, policy="blue", pool="main")
    assert len(gate.records(5)) == 5
