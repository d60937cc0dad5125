"""A conversation through each official SDK. Its own reply objects go back as the history."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from anthropic.lib.streaming._messages import accumulate_event
from anthropic.types import Message
from google.genai import types

from harness.apis import Protocol
from harness.replies import Json, Usage
from harness.strict import clients
from harness.strict.model import Call
from harness.strict.task import Task, run

_STOPS = {"stop": "finished", "end_turn": "finished", "completed": "finished", "STOP": "finished"}
_STOPS |= {"tool_calls": "tools", "tool_use": "tools"}
_STOPS |= dict.fromkeys(["length", "max_tokens", "incomplete", "MAX_TOKENS"], "cap")


@dataclass(frozen=True)
class Turn:
    """`stop` is `finished`, `tools` or `cap`, or else the protocol's own word."""

    text: str
    calls: list[Call]
    stop: str
    usage: Usage
    headers: Mapping[str, str]

    @property
    def actions(self) -> set[str]:
        return {action.strip() for action in self.headers["x-weirgate-action"].split(",")}


class Caller:
    protocol: Protocol

    def __init__(self, client: Any, task: Task, *, stream: bool = False) -> None:
        self.client, self.task, self.stream = client, task, stream
        self.turns: list[Turn] = []
        self._history: list[Any] = []
        self._image = base64.b64encode(task.image or b"").decode()
        self._image_url = f"data:image/png;base64,{self._image}"

    def turn(self, model: str) -> Turn:
        """Sends the question, or the results of the last turn's calls."""
        said = self._results(self.turns[-1].calls) if self.turns else self._question()
        self.turns.append(turn := self._ask(model, said))
        for call in turn.calls:
            call.result = run(call)
        return turn

    def finish(self, model: str) -> list[Turn]:
        """Goes on for as long as the stop reason asks for tools."""
        while self.turn(model).stop == "tools":
            assert len(self.turns) < 10, "the model has lost count of its rounds"
        return self.turns

    def _question(self) -> list[Any]:
        raise NotImplementedError

    def _results(self, calls: list[Call]) -> list[Any]:
        raise NotImplementedError

    def _ask(self, model: str, said: list[Any]) -> Turn:
        raise NotImplementedError


class ChatCaller(Caller):
    protocol = "chat"

    def _question(self) -> list[Any]:
        content: list[Json] = [{"type": "text", "text": self.task.question}]
        if self._image:
            content.append({"type": "image_url", "image_url": {"url": self._image_url}})
        return [
            {"role": "system", "content": self.task.system},
            {"role": "user", "content": content},
        ]

    def _results(self, calls: list[Call]) -> list[Any]:
        return [{"role": "tool", "tool_call_id": it.id, "content": it.result} for it in calls]

    def _ask(self, model: str, said: list[Any]) -> Turn:
        task, api = self.task, self.client.chat.completions
        asked = _given(
            model=model,
            messages=self._history + said,
            tools=[{"type": "function", "function": it} for it in _functions(task)],
            response_format=task.schema and {"type": "json_schema", "json_schema": _output(task)},
            max_completion_tokens=task.cap,
            reasoning_effort=task.thinking and "low",
        )
        if self.stream:
            with api.stream(**asked, stream_options={"include_usage": True}) as events:
                reply, headers = events.get_final_completion(), events._response.headers
        else:
            raw = api.with_raw_response.create(**asked)
            reply, headers = raw.parse(), raw.headers
        choice, usage = reply.choices[0], reply.usage
        self._history += [*said, choice.message]
        calls = [_call(it.id, it.function) for it in choice.message.tool_calls or []]
        counts = _usage(usage.prompt_tokens, usage.prompt_tokens_details, usage.completion_tokens)
        stop = _STOPS.get(choice.finish_reason, choice.finish_reason)
        return Turn(choice.message.content or "", calls, stop, counts, headers)


class ResponsesCaller(Caller):
    protocol = "responses"

    def _question(self) -> list[Any]:
        content = [{"type": "input_text", "text": self.task.question}]
        if self._image:
            content.append({"type": "input_image", "image_url": self._image_url, "detail": "auto"})
        return [{"role": "user", "content": content}]

    def _results(self, calls: list[Call]) -> list[Any]:
        kind = "function_call_output"
        return [{"type": kind, "call_id": it.id, "output": it.result} for it in calls]

    def _ask(self, model: str, said: list[Any]) -> Turn:
        task, api = self.task, self.client.responses
        asked = {"store": False} | _given(
            model=model,
            instructions=task.system,
            input=self._history + said,
            tools=[{"type": "function", **it} for it in _functions(task)],
            text=task.schema and {"format": {"type": "json_schema", **_output(task)}},
            max_output_tokens=task.cap,
            reasoning=task.thinking and {"effort": "low", "summary": "auto"},
            include=task.thinking and ["reasoning.encrypted_content"],
        )
        if self.stream:
            with api.stream(**asked) as stream:
                events, headers = list(stream), stream._response.headers
                is_capped = events[-1].type == "response.incomplete"
                reply = events[-1].response if is_capped else stream.get_final_response()
            _check_deltas(events, reply)
        else:
            raw = api.with_raw_response.create(**asked)
            reply, headers = raw.parse(), raw.headers
        self._history += [*said, *reply.output]
        calls = [_call(it.call_id, it) for it in reply.output if it.type == "function_call"]
        usage = reply.usage
        counts = _usage(usage.input_tokens, usage.input_tokens_details, usage.output_tokens)
        return Turn(reply.output_text, calls, _implied_stop(reply.status, calls), counts, headers)


class MessagesCaller(Caller):
    """For the client of any of Claude's hosts in Anthropic's SDK."""

    protocol = "messages"

    def _question(self) -> list[Any]:
        content: list[Json] = [{"type": "text", "text": self.task.question}]
        if self._image:
            source = {"type": "base64", "media_type": "image/png", "data": self._image}
            content.append({"type": "image", "source": source})
        return [{"role": "user", "content": content}]

    def _results(self, calls: list[Call]) -> list[Any]:
        results = [
            {"type": "tool_result", "tool_use_id": it.id, "content": it.result} for it in calls
        ]
        return [{"role": "user", "content": results}]

    def _ask(self, model: str, said: list[Any]) -> Turn:
        task = self.task
        output = {"format": {"type": "json_schema", "schema": task.schema}}
        asked = _given(
            system=task.system,
            messages=self._history + said,
            tools=[{"name": name, "input_schema": it} for name, it in task.tools.items()],
            output_config=task.schema and output,
            max_tokens=task.cap or 4096,
            thinking=task.thinking and {"type": "enabled", "budget_tokens": 1024},
        )
        reply, headers = self._send(model, asked)
        self._history += [*said, {"role": "assistant", "content": reply.content}]
        text = "".join(it.text for it in reply.content if it.type == "text")
        calls = [Call(it.id, it.name, it.input) for it in reply.content if it.type == "tool_use"]
        usage, stop = reply.usage, str(reply.stop_reason)
        cache = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
        counts = Usage(usage.input_tokens, *cache, usage.output_tokens)
        return Turn(text, calls, _STOPS.get(stop, stop), counts, headers)

    def _send(self, model: str, asked: Json) -> tuple[Message, Mapping[str, str]]:
        if not self.stream:
            raw = self.client.messages.with_raw_response.create(model=model, **asked)
            return raw.parse(), raw.headers
        with self.client.messages.stream(model=model, **asked) as stream:
            _check_blocks(list(stream))
            return stream.get_final_message(), stream.response.headers


class BotoCaller(MessagesCaller):
    """boto3 only carries the JSON, so Anthropic's types and accumulator read it."""

    def _send(self, model: str, asked: Json) -> tuple[Message, Mapping[str, str]]:
        asked |= {"anthropic_version": "bedrock-2023-05-31"}
        body = json.dumps(asked, default=lambda block: block.to_dict())
        asked = {"modelId": model, "body": body, "contentType": "application/json"}
        message: Any = None
        if self.stream:
            reply = self.client.invoke_model_with_response_stream(**asked)
            fragments: dict[int, bytes] = {}
            events = [json.loads(frame["chunk"]["bytes"]) for frame in reply["body"]]
            assert events[-1]["type"] == "message_stop", "the stream has no ending"
            for event in events:
                message = accumulate_event(
                    event=event, current_snapshot=message, json_bufs=fragments
                )
        else:
            reply = self.client.invoke_model(**asked)
            message = Message.model_validate_json(reply["body"].read())
        return message, reply["ResponseMetadata"]["HTTPHeaders"]


class GeminiCaller(Caller):
    """The SDK's chat keeps the history, and leaves out a turn that it finds invalid."""

    protocol = "gemini"

    def _question(self) -> list[Any]:
        parts = [types.Part(text=self.task.question)]
        if self.task.image:
            parts.append(types.Part.from_bytes(data=self.task.image, mime_type="image/png"))
        return parts

    def _results(self, calls: list[Call]) -> list[Any]:
        results = [_given(id=it.id, name=it.name, response={"output": it.result}) for it in calls]
        return [types.Part(function_response=types.FunctionResponse(**it)) for it in results]

    def _ask(self, model: str, said: list[Any]) -> Turn:
        task = self.task
        functions = [
            {"name": name, "parameters_json_schema": it} for name, it in task.tools.items()
        ]
        config = _given(
            system_instruction=task.system,
            tools=functions and [{"function_declarations": functions}],
            response_mime_type=task.schema and "application/json",
            response_json_schema=task.schema,
            max_output_tokens=task.cap,
            thinking_config=task.thinking and {"thinking_level": "LOW", "include_thoughts": True},
            automatic_function_calling={"disable": True},
        )
        chat = self.client.chats.create(model=model, config=config, history=self._history)
        chunks = list(chat.send_message_stream(said)) if self.stream else [chat.send_message(said)]
        before, self._history = self._history, chat.get_history(curated=True)
        assert len(self._history) > len(before), "the SDK has left the turn out of its history"

        parts = [part for chunk in chunks for part in chunk.parts]
        text = "".join(part.text or "" for part in parts if not part.thought)
        called = [part.function_call for part in parts if part.function_call]
        calls = [Call(it.id or "", it.name, it.args or {}) for it in called]
        last, usage = chunks[-1], chunks[-1].usage_metadata
        cached = usage.cached_content_token_count or 0
        output = (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
        counts = Usage(usage.prompt_token_count - cached, cached, 0, output)
        stop = _implied_stop(last.candidates[0].finish_reason, calls)
        return Turn(text, calls, stop, counts, last.sdk_http_response.headers)


def caller_of(protocol: Protocol, url: str, task: Task, *, stream: bool = False) -> Caller:
    """With the client that the protocol's maker gives for its own host."""
    match protocol:
        case "messages":
            return MessagesCaller(clients.at_anthropic(url), task, stream=stream)
        case "gemini":
            return GeminiCaller(clients.at_gemini(url), task, stream=stream)
        case "responses":
            return ResponsesCaller(clients.at_openai(url), task, stream=stream)
        case _:
            return ChatCaller(clients.at_openai(url), task, stream=stream)


def _given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value}


def _functions(task: Task) -> list[Json]:
    return [{"name": name, "parameters": it, "strict": True} for name, it in task.tools.items()]


def _output(task: Task) -> Json:
    return {"name": "forecast", "schema": task.schema, "strict": True}


def _call(call_id: str, function: Any) -> Call:
    return Call(call_id, function.name, json.loads(function.arguments))


def _usage(prompt: int, details: Any, output: int) -> Usage:
    read, written = (getattr(details, it, 0) or 0 for it in ["cached_tokens", "cache_write_tokens"])
    return Usage(prompt - read - written, read, written, output)


def _implied_stop(reason: str, calls: list[Call]) -> str:
    stop = _STOPS.get(reason, reason)
    return "tools" if calls and stop == "finished" else stop


def _check_deltas(events: list[Any], reply: Any) -> None:
    """The SDK takes its result from the last event, whatever the others have said."""
    assert [event.sequence_number for event in events] == list(range(len(events)))

    def joined(kind: str, item: Any) -> str:
        return "".join(it.delta for it in events if it.type == kind and it.item_id == item.id)

    done = [event.item.id for event in events if event.type == "response.output_item.done"]
    assert sorted(done) == sorted(item.id for item in reply.output)
    for item in reply.output:
        if item.type == "function_call":
            assert joined("response.function_call_arguments.delta", item) == item.arguments
        elif item.type == "message":
            text = "".join(part.text for part in item.content)
            assert joined("response.output_text.delta", item) == text


def _check_blocks(events: list[Any]) -> None:
    """The SDK takes blocks that overlap or never close, and a stream with no ending."""
    assert events[-1].type == "message_stop", "the stream has ended with no error and no ending"
    current, count = None, 0
    for event in events:
        if event.type == "content_block_start":
            assert (current, event.index) == (None, count), "blocks overlap or skip an index"
            current, count = count, count + 1
        elif event.type in ("content_block_delta", "content_block_stop"):
            assert event.index == current, "an event is outside its block"
            current = None if event.type == "content_block_stop" else current
    assert current is None, "a block was never closed"
