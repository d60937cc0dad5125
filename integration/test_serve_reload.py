"""`weirgate serve` follows its policy's file."""

import json
import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from hashlib import sha256
from http.client import HTTPConnection
from threading import Event

import pytest
import yaml
from harness.apis import Request, chat
from harness.client import SERVED
from harness.mesh import write_as_kubelet
from harness.operators import status, with_operators
from harness.programs import MODULE
from harness.replies import WORDS
from harness.scripts import HOLD, Pause, at_first, fail, mid_stream
from harness.served import Served
from harness.traffic import traffic
from harness.waiting import wait_for

UNREADABLE_STORE = {
    "s3": {"url": "http://127.0.0.1:1", "bucket": "jobs", "credential": {"id_env": "MISSING"}}
}
TOKEN = "an operator's token"
STATUS = Request("/weirgate/v1/status", headers={"authorization": f"Bearer {TOKEN}"}, method="GET")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "policies" / "policy.yaml"


@pytest.fixture
def serve(lab, file, tmp_path, envoy):
    def serve(policy):
        write_as_kubelet(file.parent, {file.name: yaml.safe_dump(policy).encode()})
        module = shutil.copy(MODULE, tmp_path)
        env = os.environ | {"ENVOY": str(envoy), "KEY": "sk-pool"}
        gate = Served(file, ["--module", module], tmp_path, env)
        lab.callback(gate.stop)
        gate.wait_until_ready()
        lab.callback(gate.check_health)
        # As a clean build would. No reload may depend on it.
        os.remove(module)
        return gate

    return serve


def in_place(file, text):
    with file.open("r+") as opened:
        opened.write(text.ljust(file.stat().st_size))


def by_rename(file, text):
    file.with_suffix(".new").write_text(text)
    file.with_suffix(".new").rename(file)


def by_swapped_link(file, text):
    write_as_kubelet(file.parent, {file.name: text.encode()})


def verdict_on(gate, change):
    earlier = len(gate.verdicts())
    change()
    wait_for(lambda: len(gate.verdicts()), earlier + 1, "verdicts on the file")
    return gate.verdicts()[-1]


def save(gate, file, policy, how=by_rename):
    return verdict_on(gate, lambda: how(file, yaml.safe_dump(policy)))


def capped(lab, tokens):
    return lab.policy(f"""
        pools: {{main: {{max_active: 4}}}}
        classes: {{interactive: {{max_output_tokens: {tokens}}}}}
    """)


def wait_for_cap(lab, gate, tokens):
    def cap():
        assert gate.call(chat()).outcome == SERVED
        return lab.main.last.json["max_tokens"]

    # Workers take the new policy a moment after Envoy has accepted it.
    wait_for(lambda: {cap() for _ in range(8)}, {tokens}, "the cap")


def audited(gate, event):
    events = map(json.loads, re.findall(r'(\{"weirgate":"audit".*)\n', gate.log))
    return [entry for entry in events if entry["event"] == event]


def test_fifty_reloads_under_load_cut_no_stream_exceed_no_limit_and_lose_no_spend(lab, serve, file):
    def version(number):
        return lab.policy(f"""
            spend:
            pools: {{main: {{max_active: 5}}}}
            models: {{big: {{price: {{input: 0, output: 1000000}}}}}}
            classes:
              interactive:
                max_wait: 60s
                max_output_tokens: {100 + number}
                budget: {{amount: {1000000 + number}, per: month}}
            operators: {{me: {{token_sha256: "{sha256(TOKEN.encode()).hexdigest()}"}}}}
        """)

    gate = serve(version(0))
    lab.main.script = mid_stream(HOLD)
    long_streams = [gate.send(chat("long", stream=True)) for _ in range(2)]
    for call in long_streams:
        call.read_until(WORDS[0])
    lab.main.script = mid_stream(Pause(0.1))
    done = Event()

    def keep_calling():
        replies = []
        while not done.is_set():
            call = gate.send(chat(stream=True))
            replies.append(call.result())
            call.close()
        return replies

    with ThreadPoolExecutor() as threads:
        callers = [threads.submit(keep_calling) for _ in range(6)]
        try:
            for number in range(1, 51):
                assert save(gate, file, version(number)).startswith("Reloaded")
                cap = 100 + number
                wait_for(lambda: lab.main.last.json["max_tokens"], cap, "the cap")
        finally:
            done.set()
    lab.main.release_all()
    replies = [reply for caller in callers for reply in caller.result()]
    replies += [call.result() for call in long_streams]

    assert {(reply.outcome, reply.whole) for reply in replies} == {(SERVED, True)}
    assert all(reply.body.endswith(b"data: [DONE]\n\n") for reply in replies)
    assert (lab.main.peak, len(lab.main.seen)) == (5, len(replies))
    assert sum(record["cost"] for record in gate.records(len(replies))) == 3 * len(replies)
    left = 1000050 - 3 * len(replies)
    wait_for(lambda: gate.call(STATUS).json["budgets"][0]["remaining"], left, "the budget")
    assert gate.workers_used() > 1


@pytest.mark.both_envoys
def test_it_follows_each_way_of_saving_and_shows_the_audit_line(lab, serve, file):
    gate = serve(capped(lab, 100))
    wait_for_cap(lab, gate, 100)
    for tokens, how in enumerate([by_swapped_link, in_place, by_rename], 101):
        assert save(gate, file, capped(lab, tokens), how) == f"Reloaded {file}"
        wait_for_cap(lab, gate, tokens)

    change = {"path": "classes.interactive.max_output_tokens", "from": 102, "to": 103}
    wait_for(lambda: audited(gate, "policy")[-1]["what"]["changes"], [change], "the audit")


def test_a_bad_file_is_rejected_with_its_cause_and_the_old_policy_keeps_serving(lab, serve, file):
    gate = serve(capped(lab, 100))
    typo = yaml.safe_dump(capped(lab, 200)).replace("max_active", "max_actve")
    for text, cause in [(typo, "did you mean `max_active`"), ("pools: {", "line 1"), ("", "empty")]:
        assert cause in verdict_on(gate, lambda text=text: by_rename(file, text))
        assert cause in audited(gate, "policy_rejected")[-1]["why"]
    assert "cannot read" in verdict_on(gate, file.unlink)
    wait_for_cap(lab, gate, 100)

    assert save(gate, file, capped(lab, 100)).endswith("already serving")
    assert save(gate, file, capped(lab, 200)).startswith("Reloaded")
    wait_for_cap(lab, gate, 200)


@pytest.mark.both_envoys
def test_any_change_is_taken_under_load_and_no_request_fails(lab, serve, file, tmp_path):
    policy, third, key = capped(lab, 100), lab.provider(), tmp_path / "key"
    policy["models"] = {"big": {"pools": ["main"]}}
    policy["classes"]["interactive"] |= {"deadline": "1m"}
    gate = serve(policy)
    lab.main.next(mid_stream(HOLD))
    long_stream = gate.send(chat("long", stream=True))
    long_stream.read_until(WORDS[0])
    for provider in [lab.main, lab.spare, third]:
        provider.script = mid_stream(Pause(0.05))

    def change(part, keys):
        part |= keys
        assert save(gate, file, policy).startswith("Reloaded")

    def keys_at(provider):
        return {seen.headers["authorization"] for seen in provider.seen}

    with traffic(gate, [chat("load", stream=True)] * 6) as results:
        key.write_text("sk-first")
        policy["models"]["big"]["pools"].append("added")
        added = {"url": lab.spare.url, "max_active": 4, "credential": {"file": str(key)}}
        change(policy["pools"], {"added": added})
        lab.spare.wait_for(3)
        key.write_text("sk-second")
        wait_for(lambda: keys_at(lab.spare), {"Bearer sk-first", "Bearer sk-second"}, "keys")

        change(added, {"url": third.url, "credential": {"env": "KEY"}})
        third.wait_for(3)
        change(policy["classes"]["interactive"], {"deadline": "2h"})
        change(policy, {"max_body_bytes": "64MiB"})
        change(policy["classes"]["interactive"], {"retry": {}})
        change(policy["classes"]["interactive"], {"max_output_tokens": 200})
        change(policy, {"name": "renamed"})
        third.wait_for(len(third.seen) + 3)

    assert {(it.reply.outcome, it.reply.whole) for it in results("load")} == {(SERVED, True)}
    assert (keys_at(third), len(keys_at(lab.spare))) == ({"Bearer sk-pool"}, 2)
    lab.main.release_all()
    assert long_stream.result().body.endswith(b"data: [DONE]\n\n")
    lab.main.script = third.script = at_first(1, fail(503))
    assert gate.call(chat("flaky").with_fields(user="x" * (50 << 20))).attempts == 2
    assert "sk-first" not in gate.log


def test_a_connection_from_before_the_front_hop_gets_later_policies_too(lab, serve, file):
    gate = serve(capped(lab, 100))
    with closing(HTTPConnection("127.0.0.1", gate.port)) as old:

        def cap():
            old.request("POST", chat().path, chat().body)
            assert old.getresponse().read()
            return lab.main.last.json["max_tokens"]

        assert cap() == 100
        for tokens in [200, 300]:
            retried = {"interactive": {"retry": {}, "max_output_tokens": tokens}}
            assert save(gate, file, capped(lab, 0) | {"classes": retried}).startswith("Reloaded")
        wait_for_cap(lab, gate, 300)
        assert cap() == 300


def test_while_its_file_is_rejected_the_status_and_a_metric_say_so(lab, serve, file):
    policy = capped(lab, 100) | yaml.safe_load(with_operators(""))
    gate = serve(policy)
    assert "MISSING" in save(gate, file, policy | {"store": UNREADABLE_STORE})
    assert "MISSING" in status(gate)["policy"]["rejected"]
    gate.wait_for("policy_rejected", 1)
    assert "MISSING" in verdict_on(gate, lambda: gate.signal(signal.SIGHUP))
    forged = Request(
        "/weirgate/v1/serve/drain", headers={"authorization": "Bearer x"}, method="GET"
    )
    assert gate.call(forged).status == 404

    assert save(gate, file, policy).endswith("already serving")
    assert status(gate)["policy"]["rejected"] is None
    gate.wait_for("policy_rejected", 0)


def test_what_was_there_at_the_start_may_go_and_come_back(lab, serve, file):
    full = lab.policy("""
        pools: {main: {max_active: 4}, spare: {max_active: 4, credential: {env: KEY}}}
        models: {big: {pool: main}, small: {pool: spare}}
        classes: {interactive: {retry: {}, deadline: 2h, max_output_tokens: 100}}
    """)
    gate = serve(full)
    assert save(gate, file, capped(lab, 200)).startswith("Reloaded")
    wait_for_cap(lab, gate, 200)

    assert save(gate, file, full).startswith("Reloaded")
    wait_for_cap(lab, gate, 100)
    lab.spare.script = at_first(1, fail(503))
    reply = gate.call(chat(model="small"))
    assert (reply.outcome, reply.attempts) == (SERVED, 2)
    assert lab.spare.last.headers["authorization"] == "Bearer sk-pool"
