"""The benchmark's rows as tables and as a chart."""

import math
import statistics
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.peers.entries import HER, UNRANKED
from benchmarks.peers.timing import Report


def speed(row: Report) -> float:
    return statistics.median(row["steps_per_s"]) if "steps_per_s" in row else 0.0


def line(row: Report) -> str:
    rest = {key: row[key] for key in row.keys() - {"contest", "contestant", "arguments"}}
    envs = f" with {row['arguments']['envs']} envs" if "envs" in row["arguments"] else ""
    return f"{row['contest']}: {row['contestant']}{envs}: " + (
        f"{speed(row):,.0f} steps/s" if speed(row) else str(rest)
    )


def best(rows: list[Report]) -> dict[str, list[Report]]:
    """For each contest of speed, each contestant with its best settings, the fastest first."""
    found: defaultdict[str, dict[str, Report]] = defaultdict(dict)
    for row in sorted(rows, key=speed, reverse=True):
        if row["contest"] not in UNRANKED:
            found[row["contest"]].setdefault(row["contestant"], row)
    return {
        row["contest"]: list(found[row["contest"]].values())
        for row in rows
        if row["contest"] in found
    }


def tables(rows: list[Report]) -> str:
    lines = []
    for contest, ranked in best(rows).items():
        ours = max(
            (speed(row) for row in ranked if row["contestant"].startswith("jaxpar")), default=0
        )
        lines += [
            f"## {contest}",
            "",
            "| | Envs | Steps/s | Range | jaxpar's best over this | First call, s | GB |",
            "|---" * 7 + "|",
        ]
        for row in ranked:
            cells = [row["contestant"], row["arguments"].get("envs", "")]
            if speed(row):
                spread = f"{min(row['steps_per_s']):,.0f} to {max(row['steps_per_s']):,.0f}"
                cells += [
                    f"{speed(row):,.0f}",
                    spread,
                    f"{ours / speed(row):.2f}x",
                    f"{row['first_call_s']:.1f}",
                    row["peak_memory_gb"],
                ]
            else:
                cells += ["skipped" if "skipped" in row else "failed", "", "", "", ""]
            lines.append("| " + " | ".join(map(str, cells)) + " |")
        lines.append("")
    if timed := [f"- {line(row)}" for row in rows if row["contest"] in UNRANKED]:
        lines += ["## Other measures", "", *timed]
    if solved := [row for row in rows if "steps_to_90" in row]:
        steps, seconds = (
            statistics.median(row[key] or math.inf for row in solved)
            for key in ("steps_to_90", "seconds_to_90")
        )
        lines.append(f"- jaxpar reaches 90% in a median of {steps:,.0f} steps and {seconds:.0f} s")
        lines += [
            f"- {row['contestant']} would take {steps / speed(row):,.0f} s for as many steps"
            " (extrapolated)"
            for row in best(rows).get(HER, [])
            if speed(row) and row["contestant"] != "jaxpar"
        ]
    return "\n".join(lines) + "\n"


def chart(rows: list[Report], out: Path) -> None:
    contests = {name: [row for row in ranked if speed(row)] for name, ranked in best(rows).items()}
    if not (contests := {name: ranked for name, ranked in contests.items() if ranked}):
        return
    heights = [len(ranked) + 2 for ranked in contests.values()]
    figure = Figure((6.4, 0.22 * sum(heights)), 130, layout="constrained")
    panels = figure.subplots(len(contests), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (contest, ranked) in zip(panels, contests.items(), strict=True):
        names = [row["contestant"] for row in ranked]
        colours = ["tab:blue" if name.startswith("jaxpar") else "darkgrey" for name in names]
        bars = axes.barh(names, [speed(row) for row in ranked], color=colours)
        axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize="small")
        axes.set_title(f"{contest}, env steps/s", loc="left", fontsize="medium")
        axes.set(xticks=[], xlim=(0, 1.2 * speed(ranked[0])))
        axes.tick_params(labelsize="small", length=0)
        axes.invert_yaxis()
        axes.spines[:].set_visible(False)
    figure.savefig(out)
