"""A fleet keeps its limits and budgets while Envoys and etcd fail."""

import ssl
from contextlib import ExitStack

import pytest
import trustme
from harness.apis import chat
from harness.client import SERVED
from harness.etcd import Link, encoded, start_cluster
from harness.fleet import briefly, filled, in_fleet, pressure, start_fleet, wait_until_filled
from harness.operators import Audit, override, overrides, status, with_operators
from harness.replies import Usage
from harness.scripts import answer
from harness.waiting import wait_for

POLICY = with_operators("""
pools: {main: {max_active: 12}}
classes: {interactive: {max_wait: 2s}, background: {}}
""")
BUDGETED = with_operators("""
pools: {main: {max_active: 12}}
models: {big: {price: {input: 0, output: 1000}}}
classes: {interactive: {max_wait: 2s, budget: {amount: 10, per: month}}}
""")
# It costs a tenth.
PAID = chat().with_fields(max_tokens=100)
EXHAUSTED = (429, "budget_exhausted")


def overload(gates):
    return pressure([(gate, chat(str(at)), 14) for at, gate in enumerate(gates)])


def leader_last(gates):
    members = status(gates[0])["fleet"]["members"]
    leader = next(member["id"] for member in members if member["state"] == "leader")
    return sorted(gates, key=lambda gate: status(gate)["fleet"]["member"] == leader)


def wait_for_shares(gates, slots):
    """Holds no request meanwhile: its caller could give up, and the provider would still count it."""
    wait_for(lambda: sum(gate.metric("limit") for gate in gates), slots, "the others' shares")


def test_the_limit_holds_while_the_leader_is_frozen_and_then_killed(lab, tmp_path):
    (etcd,) = start_cluster(lab, tmp_path)
    gates = leader_last(start_fleet(lab, [in_fleet(POLICY, etcd.url)] * 3))
    lab.main.script = briefly
    with overload(gates):
        lab.main.wait_for(40)
        with ExitStack() as freeze:
            # What it had admitted but not yet sent would go out when it thaws, beyond the limit.
            with filled(lab.main, 12):
                freeze.enter_context(gates[2].frozen())
            # One slot is kept for its floor.
            wait_for_shares(gates[:2], 11)
            wait_until_filled(lab.main, 11)
        wait_until_filled(lab.main, 12)
        gates[2].wait_for("fleet_connected", 1)
        wait_for(lambda: gates[2].metric("limit") > 1, True, "its share")

        *others, leader = leader_last(gates)
        leader.kill()
        wait_for_shares(others, 11)
        wait_until_filled(lab.main, 11)
    assert lab.main.peak == 12


def test_an_envoy_that_is_cut_off_serves_at_its_floor_and_rejoins(lab, tmp_path):
    (etcd,) = start_cluster(lab, tmp_path)
    link = Link(lab, etcd.port)
    cut, *others = start_fleet(lab, [in_fleet(POLICY, it.url) for it in [link, etcd, etcd]])
    audit, lab.main.script = Audit(cut), briefly
    with overload([cut, *others]):
        lab.main.wait_for(40)
        link.is_cut = True
        (lost,) = audit.wait_for("fleet_lost")
        assert "weirgate-etcd-1: 504" in lost["why"]
        cut.wait_for("fleet_connected", 0)
        cut.wait_for("limit", 1)
        wait_for_shares(others, 11)
        wait_until_filled(lab.main, 1, "0")
        assert status(cut)["fleet"] | {"member": ""} == {
            "name": "test",
            "member": "",
            "connected": False,
            "members": None,
        }
        assert "lost" in [member["state"] for member in status(others[0])["fleet"]["members"]]
        missed = override(others[0], {"pause": "background"})

        link.is_cut = False
        audit.wait_for("fleet_joined")
        wait_for(lambda: cut.metric("limit") >= 3, True, "its share")
        wait_for(lambda: overrides(cut), [missed], "overrides")
    assert lab.main.peak == 12


def test_the_fleet_outlasts_a_restart_of_etcd(lab, tmp_path):
    (etcd,) = start_cluster(lab, tmp_path)
    gates = start_fleet(lab, [in_fleet(POLICY, etcd.url)] * 3)
    lab.main.script = briefly
    with overload(gates):
        lab.main.wait_for(40)
        etcd.kill()
        for gate in gates:
            gate.wait_for("fleet_connected", 0)
        lab.main.wait_for(len(lab.main.seen) + 12)
        etcd.start()
        wait_until_filled(lab.main, 12)
    assert lab.main.peak == 12


def test_the_fleet_outlasts_the_leader_of_a_three_member_etcd(lab, tmp_path):
    cluster = start_cluster(lab, tmp_path, size=3)
    gates = start_fleet(lab, [in_fleet(POLICY, [member.url for member in cluster])] * 3)
    lab.main.script = briefly
    with overload(gates):
        lab.main.wait_for(40)
        next(member for member in cluster if member.is_leader()).kill()
    # Only a working etcd can move the shares.
    with pressure([(gates[0], chat("alone"), 16)]):
        wait_until_filled(lab.main, 12, "alone")
    assert lab.main.peak == 12


def test_an_envoy_that_starts_without_etcd_serves_at_its_floor(lab, tmp_path):
    (etcd,) = start_cluster(lab, tmp_path)
    etcd.kill()
    gate = lab.start(in_fleet(POLICY, etcd.url, floor="50%"))
    gate.wait_for("limit", 6)
    assert gate.call(chat()).outcome == SERVED
    assert Audit(gate, since_start=True).wait_for("fleet_lost")[0]["what"]["name"] == "test"
    etcd.start()
    gate.wait_for("fleet_connected", 1)


def test_a_budget_is_never_overspent_and_stays_spent_after_a_restart(lab, tmp_path):
    (etcd,) = start_cluster(lab, tmp_path)
    policies = [in_fleet(BUDGETED, etcd.url, lease="3s")] * 3
    lab.main.script = answer(Usage(input=10, output=100))
    gates = start_fleet(lab, policies)
    with pressure([(gate, PAID, 2) for gate in gates]):
        lab.main.wait_for(30)
        for gate in gates:
            gate.kill()

    gates = start_fleet(lab, policies)
    with pressure([(gate, PAID, 4) for gate in gates]) as outcomes:
        wait_for(lambda: outcomes[EXHAUSTED] > 50, True, "refusals")
    # The crash may lose the float of 2%, and what six callers had asked for, twice over.
    spent = len(lab.main.seen)
    assert 100 - 2 - 12 <= spent <= 100

    for gate in gates:
        gate.kill()
    for gate in start_fleet(lab, policies):
        wait_for(lambda gate=gate: gate.call(PAID).outcome, EXHAUSTED, "a refusal")
        assert status(gate)["budgets"][0]["remaining"] < 0.1
    assert len(lab.main.seen) == spent


def test_a_budget_that_is_cut_off_spends_only_its_float(lab, tmp_path):
    (etcd,) = start_cluster(lab, tmp_path)
    (gate,) = start_fleet(lab, [in_fleet(BUDGETED, etcd.url, lease="3s", budget_float="5%")])
    lab.main.script = answer(Usage(input=10, output=100))
    assert {gate.call(PAID).outcome for _ in range(10)} == {SERVED}

    def at_hand():
        (member,) = status(gate)["fleet"]["members"]
        (line,) = (it for it in member["shares"] if it["of"] == "budget")
        (report,) = etcd.records("weirgate/test/reports").values()
        spent = max(it["used"] for it in report["record"]["lines"])
        return round(line["share"] / spent, 2)

    wait_for(at_hand, 0.5, "the float beside what is spent")
    etcd.kill()
    gate.wait_for("fleet_connected", 0)
    outcomes = [gate.call(PAID).outcome for _ in range(6)]
    assert outcomes == [SERVED] * 5 + [(503, "store_unavailable")]


def test_records_of_a_later_format_are_not_misread(lab, tmp_path):
    (etcd,) = start_cluster(lab, tmp_path)
    later = {"format": 2, "record": {}}
    etcd.put("weirgate/test/grants/00000000000000ff", later)
    gate = lab.start(in_fleet(POLICY, etcd.url, lease="3s"))
    (lost,) = Audit(gate, since_start=True).wait_for("fleet_lost")
    assert "has format 2, and this release reads 1" in lost["why"]
    assert gate.call(chat()).outcome == SERVED
    assert etcd.records("weirgate/test/grants") == {"00000000000000ff": later}


@pytest.mark.both_envoys
def test_etcd_with_tls_a_client_certificate_and_a_password(lab, tmp_path):
    authority, files = (
        trustme.CA(),
        {name: str(tmp_path / f"{name}.pem") for name in ["ca", "cert", "key"]},
    )
    authority.cert_pem.write_to_path(files["ca"])
    # etcd's gateway calls etcd with the server's certificate, so one serves both ends.
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(files["cert"])
    certificate.private_key_pem.write_to_path(files["key"])
    tls = ssl.create_default_context(cafile=files["ca"])
    certificate.configure_cert(tls)
    flags = ["--cert-file", files["cert"], "--key-file", files["key"], "--bcrypt-cost", "4"]
    flags += ["--client-cert-auth", "--trusted-ca-file", files["ca"]]
    (etcd,) = start_cluster(lab, tmp_path, flags=flags, tls=tls)

    password = "the-etcd-password"
    span = {
        "permType": "READWRITE",
        "key": encoded("weirgate/test/"),
        "range_end": encoded("weirgate/test0"),
    }
    for name in ["root", "weirgate"]:
        etcd.post("auth/user/add", {"name": name, "password": password})
        etcd.post("auth/role/add", {"name": name})
        etcd.post("auth/role/grant", {"name": name, "perm": span})
        etcd.post("auth/user/grant", {"user": name, "role": name})
    login = {"user": "weirgate", "password": {"env": "ETCD_PASSWORD"}, "tls": files}
    policy = in_fleet(POLICY, etcd.url, etcd=login)
    (early,) = start_fleet(lab, [policy], env={"ETCD_PASSWORD": password})
    etcd.post("auth/enable", {})

    (late,) = start_fleet(lab, [policy], env={"ETCD_PASSWORD": password})
    for gate in [early, late]:
        gate.wait_for("fleet_members", 2)
        assert gate.call(chat()).outcome == SERVED
    wrong = lab.start(policy, env={"ETCD_PASSWORD": "a-wrong-password"})
    (lost,) = Audit(wrong, since_start=True).wait_for("fleet_lost")
    assert "invalid user ID or password" in lost["why"]
    assert "-password" not in early.log + late.log + wrong.log
