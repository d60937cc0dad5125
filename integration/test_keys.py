"""Callers' keys and pools' keys: made, named, expired, revoked and rotated."""

import json
import os
import subprocess
from dataclasses import replace

import pytest
import yaml
from harness.apis import Request, chat
from harness.client import SERVED
from harness.etcd import Link, start_cluster
from harness.fleet import in_fleet, start_fleet
from harness.operators import ONCALL, Audit, operator_request, with_operators
from harness.programs import WEIRGATE
from harness.served import serve
from harness.waiting import wait_for

DENIED = (403, "policy_denied")


def new_key(*flags):
    """The key, and its entry for the policy as it is printed for a person."""
    printed = subprocess.check_output([WEIRGATE, "key", "new", *flags], text=True)
    _, key, _, entry = printed.split("\n\n")
    return key, yaml.safe_load(entry)["identity"]["tenant"]["api_keys"]


def sent_with(key, **control):
    return chat(**control).with_headers(chat.credential(key))


def test_a_key_is_made_named_in_records_and_revoked_for_good(lab, tmp_path):
    leaked, first = new_key("--tenant", "acme", "--name", "acme-ci")
    kept, second = new_key("--tenant", "acme", "--expires", "2999-01-01")
    old, third = new_key("--tenant", "acme", "--expires", "2026-01-01T10:00:00Z")
    policy = lab.policy(with_operators("pools: {main: {max_active: 4}}"))
    listed = {"acme": first["acme"] + second["acme"] + third["acme"]}
    policy["identity"] = {"tenant": {"api_keys": listed}}
    gate = serve(lab, tmp_path, policy)
    outcomes = [gate.call(sent_with(key)).outcome for key in [leaked, kept]]
    assert outcomes == [SERVED, SERVED]
    assert [it["key"] for it in gate.records(2)] == ["acme-ci", second["acme"][0]["name"]]
    assert "expired at 2026-01-01T10" in gate.call(sent_with(old)).json["error"]["message"]

    pasted = operator_request("POST", "overrides", {"revoke": kept, "reason": "a mistake"})
    assert gate.call(pasted).status == 400
    command = [WEIRGATE, "override", "revoke", "acme-ci", "--reason", "leaked", "--url", gate.url]
    subprocess.run(command, check=True, env=os.environ | {"WEIRGATE_TOKEN": ONCALL})
    assert {it.outcome for it in gate.call_all([sent_with(leaked)] * 8)} == {DENIED}
    gate.stop()
    assert all(key not in gate.log + gate.access_log.read_text() for key in [leaked, kept, old])

    gate = serve(lab, tmp_path, policy)
    assert gate.call(sent_with(leaked)).outcome == DENIED
    assert gate.call(sent_with(kept)).outcome == SERVED


def test_a_new_envoy_holds_its_callers_until_it_knows_which_keys_are_revoked(lab, tmp_path):
    leaked, first = new_key("--tenant", "acme", "--name", "acme-ci")
    kept, second = new_key("--tenant", "acme")
    identity = {"tenant": {"api_keys": {"acme": first["acme"] + second["acme"]}}}
    policy = with_operators(f"pools: {{main: {{max_active: 4}}}}\nidentity: {json.dumps(identity)}")
    (etcd,) = start_cluster(lab, tmp_path)
    (old,) = start_fleet(lab, [in_fleet(policy, etcd.url, lease="20s")])
    revoked = old.call(
        operator_request("POST", "overrides", {"revoke": "acme-ci", "reason": "leak"})
    )
    wait_for(lambda: len(etcd.records("weirgate/test/notices")), 1, f"the notice of {revoked.json}")

    link = Link(lab, int(etcd.url.rpartition(":")[2]))
    link.is_cut = True
    new = lab.start(in_fleet(policy, link.url, lease="20s"), workers=2)
    counting = replace(sent_with(leaked), path="/v1/messages/count_tokens")
    calls = [new.send(it) for it in [sent_with(leaked), counting, sent_with(kept)]]
    wait_for(lambda: new.envoy_total(r"\.downstream_rq_active$") >= 3, True, "held requests")
    link.is_cut = False
    assert [call.result().outcome for call in calls] == [DENIED, DENIED, SERVED]
    assert len(lab.main.seen) == 1


def test_a_tenant_uses_and_sees_only_its_models(lab):
    gate = lab.start("""
        identity: {tenant: {header: x-weirgate-tenant}}
        pools: {main: {max_active: 4}}
        models: {big: {}, small-1: {}, small-2: {}}
        tenants: {etl: {models: ["small-*"]}}
    """)
    assert gate.call(chat(tenant="etl")).outcome == DENIED
    assert gate.call(chat(tenant="etl", model="small-2")).outcome == SERVED
    assert gate.call(chat(tenant="web")).outcome == SERVED
    counted = replace(chat(tenant="etl"), path="/v1/messages/count_tokens")
    assert gate.call(counted).outcome == DENIED
    listing = gate.call(Request("/v1/models", headers={"x-weirgate-tenant": "etl"}, method="GET"))
    assert [model["id"] for model in listing.json["data"]] == ["small-1", "small-2"]


@pytest.mark.both_envoys
def test_a_pools_key_follows_its_file_and_nothing_goes_without_one(lab, tmp_path):
    file = tmp_path / 'a "key" é'
    gate = lab.start(f"""
        pools:
          main: {{max_active: 4, credential: {{file: {json.dumps(str(file))}}}}}
          spare: {{max_active: 4}}
        models: {{big: {{pool: main}}, both: {{pools: [main, {{pool: spare, overflow: true}}]}}}}
        classes: {{interactive: {{retry: {{}}}}}}
    """)
    audit = Audit(gate, since_start=True)
    refusal = gate.call(chat())
    assert refusal.outcome == (503, "route_unavailable")
    assert "cannot be read" in refusal.json["error"]["message"]
    assert gate.call(chat(model="both")).outcome == SERVED
    assert lab.main.seen == []

    def key_sent():
        is_served = gate.call(chat()).outcome == SERVED
        return is_served and lab.main.last.headers["authorization"]

    file.write_bytes(b"\xef\xbb\xbfsk-first\r\n")
    audit.wait_for("key_changed")
    assert key_sent() == "Bearer sk-first"
    file.write_text("")
    assert audit.wait_for("key_unreadable", 2)[-1]["why"] == "it is empty"
    assert key_sent() == "Bearer sk-first"
    file.write_text("sk-second")
    wait_for(key_sent, "Bearer sk-second", "the key")
    assert "sk-first" not in gate.log + gate._admin("/config_dump")
