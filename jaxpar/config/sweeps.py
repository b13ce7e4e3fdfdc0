"""Several seeds and sweep values: which train side by side and which in turn, and their folders."""

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from jaxpar.agents.hyperparameters import is_traced
from jaxpar.config.schema import AGENT_NAME, Config, is_of_agent, setting_fields
from jaxpar.core.user_code import GYMNASIUM, short_name

Choices = dict[str, dict[str, Any]]
"""Values by their settings' keys, for each of some folders."""
_LONGEST_LABEL = 40


def in_turn(config: Config) -> Choices:
    """The combinations of those values that need programs of their own, if there are any."""
    fields, on_host = setting_fields(type(config.agent)), config.task.startswith(GYMNASIUM)

    def is_vmapped(key: str, values: Sequence[Any]) -> bool:
        traced = is_of_agent(key) and key != AGENT_NAME and is_traced(fields[key])
        return traced and None not in values and not on_host

    if apart := {k: values for k, values in config.sweep.items() if not is_vmapped(k, values)}:
        return _combinations(apart)
    return side_by_side(config.seed, config.seeds, {}) if on_host and config.seeds > 1 else {}


def side_by_side(seed: int, seeds: int, sweep: Mapping[str, Sequence[Any]]) -> Choices:
    """The agents of one program. A lone one's folder is `.`."""
    if seeds == 1 and not sweep:
        return {".": {}}
    return {
        str(PurePosixPath(folder, f"seed-{each}")): chosen | {"seed": each, "seeds": 1}
        for folder, chosen in _combinations(sweep).items()
        for each in range(seed, seed + seeds)
    }


def members(config: Config) -> dict[str, Config]:
    """The config of each agent of one program, by its folder."""
    found = {}
    for folder, chosen in side_by_side(config.seed, config.seeds, config.sweep).items():
        own = {key.removeprefix("agent."): chosen[key] for key in config.sweep}
        agent, seed = dataclasses.replace(config.agent, **own), chosen.get("seed", config.seed)
        found[folder] = dataclasses.replace(config, seed=seed, seeds=1, sweep={}, agent=agent)
    return found


def _combinations(sweep: Mapping[str, Sequence[Any]]) -> Choices:
    labelled = [zip(_labels(key, values), values, strict=True) for key, values in sweep.items()]
    return {
        ",".join(label for label, _ in each): dict(zip(sweep, (x for _, x in each), strict=True))
        for each in itertools.product(*labelled)
    }


def _labels(key: str, values: Sequence[Any]) -> list[str]:
    """Different names, which are safe in a path. Some file systems take no notice of case."""

    def label(value: Any) -> str:
        if isinstance(value, list | tuple):
            return "x".join(map(label, value)) or "empty"
        return short_name(value).rpartition("/")[2] if isinstance(value, str) else str(value)

    names = [label(value)[:_LONGEST_LABEL] for value in values]
    names = [re.sub(r"[^\w.+=-]", "-", f"{key}={name}") for name in names]
    clash = len({name.lower() for name in names}) < len(names)
    return [name + f"-{place}" * clash for place, name in enumerate(names, start=1)]
