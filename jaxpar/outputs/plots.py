"""Learning curves."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxpar.core.errors import JaxparError, import_extra, unknown
from jaxpar.outputs.comparing import Logs, Runs, by_settings, logged, matching
from jaxpar.storage import files

AXES = {"steps": ("env_steps", "env steps"), "time": ("wall_s", "seconds, with compilation")}
MAX_PANELS = 64


class Curve(NamedTuple):
    label: str
    x: np.ndarray
    quartiles: np.ndarray
    """Over seeds, as `[3, x]`."""


def plot(
    runs: Runs, out: str | Path, *, metric: str | Sequence[str] | None = None, x: str = "steps"
) -> Path:
    """Draw each `metric`, by default success or else return, over `steps` or `time`.

    A metric may be a pattern, such as `learn/*`. Runs that differ only in their seed make one
    curve: the median, in a band between the quartiles.
    """
    out = files.output_path(out, ".png", ".svg", ".pdf")
    if x not in AXES:
        raise unknown("axis", x, AXES)
    library, panels = import_extra("matplotlib.figure", "plot"), curves(runs, metric, AXES[x][0])
    if len(panels) > MAX_PANELS:
        raise JaxparError(f"that is {len(panels)} metrics, and a plot holds at most {MAX_PANELS}")
    columns = math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    size = (6.4, 3.6) if len(panels) == 1 else (4.4 * columns, 2.8 * rows + 0.5)
    figure, lines = library.Figure(size, 150, layout="constrained"), {}
    for place, (name, found) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, place)
        for number, curve in found.items():
            lines[number] = _draw(axes, curve, f"C{number}"), curve.label
        axes.set_xlabel(AXES[x][1])
        axes.set_ylabel(name).set_parse_math(False)
        axes.set_xlim(left=0)
    home, where = (axes, "best") if len(panels) == 1 else (figure, "outside upper left")
    entries = zip(*(lines[number] for number in sorted(lines)), strict=True)
    for text in home.legend(*entries, loc=where, frameon=False, fontsize="small").get_texts():
        text.set_parse_math(False)
    with files.replacing(out) as file:
        figure.savefig(file, format=out.suffix[1:].lower())
    return out


def curves(runs: Runs, metric: str | Sequence[str] | None, x: str) -> dict[str, dict[int, Curve]]:
    """For each metric, the curves of the groups that have it, by the groups' places."""
    groups = by_settings(runs)
    names = {run: logged(lines) for _, logs in groups for run, lines in logs.items()}
    if not (known := set().union(*names.values())):
        raise JaxparError(f"{next(iter(names)).path} has no evaluation yet")
    succeeds = all("eval/success" in own for own in names.values() if own)
    return {
        name: {
            number: _curve(label, logs, name, x)
            for number, (label, logs) in enumerate(groups)
            if any(name in names[run] for run in logs)
        }
        for name in matching(metric or ("eval/success" if succeeds else "eval/return"), known)
    }


def _curve(label: str, logs: Logs, metric: str, x: str) -> Curve:
    points = [[(n[x], n[metric]) for n in lines if metric in n] for lines in logs.values()]
    seeds = [np.array(own).T for own in points if own]
    xs = np.unique(np.concatenate([own_x for own_x, _ in seeds]))
    # A seed counts only where it has run: some stop early.
    ys = [np.interp(xs, own_x, own_y, np.nan, np.nan) for own_x, own_y in seeds]
    label += f" ({len(seeds)} seeds)" * (len(seeds) > 1)
    return Curve(label, xs, np.nanpercentile(ys, [25, 50, 75], axis=0))


def _draw(axes: Any, curve: Curve, colour: str) -> Any:
    _, xs, (low, median, high) = curve
    (line,) = axes.plot(xs, median, color=colour, marker="." if len(xs) < 10 else None)
    axes.fill_between(xs, low, high, color=colour, alpha=0.2, linewidth=0)
    axes.xaxis.set_major_formatter(import_extra("matplotlib.ticker", "plot").EngFormatter(sep=""))
    axes.grid(True, alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    return line
