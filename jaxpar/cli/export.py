"""`jaxpar export`."""

import argparse

from jaxpar.cli.flags import add_agent, add_task
from jaxpar.outputs.export import export
from jaxpar.storage.folder import POLICIES


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument("--out", required=True, metavar="FILE.onnx|FILE.npz")
    parser.add_argument("--policy", choices=POLICIES, default="best", help="default: best")
    add_agent(parser)
    add_task(parser)
    print(export(**vars(parser.parse_args(arguments))))
