"""The binary frames of a Bedrock stream."""

import base64
import json
import struct
import zlib

from harness.replies import Json

CONTENT_TYPE = "application/vnd.amazon.eventstream"
_STRING = 7


def chunk(event: Json) -> bytes:
    # Bedrock pads each payload, to hide the length of its tokens.
    payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "abcdefgh"}
    return _frame({":event-type": "chunk", ":message-type": "event"}, payload)


def exception(kind: str, message: str) -> bytes:
    return _frame({":exception-type": kind, ":message-type": "exception"}, {"message": message})


def with_bad_checksum(frame: bytes) -> bytes:
    return frame[:-1] + bytes([frame[-1] ^ 1])


def _frame(headers: dict[str, str], payload: Json) -> bytes:
    head = b""
    for name, value in (headers | {":content-type": "application/json"}).items():
        head += bytes([len(name)]) + name.encode()
        head += struct.pack(">BH", _STRING, len(value)) + value.encode()
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(head) + len(body), len(head))
    return _checksummed(_checksummed(prelude) + head + body)


def _checksummed(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))
