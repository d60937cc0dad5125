"""What the callers ask for, and the tools that they run for the model."""

import struct
import zlib
from dataclasses import dataclass, field

from harness.replies import Json
from harness.strict.model import Call
from harness.strict.rules import digest


def _closed(**properties: Json) -> Json:
    """An object that every strict dialect takes."""
    strictness = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **strictness}


def _grey_ramp() -> bytes:
    """A PNG. It is not compressed, so its base64 has both `+` and `/`."""

    def chunk(data: bytes) -> bytes:
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", 256, 3, 8, 0, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(bytes([0, *range(256)]) * 3, level=0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(pixels) + chunk(b"IEND")


@dataclass(frozen=True)
class Task:
    """With no `cap`, only the protocol that must have one sends one."""

    question: str
    system: str = "Answer as a forecaster would."
    image: bytes | None = None
    tools: dict[str, Json] = field(default_factory=dict)
    schema: Json | None = None
    cap: int | None = None
    thinking: bool = False


def forecast(rounds: int = 2, *, thinking: bool = False) -> Task:
    """Takes so many rounds of two parallel calls, and one more turn for the answer."""
    return Task(
        f"What is the weather in this picture? Use the tools for {rounds} rounds.",
        image=_grey_ramp(),
        tools={"weather": _closed(city={"type": "string"}), "clock": _closed()},
        schema=_closed(report={"type": "string"}, length={"type": "integer"}),
        thinking=thinking,
    )


def run(call: Call) -> str:
    return f"It shows reading-{digest(call.name, call.arguments)[:8]}."
