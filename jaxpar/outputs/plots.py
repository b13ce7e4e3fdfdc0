"""Learning curves."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxpar.core.errors import JaxparError, import_extra, unknown
from jaxpar.storage import files
from jaxpar.storage.folder import Run

AXES = {"steps": ("env_steps", "env steps"), "time": ("wall_s", "seconds, with compilation")}


class Curve(NamedTuple):
    label: str
    x: np.ndarray
    quartiles: np.ndarray
    """Over seeds, as `[3, x]`."""


def plot(
    runs: str | Path | Run | Sequence[str | Path | Run],
    out: str | Path,
    *,
    metric: str | None = None,
    x: str = "steps",
) -> Path:
    """Draw `metric`, by default success or else return, over `steps` or `time`.

    Runs that differ only in their seed make one curve: the median, in a band between the quartiles.
    """
    out = files.output_path(out, ".png", ".svg", ".pdf")
    if x not in AXES:
        raise unknown("axis", x, AXES)
    figure = import_extra("matplotlib.figure", "plot").Figure((6.4, 3.6), 150, layout="constrained")
    metric, found = curves(
        [runs] if isinstance(runs, str | Path | Run) else runs, metric, AXES[x][0]
    )
    axes, lines = figure.subplots(), []
    for _, xs, (low, median, high) in found:
        lines += axes.plot(xs, median, marker="." if len(xs) < 10 else None)
        axes.fill_between(xs, low, high, color=lines[-1].get_color(), alpha=0.2, linewidth=0)
    axes.set_xlabel(AXES[x][1])
    axes.xaxis.set_major_formatter(import_extra("matplotlib.ticker", "plot").EngFormatter(sep=""))
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    legend = axes.legend(lines, [curve.label for curve in found], frameon=False, fontsize="small")
    for text in (*legend.get_texts(), axes.set_ylabel(metric)):
        text.set_parse_math(False)
    with files.replacing(out) as file:
        figure.savefig(file, format=out.suffix[1:].lower())
    return out


def curves(runs: Sequence[str | Path | Run], metric: str | None, x: str) -> tuple[str, list[Curve]]:
    groups = [{run: run.metrics for run in group} for group in _by_settings(runs)]
    logs = {run: lines for group in groups for run, lines in group.items()}
    if not logs:
        raise JaxparError("name at least one run")
    names = {run: {name for line in lines for name in line} for run, lines in logs.items()}
    if metric is None:
        metric = (
            "eval/success" if all("eval/success" in n for n in names.values()) else "eval/return"
        )
    for run, known in names.items():
        if metric not in known:
            reason = unknown("metric", metric, known) if known else "it has no evaluation yet"
            raise JaxparError(f"{run.path}: {reason}")

    found = []
    for group in groups:
        seeds = [
            np.array([(n[x], n[metric]) for n in lines if metric in n]).T
            for lines in group.values()
        ]
        xs = np.unique(np.concatenate([own_x for own_x, _ in seeds]))
        # A seed counts only where it has run: some stop early.
        ys = [np.interp(xs, own_x, own_y, np.nan, np.nan) for own_x, own_y in seeds]
        found.append(Curve(_label(list(group)), xs, np.nanpercentile(ys, [25, 50, 75], axis=0)))
    return metric, found


def _by_settings(runs: Sequence[str | Path | Run]) -> list[list[Run]]:
    groups: dict[tuple[str, int], list[Run]] = collections.defaultdict(list)
    repeats: collections.Counter[str] = collections.Counter()
    for run in dict.fromkeys(
        member for named in runs for member in Run.open(named).members.values()
    ):
        config = run.config
        repeats[repr(config)] += 1  # The same seed again is another curve, not another seed.
        groups[repr(dataclasses.replace(config, seed=0)), repeats[repr(config)]].append(run)
    return list(groups.values())


def _label(seeds: list[Run]) -> str:
    path = seeds[0].path.resolve()
    depth = 1 + path.name.startswith("seed-") * (1 + ("=" in path.parent.name))
    parts = path.parts[-depth:]
    if len(seeds) == 1:
        return "/".join(parts)
    return f"{'/'.join(parts[:-1]) or parts[0] + ' and others'} ({len(seeds)} seeds)"
