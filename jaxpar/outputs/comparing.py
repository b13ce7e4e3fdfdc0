"""Runs side by side: which are seeds of one setting, their scores, and how they differ."""

import collections
import fnmatch
import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxpar.config.schema import AGENT_NAME
from jaxpar.core.errors import JaxparError, unknown
from jaxpar.storage.folder import Run

Runs: TypeAlias = str | Path | Run | Sequence[str | Path | Run]
Logs: TypeAlias = dict[Run, list[dict[str, float]]]


class Quartiles(NamedTuple):
    low: float
    median: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Quartiles":
        return cls(*np.percentile(values, [25, 50, 75]).tolist())

    def __format__(self, spec: str) -> str:
        return f"{self.median:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def compare(runs: Runs, *, metric: str | Sequence[str] | None = None) -> list[dict[str, Any]]:
    """A row for each group of runs that differ only in their seed.

    It has the `Quartiles` over seeds of the last value of each metric, by default success and
    return, and the settings that are not the same in every row.
    """
    groups = by_settings(runs)
    known = {name for _, logs in groups for lines in logs.values() for name in logged(lines)}
    usual = [name for name in ("eval/success", "eval/return") if name in known]
    names = ["env_steps", "wall_s", *(matching(metric, known) if metric else usual)]
    settings = [_settings(next(iter(logs))) for _, logs in groups]
    keys = dict.fromkeys(key for flat in settings for key in flat if key != "seed")
    differing = [k for k in keys if len({repr(flat.get(k)) for flat in settings}) > 1]
    return [
        {
            "run": label,
            "seeds": len(logs),
            "metrics": across_seeds(_last_values(lines, names) for lines in logs.values()),
            "settings": {key: flat.get(key) for key in differing},
        }
        for (label, logs), flat in zip(groups, settings, strict=True)
    ]


def across_seeds(scores: Iterable[Mapping[str, float]]) -> dict[str, Quartiles]:
    values = collections.defaultdict(list)
    for scored in scores:
        for name, value in scored.items():
            values[name].append(value)
    return {name: Quartiles.of(each) for name, each in values.items()}


def logged(lines: list[dict[str, float]]) -> set[str]:
    return {name for line in lines for name in line}


def matching(patterns: str | Sequence[str], known: set[str]) -> list[str]:
    """The metrics that some names, or patterns such as `learn/*`, stand for."""
    found = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not (names := [pattern] if pattern in known else fnmatch.filter(known, pattern)):
            raise unknown("metric", pattern, known)
        found += sorted(names)
    return list(dict.fromkeys(found))


def by_settings(runs: Runs) -> list[tuple[str, Logs]]:
    """The metrics of each agent in `runs`, grouped under a label for each setting."""
    groups: dict[tuple[str, int], list[Run]] = collections.defaultdict(list)
    repeats: collections.Counter[str] = collections.Counter()
    given = [runs] if isinstance(runs, str | Path | Run) else runs
    for run in dict.fromkeys(m for named in given for m in Run.open(named).members.values()):
        settings = repr(sorted((flat := _settings(run)).items()))
        repeats[settings] += 1  # The same seed again is another group, not another seed.
        groups[repr(sorted((flat | {"seed": 0}).items())), repeats[settings]].append(run)
    if not groups:
        raise JaxparError("name at least one run")
    labels = [_label(seeds, in_full=False) for seeds in groups.values()]
    if len(set(labels)) < len(labels):
        labels = [_label(seeds, in_full=True) for seeds in groups.values()]
    pairs = zip(labels, groups.values(), strict=True)
    return [(label, {run: run.metrics for run in seeds}) for label, seeds in pairs]


def _settings(run: Run) -> dict[str, Any]:
    """A script's own class has a name that differs, after the `#`, in each process."""
    flat = run.settings
    return flat | {key: flat[key].partition("#")[0] for key in ("task", AGENT_NAME) if key in flat}


def _last_values(lines: list[dict[str, float]], names: list[str]) -> dict[str, float]:
    return {name: line[name] for name in names for line in lines if name in line}


def _label(seeds: list[Run], in_full: bool) -> str:
    """The run's folder and, of a sweep, those within it."""
    path = seeds[0].path if in_full else seeds[0].path.resolve()
    of_one_run = len(seeds) > 1 and all(run.path.name.startswith("seed-") for run in seeds)
    folders = (path.parent if of_one_run else path).parts
    inner = itertools.takewhile(lambda name: "=" in name or name.startswith("seed-"), folders[::-1])
    shown = folders if in_full else folders[-1 - len(list(inner)) :]
    return Path(*shown).as_posix() + " and others" * (len(seeds) > 1 and not of_one_run)
