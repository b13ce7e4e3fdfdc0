"""`jaxpar collect`."""

import argparse
import pkgutil
import runpy
from collections.abc import Callable
from typing import Any

from jaxpar.cli.flags import parse_count
from jaxpar.core.errors import JaxparError
from jaxpar.envs import TASKS, make
from jaxpar.runs.collecting import collect
from jaxpar.runs.datasets import check_vacant, save_dataset
from jaxpar.runs.experience import load_replay
from jaxpar.runs.folder import Run
from jaxpar.runs.policy import load_policy


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add, amount = parser.add_argument, parser.add_mutually_exclusive_group(required=True)
    add("source", metavar="RUN|TASK", help="a run folder or, for a function of your own, a task")
    amount.add_argument("--episodes", type=parse_count, metavar="N", help="whole episodes")
    amount.add_argument("--steps", type=parse_count, metavar="N", help="env steps over all envs")
    amount.add_argument("--replay", action="store_true", help="the run's replay buffer")
    add("--out", required=True, metavar="DATASET", help="a new folder, for a Minari dataset")
    add("--policy", default="best", help="best, latest, module:function or file.py:function")
    add("--num-envs", type=parse_count, metavar="N", help="envs stepped together")
    add("--physics", default="auto", help="auto, mjx or native")
    add("--seed", type=int, default=0, metavar="N", help="chooses the episodes")
    args = parser.parse_args(arguments)
    check_vacant(args.out)
    own = ":" in args.policy
    task = args.source if own and args.source in TASKS else Run.open(args.source).config.task
    env = make(task, args.physics)
    if args.replay:
        steps = load_replay(args.source)
    else:
        policy = _function(args.policy) if own else load_policy(args.source, args.policy)
        amounts = {name: getattr(args, name) for name in ("episodes", "steps", "num_envs", "seed")}
        steps = collect(env, policy, **amounts)
    print(save_dataset(steps, env, args.out))


def _function(name: str) -> Callable[..., Any]:
    file, _, function = name.rpartition(":")
    try:
        return (
            runpy.run_path(file)[function] if file.endswith(".py") else pkgutil.resolve_name(name)
        )
    except (OSError, ImportError, KeyError, AttributeError, ValueError) as error:
        raise JaxparError(f"cannot load the policy {name}: {error!r}") from error
