"""Train a Fetch preset from a cold start, and score it in Gymnasium-Robotics' own task.

Options other than those below go to `jaxpar train`. Each run prints one line of JSON.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jaxpar
from benchmarks.fidelity import REFERENCES


def reproduce(preset: str, seed: int, options: Sequence[str] = ()) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "run"
        command = [sys.executable, "-m", "jaxpar", "train", preset, "--out", str(out)]
        command += ["--seed", str(seed), *options]
        cold = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
        with subprocess.Popen(command, env=cold, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
        metrics = jaxpar.Run(out).metrics
        solved = next((line for line in metrics if line["eval/success"] >= 0.9), {})
        return {
            "run": " ".join([preset, "--seed", str(seed), *options]),
            "reference_success": jaxpar.evaluate(out, 200, gymnasium=REFERENCES[preset])["success"],
            "steps_to_90": solved.get("env_steps"),
            "seconds_to_90": solved.get("wall_s"),
            "steps": metrics[-1]["env_steps"],
            "seconds": metrics[-1]["wall_s"],
            "start_seconds": metrics[0]["wall_s"],
            "steps_per_s": metrics[-2].get("steps_per_s"),
            "peak_memory_gb": round(usage.ru_maxrss / 1e6, 2),  # Linux counts it in kB.
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("preset", choices=REFERENCES)
    parser.add_argument("--each-seed", type=int, nargs="+", default=[1, 2, 3], metavar="N")
    args, options = parser.parse_known_args()
    for seed in args.each_seed:
        print(json.dumps(reproduce(args.preset, seed, options)), flush=True)


if __name__ == "__main__":
    main()
