"""Checks JSON against an SDK's TypedDicts. Unlike the SDKs, it refuses unknown keys."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

from harness.strict.rules import Refused

Path = tuple[str | int, ...]
# By the name of a TypedDict, keys that the real provider takes though its SDK omits them.
Extras = Mapping[str, set[str]]
# The keys that tell the members of a union apart.
_TAGS = ("type", "role")


@dataclass(frozen=True)
class _Fault:
    path: Path
    cause: str
    is_wrong_kind: bool = False

    @property
    def closeness(self) -> tuple[int, bool]:
        """A wrong tag says that the whole object is of another kind."""
        is_tag = self.is_wrong_kind and self.path[-1] in _TAGS
        return len(self.path) - is_tag, not self.is_wrong_kind


def require_shape(value: Any, shape: Any, extras: Extras) -> None:
    if fault := _fault(value, shape, (), extras):
        raise Refused(f"{'.'.join(map(str, fault.path))}: {fault.cause}")


def _fault(value: Any, shape: Any, path: Path, extras: Extras) -> _Fault | None:
    shape = getattr(shape, "__value__", shape)
    origin, arguments = get_origin(shape), get_args(shape)
    if origin in (Annotated, Required, NotRequired):
        return _fault(value, arguments[0], path, extras)
    if origin in (Union, UnionType):
        faults = []
        for member in arguments:
            if not (fault := _fault(value, member, path, extras)):
                return None
            faults.append(fault)
        # The member that came closest names the cause best.
        return max(faults, key=lambda it: it.closeness)

    inner: list[tuple[str | int, Any, Any]] = []
    if is_typeddict(shape) and isinstance(value, dict):
        return _object_fault(value, shape, path, extras)
    if origin is Literal:
        fits = any(type(value) is type(it) and value == it for it in arguments)
    elif origin in (dict, Mapping):
        if fits := isinstance(value, dict):
            inner = [(key, it, arguments[1]) for key, it in value.items()]
    elif origin:
        if fits := isinstance(value, list):
            inner = [(index, it, arguments[0]) for index, it in enumerate(value)]
    else:
        fits = shape in (object, Any, type(value)) or (shape, type(value)) == (float, int)
    if not fits:
        return _Fault(path, f"unexpected value {value!r:.80}", is_wrong_kind=True)
    return _first(inner, path, extras)


def _object_fault(value: dict[str, Any], shape: Any, path: Path, extras: Extras) -> _Fault | None:
    fields = _fields(shape)
    keys = sorted(value.keys() & fields.keys(), key=lambda key: (key not in _TAGS, key))
    if fault := _first([(key, value[key], fields[key]) for key in keys], path, extras):
        return fault
    for key, field in fields.items():
        if get_origin(field) is Required and key not in value:
            return _Fault((*path, key), "field required")
    is_open = getattr(shape, "__extra_items__", None) is object
    unknown = value.keys() - fields.keys() - extras.get(shape.__name__, set())
    return _Fault((*path, min(unknown)), "unknown field") if unknown and not is_open else None


def _first(inner: list[tuple[str | int, Any, Any]], path: Path, extras: Extras) -> _Fault | None:
    faults = (_fault(value, shape, (*path, key), extras) for key, value, shape in inner)
    return next(filter(None, faults), None)


@cache
def _fields(shape: Any) -> dict[str, Any]:
    return get_type_hints(shape, include_extras=True)
