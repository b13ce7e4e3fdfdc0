"""Dataclass fields that carry their own help text and limits, and the checks on their values."""

import dataclasses
import math
import operator
import os
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from jaxpar.core.errors import JaxparError, unknown

_LIMITS = {
    "at_least": operator.ge,
    "above": operator.gt,
    "at_most": operator.le,
    "below": operator.lt,
}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def setting(default: Any, help: str = "", *, static: bool = False, **limits: float) -> Any:
    """A config field. The limits are `at_least`, `above`, `at_most` and `below`.

    An agent's `static` float is a plain number, which is compiled in, where others are traced.
    """
    if wrong := sorted(limits.keys() - _LIMITS.keys()):
        raise unknown("limit", wrong[0], _LIMITS)
    metadata = {"help": help, "static": static, "limits": limits}
    return dataclasses.field(default=default, metadata=metadata)


def checked(key: str, value: Any, field: dataclasses.Field) -> Any:
    """`value` as the field's type, or an error that names `key`."""
    try:
        value = _convert(value, field.type)
    except (TypeError, OverflowError):
        raise JaxparError(f"{key} must be {describe(field.type)}, not {value!r}") from None
    limits = field.metadata["limits"]
    for number in value if isinstance(value, tuple) else (value,):
        if isinstance(number, int | float) and not all(
            _LIMITS[name](number, limit) for name, limit in limits.items()
        ):
            allowed = " and ".join(
                f"{n.replace('_', ' ')} {limit:,}" for n, limit in limits.items()
            )
            raise JaxparError(f"{key} must be {allowed}, not {number}")
    return value


def checked_group(group: Any, prefix: str, values: Mapping[str, Any]) -> Any:
    """A dataclass of settings, from some of its values."""
    fields = {field.name: field for field in dataclasses.fields(group)}
    for name in values.keys() - fields.keys():
        raise unknown("setting", prefix + name, [prefix + known for known in fields])
    return group(**{k: checked(prefix + k, value, fields[k]) for k, value in values.items()})


def describe(kind: Any) -> str:
    """It raises `KeyError` for a type that no setting can have."""
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        return " or ".join(f"'{option}'" for option in options)
    if origin is tuple:
        return f"a list with {describe(options[0])} in each place"
    if origin in (typing.Union, types.UnionType):
        return " or ".join(describe(option) for option in options if option is not type(None))
    return _KINDS[kind]


def _convert(value: Any, kind: Any) -> Any:
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if origin in (typing.Union, types.UnionType):
        for option in sorted(options, key=lambda option: option is not type(None)):
            try:
                return _convert(value, option)
            except TypeError:
                continue
    elif kind is type(None):
        if value is None or value == "none":  # TOML has no word of its own for it.
            return None
    elif origin is Literal:
        if value in options:
            return value
    elif origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(item, options[0]) for item in items)
    elif kind in (int, float):
        # Counts may be written 1e6. A bool is an int to Python, but never to a user.
        if type(value) in (int, float) and math.isfinite(value) and kind(value) == value:
            return kind(value)
    elif isinstance(value, kind):
        return value
    raise TypeError
