"""From a preset, a file, a typed config or a task, plus overrides, to a checked config."""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias, cast

from jaxpar.config import recipes, toml_files
from jaxpar.config.schema import AGENT_NAME, PATHS, Config, are_related, build, flatten, for_agent
from jaxpar.core import user_code
from jaxpar.core.env import Env
from jaxpar.core.errors import JaxparError, unknown
from jaxpar.core.precision import in_float32
from jaxpar.engine.contract import check_attributes
from jaxpar.engine.devices import find_devices
from jaxpar.envs.making import Task, make, name_of
from jaxpar.physics import Backend
from jaxpar.storage.folder import Run

SIZES = ("cpu", "accelerator")
Source: TypeAlias = Path | Config | Task
Layers: TypeAlias = list[tuple[Path | None, dict[str, Any]]]
"""Flat settings, each with the file that they came from."""


@dataclass
class _Merged:
    flat: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    """The file that each key came from."""
    complete: bool = False
    """It rests on a preset, a run or a typed config for its kind of agent, and needs no recipe."""

    def build(self, beneath: dict[str, Any]) -> Config:
        return build(beneath | self.flat, self.sources)

    def without_agent(self) -> Config:
        """What can be checked before the task has said which agent it needs."""
        return build({k: v for k, v in self.flat.items() if "agent." not in k}, self.sources)


@in_float32
def load_config(source: Source, sizes: str = "auto", **overrides: Any) -> Config:
    """The config of `source` with `overrides` applied, such as `seed=1, agent={"lr": 3e-4}`.

    `sizes` picks a file's `[cpu]` or `[accelerator]` table; `auto` follows the device. A task
    with no preset is built, to find the recipe for its kind.
    """
    if sizes not in ("auto", *SIZES):
        raise unknown("sizes", sizes, ["auto", *SIZES])
    layers, complete = _layers(source)
    tables = {key.partition(".")[0] for _, flat in layers for key in flat} & set(SIZES)
    layers.append((None, toml_files.flat_keys(overrides)))
    merged = {name: _merge(layers, name, complete) for name in SIZES}
    sized = tables or not merged["cpu"].complete
    if sizes != "auto" and not sized:
        raise JaxparError(f"sizes is '{sizes}', but this config has no [{sizes}] table")

    # Both are built, so that a mistake in either shows on any machine.
    configs = {
        name: each.build({}) if AGENT_NAME in each.flat else each.without_agent()
        for name, each in merged.items()
    }
    if not sized:
        return configs["cpu"]
    device = find_devices(configs["cpu"].platform, configs["cpu"].devices)[0]
    if sizes == "auto":
        sizes = "cpu" if device.platform == "cpu" else "accelerator"
    if merged[sizes].complete:
        return configs[sizes]
    with contextlib.closing(make(configs[sizes].task, Backend("native"))) as env:
        check_attributes(env)
        return {name: _with_recipe(each, env, name) for name, each in merged.items()}[sizes]


def task_in(source: Source) -> str:
    """The task that `source` names, without building it."""
    return _merge(_layers(source)[0], "cpu", complete=False).without_agent().task


def _with_recipe(merged: _Merged, env: Env, sizes: str) -> Config:
    agent = {AGENT_NAME: recipes.choose_agent(env, merged.flat)}
    recipe = recipes.recipe(env, merged.build(agent), merged.flat, sizes == "accelerator")
    return merged.build(agent | recipe)


def _layers(source: Source) -> tuple[Layers, bool]:
    """And whether the first layer is complete."""
    if isinstance(source, Config):
        return [(None, flatten(source))], True
    named = (
        isinstance(source, str)
        and not source.endswith(".toml")
        and (":" in source or source.endswith(".py"))
    )
    if named or not isinstance(source, str | os.PathLike):
        return [(None, {"task": name_of(cast(Task, source))})], False
    (first, settings), *others = toml_files.read_chain(toml_files.locate(source))
    if first.name == "config.toml" and first.with_name("run.json").exists():
        return [(first, flatten(Run.open(first.parent).config)), *others], True
    return [(first, settings), *others], first.resolve() in toml_files.presets().values()


def _merge(layers: Layers, sizes: str, complete: bool) -> _Merged:
    """Later layers win, and within a layer the chosen sizes table does."""
    merged = _Merged(complete=complete)
    for path, flat in layers:
        common = {key: value for key, value in flat.items() if key.partition(".")[0] not in SIZES}
        sized = {key.partition(".")[2]: flat[key] for key in flat if key.partition(".")[0] == sizes}
        own = _anchored(common | sized, path.parent if path else Path())
        if name := own.get(AGENT_NAME):
            merged.complete &= are_related(str(name), str(merged.flat.get(AGENT_NAME, name)))
            merged.flat = for_agent(str(name), merged.flat)
        merged.flat |= own
        merged.sources = {key: file for key, file in merged.sources.items() if key not in own}
        merged.sources |= dict.fromkeys(own, str(path)) if path else {}
    return merged


def _anchored(flat: dict[str, Any], folder: Path) -> dict[str, Any]:
    """`flat` with each of its paths made absolute from `folder`."""
    found = {
        key: str((folder / Path(path).expanduser()).absolute())
        for key in PATHS
        if (path := flat.get(key)) and isinstance(path, str | os.PathLike)
    }
    if isinstance(task := flat.get("task"), Env | type):
        found["task"] = name_of(task)
    elif isinstance(task, str):
        found["task"] = user_code.anchored(task, folder)
    return flat | found
