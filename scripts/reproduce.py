"""Train a preset from a cold start, and score it in the Gymnasium task that it follows.

A Playground task is scored in EnvPool's port of it, so that needs the envpool package.

Options other than those below go to `jaxpar train`. Each run prints one line of JSON.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jaxpar
from jaxpar.core.user_code import PLAYGROUND
from jaxpar.envs import TASKS


def reproduce(
    preset: str,
    seed: int,
    options: Sequence[str] = (),
    episodes: int = 200,
    keep: Path | None = None,
    cold: bool = True,
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "jaxpar", "train", preset, "--out", f"{folder}/run"]
        command += ["--seed", str(seed), *options]
        env = os.environ | ({"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"} if cold else {})
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
            out = process.stdout.read().strip() if process.stdout else ""
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
        run = jaxpar.Run(Path(out))
        metrics = run.metrics
        scores = _independent_scores(run, episodes)
        if keep:
            shutil.copytree(
                run, keep, ignore=shutil.ignore_patterns("checkpoints"), dirs_exist_ok=True
            )
        solved = next((line for line in metrics if line.get("eval/success", 0) >= 0.9), {})
        return {
            "run": " ".join([preset, "--seed", str(seed), *options]),
            "score": round(scores.get("success", scores["return"]), 3),
            "steps_to_90": solved.get("env_steps"),
            "seconds_to_90": solved.get("wall_s"),
            "steps": metrics[-1]["env_steps"],
            "seconds": metrics[-1]["wall_s"],
            "cpu_seconds": round(usage.ru_utime + usage.ru_stime),
            "start_seconds": metrics[0]["wall_s"],
            "steps_per_s": metrics[-2].get("steps_per_s"),
            "peak_memory_gb": round(usage.ru_maxrss / 1e6, 2),  # Linux counts it in kB.
        }


def _independent_scores(run: jaxpar.Run, episodes: int) -> dict[str, float]:
    if (task := run.config.task) in TASKS:
        return jaxpar.evaluate(run, episodes, gymnasium=TASKS[task].reference)
    from benchmarks.peers.pool import mean_return

    port = task.removeprefix(PLAYGROUND) + "-v1"
    return {"return": mean_return(jaxpar.load_policy(run), port, episodes)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("preset")
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--each-seed", type=int, nargs="+", default=[1, 2, 3], metavar="N")
    args, options = parser.parse_known_args()
    for seed in args.each_seed:
        print(json.dumps(reproduce(args.preset, seed, options, args.episodes)), flush=True)


if __name__ == "__main__":
    main()
