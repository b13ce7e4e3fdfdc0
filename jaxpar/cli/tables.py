"""Results of several seeds, as text."""

from collections.abc import Mapping

from jaxpar.config.sweeps import across_seeds


def seed_table(scores: Mapping[str, Mapping[str, float]]) -> str:
    """A row for each sweep setting, from each member's scores."""
    rows = ["median [interquartile range] over seeds"]
    settings = across_seeds(scores)
    for setting, named in settings.items():
        cells = [
            f"{name.removeprefix('eval/')} {value:.2f}"
            for name, value in sorted(named.items(), reverse=True)
            if name.removeprefix("eval/") in ("success", "return")
        ]
        rows.append("  ".join([setting.ljust(max(map(len, settings))), *cells]))
    return "\n".join(rows)
