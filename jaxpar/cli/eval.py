"""`jaxpar eval`."""

import argparse
import json

from jaxpar.cli.flags import add_agent, add_physics, add_task, parse_with_task_options
from jaxpar.cli.tables import seed_table
from jaxpar.outputs.scoring import evaluate
from jaxpar.storage.folder import POLICIES, Run


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder")
    add("--episodes", type=int, default=100, metavar="N", help="default: 100")
    add("--gymnasium", metavar="ID", help="play this Gymnasium task, such as FetchPush-v4")
    add("--policy", choices=POLICIES, default="best", help="default: best")
    add("--seed", type=int, default=0, metavar="N", help="chooses the episodes")
    add("--json", action="store_true", help="print one JSON object")
    add_task(parser)
    add_agent(parser)
    add_physics(parser)
    options = parse_with_task_options(parser, arguments)
    as_json = options.pop("json")
    runs = Run.open(options.pop("run")).members
    scores = {name: evaluate(member, **options) for name, member in runs.items()}
    if as_json:
        print(json.dumps(scores.get(".", scores)))
    elif "." in scores:
        width = max(9, *map(len, scores["."]))
        print("\n".join(f"{name:{width}} {round(value, 3)}" for name, value in scores["."].items()))
    else:
        print(seed_table(scores))
