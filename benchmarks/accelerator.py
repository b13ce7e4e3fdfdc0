"""Check, time and train pick-and-place on an accelerator, beside workers on its host's cores.

All programs first compile side by side, and are then timed one at a time from the cache. It
writes results.json, results.md and results.png.
"""

import argparse
import functools
import itertools
import os
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.peers.entries import CHECKING, PICK, STARTING, Entry, solving
from benchmarks.peers.measuring import measure, record
from jaxpar.engine.devices import cpu_cores, find_devices

CACHE = "accelerator"
SMALL = {"sizes": "accelerator", "physics": "mjx", "num_envs": 8, "batch_size": 64}
SMALL |= {"total_steps": 800, "eval_episodes": 4}


def collecting(small: bool) -> Iterator[Entry]:
    cores, contest = cpu_cores(), f"{PICK} collection"
    given = {"task": PICK, "seconds": 0.1 if small else 1.0}
    for physics, counts in {"mjx": (1024, 8192, 32768), "native": (4096,)}.items():
        for envs in (8,) if small else counts:
            ours = {**given, "envs": envs, "physics": physics}
            yield Entry(contest, f"jaxpar fused, {physics}", "ours.fused", ours, cache=CACHE)
    apart = {**given, "envs": cores, "processes": True}
    yield Entry(contest, "Gymnasium subprocess", "workers.vector", apart)
    yield Entry(contest, "MPI", "workers.mpi", {**given, "envs": 8 * cores}, "mpi", cores)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=Path("results/accelerator"), help="default: %(default)s")
    add("--venvs", type=Path, default=Path(".venvs"), help="as for benchmarks.peers")
    add("--small", action="store_true", help="tiny sizes, to try it on a CPU")
    args = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Several processes share the device.
    if find_devices()[0].platform == "cpu" and not args.small:
        parser.error("JAX finds no accelerator. Use --small to try this on a CPU.")

    parity = {"task": PICK, "episodes": 64 if args.small else 512}
    start: dict[str, Any] = {"preset": PICK, "settings": SMALL if args.small else {}}
    runs = solving(1 if args.small else 3, start["settings"], args.out, CACHE)
    timed = [*runs, *collecting(args.small)]
    cold = [
        Entry(CHECKING, "mjx against native", "ours.parity", parity, cache=CACHE),
        Entry(STARTING, "training, cold, all at once", "ours.start", start, cache=CACHE),
    ] + [
        Entry(
            STARTING,
            f"{each.contestant}, cold, all at once",
            "ours.compile_fused",
            each.arguments,
            cache=CACHE,
        )
        for each in timed
        if each.function == "ours.fused"
    ]
    with tempfile.TemporaryDirectory() as caches, ThreadPoolExecutor(len(cold)) as pool:
        run = functools.partial(measure, folder=args.venvs, caches=Path(caches))
        rows = itertools.chain(pool.map(run, cold), map(run, timed))
        return not record(rows, args.venvs, args.out)


if __name__ == "__main__":
    sys.exit(main())
