"""The audit lines that nobody asks for: stages, policies and scarcity, each written once."""

from datetime import UTC, datetime
from hashlib import sha256
from itertools import pairwise

import pytest
from harness.apis import chat
from harness.client import SERVED
from harness.config import as_json_string, as_struct
from harness.discovery import Ecds
from harness.operators import Audit, status, with_operators
from harness.scripts import fail, held, ok
from harness.waiting import wait_for

FIELDS = {"weirgate", "time", "policy", "event", "who", "what", "why", "until"}


def test_each_change_of_stage_is_one_line(lab):
    gate = lab.start("""
        name: edge
        pools: {main: {max_active: 8, breaker: {min_samples: 4, cooldown: 1s, ramp: 1s}}}
    """)
    audit = Audit(gate, since_start=True)
    lab.main.script = fail(500)
    gate.call_all([chat()] * 4)
    audit.wait_for("stage", 2)
    lab.main.script = ok
    wait_for(lambda: gate.call(chat()).stage, "normal", "the pool's recovery")

    lines = audit.wait_for("stage", 4)
    stages = ["normal", "open", "probing", "ramping", "normal"]
    steps = [{"pool": "main", "from": old, "to": new} for old, new in pairwise(stages)]
    assert [line["what"] for line in lines] == steps
    assert all(set(line) == FIELDS and line["why"] and line["policy"] == "edge" for line in lines)


@pytest.mark.both_envoys
def test_each_policy_is_one_line_with_its_hash_and_what_changed(lab, tmp_path):
    text = with_operators("pools: {main: {max_active: 2}}")
    discovery = Ecds(tmp_path)
    gate = lab.start(text, edit=discovery.install)
    audit = Audit(gate, since_start=True)

    def hashes():
        return {status(gate)["policy"]["hash"] for _ in range(8)}

    first = audit.wait_for("policy")[0]["what"]["hash"]
    assert hashes() == {first}

    policy = lab.policy(text)
    policy["pools"]["main"]["max_active"] = 3
    policy["operators"]["intern"]["token_sha256"] = secret = sha256(b"another").hexdigest()
    assert discovery.update(gate, as_json_string(policy))
    second = audit.wait_for("policy", 2)[1]["what"]
    assert second["hash"] != first
    assert [change["path"] for change in second["changes"]] == [
        "operators.intern.token_sha256",
        "pools.main.max_active",
    ]
    assert (second["changes"][1]["from"], second["changes"][1]["to"]) == (2, 3)
    assert secret not in gate.log
    wait_for(hashes, {second["hash"]}, "workers on the new policy")

    assert not discovery.update(gate, as_struct(policy | {"poolz": {}}))
    assert "poolz" in audit.wait_for("policy_rejected")[0]["why"]
    assert hashes() == {second["hash"]}

    assert discovery.update(gate, as_json_string(lab.policy(text)))
    assert audit.wait_for("policy", 3)[2]["what"]["hash"] == first
    wait_for(hashes, {first}, "workers on the first policy again")
    assert (len(audit.lines("policy")), len(audit.lines("policy_rejected"))) == (3, 1)


def test_a_spell_of_scarcity_has_a_start_an_end_and_its_impact(lab):
    gate = lab.start(
        with_operators(
            "pools: {main: {max_active: 2}}\n"
            "classes: {interactive: {max_wait: 20s}, background: {max_wait: 0s}}"
        )
    )
    audit = Audit(gate)
    began = datetime.now(UTC).replace(microsecond=0)
    lab.main.script = held()
    calls = [gate.send(chat()) for _ in range(2)]
    lab.main.wait_for(2)
    assert gate.metric("scarce") == 0

    calls += [gate.enqueue(chat()) for _ in range(3)]
    # A long wait is enough to start it.
    audit.wait_for("scarcity")
    gate.wait_for("scarce", 1, pool="main")
    assert status(gate)["pools"][0]["scarce_since"]
    assert {reply.status for reply in gate.call_all([chat(class_="background")] * 5)} == {429}
    lab.main.release_all()
    assert {call.result().outcome for call in calls} == {SERVED}

    spell = audit.wait_for("scarcity_ended")[0]["what"]
    nothing = {"refused": 0, "delayed": 0, "rerouted": 0, "reduced": 0}
    impact = {"interactive": nothing | {"delayed": 3}, "background": nothing | {"refused": 5}}
    assert (spell["pool"], spell["worst_stage"], spell["impact"]) == ("main", "normal", impact)
    start, end = (datetime.fromisoformat(spell[key]) for key in ["start", "end"])
    assert began <= start <= end <= datetime.now(UTC)
    assert status(gate)["scarcity"] == [spell]
    gate.wait_for("scarce", 0)
    assert gate.metric("scarcity_events_total", pool="main") == 1
    assert len(audit.lines("scarcity")) == len(audit.lines("scarcity_ended")) == 1
