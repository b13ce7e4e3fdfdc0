"""`jaxpar play`."""

import argparse
import contextlib
import sys

from jaxpar.cli.flags import add_agent, add_physics, add_task, parse_with_task_options
from jaxpar.outputs.viewer import USUAL_PORT, play
from jaxpar.storage.folder import POLICIES


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder, which may still be training")
    add("--port", type=int, default=USUAL_PORT, help=f"default: {USUAL_PORT}, or the next free one")
    add("--policy", choices=POLICIES, default="latest", help="default: latest")
    add("--seed", type=int, default=0, metavar="N", help="chooses the episodes")
    add_task(parser)
    add_agent(parser)
    add_physics(parser)
    parser.set_defaults(physics="native")  # One env is too few for an accelerator.
    with contextlib.suppress(KeyboardInterrupt):
        play(**parse_with_task_options(parser, arguments), report=_announce)


def _announce(address: str) -> None:
    port = address.rpartition(":")[2]
    print(address, flush=True)
    print(
        f"Open that in a browser. From another machine, first: ssh -L {port}:127.0.0.1:{port} HOST"
        "\nCtrl-C ends it.",
        file=sys.stderr,
    )
