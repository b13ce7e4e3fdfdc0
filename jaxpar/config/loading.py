"""From a preset, a file, a typed config or a task, plus overrides, to a checked config."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias, cast

from jaxpar.agents import AGENTS
from jaxpar.agents.base import Agent
from jaxpar.agents.naming import agent_name
from jaxpar.config import recipes, sweeps, toml_files
from jaxpar.config.schema import (
    AGENT_NAME,
    PATHS,
    SWEEP,
    Config,
    as_list,
    build,
    flatten,
    without_agent,
)
from jaxpar.config.stored import stored_settings
from jaxpar.config.switching import are_related, for_agent, own_defaults
from jaxpar.core import user_code
from jaxpar.core.env import BaseEnv
from jaxpar.core.errors import JaxparError, unknown
from jaxpar.core.precision import in_float32
from jaxpar.engine.contract import check_attributes
from jaxpar.engine.devices import find_devices
from jaxpar.envs.making import Task, make, name_of
from jaxpar.physics import Backend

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
        return without_agent(self.flat, self.sources)


def load_config(source: Source, sizes: str = "auto", **overrides: Any) -> Config:
    """The config of `source` with `overrides` applied, such as `seed=1, agent={"lr": 3e-4}`.

    `sizes` picks a file's `[cpu]` or `[accelerator]` table; `auto` follows the device. A task
    with no preset is built, to find the recipe for its kind.
    """
    return _load(source, sizes, overrides, chosen={})


def load_parts(
    source: Source, sizes: str, overrides: dict[str, Any], chosen: Mapping[str, Any] = {}
) -> tuple[Config, dict[str, Config]]:
    """The whole config and, by folder, any parts of it that must train in turn.

    Each is what the source would give with its values in place of their sweeps.
    """
    whole = _load(source, sizes, overrides, chosen)
    found: dict[str, Config] = {}
    for folder, values in sweeps.in_turn(whole).items():
        # A run that is repeated has each part as it was resolved then.
        stored = isinstance(source, str | Path) and Path(source).parent / folder / "config.toml"
        own = stored if stored and _is_stored(Path(str(source))) and stored.exists() else source
        part, inner = load_parts(own, sizes, overrides, {**chosen, **values})
        found |= {f"{folder}/{name}": each for name, each in inner.items()} or {folder: part}
    return whole, found


def task_in(source: Source, **overrides: Any) -> Config:
    """A config that has the task of `source` and its options. Nothing is built."""
    layers = [*_layers(source)[0], (None, _flat_overrides(overrides))]
    return _merge(layers, "cpu", complete=False, chosen={}).without_agent()


@in_float32
def _load(
    source: Source, sizes: str, overrides: dict[str, Any], chosen: Mapping[str, Any]
) -> Config:
    if sizes not in ("auto", *SIZES):
        raise unknown("sizes", sizes, ["auto", *SIZES])
    layers, complete = _layers(source)
    tables = {key.partition(".")[0] for _, flat in layers for key in flat} & set(SIZES)
    layers.append((None, _flat_overrides(overrides)))
    merged = {name: _merge(layers, name, complete, chosen) for name in SIZES}
    sized = tables or not merged["cpu"].complete
    if sizes != "auto" and not (sized or chosen):
        raise JaxparError(f"sizes is '{sizes}', but this config has no [{sizes}] table")

    # Both are built, so that a mistake in either shows on any machine.
    configs = {
        name: each.build({}) if AGENT_NAME in each.flat else each.without_agent()
        for name, each in merged.items()
    }
    config = configs["cpu"]
    counts = [count for count in config.sweep.get("devices", ()) if count != "auto"]
    if not (sized or counts):
        return config
    device = find_devices(config.platform, max(counts, default=config.devices))[0]
    if sizes == "auto":
        sizes = "cpu" if device.platform == "cpu" else "accelerator"
    if merged[sizes].complete:
        return configs[sizes]
    task, options = configs[sizes].task, configs[sizes].task_options
    with contextlib.closing(make(task, Backend("native"), task_options=options)) as env:
        check_attributes(env)
        return {name: _with_recipe(each, env, name) for name, each in merged.items()}[sizes]


def _with_recipe(merged: _Merged, env: BaseEnv, sizes: str) -> Config:
    agent = {AGENT_NAME: recipes.choose_agent(env, merged.flat)}
    recipe = recipes.recipe(env, merged.build(agent), merged.flat, sizes == "accelerator")
    return merged.build(agent | recipe)


def _flat_overrides(overrides: dict[str, Any]) -> dict[str, Any]:
    """`agent` may be a table of settings, a name, a class, or an instance with all its settings."""
    agent = overrides.get("agent", {})
    if not isinstance(agent, Mapping):
        agent = {"name": agent}
    given = vars(agent["name"]) if isinstance(agent.get("name"), Agent) else {}
    return {f"agent.{name}": value for name, value in given.items()} | toml_files.flat_keys(
        overrides | {"agent": agent}
    )


def _is_stored(file: Path) -> bool:
    return file.name == "config.toml" and file.with_name("run.json").exists()


def _layers(source: Source) -> tuple[Layers, bool]:
    """And whether the first layer is complete."""
    if isinstance(source, Config):
        flat = flatten(source)  # Its agent's settings are not meant for the others of a sweep.
        swept = {key: flat.pop(key) for key in list(flat) if key.startswith(SWEEP)}
        return [(None, flat), (None, swept)], True
    named = (
        isinstance(source, str)
        and not source.endswith(".toml")
        and (":" in source or source.endswith(".py"))
    )
    if named or not isinstance(source, str | os.PathLike):
        return [(None, {"task": name_of(cast(Task, source))})], False
    (first, settings), *others = toml_files.read_chain(toml_files.locate(source))
    if _is_stored(first):
        return [(first, stored_settings(first.parent)), *others], True
    return [(first, settings), *others], first.resolve() in toml_files.presets().values()


def _merge(layers: Layers, sizes: str, complete: bool, chosen: Mapping[str, Any]) -> _Merged:
    """Later layers win, and within a layer the table of `sizes` does.

    A user's class brings its defaults in above a preset or a stored run, and beneath the rest.
    """
    merged, base_agent, explicit = _Merged(complete=complete), "", set[str]()
    for place, (path, flat) in enumerate(layers):
        common = {key: value for key, value in flat.items() if key.partition(".")[0] not in SIZES}
        sized = {key.partition(".")[2]: flat[key] for key in flat if key.partition(".")[0] == sizes}
        own = _with_choices(_anchored(common | sized, path.parent if path else Path()), chosen)
        if name := own.get(AGENT_NAME):
            merged.complete &= are_related(str(name), str(merged.flat.get(AGENT_NAME, name)))
            merged.flat = for_agent(str(name), merged.flat)
        tasks = {user_code.short_name(str(f["task"])) for f in (merged.flat, own) if "task" in f}
        merged.flat = {
            key: value
            for key, value in merged.flat.items()
            if not (key.startswith(SWEEP) and key.removeprefix(SWEEP) in own)
            and not (len(tasks) > 1 and toml_files.OPTIONS in key)
        } | own
        merged.sources = {key: file for key, file in merged.sources.items() if key not in own}
        merged.sources |= dict.fromkeys(own, str(path)) if path else {}
        if (complete and not place) or (path and path.resolve() in toml_files.presets().values()):
            base_agent = str(merged.flat.get(AGENT_NAME))
        else:
            explicit |= own.keys()
    name = str(merged.flat.get(AGENT_NAME))
    if user_code.short_name(name) != user_code.short_name(base_agent) or base_agent in AGENTS:
        kept = explicit & merged.flat.keys()
        merged.flat |= {key: value for key, value in own_defaults(name).items() if key not in kept}
    merged.flat |= {key: chosen[key] for key in chosen.keys() & {"seed", "seeds"}}
    return merged


def _with_choices(flat: dict[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """A layer with `chosen` values in place of their sweeps.

    Other settings depend on the task and the agent, so the first of a sweep stands in for them.
    """
    for key in ("task", AGENT_NAME):
        if values := flat.get(SWEEP + key):
            flat = flat | {key: values[0]}
    replaced = {key: value for key, value in chosen.items() if SWEEP + key in flat}
    return {k: v for k, v in flat.items() if k.removeprefix(SWEEP) not in replaced} | replaced


def _anchored(flat: dict[str, Any], folder: Path) -> dict[str, Any]:
    """`flat` with a name for each class, and each of its paths made absolute from `folder`."""

    def anchored(key: str, value: Any) -> Any:
        if key.startswith(SWEEP):
            if any(isinstance(each, Agent) for each in as_list(value)):
                raise JaxparError("a sweep takes agents' classes, and not their instances")
            return [anchored(key.removeprefix(SWEEP), each) for each in as_list(value)]
        if key in PATHS and isinstance(value, str | os.PathLike) and value not in ("", "none"):
            return str((folder / Path(value).expanduser()).absolute())
        if key in ("task", AGENT_NAME) and isinstance(value, str):
            return user_code.anchored(value, folder)
        if key == "task" and isinstance(value, BaseEnv | type):
            return name_of(value)
        return agent_name(value) if key == AGENT_NAME else value

    return {key: anchored(key, value) for key, value in flat.items()}
