"""Callers that use every feature, some of whom hang up."""

import re
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from random import Random

from harness.apis import STREAM_FORMATS, STREAMING_APIS, Request, chat, embeddings, responses
from harness.client import SERVED, Http1, Http2, Reply
from harness.conversations import turn
from harness.gate import Gate

from soak.keys import LEAKED, SMALL_TENANTS, sent_by
from soak.notes import Notes

DENIED = (403, "policy_denied")
# How the clouds' answer begins, up to the first cut in a stream.
_CLOUDS_ANSWER = b"Nothing t"


class Caller:
    def __init__(self, gate: Gate, notes: Notes, seed: int, stop: threading.Event) -> None:
        self._gate, self._notes, self._random, self._stop = gate, notes, Random(seed), stop
        self._tenant, self._streams = "paying", False

    def crowd_one_pool(self) -> None:
        self._repeat(self._plain, self._plain, self._rough, self._faq, self._embed, self._job)

    def use_many_pools(self) -> None:
        clouds = [self._ask_a_cloud] * 6
        self._repeat(*clouds, self._converse, self._chain, self._rough_elsewhere, self._leaked)

    def _repeat(self, *errands: Callable[[], None]) -> None:
        while not self._stop.wait(self._random.expovariate(10)):
            self._tenant = self._random.choice(["paying", self._random.choice(SMALL_TENANTS)])
            self._streams = self._random.random() < 0.6
            self._random.choice(errands)()

    def _plain(self) -> None:
        api = self._random.choice(STREAMING_APIS)
        class_ = self._random.choice(["critical", "interactive", "interactive"])
        key = {"idempotency-key": str(self._random.randrange(3000))}
        self._call(api(stream=self._streams, class_=class_).with_headers(key))

    def _rough(self) -> None:
        api = self._random.choice(STREAMING_APIS)
        class_ = self._random.choice(["critical", "interactive", "spot", "spot"])
        self._call_or_hang_up(api(model="rough", stream=self._streams, class_=class_, timeout="1s"))

    def _faq(self) -> None:
        text = f"Question {self._random.randrange(6)}{self._random.choice(['', '.'])}"
        request = chat(stream=self._streams, workload="faq")
        self._call(request.with_fields(messages=[{"role": "user", "content": text}]), "paying")

    def _embed(self) -> None:
        self._call(embeddings(model="embedder", class_="background"), "paying")

    def _job(self) -> None:
        api = self._random.choice(STREAMING_APIS)
        request = api(stream=self._streams, class_="background", max_wait="20ms")
        self._call(request.with_headers({"prefer": "respond-async"}))

    def _ask_a_cloud(self) -> None:
        api = self._random.choice(STREAM_FORMATS)
        model = self._random.choice(["claude-sonnet-4-5", "gemini-3.5-flash", "gpt-5.6"])
        request = api(model=model, stream=self._streams, class_="agents")
        reply = self._call(request.with_headers({"anthropic-version": "2023-06-01"}))
        if reply.outcome == SERVED and reply.whole:
            assert _CLOUDS_ANSWER in reply.body, reply
            if {"rerouted", "translated"} <= reply.actions:
                self._notes.add(f"translated fallback, {'streamed' if self._streams else 'plain'}")

    def _converse(self) -> None:
        api, name = self._random.choice(STREAM_FORMATS), f"task{self._random.getrandbits(64)}"
        for number in range(self._random.randint(2, 5)):
            self._call(
                turn(api, name, number, model="agent", stream=self._streams, class_="agents")
            )

    def _chain(self) -> None:
        request = responses(model="agent", stream=self._streams, class_="agents")
        reply = self._call(request)
        if not (reply.whole and (found := re.search(rb"resp_\w+", reply.body))):
            return
        made = found[0].decode()
        if self._call(request.with_fields(previous_response_id=made)).outcome == SERVED:
            self._notes.add("response continued")
        read = replace(request, method="GET", path=f"/v1/responses/{made}", body=b"")
        if (reply := self._send(read, self._tenant)).status == 200:
            assert reply.json["id"] == made
            self._notes.add("response read")
        assert reply.status not in {403, 404}, reply

    def _rough_elsewhere(self) -> None:
        api, name = self._random.choice(STREAM_FORMATS), f"task{self._random.getrandbits(64)}"
        model = self._random.choice(["agent-rough", "claude-rough"])
        terms = {"class_": self._random.choice(["agents", "spot"]), "timeout": "1s"}
        request = turn(api, name, 1, model=model, stream=self._streams, **terms)
        self._call_or_hang_up(request.with_headers({"anthropic-version": "2023-06-01"}))

    def _leaked(self) -> None:
        reply = self._call(self._random.choice(STREAMING_APIS)(stream=self._streams), LEAKED)
        assert reply.outcome == DENIED, reply
        self._notes.add("revoked key")

    def _call_or_hang_up(self, request: Request) -> None:
        if self._random.random() < 0.5:
            self._call(request)
            return
        http = self._random.choice([Http1, Http2])
        with closing(http(self._gate.connect(), sent_by(self._tenant, request))) as call:
            self._stop.wait(self._random.expovariate(20))
            call.hang_up()
        self._notes.add("hung up")

    def _call(self, request: Request, tenant: str | None = None) -> Reply:
        reply = self._send(request, tenant or self._tenant)
        self._notes.add(*(reply.actions if reply.whole else ["cut"]))
        self._notes.add(*filter(None, [reply.outcome[1]]))
        return reply

    def _send(self, request: Request, tenant: str) -> Reply:
        http = self._random.choice([Http1, Http2])
        with closing(http(self._gate.connect(), sent_by(tenant, request))) as call:
            return call.result()
