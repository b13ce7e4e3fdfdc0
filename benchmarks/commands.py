"""Time each command besides `train`, from process start, on a small and a large job.

Each runs twice, the second time with its programs cached, and prints a row of a table.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOBS = (
    "list",
    "new OUT",
    "check fetch-pick-and-place --no-mjx",
    "eval RUN --episodes 10",
    "eval RUN --episodes 10000",
    "eval RUN --episodes 10 --gymnasium FetchPickAndPlace-v4",
    "eval RUN --episodes 500 --gymnasium FetchPickAndPlace-v4",
    "collect RUN --episodes 10 --out OUT-v0",
    "collect RUN --episodes 5000 --out OUT-v0",
    "render RUN --episodes 1 --out OUT.mp4",
    "render RUN --episodes 5 --out OUT.mp4",
    "plot RUN --out OUT.png",
    "export RUN --out OUT.onnx",
)


def seconds(job: str, run: Path, cache: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        words = [str(run) if w == "RUN" else w.replace("OUT", f"{folder}/out") for w in job.split()]
        env, started = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}, time.perf_counter()
        command = [sys.executable, "-m", "jaxpar", *words]
        subprocess.run(command, env=env, check=True, capture_output=True)
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run of fetch-pick-and-place")
    run = parser.parse_args().run
    print("| Command | Cold, s | Cached, s |\n|---|---:|---:|")
    for job in JOBS:
        with tempfile.TemporaryDirectory() as cache:
            cold, cached = (seconds(job, run, cache) for _ in range(2))
        print(f"| `{job}` | {cold:.1f} | {cached:.1f} |", flush=True)


if __name__ == "__main__":
    main()
