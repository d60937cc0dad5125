"""How a strict provider refuses a request, and the rules that several vendors share."""

import base64
import hashlib
import re
from collections.abc import Iterator
from typing import Any

from harness.replies import Json


class Refused(Exception):
    def __init__(self, cause: str, status: int = 400) -> None:
        super().__init__(cause)
        self.status = status


def require(holds: object, cause: str, status: int = 400) -> None:
    if not holds:
        raise Refused(cause, status)


def require_form(text: str, pattern: str, what: str) -> None:
    require(re.fullmatch(pattern, text), f"{what} {text!r} does not match {pattern}")


def require_range(value: float | None, least: float, most: float, what: str) -> None:
    require(value is None or least <= value <= most, f"{what} must be from {least} to {most}")


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def signature(vendor: str, *content: object) -> str:
    """It starts with `+//+`, which Google's SDK sends back in the other base64 alphabet."""
    return base64.b64encode(b"\xfb\xff\xfe" + bytes.fromhex(digest(vendor, *content))).decode()


def require_own(given: str, made: str, what: str) -> None:
    require(given == made, f"{what} was not made by this vendor, or was changed: {given!r}")


def image_bytes(media_type: str | None, data: str | bytes) -> bytes:
    """Text must be standard base64."""
    try:
        image = base64.b64decode(data, validate=True) if isinstance(data, str) else data
    except ValueError:
        raise Refused("an image is not in standard base64") from None
    is_png = image.startswith(b"\x89PNG")
    require(media_type and is_png == (media_type == "image/png"), f"an image is not {media_type}")
    return image


def images_at(url: str) -> list[bytes]:
    """Nothing is fetched, so the model sees only the image of a data URL."""
    if url.startswith(("http://", "https://")):
        return []
    found = re.fullmatch(r"data:(image/\w+);base64,(.*)", url)
    if not found:
        raise Refused(f"invalid image URL {url[:40]!r}")
    return [image_bytes(found[1], found[2])]


def require_schema(schema: Json, dialect: str = "lax") -> None:
    """The strict dialects are `openai` and `claude`."""
    for part in _subschemas(schema):
        kind = part.get("type", [])
        kinds = [kind] if isinstance(kind, str) else kind
        for name in kinds:
            require_form(name, "object|array|string|number|integer|boolean|null", "schema type")
        if dialect == "lax":
            continue
        banned = {"oneOf", "allOf"} if dialect == "openai" else {"oneOf", "minimum", "maximum"}
        require(not banned & part.keys(), f"a strict schema cannot have {banned & part.keys()}")
        if "object" in kinds:
            is_closed = part.get("additionalProperties") is False
            require(is_closed, "a strict schema needs additionalProperties: false")
            optional = part.get("properties", {}).keys() - set(part.get("required", []))
            require(dialect == "claude" or not optional, f"a strict schema must require {optional}")
    if dialect == "openai":
        require(schema.get("type") == "object", "the root of a strict schema must be an object")


def _subschemas(schema: Any) -> Iterator[Json]:
    if isinstance(schema, dict):
        yield schema
        inner = [schema.get("items"), *schema.get("anyOf", [])]
        inner += [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
        for part in inner:
            yield from _subschemas(part)
