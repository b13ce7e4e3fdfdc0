"""Kill a run with SIGKILL again and again, resume it each time, and compare it with a calm one.

Options other than those below go to `jaxpar train`. The exit status is 0 if the policies, the
metrics and the last checkpoint are the same, bit for bit.
"""

import argparse
import contextlib
import json
import math
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jaxpar
from jaxpar.storage import files
from jaxpar.storage.checkpoints import Checkpoints

JAXPAR = (sys.executable, "-m", "jaxpar")
PUSH = "fetch-push --total-steps 2e5 --eval-every 3200 --eval-episodes 8 --replay.capacity 5e4"
MOMENTS = ("start", "save", "training", "save", "training")


def kill_and_resume(
    folder: Path, options: Sequence[str], kills: int, seed: int = 0, program: Sequence[str] = JAXPAR
) -> dict[str, Any]:
    calm, killed, rng = folder / "calm", folder / "killed", random.Random(seed)
    resume = [*program, "resume", str(killed)]
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run([*program, "train", *options, "--out", str(calm)], check=True, **quiet)
    metrics = jaxpar.Run(calm).metrics
    start_s, training_s = metrics[0]["wall_s"], metrics[-1]["wall_s"] - metrics[0]["wall_s"]

    command = [*program, "train", *options, "--out", str(killed), "--checkpoint-seconds", "0"]
    landed: Counter[str] = Counter()
    delays = {"start": start_s, "training": 3 * training_s / kills, "save": 0.01}
    for index in range(kills):
        moment = MOMENTS[index % len(MOMENTS)]
        # A kill comes early if the run gets ahead of its share, so that there is some left for all.
        share = max(_saved_steps(killed), 0.8 * metrics[-1]["env_steps"] * (index + 1) / kills)
        has_come, deadline = _has_come(moment, killed), math.inf
        with subprocess.Popen(command, **quiet) as process:
            while time.monotonic() < deadline and _saved_steps(killed) <= share:
                if process.poll() is not None:
                    raise RuntimeError(f"{command} ended with {process.returncode} before its kill")
                if deadline == math.inf and has_come():
                    deadline = time.monotonic() + rng.uniform(0, delays[moment])
                time.sleep(0.002)
            process.kill()
        half_written = [
            step for step in killed.glob("checkpoints/*") if not (step / "shared.npz").exists()
        ]
        elsewhere = "while starting" if moment == "start" else "while training"
        landed["during a save" if half_written and moment != "start" else elsewhere] += 1
        print(f"kill {index + 1}: saved at step {_saved_steps(killed):,}", file=sys.stderr)
        command = resume
    subprocess.run(resume, check=True, **quiet)
    expected, actual = outcome(jaxpar.Run(calm)), outcome(jaxpar.Run(killed))
    return {"kills": landed, "differences": [k for k in expected if expected[k] != actual.get(k)]}


def outcome(run: jaxpar.Run) -> dict[str, Any]:
    """All of a run that must not depend on the clock, or on how it was interrupted."""
    store = Checkpoints(run)
    paths = [*run.path.glob("policy-*.npz"), *store.open(store.steps()[-1]).folder.iterdir()]
    arrays = {
        f"{path.name}/{name}": array.tobytes()
        for path in paths
        for name, array in files.read_arrays(path).items()
    }
    lines = [{k: v for k, v in line.items() if not k.endswith("_s")} for line in run.metrics]
    return {"metrics": lines, **arrays}


def _has_come(moment: str, run: Path) -> Callable[[], bool]:
    def stamp() -> int:
        """A new process replaces the metrics file just before it trains."""
        return (run / "metrics.jsonl").stat().st_ino if (run / "metrics.jsonl").exists() else 0

    before = stamp()
    return {
        "start": (run / "run.json").exists,
        "training": lambda: stamp() != before,
        "save": lambda: stamp() != before and any(run.glob("checkpoints/*/*.partial")),
    }[moment]


def _saved_steps(run: Path) -> int:
    with contextlib.suppress(FileNotFoundError):  # The run may be pruning.
        return max(Checkpoints(jaxpar.Run(run)).steps(), default=0)
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kills", type=int, default=50, metavar="N")
    args, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        report = kill_and_resume(Path(folder), options or PUSH.split(), args.kills)
    print(json.dumps(report))
    return int(bool(report["differences"]))


if __name__ == "__main__":
    sys.exit(main())
