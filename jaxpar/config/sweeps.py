"""Several seeds and sweep values as one training: its members, and statistics over them."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from jaxpar.config.schema import Config


class Quartiles(NamedTuple):
    low: float
    median: float
    high: float

    def __format__(self, spec: str) -> str:
        return f"{self.median:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def members(config: Config) -> dict[str, Config]:
    """The config of each agent that `config` trains, by its folder. A lone one's folder is `.`."""
    if config.seeds == 1 and not config.sweep:
        return {".": config}
    found = {}
    for values in itertools.product(*config.sweep.values()):
        chosen = dict(zip(config.sweep, values, strict=True))
        agent: Any = config.agent
        agent = dataclasses.replace(
            agent, **{k.removeprefix("agent."): v for k, v in chosen.items()}
        )
        folder = PurePosixPath(",".join(f"{key}={value}" for key, value in chosen.items()))
        for seed in range(config.seed, config.seed + config.seeds):
            alone = dataclasses.replace(config, seed=seed, seeds=1, sweep={}, agent=agent)
            found[str(folder / f"seed-{seed}")] = alone
    return found


def across_seeds(scores: Mapping[str, Mapping[str, float]]) -> dict[str, dict[str, Quartiles]]:
    """From each member's scores to each sweep setting's quartiles over its seeds."""
    values: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for member, scored in scores.items():
        for name, value in scored.items():
            values[PurePosixPath(member).parent.name][name].append(value)
    return {
        setting: {
            name: Quartiles(*np.percentile(each, [25, 50, 75]).tolist())
            for name, each in named.items()
        }
        for setting, named in values.items()
    }
