"""Check, time and train the MJX path on an accelerator, within nine minutes.

Each stage is a process of its own with a share of the time, so one that hangs or runs out of
memory costs only its own result. The JSON file is rewritten after each stage.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

TASK = "fetch-pick-and-place"
SECONDS = 530
ENV_COUNTS, SMALL_ENV_COUNTS = (1024, 8192, 32768), (8,)
Report = dict[str, Any]


def check(small: bool) -> Report:
    """MJX against C MuJoCo, under the same controllers."""
    import jaxpar
    from benchmarks import fidelity

    envs = (jaxpar.make(TASK, name) for name in ("mjx", "native"))
    sides = [fidelity.Episodes(env, 4 if small else 512) for env in envs]
    measures = fidelity.compare(TASK, *sides)
    # A few episodes show that the gripper moves alike, and are too few for the averages.
    faults = [name for name in fidelity.faults(measures) if not small or "gripper" in name]
    return {**measures, **({"error": f"MJX and native differ in {faults}"} if faults else {})}


def collect(num_envs: int) -> Report:
    from benchmarks.peers.ours import collecting_plan
    from jaxpar.engine.tally import means

    plan = collecting_plan(TASK, "mjx", num_envs)
    started = time.perf_counter()
    plan.trainer.start()
    compile_s, speeds = time.perf_counter() - started, []
    for _ in range(3):
        started = time.perf_counter()
        (counted,) = plan.trainer.train(1)
        speeds.append(round(plan.iteration_steps / (time.perf_counter() - started)))
    diverged = means(counted)["train/diverged"]
    return {"compile_s": compile_s, "steps_per_s": speeds, "diverged": diverged}


def train(small: bool) -> Report:
    """The preset with its accelerator sizes, then its score in the reference task."""
    import jaxpar
    from benchmarks.fidelity import REFERENCES

    tiny: Report = {"num_envs": 8, "batch_size": 64, "total_steps": 800, "eval_episodes": 4}
    with tempfile.TemporaryDirectory() as folder:
        run = jaxpar.train(
            TASK, folder, sizes="accelerator", physics="mjx", **tiny if small else {}
        )
        solved = [line for line in run.metrics if line["eval/success"] >= 0.9]
        return {
            "machine": json.loads((run.path / "run.json").read_text()),
            "start_s": run.metrics[0]["wall_s"],
            "first_over_90": solved[0] if solved else None,
            "reference": jaxpar.evaluate(run, 2 if small else 200, gymnasium=REFERENCES[TASK]),
            "metrics": run.metrics,
        }


def run_stage(stage: str, small: bool) -> Report:
    from jaxpar.engine.devices import describe, find_devices
    from jaxpar.runs.machine import cache_compilations

    cache_compilations()
    devices = find_devices()
    if devices[0].platform == "cpu" and not small:
        return {"error": "JAX finds no accelerator. Use --small to try this on a CPU."}
    name, _, num_envs = stage.partition("-")
    report = collect(int(num_envs)) if num_envs else {"check": check, "train": train}[name](small)
    return {"devices": describe(devices), **report}


def in_process(stage: str, small: bool, seconds: float) -> Report:
    command = [sys.executable, "-m", "benchmarks.accelerator", "--stage", stage]
    try:
        done = subprocess.run(command + ["--small"] * small, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        return {"error": f"not finished in {seconds:.0f} s"}
    if done.returncode:
        return {"error": done.stderr.decode(errors="replace")[-2000:]}
    return json.loads(done.stdout)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/accelerator.json"))
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try it on a CPU")
    parser.add_argument("--stage", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.stage:
        with contextlib.redirect_stdout(sys.stderr):
            report = run_stage(args.stage, args.small)
        print(json.dumps(report))
        return 0

    counts = SMALL_ENV_COUNTS if args.small else ENV_COUNTS
    shares = {"check": 1.0, "train": 2.0, **{f"collect-{count}": 1.0 for count in counts}}
    deadline, reports = time.monotonic() + SECONDS, {}
    args.out.parent.mkdir(parents=True, exist_ok=True)
    for stage in list(shares):
        # A stage may overrun its share by half, and passes on what it does not use.
        fraction = min(1, 1.5 * shares[stage] / sum(shares.values()))
        reports[stage] = in_process(stage, args.small, fraction * (deadline - time.monotonic()))
        del shares[stage]
        args.out.write_text(json.dumps(reports, indent=2))
        print(f"{stage}: {reports[stage].get('error', 'done')}", file=sys.stderr)
    print(args.out)
    return any("error" in report for report in reports.values())


if __name__ == "__main__":
    sys.exit(main())
