"""`jaxpar compare`."""

import argparse
import json

from jaxpar.cli.tables import comparison_table
from jaxpar.outputs.comparing import compare


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="run folders; seeds of one setting make one row")
    add(
        "--metric",
        action="append",
        metavar="KEY",
        help="a key of metrics.jsonl, or a pattern such as 'learn/*'; repeat it for several",
    )
    add("--json", action="store_true", help="print the rows as JSON")
    args = parser.parse_args(arguments)
    rows = compare(args.runs, metric=args.metric)
    print(json.dumps(rows, default=str) if args.json else comparison_table(rows))
