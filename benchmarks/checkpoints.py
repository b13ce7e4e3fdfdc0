"""What checkpoints cost on pick-and-place, and how time and memory grow with its sizes.

Each layout is a process of its own, and prints one line of JSON.
"""

import argparse
import json
import multiprocessing
import resource
import statistics
import tempfile
from typing import Any

import jaxpar

LAYOUTS: dict[str, dict[str, Any]] = {
    "default": {},
    "small": {"num_envs": 64, "total_steps": 64_000, "replay": {"capacity": 1_000_000}},
    "tenfold": {"num_envs": 640, "total_steps": 640_000, "replay": {"capacity": 10_000_000}},
}


class Saves(jaxpar.Watcher):
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def saved(self, env_steps: int, seconds: float) -> None:
        self.seconds.append(seconds)


def measure(name: str) -> None:
    saves = Saves()
    # On the disk that runs use: the system's temporary folder may be in memory.
    with tempfile.TemporaryDirectory(dir=".") as folder:
        metrics = jaxpar.train(
            "fetch-pick-and-place", folder, watcher=saves, **LAYOUTS[name]
        ).metrics
    wall_s = metrics[-1]["wall_s"] + saves.seconds[-1]
    report = {
        "layout": name,
        "wall_s": round(wall_s, 1),
        "checkpoint_s": [round(seconds, 2) for seconds in saves.seconds],
        "checkpoint_share": round(sum(saves.seconds) / wall_s, 4),
        "us_per_step": round(statistics.median(1e6 / line["steps_per_s"] for line in metrics[1:])),
        "peak_memory_gb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, 2),
    }
    print(json.dumps(report), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    for name in parser.parse_args().only:
        process = multiprocessing.get_context("spawn").Process(target=measure, args=(name,))
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(process.exitcode)


if __name__ == "__main__":
    main()
