"""`jaxpar plot`."""

import argparse

from jaxpar.outputs.plots import AXES, plot


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="run folders; seeds of one setting make one curve")
    add("--out", required=True, metavar="FILE.png|FILE.svg|FILE.pdf")
    add(
        "--metric",
        action="append",
        metavar="KEY",
        help="a key of metrics.jsonl, or a pattern such as 'learn/*'; repeat it for several",
    )
    add("--x", choices=AXES, default="steps", help="default: steps")
    print(plot(**vars(parser.parse_args(arguments))))
