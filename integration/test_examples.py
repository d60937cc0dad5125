"""The files in envoy/, which users copy."""

import pytest
import yaml
from harness.apis import chat, messages
from harness.client import SERVED
from harness.config import listener, prepare_for_tests, weirgate_filter
from harness.conversations import turn
from harness.programs import ROOT
from harness.scripts import held


@pytest.mark.both_envoys
def test_the_hand_written_envoy_yaml_runs_the_filter(lab):
    def use_the_example(config):
        config.clear()
        config |= yaml.safe_load((ROOT / "envoy/envoy.yaml").read_bytes())
        prepare_for_tests(config)
        vm = weirgate_filter(listener(config))["typed_config"]["config"]["vm_config"]
        vm["code"]["local"]["filename"] = str(ROOT / vm["code"]["local"]["filename"])
        (cluster,) = config["static_resources"]["clusters"]
        (server,) = cluster["load_assignment"]["endpoints"][0]["lb_endpoints"]
        server["endpoint"]["address"]["socket_address"]["port_value"] = lab.main.port

    gate = lab.start("pools: {main: {max_active: 1}}", edit=use_the_example, new_process=True)
    assert gate.call(chat()).actions == {"served"}
    assert "x-weirgate-cluster" not in lab.main.last.headers
    gate.wait_for("requests_total", 1, action="served", model="big")
    assert gate.records(1)[0]["action"] == "served"

    lab.main.script = held()
    assert gate.call(chat(timeout="300ms")).outcome == (504, "deadline_exceeded")


def test_the_example_policy_serves_and_classifies(lab):
    example = (ROOT / "envoy/policy.yaml").read_text()
    gate = lab.start(lab.localised(example))

    for request in [chat(tenant="oncall"), chat(), chat(app="nightly-etl"), chat(model="small")]:
        assert gate.call(request).outcome == SERVED
    classes = [seen.headers["x-weirgate-class"] for seen in lab.main.seen]
    assert (classes, len(lab.spare.seen)) == (["critical", "interactive", "background"], 1)


@pytest.mark.parametrize("agent", ["claude-cli/2.1.0", "codex_cli_rs/0.50.0", "GeminiCLI/0.9.0"])
def test_the_example_policy_passes_on_a_large_turn_of_an_agent_as_it_came(lab, agent):
    gate = lab.start(lab.localised((ROOT / "envoy/policy.yaml").read_text()))
    thinking = {"type": "enabled", "budget_tokens": 30_000}
    tools = [{"name": "run", "input_schema": {"type": "object"}}]
    request = turn(messages, "task", 3, system="Four tokens of rules. " * 40_000, stream=True)
    request = request.with_fields(max_tokens=64_000, thinking=thinking, tools=tools)

    reply = gate.call(request.with_headers({"user-agent": agent}))
    assert (reply.actions, reply.whole) == ({"served"}, True)
    assert lab.main.last.headers["x-weirgate-class"] == "agents"
    assert lab.main.last.body == request.body
