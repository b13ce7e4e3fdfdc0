"""From a preset, a file, a typed config or a task, plus overrides, to a checked config."""

import os
from pathlib import Path
from typing import Any, TypeAlias, cast

from jaxpar.core import user_code
from jaxpar.core.env import Env
from jaxpar.core.errors import JaxparError, unknown
from jaxpar.engine.devices import find_devices
from jaxpar.envs.making import Task, name_of
from jaxpar.runs import config_files
from jaxpar.runs.config import AGENT_NAME, Config, build, flatten, for_agent

SIZES = ("cpu", "accelerator")
Layers: TypeAlias = list[tuple[Path | None, dict[str, Any]]]
"""Flat settings, each with the file that they came from."""


def load_config(source: Path | Config | Task, sizes: str = "auto", **overrides: Any) -> Config:
    """The config of `source` with `overrides` applied, such as `seed=1, agent={"lr": 3e-4}`.

    `sizes` picks a file's `[cpu]` or `[accelerator]` table; `auto` follows the device.
    """
    if sizes not in ("auto", *SIZES):
        raise unknown("sizes", sizes, ["auto", *SIZES])
    layers = _layers(source)
    tables = {key.partition(".")[0] for _, flat in layers for key in flat} & set(SIZES)
    if sizes != "auto" and not tables:
        raise JaxparError(f"sizes is '{sizes}', but this config has no [{sizes}] table")
    layers.append((None, config_files.flat_keys(overrides)))

    # Both are built, so that a mistake in either shows on any machine.
    configs = {name: _merge(layers, name) for name in SIZES}
    if sizes == "auto":
        sizes = "cpu"
        if tables:
            device = find_devices(configs["cpu"].platform, configs["cpu"].devices)[0]
            sizes = "cpu" if device.platform == "cpu" else "accelerator"
    return configs[sizes]


def _layers(source: Path | Config | Task) -> Layers:
    if isinstance(source, Config):
        return [(None, flatten(source))]
    named = (
        isinstance(source, str)
        and not source.endswith(".toml")
        and (":" in source or source.endswith(".py"))
    )
    if named or not isinstance(source, str | os.PathLike):
        return [(None, {"task": name_of(cast(Task, source))})]
    return [*config_files.read_chain(config_files.locate(source))]


def _merge(layers: Layers, sizes: str) -> Config:
    """Later layers win, and within a layer the chosen sizes table does."""
    merged: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for path, flat in layers:
        common = {key: value for key, value in flat.items() if key.partition(".")[0] not in SIZES}
        sized = {key.partition(".")[2]: flat[key] for key in flat if key.partition(".")[0] == sizes}
        if name := (common | sized).get(AGENT_NAME):
            merged = for_agent(str(name), merged)
        merged |= common | sized
        if isinstance(task := merged.get("task"), Env | type):
            merged["task"] = name_of(task)
        elif isinstance(task, str):
            merged["task"] = user_code.anchored(task, path.parent if path else Path())
        sources |= dict.fromkeys(common | sized, str(path or ""))
    return build(merged, {key: path for key, path in sources.items() if path})
