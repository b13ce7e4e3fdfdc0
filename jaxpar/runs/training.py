"""`train` and `resume`: what is settled and checked before the loop starts."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from jaxpar.core.errors import JaxparError, import_extra
from jaxpar.engine.devices import find_devices
from jaxpar.engine.hosts import Hosts, failing_together, gather_text, stopping_with_peers
from jaxpar.envs import TASKS
from jaxpar.envs.making import Task
from jaxpar.runs import machine, memory
from jaxpar.runs.checkpoints import Checkpoints
from jaxpar.runs.config import ADJUSTABLE, PATHS, Config, flatten
from jaxpar.runs.folder import Run, fresh_path
from jaxpar.runs.loading import load_config
from jaxpar.runs.loop import Loop
from jaxpar.runs.plan import Plan, make_plan
from jaxpar.runs.starts import Start, latest_start, new_start
from jaxpar.runs.trust import task_of, trusted
from jaxpar.runs.watcher import Watcher


def train(
    source: Path | Config | Task,
    out: str | Path | None = None,
    *,
    sizes: str = "auto",
    hosts: Hosts | None = None,
    profile: bool = False,
    watcher: Watcher | None = None,
    **overrides: Any,
) -> Run:
    """Train from a preset, a file, a typed config or a task, into the folder `out`.

    Overrides are settings, such as `seed=1` or `agent={"lr": 3e-4}`.
    """
    watcher = watcher or Watcher()
    with _session(hosts) as held:
        config = load_config(source, sizes, **overrides)
        given = {key: Path(path) for key in PATHS if (path := getattr(config, key))}
        paths: dict[str, Any] = {key: str(p.expanduser().absolute()) for key, p in given.items()}
        config = dataclasses.replace(config, **paths)
        plan = _agreed_plan(config, trusted(config.task), held)
        run = Run(Path(gather_text(str(Path(out or fresh_path(config.task)).expanduser()))[0]))
        with failing_together():
            start = new_start(plan, watcher.noticed)
        with failing_together():
            if jax.process_index() == 0:
                held.enter_context(run.creating())
                _create(run, plan, start)
        with failing_together():
            if not (run.path / "run.json").exists():
                raise JaxparError(f"all processes must share {run.path}, for its checkpoints")
        loop = Loop(plan, run, start, watcher, clock_zero=0.0)
        loop.train()
        loop.raise_failures()
        if profile:
            loop.profile()
    return run


def resume(
    run: str | Path | Run,
    *,
    task: Task | None = None,
    hosts: Hosts | None = None,
    watcher: Watcher | None = None,
    **changes: Any,
) -> Run:
    """Continue a run from its newest checkpoint, or extend a finished one with `total_steps`.

    `changes` are settings that leave its meaning alone, such as `devices`. `task` says where
    a task of your own is, if the run cannot.
    """
    watcher, called_at = watcher or Watcher(), machine.seconds_since_start()
    if fixed := sorted(changes.keys() - set(ADJUSTABLE)):
        raise JaxparError(
            f"resume cannot change {fixed[0]}, only {', '.join(ADJUSTABLE)}. To change more, "
            "start a new run with --init-from."
        )
    with _session(hosts) as held:
        run = Run.open(run)
        config = load_config(run.config, **changes)
        task = task_of(run, task)
        if task != config.task and TASKS.keys() & {task, config.task}:
            raise JaxparError(f"this run's task is {config.task}. Change tasks with --init-from.")
        devices = find_devices(config.platform, config.devices)
        with failing_together():
            if jax.process_index() == 0:
                held.enter_context(run.locked())
                _check_relatives_idle(run)
        plan = _agreed_plan(config, task, held)
        start = latest_start(run, plan, watcher.noticed)
        loop = Loop(plan, run, start, watcher, clock_zero=called_at - start.progress.wall_s)
        if loop.finished:
            watcher.noticed(_why_finished(plan, run, loop.env_steps))
        else:
            with failing_together():
                if jax.process_index() == 0:
                    run.write_config(plan.config)
                    run.note_resume({"env_steps": loop.env_steps, **machine.provenance(devices)})
            loop.train()
        loop.raise_failures()
    return run


@contextlib.contextmanager
def _session(hosts: Hosts | None) -> Iterator[contextlib.ExitStack]:
    machine.cache_compilations()
    if hosts:
        hosts.join()
    with stopping_with_peers(), memory.exhaustion_explained(), contextlib.ExitStack() as held:
        yield held


def _agreed_plan(config: Config, task: str, held: contextlib.ExitStack) -> Plan:
    if config.tensorboard:
        import_extra("tensorboardX", "tensorboard")
    plan = make_plan(config, task)
    held.callback(plan.trainer.program.envs.env.close)
    own = {key: str(value) for key, value in flatten(plan.config).items()}
    own["task"] = task.partition("#")[0]  # Each process has its own name for an object.
    for process, theirs in enumerate(map(json.loads, gather_text(json.dumps(own)))):
        for key in own.keys() | theirs.keys():
            if own.get(key) != theirs.get(key):
                raise JaxparError(
                    f"{key} is {own.get(key)} here and {theirs.get(key)} in process {process}. "
                    "All processes need the same settings."
                )
    with failing_together():
        plan.memory.check_fits()
    return plan


def _create(run: Run, plan: Plan, start: Start) -> None:
    run.write_config(plan.config)
    for name, checkpoint in start.checkpoints.items():
        Checkpoints(Run(run.path / name)).commit(checkpoint.progress, checkpoint.arrays.items())
    provenance = machine.provenance(plan.trainer.devices)
    for name in dict.fromkeys([*start.checkpoints, "."]):
        Run(run.path / name).write_manifest(provenance)


def _check_relatives_idle(run: Run) -> None:
    """A member may be resumed by itself, but not while its group trains it too."""
    groups = [Run(path) for path in run.path.resolve().parents[:2] if (path / "run.json").exists()]
    for relative in {*groups, *run.members.values()} - {run}:
        with Run.open(relative).locked():
            pass


def _why_finished(plan: Plan, run: Run, env_steps: int) -> str:
    if env_steps >= plan.config.total_steps:
        return f"{run.path} has finished, at step {env_steps:,}. A higher --total-steps extends it."
    return (
        f"{run.path} has reached its stop_at_success, at step {env_steps:,}. "
        "--stop-at-success none lets it go on."
    )
