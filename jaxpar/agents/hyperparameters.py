"""A class whose annotated attributes are its settings."""

import contextlib
import dataclasses
import inspect
import typing
from collections.abc import Iterator
from typing import Any, ClassVar, dataclass_transform

import jax

from jaxpar.core.errors import JaxparError
from jaxpar.core.settings import checked, describe, setting


def is_traced(field: dataclasses.Field) -> bool:
    """Changing such a setting needs no new compilation. The others shape the program."""
    return field.type in (float, float | None) and not field.metadata["static"]


@contextlib.contextmanager
def explaining_traced_settings() -> Iterator[None]:
    try:
        yield
    except jax.errors.ConcretizationTypeError as error:
        error.add_note(
            "An agent's float settings are traced. Where a plain number is needed, declare one "
            "as in `lr: float = jaxpar.setting(3e-4, static=True)`."
        )
        raise


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Hyperparameters:
    """Each subclass is a frozen dataclass, and a pytree whose leaves are its real numbers.

    Assigning to an inherited setting changes its default, and keeps its type, help and limits.
    """

    def __init_subclass__(cls) -> None:
        inherited = {
            field.name: field
            for base in reversed(cls.__mro__[1:])
            if dataclasses.is_dataclass(base)
            for field in dataclasses.fields(base)
        }
        kinds = inspect.get_annotations(cls, eval_str=True)
        kinds |= {name: field.type for name, field in inherited.items() if name in vars(cls)}
        for name, kind in kinds.items():
            if ClassVar not in (kind, typing.get_origin(kind)):
                setattr(cls, name, _declared(cls, name, kind, inherited.get(name)))
        cls.__annotations__ = kinds
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True, kw_only=True)(cls))  # type: ignore[arg-type]
        jax.tree_util.register_dataclass(
            cls,
            data_fields=[field.name for field in fields if is_traced(field)],
            meta_fields=[field.name for field in fields if not is_traced(field)],
        )


def _declared(cls: type, name: str, kind: Any, inherited: dataclasses.Field | None) -> Any:
    key = f"{cls.__name__}.{name}"
    if name == "name" or not hasattr(cls, name):
        raise JaxparError(f"{key} is a setting, so it needs a default, and cannot be called `name`")
    try:
        describe(kind)
    except KeyError:
        raise JaxparError(
            f"{key} is a setting, which a run stores, so it cannot be a {kind}. Use bool, int, "
            "float, str, Literal[...], tuple[X, ...] or X | None, or leave the annotation out."
        ) from None
    if not isinstance(field := getattr(cls, name), dataclasses.Field):
        field = dataclasses.field(default=field, metadata=(inherited or setting(field)).metadata)
    field.type = kind
    field.default = checked(key, field.default, field)
    return field
