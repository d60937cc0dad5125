"""Pools with short-lived credentials, from token servers on loopback."""

import json
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import yaml
from harness import programs
from harness.apis import CALLER_KEY, Request, azure_chat, chat, embeddings, gemini, messages
from harness.client import SERVED, Http2
from harness.clouds import Aws, Entra, Google
from harness.embedder import embed
from harness.lab import Lab
from harness.operators import Audit, lift, override, status, with_operators
from harness.scripts import document, fail, ok
from harness.served import Served, reload, save
from harness.store import BUCKET, KEYS
from harness.traffic import traffic
from harness.waiting import START_PATIENCE, wait_for

HOUR = 3600
UNAVAILABLE = (503, "route_unavailable")
ENVOYS = {"current": programs.ENVOY, "oldest": programs.ENVOY_OLDEST}
NAMES = ["aws", "entra", "google"]
CALLERS_OWN = {
    "authorization": f"AWS4-HMAC-SHA256 Credential={CALLER_KEY}/x, SignedHeaders=host, Signature=0",
    "x-api-key": CALLER_KEY,
    "api-key": CALLER_KEY,
    "x-goog-api-key": CALLER_KEY,
    "x-amz-security-token": CALLER_KEY,
    "x-amz-date": CALLER_KEY,
    "x-amz-content-sha256": CALLER_KEY,
}
CLASSES = """
    interactive: {retry: {budget: 100%}, max_output_tokens: 50}
    once: {priority: 2}
    merged: {priority: 3, max_wait: 20s, batch: {max_wait: 15s, max_inputs: 2}}
"""


@dataclass
class Clouds:
    aws: Aws
    entra: Entra
    google: Google
    # Its tokens reach the gate through `token_file`.
    file: Google
    token_file: Path

    @classmethod
    def on(cls, lab, folder, life):
        google, file = (Google(lab, life, folder / name) for name in ["account.json", "unused"])
        return cls(Aws(lab, life), Entra(lab, life), google, file, folder / "token")

    def __getitem__(self, name):
        return getattr(self, name)

    @property
    def env(self):
        return self.aws.env | self.entra.env

    def policy(self):
        """Each has a pool, and serves the models whose names start with its own."""
        return {
            "pools": {name: self[name].pool for name in NAMES},
            "models": {f"{name}*": {"pool": name} for name in NAMES},
            "classes": yaml.safe_load(CLASSES),
        }

    def start(self, lab, policy, env=None):
        text = with_operators(yaml.safe_dump(policy))
        return lab.start(text, env=self.env | (env or {}), new_process=True)

    def assert_no_secret_in(self, text):
        tokens = [token for name in NAMES for token in self[name].issued]
        secrets = ["client~secret", self.google.pem.split("\n")[2], *tokens]
        assert [secret for secret in secrets if secret in text] == []


@pytest.fixture(scope="module", params=ENVOYS)
def running(request, tmp_path_factory, store):
    folder = tmp_path_factory.mktemp("clouds")
    with Lab(folder, ENVOYS[request.param]) as lab:
        clouds = Clouds.on(lab, folder, life=8)
        policy = clouds.policy() | {"default_pool": "aws"}
        in_file = {"file": str(clouds.token_file), "header": "authorization"}
        policy["pools"]["file"] = clouds.file.pool | {"credential": in_file}
        policy["models"] |= {
            "file": {"pool": "file"},
            "claude": {"pool": "aws", "upstream_name": "us.anthropic.claude-v1:0"},
            "us.*": {"pool": "aws"},
            "arn:*": {"pool": "aws"},
        }
        keys = {"id_env": "STORE_ID", "secret_env": "STORE_SECRET"}
        s3 = {"url": store.url, "bucket": BUCKET, "prefix": request.param, "credential": keys}
        policy["store"] = {"s3": s3}
        policy["classes"]["later"] = {"priority": 4, "defer": {"headers": ["x-test-label"]}}
        for at, name in enumerate(NAMES):
            semantic = {"model": f"{name}-embedder", "timeout": "10s"}
            policy["classes"][name] = {"priority": 5 + at, "cache": {"semantic": semantic}}
        yield (
            clouds.start(lab, policy, dict(zip(keys.values(), KEYS.values(), strict=True))),
            clouds,
        )


def test_tokens_that_last_seconds_are_renewed_under_load_and_no_request_fails(running):
    gate, clouds = running
    names, written = [*NAMES, "file"], 0.0

    def keep_file_fresh():
        nonlocal written
        if time.monotonic() > written + 1:
            clouds.token_file.with_suffix(".new").write_text(clouds.file.issue())
            clouds.token_file.with_suffix(".new").rename(clouds.token_file)
            written = time.monotonic()

    def is_ready():
        keep_file_fresh()
        return all(gate.call(chat(model=name)).outcome == SERVED for name in names)

    def have_expired():
        keep_file_fresh()
        return [clouds[name].has_served_after(token) for name, token in first.items()]

    wait_for(is_ready, True, "the first tokens")
    first = {name: list(clouds[name].issued)[-1] for name in names}
    # With no retry, which would hide a failure.
    with traffic(gate, [chat("load", model=it, class_="once") for it in names * 2]) as results:
        wait_for(have_expired, [True] * 4, "requests after the first tokens' end")
    assert {result.reply.outcome for result in results("load")} == {SERVED}
    assert [clouds[name].rejected for name in names] == [[]] * 4
    assert gate.workers_used() > 1
    for name in NAMES:
        clouds[name].life = HOUR


def test_no_key_of_the_callers_travels_and_no_secret_shows(running):
    gate, clouds = running
    for name, api in [
        ("aws", messages),
        ("entra", azure_chat),
        ("entra", messages),
        ("google", gemini),
    ]:
        request = api(model=name).with_headers(CALLERS_OWN)
        joint = "&" if "?" in request.path else "?"
        path = f"{request.path}{joint}key={CALLER_KEY}&X-Amz-Signature={CALLER_KEY}"
        assert gate.call(replace(request, path=path)).outcome == SERVED
        seen = clouds[name].provider.last
        assert CALLER_KEY not in f"{seen.path} {seen.headers}"
    clouds.assert_no_secret_in(
        f"{gate.log} {gate.records()} {status(gate)} {gate._admin('/config_dump')}"
    )


def test_botocore_agrees_with_each_signature_after_every_edit(running):
    gate, clouds = running
    provider, body = clouds.aws.provider, chat(model="aws").body
    arn = "arn%3Aaws%3Abedrock%3Aus-east-1%3A123456789012%3Ainference-profile%2Fus.nova-v1%3A0"
    for path in [
        "/model/us.anthropic.claude-v1%3A0/converse",
        f"/model/{arn}/converse",
        "/model/us.anthropic.claude-v1:0/invoke?b=x%20y%2F&a=",
    ]:
        assert gate.call(Request(path, body, {"content-type": "application/json"})).status == 200
        assert provider.last.path == path

    odd = {"x-amzn-bedrock-trace": "ENABLED", "x-odd": "caf\xe9\t au  lait"}
    edited = replace(chat(model="claude"), path="/openai/v1/chat/completions").with_headers(odd)
    for request in [edited, edited.chunked(), edited.with_fields(user="x" * 3_000_000)]:
        assert gate.call(request, Http2).outcome == SERVED
        assert provider.last.json["model"] == "us.anthropic.claude-v1:0"
        assert provider.last.headers["x-amzn-bedrock-trace"] == "ENABLED"

    provider.next(fail(500))
    assert gate.call(chat("again", model="aws")).attempts == 2
    for attempt in provider.labelled("again"):
        clouds.aws.check(attempt)
    with pytest.raises(AssertionError, match="not botocore's"):
        clouds.aws.check(replace(provider.last, path="/another"))
    assert clouds.aws.rejected == []


def test_a_request_that_may_not_use_the_credential_is_not_sent(running):
    gate, clouds = running
    before = len(clouds.aws.provider.seen)
    reply = gate.call(Request("/v1/files", headers=CALLERS_OWN, method="GET"))
    assert reply.outcome == (403, "policy_denied")
    assert "other_requests: pass" in reply.json["error"]["message"]
    assert len(clouds.aws.provider.seen) == before


def test_the_filters_own_calls_have_the_credential(running):
    gate, clouds = running
    wait_for(lambda: gate.metric("store_up"), 1, "the store's check", START_PATIENCE)

    def serving(name):
        listing = document(200, json.dumps({"data": [{"id": f"{name}-listed"}]}).encode())
        scripts = {"/v1/models": lambda _: listing, "/v1/embeddings": embed}
        return lambda request: scripts.get(request.path.removeprefix("/openai"), ok)(request)

    for name in NAMES:
        clouds[name].script, provider = serving(name), clouds[name].provider
        merged = gate.call_all([embeddings(model=name, class_="merged")] * 2)
        assert [(it.status, "batched" in it.actions) for it in merged] == [(200, True)] * 2
        assert gate.call(chat(model=name, class_=name)).outcome == SERVED
        assert provider.seen[-2].json["model"] == f"{name}-embedder"

    listed = gate.call(Request("/v1/models", method="GET")).json["data"]
    assert [model["id"] for model in listed] == [
        "aws-listed",
        "claude",
        "entra-listed",
        "file",
        "google-listed",
    ]

    pause = override(gate, {"pause": "later"})
    jobs = [
        chat("job", model=name, class_="later").with_fields(user="x" * 2_000_000) for name in NAMES
    ]
    accepted = gate.call_all(job.with_headers({"prefer": "respond-async, wait=0"}) for job in jobs)
    assert [reply.status for reply in accepted] == [202] * 3
    lift(gate, pause)
    wait_for(lambda: [len(clouds[it].provider.labelled("job")) for it in NAMES], [1] * 3, "jobs")
    assert [clouds[name].rejected for name in NAMES] == [[], [], []]


@pytest.mark.both_envoys
def test_a_credential_that_cannot_be_had_is_the_pools_failure_with_its_cause(lab, tmp_path):
    causes = {
        "aws": "Envoy has found no AWS keys to sign with",
        "entra": "its token server answered 401 invalid_client (AADSTS7000215)",
        "google": "its token server answered 400 invalid_grant",
    }
    clouds = Clouds.on(lab, tmp_path, HOUR)
    policy = clouds.policy()
    policy["pools"]["spare"] = {"max_active": 4}
    for name in NAMES:
        clouds[name].is_refusing = True
        policy["models"][f"or-{name}"] = {"pools": [name, {"pool": "spare", "overflow": True}]}
    gate = clouds.start(lab, policy)

    def faults():
        return {pool["name"]: pool["fault"] for pool in status(gate)["pools"] if pool["fault"]}

    for name, cause in causes.items():
        assert gate.call(chat(model=f"or-{name}", workload=name)).outcome == SERVED
        refusal = gate.call(chat(model=name, class_="once").with_headers(CALLERS_OWN))
        assert refusal.outcome == UNAVAILABLE
        assert f"`{name}`: {cause}" in refusal.json["error"]["message"]
        for own_call in gate.call_all([embeddings(model=name, class_="merged")] * 2):
            assert (own_call.outcome, cause in own_call.body.decode()) == (UNAVAILABLE, True)
        gate.wait_for("attempts_total", 3, pool=name, outcome="failure")
        assert cause in faults()[name]
        assert clouds[name].provider.seen == []

    def recorded():
        return {
            it["workload"]: it["cause"].split(": ")[1] for it in gate.records() if it["workload"]
        }

    wait_for(recorded, {name: f"{cause}." for name, cause in causes.items()}, "the records")
    failed = Audit(gate, since_start=True).lines("credential_failed")
    assert {line["what"]["pool"]: line["why"] for line in failed} == causes

    for name in NAMES:
        clouds[name].is_refusing = False
    for name in NAMES:
        call = chat(model=name, class_="once")
        wait_for(lambda call=call: gate.call(call).outcome, SERVED, name, START_PATIENCE)
    assert faults() == {}
    clouds.assert_no_secret_in(f"{gate.log} {gate.records()}")


def test_serve_takes_them_up_and_drops_them_at_a_reload(lab, tmp_path, envoy):
    clouds = Clouds.on(lab, tmp_path, HOUR)
    policy = lab.policy(yaml.safe_dump(clouds.policy()))
    plain = policy | {"pools": {name: {"url": lab.main.url, "max_active": 4} for name in NAMES}}
    save(tmp_path, plain)
    env = os.environ | clouds.env | {"ENVOY": str(envoy)}
    gate = Served(tmp_path / "policy.yaml", ["--workers", "2"], tmp_path, env)
    lab.callback(gate.stop)
    gate.wait_until_ready()

    def outcomes():
        return [gate.call(chat(model=name, class_="once")).outcome for name in NAMES]

    assert reload(gate, tmp_path, policy).startswith("Reloaded")
    assert outcomes() == [SERVED] * 3
    assert [len(clouds[name].provider.seen) for name in NAMES] == [1] * 3

    # The same address, now with the caller's key.
    policy["pools"]["aws"].pop("credential")
    clouds.aws.provider.script = ok
    assert reload(gate, tmp_path, policy).startswith("Reloaded")
    assert outcomes() == [SERVED] * 3
    assert clouds.aws.provider.last.headers["authorization"] == f"Bearer {CALLER_KEY}"
    assert [len(clouds[name].issued) for name in ["entra", "google"]] == [1, 1]

    clouds.google.key_file.write_text('{"type": "authorized_user"}')
    assert "`type` is not `service_account`" in reload(gate, tmp_path, policy | {"mode": "observe"})
    assert outcomes() == [SERVED] * 3
