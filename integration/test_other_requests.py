"""Requests that are not inference calls."""

from harness.apis import CALLER_KEY, Request, chat, messages
from harness.client import SERVED
from harness.scripts import document, held, play

LIST_MODELS = Request("/v1/models", method="GET", headers={"x-weirgate-app": "notebook"})


def test_they_pass_without_a_slot_and_are_counted(lab):
    gate = lab.start("pools: {main: {max_active: 1}}")
    lab.main.next(held())
    lab.main.script = play(*document(200, b"{}"))
    gate.send(chat())
    lab.main.wait_for(1)

    assert gate.call(LIST_MODELS).outcome == SERVED
    assert "x-weirgate-app" not in lab.main.last.headers
    assert gate.call(Request("/v1/files", b"\xff not JSON")).outcome == SERVED
    assert lab.main.last.body == b"\xff not JSON"
    gate.wait_for("requests_total", 2, action="passed")


def test_they_can_be_denied(lab):
    gate = lab.start("{other_requests: deny, pools: {main: {max_active: 1}}}")
    assert gate.call(LIST_MODELS).outcome == (403, "policy_denied")
    assert gate.call(chat("inference")).outcome == SERVED
    assert lab.main.labels == ["inference"]
    gate.wait_for("requests_total", 1, action="refused", reason="policy_denied")


def test_counting_tokens_follows_the_model_and_takes_no_slot(lab):
    gate = lab.start("""
        pools: {main: {max_active: 1}, spare: {max_active: 1}}
        models: {big: {pool: main}, small: {pool: spare}}
        default_pool: main
    """)
    lab.spare.next(held())
    gate.send(messages(model="small"))
    lab.spare.wait_for(1)

    count = Request("/v1/messages/count_tokens", messages(model="small").body)
    assert gate.call(count).outcome == SERVED
    assert (lab.spare.last.path, lab.spare.last.body) == (count.path, count.body)


def test_an_inference_path_spelled_another_way_does_not_skip_the_queue(lab):
    gate = lab.start("{pools: {main: {max_active: 1}}, classes: {interactive: {max_queue: 0}}}")
    lab.main.next(held())
    gate.send(chat())
    lab.main.wait_for(1)

    for path in [
        "/v1/chat/completions?x=1",
        "/v1/chat/completions/",
        "/v1//chat//completions",
        "/v1/chat/x/../completions",
        "/v1/chat/%63ompletions",
        "/chat/completions",
    ]:
        assert gate.call(Request(path, chat().body)).outcome == (429, "queue_full"), path


def test_the_pools_credential_opens_the_rest_of_its_account_only_if_the_policy_says_pass(lab):
    pools = "pools: {main: {max_active: 1, credential: {env: MAIN_KEY}}}"
    lab.main.script = play(*document(200, b"{}"))
    for rule, key_for_files in [("", CALLER_KEY), ("other_requests: pass", "pool-key")]:
        gate = lab.start(f"{pools}\n{rule}", env={"MAIN_KEY": "pool-key"})
        for path, key in [("/v1/models", "pool-key"), ("/v1/files", key_for_files)]:
            gate.call(Request(path, method="GET", headers=chat.credential(CALLER_KEY)))
            assert lab.main.last.headers["authorization"] == f"Bearer {key}", (rule, path)
