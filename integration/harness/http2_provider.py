"""A provider that speaks HTTP/2 and ends each stream with trailers, so no piece is marked last."""

import socket
import socketserver
import threading
import time
from contextlib import suppress

import h2.config
import h2.connection
import h2.events

from harness.config import TYPE, Config

TRAILERS = {"x-checksum": "1234"}


def use_http2_upstream(config: Config) -> None:
    kind = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"
    options = {"@type": TYPE + kind, "explicit_http_config": {"http2_protocol_options": {}}}
    for cluster in config["static_resources"]["clusters"]:
        cluster["typed_extension_protocol_options"] = {kind: options}


class Http2Provider(socketserver.ThreadingTCPServer):
    """Answers every request with `pieces`, each of which must fit in a frame."""

    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.pieces: list[bytes] = []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    server: Http2Provider

    def handle(self) -> None:
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.http = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        self.http.initiate_connection()
        with suppress(OSError):
            while data := self.request.recv(1 << 16):
                for event in self.http.receive_data(data):
                    if isinstance(event, h2.events.StreamEnded):
                        self._reply(event.stream_id)
                self.request.sendall(self.http.data_to_send())

    def _reply(self, stream: int) -> None:
        self.http.send_headers(stream, [(":status", "200"), ("content-type", "text/event-stream")])
        for piece in self.server.pieces:
            # The last piece and the trailers leave together.
            self.request.sendall(self.http.data_to_send())
            time.sleep(0.001)
            self.http.send_data(stream, piece)
        self.http.send_headers(stream, list(TRAILERS.items()), end_stream=True)
