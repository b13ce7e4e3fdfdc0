"""Results of several runs, as text."""

import collections
import re
from collections.abc import Mapping, Sequence
from typing import Any

from jaxpar.outputs.comparing import across_seeds


def seed_table(scores: Mapping[str, Mapping[str, float]]) -> str:
    """A row for each sweep setting, from each member's scores."""
    settings = collections.defaultdict(list)
    for member, scored in scores.items():
        settings[re.sub(r"/?seed-\d+$", "", member)].append(scored)
    rows = [
        [setting]
        + [
            f"{name.removeprefix('eval/')} {value:.2f}"
            for name, value in sorted(across_seeds(seeds).items(), reverse=True)
            if name.removeprefix("eval/") in ("success", "return")
        ]
        for setting, seeds in settings.items()
    ]
    return "median [interquartile range] over seeds\n" + _aligned(rows)


def robustness_table(scores: Mapping[str, Mapping[str, float]]) -> str:
    """Reward terms are left to the JSON, since a task may have dozens."""
    found = dict.fromkeys(name for row in scores.values() for name in row)
    first = [name for name in ("success", "return", "length") if name in found]
    rest = [name for name in found if name not in (*first, "episodes") and "/" not in name]
    rows = [
        [model, *(f"{row[name]:.4g}" if name in row else "-" for name in first + rest)]
        for model, row in scores.items()
    ]
    return _aligned([["model", *first, *rest], *rows])


def comparison_table(rows: Sequence[Mapping[str, Any]]) -> str:
    metrics = list(dict.fromkeys(name for row in rows for name in row["metrics"]))

    def score(row: Mapping[str, Any], name: str) -> str:
        if (found := row["metrics"].get(name)) is None:
            return "-"
        spec = ",.0f" if name in ("env_steps", "wall_s") or abs(found.median) >= 1e3 else ".4g"
        return format(found.median if found.low == found.high else found, spec)

    cells = [
        [row["run"], str(row["seeds"]), *(score(row, name) for name in metrics)]
        + ["-" if value is None else str(value) for value in row["settings"].values()]
        for row in rows
    ]
    return _aligned([["run", "seeds", *metrics, *rows[0]["settings"]], *cells])


def _aligned(rows: list[list[str]]) -> str:
    """A shared run's text must not reach the terminal as control characters."""
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths: dict[int, int] = collections.defaultdict(int)
    for place, cell in ((place, cell) for row in rows for place, cell in enumerate(row)):
        widths[place] = max(widths[place], len(cell))
    lines = ("  ".join(cell.ljust(widths[n]) for n, cell in enumerate(row)) for row in rows)
    return "\n".join(line.rstrip() for line in lines)
