"""Requests that cannot start become jobs in a real SeaweedFS, and any Envoy runs them."""

import json
import os
import re
import time
from collections import defaultdict
from dataclasses import replace

import pytest
import yaml
from harness.apis import ALL_APIS, CALLER_KEY, STREAM_FORMATS, Request, chat, gemini
from harness.client import SERVED
from harness.etcd import start_cluster
from harness.fleet import briefly, in_fleet, start_fleet
from harness.mesh import EnvoyGateway, Istio
from harness.programs import ENVOY, ENVOY_OLDEST, MODULE, ROOT
from harness.replies import WORDS
from harness.scripts import Pause, before_output, fail, held, ok
from harness.served import Served
from harness.store import BUCKET, KEYS
from harness.traffic import traffic
from harness.waiting import wait_for

ENV = KEYS | {"POOL_KEY": "sk-pool"}
ASYNC = {"prefer": "respond-async, wait=0"}
NO_STORE = (503, "store_unavailable")
# SeaweedFS answers reads within seconds of a restart, but can hold writes for much longer.
RESTART_PATIENCE = 90


@pytest.fixture
def prefix(tmp_path):
    return tmp_path.name.replace("_", "-")


@pytest.fixture
def policy(store, prefix):
    def policy(pool=None, background=None, s3=None, **keys):
        defer = {"headers": ["x-test-label"]}
        s3 = {"url": store.url, "bucket": BUCKET, "prefix": prefix} | (s3 or {})
        return {
            "pools": {"main": {"max_active": 1, "credential": {"env": "POOL_KEY"}} | (pool or {})},
            "classes": {"interactive": {}, "background": {"defer": defer} | (background or {})},
            "store": {"s3": s3, "takeover_after": "6s"} | keys,
        }

    return policy


def start(lab, policy, env=ENV):
    gate = lab.start(yaml.safe_dump(policy), workers=2, env=env)
    wait_for(lambda: gate.metric("store_up"), 1, "the store's check", RESTART_PATIENCE)
    return gate


def fill(lab, gate):
    """Takes the pool's one slot, until the exchange that it returns is released."""
    lab.main.next(held())
    count = len(lab.main.seen)
    gate.send(chat("holder"))
    return lab.main.wait_for(count + 1)


def job(label, api=chat, **control):
    return api(label, class_="background", **control).with_headers(ASYNC)


def route(gate, url, method="GET", key=CALLER_KEY):
    return gate.call_and_close(
        Request(url, headers={"authorization": f"Bearer {key}"}, method=method)
    )


def ended(gate, url):
    wait_for(lambda: route(gate, url).json.get("ended_at") is not None, True, "the job's end")
    return route(gate, url).json


@pytest.mark.parametrize(
    ("envoy", "background"),
    [(ENVOY, {}), (ENVOY_OLDEST, {"retry": {}})],
    ids=["one-hop", "oldest-two-hops"],
)
def test_a_job_of_any_api_is_stored_without_its_key_and_runs_with_the_pools(
    lab, policy, store, prefix, background
):
    gate = start(lab, policy(background=background))
    holder = fill(lab, gate)
    impatient = chat("no header", class_="background", max_wait="0s")
    assert gate.call(impatient).outcome == (429, "queue_timeout")

    requests = {api.name: job(api.name, api) for api in ALL_APIS}
    requests |= {f"{api}-stream": job(f"{api}-stream", api, stream=True) for api in STREAM_FORMATS}
    in_query = job("query", gemini)
    requests["query"] = replace(in_query, path=f"{in_query.path}?key={CALLER_KEY}")
    requests["large"] = job("large").with_fields(user="x" * 3_000_000)
    replies = dict(zip(requests, gate.call_all(requests.values()), strict=True))
    for reply in replies.values():
        assert (reply.status, reply.actions, reply.json["status"]) == (202, {"deferred"}, "queued")
        assert reply.headers["location"] == reply.json["url"]
    stored = [store.read(name) for name in store.names(f"{prefix}/requests")]
    assert len(stored) == len(requests)
    assert not any(CALLER_KEY.encode() in text or b"sk-pool" in text for text in stored)

    holder.release()
    for label, reply in replies.items():
        done = ended(gate, reply.json["url"])
        (seen,) = lab.main.labelled(label)
        assert (done["status"], done["response"]["status"]) == ("done", 200), done
        sent = seen.sent.decode()
        assert done["response"]["body"] == (sent if seen.streamed else json.loads(sent))
        assert (seen.body, seen.path) == (
            requests[label].body,
            requests[label].path.split("?key")[0],
        )
        (header,) = [name for name, value in requests[label].headers.items() if CALLER_KEY in value]
        assert seen.headers[header].endswith("sk-pool")
    assert gate.metric("tokens_total", kind="output") > 0
    assert gate.workers_used() > 1


def test_only_its_caller_reads_or_cancels_a_job_on_any_envoy_until_it_is_removed(
    lab, policy, store, prefix
):
    one, other = (start(lab, policy(keep_results="3s")) for _ in range(2))
    holders = [fill(lab, gate) for gate in [one, other]]
    keyed = job("keyed").with_headers({"idempotency-key": "order-1"})
    replies = [call.result() for call in [gate.send(keyed) for gate in [one, other] * 4]]
    # SeaweedFS can make writers of one key wait for longer than the gate does. An SDK would retry.
    replies = [one.call(keyed) if reply.outcome == NO_STORE else reply for reply in replies]
    (url,) = {reply.headers["location"] for reply in replies}
    unwanted = one.call(job("unwanted")).headers["location"]

    missing = route(other, "/weirgate/v1/jobs/" + "0" * 32)
    for method in ["GET", "DELETE"]:
        stranger = route(other, url, method, key="sk-another")
        assert (stranger.status, stranger.body) == (404, missing.body)
    assert route(other, unwanted, "DELETE").json["status"] == "cancelled"
    for holder in holders:
        holder.release()
    assert WORDS[0] in json.dumps(ended(one, url)["response"]["body"])
    wait_for(lambda: store.names(f"{prefix}/states"), [], "the results' removal")
    assert route(one, url).status == 404
    assert lab.main.labels == ["holder", "holder", "keyed"]

    manual = set(re.findall(r"`weirgate_(\w+)`", (ROOT / "docs/defer.md").read_text()))
    assert manual and all(one.samples(name) + other.samples(name) for name in manual)


@pytest.mark.parametrize(
    ("s3", "env", "cause"),
    [
        ({}, {"AWS_SECRET_ACCESS_KEY": "mistyped"}, "403 SignatureDoesNotMatch"),
        ({"bucket": "mistyped"}, {}, "404 NoSuchBucket"),
    ],
    ids=["key", "bucket"],
)
def test_a_store_that_refuses_is_named_in_the_log_and_other_traffic_passes(
    lab, policy, s3, env, cause
):
    gate = lab.start(yaml.safe_dump(policy(s3=s3)), workers=2, env=ENV | env)
    assert gate.call(job("in time")).outcome == SERVED
    gate.wait_until_idle()
    fill(lab, gate)
    refusal = gate.call(job("late"))
    assert (refusal.outcome, refusal.retry_after > 0) == (NO_STORE, True)
    wait_for(lambda: cause in gate.log, True, "the cause in the log")
    assert (ENV | env)["AWS_SECRET_ACCESS_KEY"] not in gate.log


def test_a_fleet_drains_its_jobs_within_its_one_limit(lab, policy, tmp_path):
    (etcd,) = start_cluster(lab, tmp_path)
    written = in_fleet(yaml.safe_dump(policy(pool={"max_active": 2})), etcd.url, lease="30s")
    gates = start_fleet(lab, [written] * 3, env=ENV)
    for gate in gates:
        gate.wait_for("store_up", 1)
    lab.main.script = briefly
    holders = [fill(lab, gates[0]) for _ in range(2)]
    urls = [gates[n % 3].call_and_close(job(f"job{n}")).headers["location"] for n in range(9)]
    for holder in holders:
        holder.release()
    assert {ended(gates[1], url)["status"] for url in urls} == {"done"}
    assert (len(lab.main.seen), lab.main.peak) == (11, 2)


def test_a_reduced_reply_links_to_the_full_one(lab, policy):
    slowdown = {"first_output": "20ms", "sustain": "400ms", "min_samples": 4}
    written = policy(pool={"max_active": 16, "slowdown": slowdown})
    written["classes"]["interactive"] = {"reduce": {"max_output_tokens": 50}}
    gate = start(lab, written)
    lab.main.script = lambda seen: (before_output(Pause(0.1)) if seen.streamed else ok)(seen)
    request = chat("essay", full="later").with_fields(max_tokens=900)
    with traffic(gate, [chat("load", stream=True)] * 2):
        gate.wait_for("pool_stage", 3)
        concise = gate.call(request)
        assert (concise.outcome, concise.actions) == (SERVED, {"reduced", "deferred"})
    assert ended(gate, concise.headers["x-weirgate-full-job"])["status"] == "done"
    assert [seen.json["max_tokens"] for seen in lab.main.labelled("essay")] == [50, 900]


@pytest.mark.both_envoys
def test_a_running_job_outlives_a_reload(lab, policy, tmp_path, envoy):
    file, written = tmp_path / "policy.yaml", lab.policy(yaml.safe_dump(policy()))
    file.write_text(yaml.safe_dump(written))
    env = os.environ | ENV | {"ENVOY": str(envoy)}
    gate = Served(file, ["--module", str(MODULE)], tmp_path, env)
    lab.callback(gate.stop)
    gate.wait_until_ready()
    lab.callback(gate.check_health)
    holder = fill(lab, gate)
    url = gate.call(job("long")).headers["location"]
    lab.main.next(held())
    holder.release()
    running = lab.main.wait_for(2)

    written["pools"]["main"]["max_active"] = 5
    file.write_text(yaml.safe_dump(written))
    gate.wait_for("limit", 5)
    running.release()
    assert (ended(gate, url)["attempts"], lab.main.labels) == (1, ["holder", "long"])


@pytest.mark.parametrize("model", [Istio, EnvoyGateway])
def test_the_pieces_for_a_mesh_reach_the_store(lab, policy, tmp_path, model):
    mesh = model(tmp_path, lab.spare.port, ENV)
    mesh.add(lab.policy(yaml.safe_dump(policy())))
    gate = lab.start(
        "pools: {main: {max_active: 1}}", edit=mesh.install, env=mesh.env, new_process=True
    )
    holder = fill(lab, gate)
    url = gate.call(job("in a mesh")).headers["location"]
    holder.release()
    assert ended(gate, url)["status"] == "done"


class Ledger:
    """A provider that notes each job's runs, and any two that are under way at once."""

    def __init__(self):
        self.runs = defaultdict(list)
        self.overlaps = []
        self.job_takes = 1.0
        # The first job of each of these Envoys lasts until the test ends it.
        self.holds_for = set()
        self.held = {}

    def __call__(self, seen):
        if not seen.label.startswith("job"):
            return ok(seen)
        if any(not (run.sent or run.hung_up.is_set()) for run in self.runs[seen.label]):
            self.overlaps.append(seen.label)
        self.runs[seen.label].append(seen)
        envoy = seen.headers["authorization"].removeprefix("Bearer ")
        if envoy in self.holds_for and self.held.setdefault(envoy, seen) is seen:
            return held()(seen)
        return [Pause(self.job_takes), *ok(seen)]


@pytest.mark.timeout(420)
def test_500_jobs_drain_while_envoys_are_killed_and_the_store_restarts(lab, policy, store, prefix):
    breaker = {"cooldown": "2s", "ramp": "0s"}
    written = policy(pool={"max_active": 16, "breaker": breaker})
    # It may not wait at all, so each one that is served was on time.
    written["classes"]["interactive"] = {"max_wait": "0s", "reserve": "50%"}
    gates = {name: start(lab, written, ENV | {"POOL_KEY": name}) for name in ["a", "b", "c"]}
    survivor, urls = gates["c"], {}

    lab.main.script = fail(503)
    while waiting := [n for n in range(500) if n not in urls][:30]:
        # As an SDK would, it sends again what reached the provider and failed there.
        keyed = (job(f"job{n}").with_headers({"idempotency-key": str(n)}) for n in waiting)
        calls = [gate.send(it) for it, gate in zip(keyed, [*gates.values()] * 10, strict=False)]
        replies = zip(waiting, (call.result() for call in calls), strict=True)
        urls |= {n: reply.headers["location"] for n, reply in replies if reply.status == 202}
        for gate in gates.values():
            gate.hang_up_all()
    assert len(store.names(f"{prefix}/requests")) == 500

    lab.main.script = ledger = Ledger()
    recovered = time.monotonic()
    for gate in gates.values():
        with traffic(gate, [chat("probe")]):
            wait_for(lambda gate=gate: gate.metric("pool_stage"), 0, "the pool's recovery", 60)
    with traffic(survivor, [chat("interactive", stream=True)] * 4) as results:
        wait_for(lambda: len(ledger.runs) >= 30, True, "the drain's start", 60)
        ledger.holds_for = set(gates)
        wait_for(lambda: set(ledger.held), set(gates), "a long job on each Envoy", 60)
        gates["a"].kill()
        store.kill()
        left_at_restart = 500 - len(ledger.runs)
        assert route(survivor, urls[0]).outcome == NO_STORE
        store.start()
        lost = ledger.held["a"].label
        wait_for(lambda: len(ledger.runs[lost]), 2, "the takeover", RESTART_PATIENCE)
        gates["b"].kill()
        ledger.job_takes = 0.1
        gates["d"] = start(lab, written, ENV | {"POOL_KEY": "d"})
        lost = ledger.held["b"].label
        wait_for(lambda: len(ledger.runs[lost]), 2, "the second takeover", RESTART_PATIENCE)
        ledger.held["c"].release()
        wait_for(lambda: survivor.metric("jobs_waiting"), 0, "the drain", RESTART_PATIENCE)

    assert left_at_restart > 100
    assert store.names(f"{prefix}/requests") == []
    assert {route(gates["d"], url).json["status"] for url in urls.values()} == {"done"}
    assert (len(ledger.runs), ledger.overlaps) == (500, [])
    repeated = [run for runs in ledger.runs.values() for run in runs[:-1]]
    assert {run.headers["authorization"] for run in repeated} == {"Bearer a", "Bearer b"}
    assert {result.reply.outcome for result in results("interactive")} == {SERVED}
    print(
        f"drained in {time.monotonic() - recovered:.0f} s, {left_at_restart} left at the restart,",
        f"{len(repeated)} run again, {len(results('interactive'))} interactive calls served",
    )


def test_large_waiters_of_many_classes_and_pools_do_not_outgrow_a_workers_memory(lab, policy):
    classes = ["critical", "interactive", "background"]
    crowded = policy()
    crowded["pools"]["spare"] = dict(crowded["pools"]["main"])
    crowded["models"] = {"big": {"pool": "main"}, "small": {"pool": "spare"}}
    crowded["classes"] = {name: {"defer": {}, "max_wait": "15s"} for name in classes}
    crowded["tenants"] = {"*": {"classes": classes}}
    gate = lab.start(yaml.safe_dump(crowded), workers=1, env=ENV, new_process=True)
    wait_for(lambda: gate.metric("store_up"), 1, "the store's check", RESTART_PATIENCE)
    lab.main.script = lab.spare.script = held()
    for model in crowded["models"]:
        gate.send(chat(model=model))

    large = [
        chat(model=model, class_=name).with_headers({"prefer": "respond-async"})
        for name in classes
        for model in crowded["models"]
    ]
    large = [request.with_fields(user="x" * 4_000_000) for request in large]
    statuses = {reply.status for reply in gate.call_all(large * 50)}

    assert 202 in statuses
    assert statuses <= {202, 429, 503}
    gate.kill()


def test_a_job_runs_at_whichever_pool_of_its_model_comes_free(lab, policy):
    two = policy()
    two["pools"]["spare"] = dict(two["pools"]["main"])
    gate = start(lab, two | {"models": {"big": {"pools": ["main", "spare"]}}})
    lab.main.next(held()), lab.spare.next(held())
    gate.send(chat()), gate.send(chat())
    lab.main.wait_for(1), lab.spare.wait_for(1)
    url = gate.call(job("job")).json["url"]
    lab.spare.last.release()
    assert ended(gate, url)["status"] == "done"
    assert (lab.spare.last.label, lab.spare.last.headers["authorization"]) == (
        "job",
        "Bearer sk-pool",
    )


def test_the_stores_keys_follow_their_files(lab, policy, tmp_path):
    key_id, secret = KEYS.values()
    (tmp_path / "id").write_text(key_id)
    (tmp_path / "secret").write_text("an old one")
    files = {f"{part}_file": str(tmp_path / part) for part in ["id", "secret"]}
    gate = lab.start(yaml.safe_dump(policy(s3={"credential": files})), env={"POOL_KEY": "sk-pool"})
    wait_for(lambda: "SignatureDoesNotMatch" in gate.log, True, "the store's refusal")
    (tmp_path / "secret").write_text(secret)
    wait_for(lambda: gate.metric("store_up"), 1, "the store's check", RESTART_PATIENCE)
    holder = fill(lab, gate)
    accepted = gate.call(job("rotated"))
    holder.release()
    assert ended(gate, accepted.headers["location"])["status"] == "done"
