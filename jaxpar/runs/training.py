"""The host's loop: between compiled epochs it only evaluates, logs and saves."""

import math
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxpar.core.errors import JaxparError
from jaxpar.runs import machine
from jaxpar.runs.config import Config
from jaxpar.runs.folder import Run, fresh_path, refuse_occupied
from jaxpar.runs.loading import load_config
from jaxpar.runs.plan import Plan, make_plan
from jaxpar.runs.policy import Policy, shapes_of


class Watcher:
    """Told how a run is going. Override what you need."""

    def planned(self, plan: Plan, run: Run) -> None:
        """The settings are checked and the folder is made. Compilation comes next."""

    def compiled(self, seconds: float) -> None:
        """Training starts."""

    def logged(self, metrics: dict[str, float]) -> None:
        """A line was added to `metrics.jsonl`."""


def train(
    source: str | Path | Config,
    out: str | Path | None = None,
    *,
    sizes: str = "auto",
    watcher: Watcher | None = None,
    **overrides: Any,
) -> Run:
    """Train from a preset, a file or a typed config, into the folder `out`.

    Overrides are settings, such as `seed=1` or `agent={"lr": 3e-4}`.
    """
    watcher = watcher or Watcher()
    machine.cache_compilations()
    config = load_config(source, sizes, **overrides)
    path = Path(out).expanduser() if out else fresh_path(config.task)
    refuse_occupied(path)
    plan = make_plan(config)
    trainer = plan.trainer
    run = Run.create(path, plan.config, machine.provenance(trainer.devices))
    watcher.planned(plan, run)

    started = time.perf_counter()
    trainer.start()
    metrics = trainer.evaluate()
    watcher.compiled(time.perf_counter() - started)

    shapes = shapes_of(trainer.program.envs.env.observation_space.sample())
    done, best = 0, (-math.inf, -math.inf)
    while True:
        line = {
            "env_steps": done * plan.iteration_steps,
            "updates": plan.updates_after(done),
            "wall_s": round(machine.seconds_since_start(), 2),
            **metrics,
        }
        policy = Policy(config.agent, trainer.policy_params(), shapes)
        _check_health(config, line, policy)
        score = (line.get("eval/success", 0.0), line["eval/return"])
        for which in ("latest", "best") if score >= best else ("latest",):
            with run.replacing(run.policy_file(which)) as file:
                policy.save(file)
        best = max(best, score)
        run.log(line)
        watcher.logged(line)
        if done == plan.iterations or score[0] >= (config.stop_at_success or math.inf):
            return run

        count = min(plan.epoch_iterations, plan.iterations - done)
        started = time.perf_counter()
        metrics = trainer.train(count)
        speed = count * plan.iteration_steps / (time.perf_counter() - started)
        metrics = {"steps_per_s": round(speed), **metrics, **trainer.evaluate()}
        done += count


def _check_health(config: Config, line: dict[str, float], policy: Policy) -> None:
    """Stop before a broken learner can replace a good policy."""
    where = f"by step {line['env_steps']:,}"
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((line, policy.params))):
        raise JaxparError(
            f"learning diverged {where}; the saved policies are from before. The usual cause is "
            "too high an agent.lr, or very large rewards."
        )
    if (share := line.get("train/diverged", 0.0)) > config.max_diverged:
        raise JaxparError(
            f"{share:.1%} of env steps diverged {where}, and max_diverged is "
            f"{config.max_diverged:g}. Check the task for NaNs, or shorten its physics timestep."
        )
