"""Dataclasses to and from plain JSON data, without the import cost of a validation library.

This is for data that contrun wrote itself. Unknown keys are ignored and missing ones take their
defaults, so a field can be added without a new format version.
"""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

_AS_THEY_ARE = (Any, Mapping[str, Any])


def to_data(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if dataclasses.is_dataclass(value):
        return {field.name: to_data(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: to_data(item) for key, item in value.items()}
    return [to_data(item) for item in value]


def from_data(kind: type[T], data: Mapping[str, Any]) -> T:
    hints = _hints(typing.cast(type, kind))
    return kind(**{name: _convert(hints[name], value) for name, value in data.items() if name in hints})


def map_text(data: Any, change: Callable[[str], str], skip: Collection[str] = ()) -> Any:
    """Plain data with `change` applied to each text value, except under the keys in `skip`."""
    if isinstance(data, Mapping):
        return {key: value if key in skip else map_text(value, change, skip) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [map_text(one, change, skip) for one in data]
    return change(data) if isinstance(data, str) else data


@functools.cache
def _hints(kind: type) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def _convert(hint: Any, value: Any) -> Any:
    if not isinstance(value, dict | list) or hint in _AS_THEY_ARE:
        return value
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        containers = (one for one in arguments if one not in (str, int, float, bool, types.NoneType))
        return _convert(next(containers), value)
    if isinstance(value, dict):
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            return from_data(hint, value)
        return {key: _convert(arguments[1], item) for key, item in value.items()} if arguments else value
    origin = tuple if origin is Sequence else origin
    if hasattr(hint, "_fields"):
        return hint(*value)
    if typing.get_origin(hint) is tuple and arguments[-1] is not Ellipsis:
        return tuple(_convert(one, item) for one, item in zip(arguments, value, strict=True))
    return origin(_convert(arguments[0], item) for item in value) if origin in (tuple, list) else value
