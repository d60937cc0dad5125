"""Callers that use every feature, some of whom hang up."""

import threading
from collections import Counter
from contextlib import closing
from random import Random

from harness.apis import STREAMING_APIS, Request, chat, embeddings
from harness.client import Http1, Http2
from harness.gate import Gate

from soak.provider import ROUGH_MODEL


def keep_calling(gate: Gate, seed: int, stop: threading.Event) -> Counter[str]:
    """Returns how often it met each action and reason."""
    random, met = Random(seed), Counter[str]()
    while not stop.wait(random.expovariate(10)):
        request, is_rough = _request(random)
        with closing(random.choice([Http1, Http2])(gate.connect(), request)) as call:
            if is_rough and random.random() < 0.5:
                stop.wait(random.expovariate(20))
                call.hang_up()
                met["hung up"] += 1
                continue
            reply = call.result()
        met.update(reply.actions if reply.whole else ["cut"])
        met.update(filter(None, [reply.outcome[1]]))
    return met


def _request(random: Random) -> tuple[Request, bool]:
    tenant = random.choice(["paying", f"tenant{random.randrange(20)}"])
    api, stream = random.choice(STREAMING_APIS), random.random() < 0.6
    text = f"Question {random.randrange(6)}{random.choice(['', '.'])}"
    question = [{"role": "user", "content": text}]
    match random.choice(["plain", "plain", "rough", "faq", "embedding", "job"]):
        case "plain":
            class_ = random.choice(["critical", "interactive", "interactive"])
            request = api(stream=stream, tenant=tenant, class_=class_)
            return request.with_headers({"idempotency-key": str(random.randrange(3000))}), False
        case "rough":
            class_ = random.choice(["critical", "interactive", "spot", "spot"])
            terms = {"tenant": tenant, "class_": class_, "timeout": "1s"}
            return api(model=ROUGH_MODEL, stream=stream, **terms), True
        case "faq":
            request = chat(stream=stream, tenant="paying", workload="faq")
            return request.with_fields(messages=question), False
        case "embedding":
            return embeddings(model="embedder", tenant="paying", class_="background"), False
        case _:
            request = api(stream=stream, tenant=tenant, class_="background", max_wait="20ms")
            return request.with_headers({"prefer": "respond-async"}), False
