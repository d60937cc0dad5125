"""The manual's policies load, its links lead somewhere, and its commands run."""

import json
import os
import re
import shlex
import shutil
import subprocess
from hashlib import sha256

import pytest
import yaml
from harness.apis import CALLER_KEY, chat
from harness.config import listener, weirgate_filter
from harness.operators import ONCALL, lift, overrides, status, with_operators
from harness.programs import ENVOY, ETCD, PROMTOOL, ROOT, WEIRGATE
from harness.served import Served
from harness.waiting import wait_for

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = yaml.safe_load((ROOT / "envoy/policy.yaml").read_text())
# What installs or builds, or needs a registry or a stored job. test_package.py and test_defer.py
# do the last two.
LEFT_OUT = re.compile(
    r"export |rustup |(\w+=\S+ )?cargo |mkdir image |crane push |curl \S+/jobs/ID "
)
# What the pages tell a reader to export.
KEYS = dict.fromkeys(["KEY", "PROVIDER_KEY", "ANTHROPIC_KEY", "OPENAI_KEY"], "sk-old")
# Of the mock's answer, at the prices in budgets.md and deploy.md.
COST = (11 * 3 + 3 * 15) / 1e6
# A drill takes real time, and the simulator plays the same scenario at once.
SHELL = """
set -o pipefail
curl() { command curl --silent --show-error --fail --noproxy '*' "$@"; }
kubectl() { grep -c '^kind: '; }
etcd() { "$ETCD" "$@" --version; }
envoy() { "$ENVOY" --mode validate "$@"; }
weirgate() {
    case "$*" in
    status* | override*) "$WEIRGATE" "$@" --url "$GATE" ;;
    "drill --print"*) "$WEIRGATE" "$@" ;;
    drill*--envoys*) "$WEIRGATE" "$@" --help ;;
    drill*) "$WEIRGATE" "$@" --help && "$WEIRGATE" simulate "${@:2}" ;;
    *) "$WEIRGATE" "$@" ;;
    esac
}
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


def run(*command, **options):
    done = subprocess.run(command, check=False, capture_output=True, text=True, **options)
    # A drill or a simulation exits with 1 also for a verdict on the policy, which is no error.
    is_verdict = done.returncode == 1 and done.stdout and "error" not in done.stderr
    assert done.returncode == 0 or is_verdict, f"{command}\n{done.stderr}"


@pages_with("yaml")
def test_its_yaml_loads(page, tmp_path):
    file = tmp_path / "block.yaml"
    for text in blocks(page, "yaml"):
        block = yaml.safe_load(text)
        file.write_text(text)
        if "typed_config" in block:
            example = yaml.safe_load((ROOT / "envoy/envoy.yaml").read_text())
            assert block == weirgate_filter(listener(example))
        elif "scrape_configs" in block:
            shutil.copytree(ROOT / "monitoring", tmp_path / "monitoring")
            subprocess.run([PROMTOOL, "check", "config", file], check=True)
        elif "length" in block:
            run(WEIRGATE, "simulate", ROOT / "envoy/policy.yaml", file)
        else:
            checked = subprocess.run([WEIRGATE, "check", file], check=True, capture_output=True)
            assert checked.stderr == b"", "a policy to copy must give no warning"


def test_its_links_lead_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings}

    links = [
        (page, (page.parent / file).resolve() if file else page, anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []
    assert {target for page, target, _ in links if page == PAGES[0]} >= set(PAGES[1:])


def furnish(folder, page, lab):
    """The files that a reader would have by now. A block that starts with `# NAME` is that file."""
    named = {
        match[1]: yaml.safe_load(text)
        for text in blocks(page, "yaml")
        if (match := re.match(r"# (\S+)\n", text))
    }
    policy = named.get("policy.yaml", EXAMPLE) | yaml.safe_load(with_operators(""))
    if page.name == "keys.md":
        (key,) = policy["identity"]["tenant"]["api_keys"]["acme"]
        key["sha256"] = sha256(CALLER_KEY.encode()).hexdigest()
    for name, content in (named | {"policy.yaml": policy, "next.yaml": policy}).items():
        text = re.sub(r"https://api\.\w+\.com", lab.main.url, yaml.safe_dump(content))
        (folder / name).write_text(lab.localised(text))
    rows = "".join(f"{1_773_100_800 + 97 * n},{100 + n},{20 + n % 50}\n" for n in range(400))
    for name in ["chat.csv", "batch.csv"]:
        (folder / name).write_text("timestamp,input_tokens,output_tokens\n" + rows)
    (folder / "request.json").write_bytes(chat().body)


@pages_with("sh")
def test_its_commands_run(page, lab, tmp_path):
    gates = follow(page, lab, tmp_path)
    if check := OUTCOMES.get(page.name):
        check(gates, lab, tmp_path)


def spend_outlives_the_upgrade(gates, _lab, _folder):
    first, upgraded = gates
    assert first.exit_status() == 0
    assert status(upgraded)["budgets"][0]["remaining"] < 500 - 6 * COST + 1e-9


def the_month_is_reported(_gates, _lab, folder):
    assert "\nanonymous,big,3,0,0,33,0,0,9," in (folder / "month.csv").read_text()


def keys_are_revoked_and_rotated(gates, lab, _folder):
    (gate,) = gates
    assert gate.call(chat()).outcome == (403, "policy_denied")
    (revocation,) = overrides(gate)
    lift(gate, revocation)

    def key_sent():
        assert gate.call(chat()).status == 200
        return lab.main.last.headers["authorization"]

    wait_for(key_sent, "Bearer sk-new", "the pool's key")


OUTCOMES = {
    "deploy.md": spend_outlives_the_upgrade,
    "budgets.md": the_month_is_reported,
    "keys.md": keys_are_revoked_and_rotated,
}


def follow(page, lab, tmp_path):
    """Returns the gates that it has started."""
    furnish(tmp_path, page, lab)
    env = os.environ | {"ENVOY": str(ENVOY), "ETCD": str(ETCD), "WEIRGATE": str(WEIRGATE)}
    env |= KEYS | {"WEIRGATE_TOKEN": ONCALL, "NEW_KEY": "sk-new"}
    request = chat(model="claude-sonnet-4-5") if page.name == "fallback.md" else chat()
    gates = []
    usage = subprocess.check_output([ROOT / "build.sh", "help"], text=True)

    def serve(policy, *flags):
        gate = Served(tmp_path / policy, list(flags), tmp_path, env)
        lab.callback(gate.stop)
        gate.wait_until_ready()
        assert {reply.status for reply in gate.call_all([request] * 3)} == {200}
        gates.append(gate)
        gate.records(3 * sum(it.access_log == gate.access_log for it in gates))
        env["PID"] = str(gate.pid)
        shutil.copy(tmp_path / "serve.log", tmp_path / "envoy.log")
        env["GATE"] = gate.url

    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        words = shlex.split(line, comments=True)
        if words[0] == "./build.sh":
            assert re.search(rf"^  {words[1]} ", usage, re.MULTILINE), line
        elif words[0] == "kill":
            run("bash", "-c", line, env=env)
            gates[-1].exit_status()
        elif "serve" in words:
            serve(*words[words.index("serve") + 1 :])
        elif not LEFT_OUT.match(line):
            if "GATE" not in env and re.search(":10000|envoy.log", line):
                serve("policy.yaml")
            line = re.sub(r"(localhost|127\.0\.0\.1):10000", "$GATE", line)
            line = line.replace("/etc/envoy", str(tmp_path)).replace('"$ENVOY" ', "envoy ")
            run("bash", "-c", SHELL + line, cwd=tmp_path, env=env)
    return gates


def test_the_page_of_keys_has_every_key_of_the_schema():
    schema = json.loads(subprocess.check_output([WEIRGATE, "schema"]))
    maps = [schema, *schema["definitions"].values()]
    listed = re.findall(r"^- \[?`(\w+)`", (ROOT / "docs/policy.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(key for it in maps for key in it.get("properties", {}))


def test_its_json_is_json():
    texts = [text for page in PAGES for text in blocks(page, "json")]
    assert len([json.loads(text) for text in texts]) > 3
