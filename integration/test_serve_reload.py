"""`weirgate serve` follows its policy's file."""

import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from threading import Event

import pytest
import yaml
from harness.apis import Request, chat
from harness.client import SERVED
from harness.mesh import write_as_kubelet
from harness.programs import MODULE
from harness.replies import WORDS
from harness.scripts import HOLD, Pause, at_first, fail, mid_stream
from harness.served import Served
from harness.waiting import wait_for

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


def test_a_change_that_needs_more_than_the_filter_is_refused_whole(lab, serve, file):
    gate = serve(capped(lab, 100))
    main = capped(lab, 100)["pools"]["main"]
    spare = main | {"url": lab.spare.url}
    for change, cause in [
        ({"pools": {"main": spare}}, "pools.main has a new `url`"),
        ({"pools": {"main": main, "b": spare}, "models": {"big": {"pool": "b"}}}, "pools.b"),
        ({"pools": {"main": main | {"credential": {"env": "KEY"}}}}, "pools.main.credential"),
        ({"classes": {"interactive": {"deadline": "2h"}}}, "`deadline`"),
        ({"classes": {"interactive": {"retry": {}}}}, "`retry`"),
        ({"max_body_bytes": "64MiB"}, "`max_body_bytes`"),
        ({"name": "other"}, "`name`"),
    ]:
        verdict = save(gate, file, capped(lab, 200) | change)
        assert "needs a restart" in verdict
        assert cause in verdict
    wait_for_cap(lab, gate, 100)
    assert lab.spare.seen == []


def test_what_was_there_at_the_start_may_go_and_come_back(lab, serve, file):
    full = lab.policy("""
        pools: {main: {max_active: 4}, spare: {max_active: 4, credential: {env: KEY}}}
        models: {big: {pool: main}, small: {pool: spare}}
        classes: {interactive: {retry: {}, deadline: 2h, max_output_tokens: 100}}
    """)
    gate = serve(full)
    assert save(gate, file, capped(lab, 200)).startswith("Reloaded")
    wait_for_cap(lab, gate, 200)
    assert "needs a restart" in save(
        gate, file, full | {"identity": {"tenant": {"mtls": "subject"}}}
    )

    assert save(gate, file, full).startswith("Reloaded")
    wait_for_cap(lab, gate, 100)
    lab.spare.script = at_first(1, fail(503))
    reply = gate.call(chat(model="small"))
    assert (reply.outcome, reply.attempts) == (SERVED, 2)
    assert lab.spare.last.headers["authorization"] == "Bearer sk-pool"
