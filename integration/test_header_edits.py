"""A few headers are written anew as a whole, and many are edited one by one. Both come out alike."""

import json

import pytest
from harness import replies
from harness.apis import chat
from harness.scripts import document, play


@pytest.mark.both_envoys
@pytest.mark.parametrize("count", [0, 60])
@pytest.mark.parametrize("retry", ["", "retry: {max_attempts: 2}"])
def test_headers_that_the_gate_has_no_use_for_pass_as_they_came(lab, count, retry):
    gate = lab.start(
        f"{{pools: {{main: {{max_active: 2, credential: {{env: KEY}}}}}}, classes: {{only: {{{retry}}}}}}}",
        env={"KEY": "sk-pool"},
    )
    own = {"x-empty": "", "x-latin": "caf\xe9"} | {f"x-{at}": str(at) for at in range(count)}
    # Names differ in case so that one header comes twice.
    twice = {"x-twice": "1", "X-Twice": "2"}
    answer = json.dumps(replies.whole("chat", replies.Usage())).encode()
    lab.main.script = play(*document(200, answer, own | {"x-weirgate-action": "forged"}))

    keys = {"Authorization": "Bearer second-key"}
    reply = gate.call(chat().with_headers(own | twice | keys | {"x-weirgate-other": "1"}))
    sent = lab.main.last.headers
    assert own.items() <= sent.items()
    assert (sent["x-twice"], sent["authorization"]) == ("1,2", "Bearer sk-pool")
    assert "x-weirgate-other" not in sent
    assert own.items() <= reply.headers.items()
    assert (reply.status, reply.actions) == (200, {"served"})
