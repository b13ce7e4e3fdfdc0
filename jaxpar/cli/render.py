"""`jaxpar render`."""

import argparse

from jaxpar.cli.flags import add_agent, add_physics, add_task, parse_with_task_options
from jaxpar.outputs.video import render
from jaxpar.storage.folder import POLICIES


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder")
    add("--out", required=True, metavar="FILE.mp4|FILE.gif")
    add("--episodes", type=int, metavar="N", help="default: enough for 250 steps")
    add("--width", type=int, default=640, metavar="PIXELS", help="default: 640")
    add("--height", type=int, default=480, metavar="PIXELS", help="default: 480")
    add("--camera", metavar="NAME", help="one of the model's cameras")
    add("--policy", choices=POLICIES, default="best", help="default: best")
    add("--seed", type=int, default=0, metavar="N", help="chooses the episodes")
    add_task(parser)
    add_agent(parser)
    add_physics(parser)
    print(render(**parse_with_task_options(parser, arguments)))
