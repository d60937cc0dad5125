"""An HTTP client that sends now and reads later, so one thread can keep thousands of calls open."""

import json
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import h2.connection
import h2.events
import h11

from harness.apis import Request, header_bytes

_HOST = "gateway.test"


@dataclass
class Reply:
    status: int = 0
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    trailers: dict[str, str] = field(default_factory=dict)
    # False if the stream was reset or the connection cut before the reply's end.
    whole: bool = False

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def last_event(self) -> Any:
        """The data of a stream's last event, which must stand alone between blank lines."""
        *_, event, rest = self.body.replace(b"\r\n", b"\n").split(b"\n\n")
        assert rest == b""
        return json.loads(event.removeprefix(b"event: error\n").removeprefix(b"data: "))

    @property
    def actions(self) -> set[str]:
        return {action.strip() for action in self.headers["x-weirgate-action"].split(",")}

    @property
    def outcome(self) -> tuple[int, str | None]:
        """The status, and the reason if the filter refused."""
        return self.status, self.headers.get("x-weirgate-reason")

    @property
    def attempts(self) -> int:
        return int(self.headers["x-weirgate-attempts"])

    @property
    def stage(self) -> str:
        return self.headers.get("x-weirgate-stage", "normal")

    @property
    def retry_after(self) -> float:
        return int(self.headers["retry-after-ms"]) / 1000


SERVED = (200, None)


class Call(ABC):
    """One request on a connection of its own."""

    def __init__(self, connection: socket.socket, request: Request) -> None:
        self._connection = connection
        self._reply = Reply()
        self._ended = False
        length = {"content-length": str(len(request.body))} if request.declare_length else {}
        # An early refusal can close the connection under an upload. The reply is still there.
        with suppress(ConnectionError):
            self._send(request, length | request.headers)

    def result(self) -> Reply:
        return self._read_until(lambda: False)

    def read_until(self, text: str) -> Reply:
        reply = self._read_until(lambda: text.encode() in self._reply.body)
        assert text.encode() in reply.body, f"the reply ended without {text!r}: {reply}"
        return reply

    def hang_up(self) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def _read_until(self, enough: Callable[[], bool]) -> Reply:
        while not self._ended and not enough():
            try:
                self._receive(self._connection.recv(1 << 20))
            except (ConnectionError, h11.RemoteProtocolError):
                self._ended = True
        return self._reply

    def _record_headers(self, headers: Iterable[tuple[bytes, bytes]]) -> None:
        self._reply.headers = {name.decode(): value.decode("latin-1") for name, value in headers}

    @abstractmethod
    def _send(self, request: Request, headers: dict[str, str]) -> None: ...

    @abstractmethod
    def _receive(self, data: bytes) -> None: ...


class Http1(Call):
    def _send(self, request: Request, headers: dict[str, str]) -> None:
        self._http = h11.Connection(h11.CLIENT)
        framing = {} if request.declare_length else {"transfer-encoding": "chunked"}
        fields = header_bytes({"host": _HOST} | framing | headers)
        wire = self._http.send(
            h11.Request(method=request.method, target=request.path, headers=fields)
        )
        wire += self._http.send(h11.Data(request.body)) if request.body else b""
        if _is_complete(request):
            wire += self._http.send(h11.EndOfMessage())
        self._connection.sendall(wire)

    def _receive(self, data: bytes) -> None:
        self._http.receive_data(data)
        while not self._ended and (event := self._http.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Response):
                self._reply.status = event.status_code
                self._record_headers(event.headers)
            elif isinstance(event, h11.Data):
                self._reply.body += event.data
            elif isinstance(event, h11.EndOfMessage | h11.ConnectionClosed):
                self._reply.whole = isinstance(event, h11.EndOfMessage)
                self._ended = True


class Http2(Call):
    _STREAM = 1

    def hang_up(self) -> None:
        """Cancels the stream and keeps the connection, as HTTP/2 clients do."""
        self._http.reset_stream(self._STREAM)
        self._flush()

    def _send(self, request: Request, headers: dict[str, str]) -> None:
        self._http = h2.connection.H2Connection()
        self._http.initiate_connection()
        line = {
            ":method": request.method,
            ":scheme": "http",
            ":authority": _HOST,
            ":path": request.path,
        }
        self._http.send_headers(self._STREAM, header_bytes(line | headers))
        rest = memoryview(request.body)
        while rest and not self._ended:
            size = min(self._window(), self._http.max_outbound_frame_size)
            self._http.send_data(self._STREAM, bytes(rest[:size]))
            self._flush()
            rest = rest[size:]
            if rest:
                self._read_until(lambda: self._window() > 0)
        if _is_complete(request) and not self._ended:
            self._http.end_stream(self._STREAM)
        self._flush()

    def _receive(self, data: bytes) -> None:
        self._ended = not data
        for event in self._http.receive_data(data):
            if isinstance(event, h2.events.ResponseReceived):
                self._record_headers(event.headers)
                self._reply.status = int(self._reply.headers.pop(":status"))
            elif isinstance(event, h2.events.DataReceived):
                self._reply.body += event.data
                self._http.acknowledge_received_data(event.flow_controlled_length, self._STREAM)
            elif isinstance(event, h2.events.TrailersReceived):
                self._reply.trailers = {key.decode(): text.decode() for key, text in event.headers}
            elif isinstance(event, h2.events.StreamEnded):
                self._reply.whole = self._ended = True
            elif isinstance(event, h2.events.StreamReset):
                self._ended = True
        self._flush()

    def _window(self) -> int:
        return self._http.local_flow_control_window(self._STREAM)

    def _flush(self) -> None:
        self._connection.sendall(self._http.data_to_send())


def _is_complete(request: Request) -> bool:
    """A request that declares more bytes than it has is left open, like a slow upload."""
    return int(request.headers.get("content-length", 0)) <= len(request.body)
