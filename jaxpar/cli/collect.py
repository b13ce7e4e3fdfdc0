"""`jaxpar collect`."""

import argparse

from jaxpar.cli.flags import add_agent, add_physics, add_task, parse_count, parse_with_task_options
from jaxpar.core import user_code
from jaxpar.core.precision import in_float32
from jaxpar.envs import TASKS
from jaxpar.envs.making import make
from jaxpar.experience.collecting import collect
from jaxpar.experience.datasets import check_vacant, save_dataset
from jaxpar.experience.stored import load_replay
from jaxpar.storage.folder import Run
from jaxpar.storage.policies import load_policy
from jaxpar.storage.tasks import env_of


@in_float32
def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add, amount = parser.add_argument, parser.add_mutually_exclusive_group(required=True)
    add("source", metavar="RUN|TASK", help="a run folder or, for a function of your own, a task")
    amount.add_argument("--episodes", type=parse_count, metavar="N", help="whole episodes")
    amount.add_argument("--steps", type=parse_count, metavar="N", help="env steps over all envs")
    amount.add_argument("--replay", action="store_true", help="the run's replay buffer")
    add("--out", required=True, metavar="DATASET", help="a new folder, for a Minari dataset")
    add("--policy", default="best", help="best, latest, module:function or file.py:function")
    add("--num-envs", type=parse_count, metavar="N", help="envs stepped together")
    add("--seed", type=int, default=0, metavar="N", help="chooses the episodes")
    add_task(parser)
    add_agent(parser)
    add_physics(parser)
    args = argparse.Namespace(**parse_with_task_options(parser, arguments))
    check_vacant(args.out)
    own = ":" in args.policy
    if own and (args.source in TASKS or ":" in args.source):
        env = make(args.source, args.physics, task_options=args.task_options)
    else:
        env = env_of(
            Run.open(args.source), args.task, args.physics, args.randomize, args.task_options
        )
    if args.replay:
        steps = load_replay(args.source, env)
    else:
        policy = (
            user_code.load(args.policy)
            if own
            else load_policy(args.source, args.policy, agent=args.agent, task=args.task)
        )
        amounts = {name: getattr(args, name) for name in ("episodes", "steps", "num_envs", "seed")}
        steps = collect(env, policy, **amounts)
    print(save_dataset(steps, env, args.out))
