"""`jaxpar eval`."""

import argparse
import json
from typing import Any

from jaxpar.cli.flags import add_agent, add_physics, add_task, parse_with_task_options
from jaxpar.cli.tables import robustness_table, seed_table
from jaxpar.outputs.scoring import evaluate
from jaxpar.physics import Randomize
from jaxpar.storage.folder import POLICIES, Run


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder")
    add("--episodes", type=int, default=100, metavar="N", help="default: 100")
    add("--gymnasium", metavar="ID", help="play this Gymnasium task, such as FetchPush-v4")
    add("--policy", choices=POLICIES, default="best", help="default: best")
    add("--seed", type=int, default=0, metavar="N", help="chooses the episodes")
    add("--json", action="store_true", help="print one JSON object")
    add(
        "--randomize",
        dest="rules",
        action="append",
        metavar="RULE",
        help="add a row to a table of robustness, such as 'mass[trunk] += 3'; repeat for more",
    )
    add_task(parser)
    add_agent(parser)
    add_physics(parser)
    options = parse_with_task_options(parser, arguments)
    as_json, rules = options.pop("json"), options.pop("rules")
    opened = Run.open(options.pop("run"))
    if rules:
        table = _robustness(opened.alone(), rules, options)
        print(json.dumps(table) if as_json else robustness_table(table))
        return
    runs = opened.members
    scores = {name: evaluate(member, **options) for name, member in runs.items()}
    if as_json:
        print(json.dumps(scores.get(".", scores)))
    elif "." in scores:
        width = max(9, *map(len, scores["."]))
        print("\n".join(f"{name:{width}} {round(value, 3)}" for name, value in scores["."].items()))
    else:
        print(seed_table(scores))


def _robustness(run: Run, rules: list[str], options: dict[str, Any]) -> dict[str, dict[str, float]]:
    """Each rule is tried alone on the plain model, with the same starts as every other row."""
    rows: dict[str, Any] = {rule: Randomize(rules=(rule,), own=False) for rule in rules}
    rows |= {"as trained": True} if options.pop("randomize") else {}
    # The rules go first, so that a wrong name in one shows at once.
    scores = {name: evaluate(run, randomize=row, **options) for name, row in rows.items()}
    return {"plain model": evaluate(run, randomize=False, **options)} | scores
