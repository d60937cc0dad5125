"""`weirgate schema` agrees with `weirgate check`."""

import json
import re
import subprocess

import pytest
import yaml
from harness.programs import ROOT, WEIRGATE
from jsonschema import Draft7Validator

SMALLEST = {"version": 1, "pools": {"main": {"max_active": 1}}}


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(subprocess.check_output([WEIRGATE, "schema"]))
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def test_it_accepts_the_example_and_every_policy_in_the_manual(validator):
    pages = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    blocks = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", pages, re.DOTALL))
    keys = validator.schema["properties"].keys()
    policies = [SMALLEST | block for block in blocks if block and block.keys() & keys - {"name"}]
    assert {"operators", "escalations", "tenants"} <= {key for it in policies for key in it}
    for policy in [yaml.safe_load((ROOT / "envoy/policy.yaml").read_text()), *policies]:
        validator.validate(policy)


@pytest.mark.parametrize(
    ("text", "good", "typo"),
    [
        ("%s: interactive", "default_class", "default_clas"),
        ("pools: {main: {%s: 1}}", "max_active", "max_actve"),
        ("pools: {main: {max_active: %s}}", '"16"', "0"),
        ("pools: {main: {max_active: 1, url: '%s'}}", "https://a.test/v1", "a.test/v1"),
        ("pools: {main: {max_active: 1, credential: %s}}", "{env: KEY}", "sk-key"),
        ("models: {big: {supports: %s}}", "tools", "[tool]"),
        ("models: {big: %s}", "null", "main"),
        ("classes: {interactive: {max_wait: %s}}", "1m 30s", "5"),
        ("classes: {interactive: {max_wait: %s}}", "0", "soon"),
        ("classes: {interactive: {reserve: %s}}", "7.5%", "7"),
        ("max_body_bytes: %s", "1 MiB", "big"),
        ("mode: %s", "observe", "watch"),
        ("escalations: [{when: {pool: main, queued: 1}, %s: background}]", "pause", "pasue"),
        (
            "escalations: [{when: {pool: main, queued: 1}, pause: background, %s: x}]",
            "reason",
            "why",
        ),
        ("escalations: [{when: {pool: main, %s: reduce}, pause: background}]", "stage", "stag"),
    ],
)
def test_it_and_check_reject_the_same_typos(validator, tmp_path, text, good, typo):
    for word in [good, typo]:
        policy = SMALLEST | yaml.safe_load(text % word)
        (tmp_path / "policy.json").write_text(json.dumps(policy))
        checked = subprocess.run(
            [WEIRGATE, "check", tmp_path / "policy.json"], check=False, capture_output=True
        )
        assert (validator.is_valid(policy), checked.returncode == 0) == (word == good,) * 2
