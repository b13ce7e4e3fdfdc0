"""Time jaxpar and its peers, each in a process of its own, one after another.

It writes results.json, results.md and results.png. A peer that is not installed is skipped.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path

from benchmarks.peers import venvs
from benchmarks.peers.entries import entries
from benchmarks.peers.measuring import measure, record


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=Path("results/peers"), help="default: results/peers")
    add("--venvs", type=Path, default=Path(".venvs"), help="the peers' environments")
    add("--install", action="store_true", help="first make those that are missing")
    add("--quick", action="store_true", help="fewer and shorter measurements, and no MJX")
    add("--only", default="", metavar="REGEX", help="those whose 'contest: contestant' matches")
    args = parser.parse_args()
    if args.install:
        venvs.install(args.venvs)
    chosen = [
        entry
        for entry in entries(args.quick, args.out)
        if re.search(args.only, f"{entry.contest}: {entry.contestant}")
    ]
    with tempfile.TemporaryDirectory() as caches:
        rows = (measure(entry, args.venvs, Path(caches)) for entry in chosen)
        return not record(rows, args.venvs, args.out)


if __name__ == "__main__":
    sys.exit(main())
