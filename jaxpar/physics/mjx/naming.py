"""A model's elements and enums, in the words of its file."""

from collections.abc import Iterable

import mujoco

SHOWN = 4  # names in one message
_ELEMENTS = {"jnt": "joint", "eq": "equality"}


def word(enum: str, value: int) -> str:
    return getattr(mujoco, enum)(value).name.partition("_")[2].lower()


def shape_of(model: mujoco.MjModel, geom: int) -> str:
    return word("mjtGeom", model.geom_type[geom])


def name_of(model: mujoco.MjModel, kind: str, index: int) -> str:
    """`kind` is the prefix of the element's arrays, such as `jnt`."""
    if kind == "dof":
        kind, index = "jnt", model.dof_jntid[index]
    if kind == "wrap":
        kind, index = "tendon", (model.tendon_adr <= index).sum() - 1
    kind = _ELEMENTS.get(kind, kind)
    if name := getattr(model, kind)(index).name:
        return f"{kind} '{name}'"
    if kind == "geom":
        return f"the {shape_of(model, index)} of {name_of(model, 'body', model.geom_bodyid[index])}"
    return f"{kind} {index}"


def some(names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:SHOWN]) + f" and {len(names) - SHOWN} more" * (len(names) > SHOWN)
