"""Time jaxpar and its peers, each in a process of its own, one after another.

It writes results.json, results.md and results.png. A peer that is not installed is skipped.
"""

import argparse
import contextlib
import json
import os
import re
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.peers import summary, venvs
from benchmarks.peers.entries import Entry, entries
from benchmarks.peers.timing import RESULT, Report
from jaxpar.engine.devices import find_devices
from jaxpar.runs.machine import provenance

LIMIT_SECONDS = 900


def measure(entry: Entry, folder: Path, caches: Path) -> Report:
    if not (python := venvs.python_of(folder, entry.venv)).exists():
        return {"skipped": f"the environment '{entry.venv}' is missing; see --install"}
    module, function = entry.function.split(".")
    command = [python, "-m", f"benchmarks.peers.{module}", function, json.dumps(entry.arguments)]
    env = {
        "JAX_COMPILATION_CACHE_DIR": str(caches / entry.cache)
        if entry.cache
        else tempfile.mkdtemp(dir=caches)
    }
    env["OPENBLAS_NUM_THREADS"] = "1"  # Idle threads spin, on cores that the envs need.
    if entry.ranks:
        command = [
            python.with_name("mpirun"),
            "-iface",
            "lo",
            "-launcher",
            "fork",
            "-hosts",
            "127.0.0.1",
            "-n",
            str(entry.ranks),
            *command,
        ]
    with tempfile.TemporaryFile("w+") as said:
        process = psutil.Popen(
            command, cwd=venvs.ROOT, env=os.environ | env, stdout=said, stderr=said
        )
        peak = _watch(process)
        said.seek(0)
        text = said.read()
    if found := re.search(f"^{RESULT}(.*)", text, re.M):
        return {"peak_memory_gb": round(peak / 1e9, 2), **json.loads(found[1])}
    return {"error": text[-2000:] or f"not finished in {LIMIT_SECONDS} s"}


def _watch(process: psutil.Popen) -> int:
    """Wait for a process, and give the most memory that it and its children held together."""
    peak, deadline = 0, time.monotonic() + LIMIT_SECONDS
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
            for member in family if time.monotonic() > deadline else ():
                member.kill()
        time.sleep(0.25)
    return peak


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
    args.out.mkdir(parents=True, exist_ok=True)
    rows: list[Report] = []
    results = {
        "hardware": provenance(find_devices())["hardware"],
        "versions": venvs.versions(args.venvs),
        "rows": rows,
    }
    with tempfile.TemporaryDirectory() as caches:
        for entry in entries(args.quick, args.out):
            if re.search(args.only, f"{entry.contest}: {entry.contestant}"):
                names = {"contest": entry.contest, "contestant": entry.contestant}
                rows.append(
                    names
                    | {"arguments": entry.arguments}
                    | measure(entry, args.venvs, Path(caches))
                )
                (args.out / "results.json").write_text(json.dumps(results, indent=1))
                print(summary.line(rows[-1]), file=sys.stderr, flush=True)
    (args.out / "results.md").write_text(summary.tables(rows))
    summary.chart(rows, args.out / "results.png")
    print(args.out)
    return any("error" in row for row in rows)


if __name__ == "__main__":
    sys.exit(main())
