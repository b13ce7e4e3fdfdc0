"""`train` and `resume`: what is settled and checked before the loop starts."""

import contextlib
import dataclasses
import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from jaxpar.config.loading import load_config
from jaxpar.config.schema import ADJUSTABLE, Config, flatten
from jaxpar.core import user_code
from jaxpar.core.errors import JaxparError, import_extra
from jaxpar.core.precision import in_float32
from jaxpar.engine import machine
from jaxpar.engine.devices import find_devices, releasing_programs
from jaxpar.engine.hosts import Hosts, failing_together, gather_text, stopping_with_peers
from jaxpar.envs import TASKS
from jaxpar.envs.making import Task, code_of
from jaxpar.storage import fingerprint
from jaxpar.storage.checkpoints import Checkpoints
from jaxpar.storage.folder import Run, fresh_folder
from jaxpar.storage.trust import task_of, trusted
from jaxpar.training import memory
from jaxpar.training.loop import Loop
from jaxpar.training.starts import Start, latest_start, new_start
from jaxpar.training.trainer import Plan, make_plan
from jaxpar.training.watcher import Watcher

_WAYS_ON = """Its replay and its scores are of the old one. You can
  undo the change;
  start a new run from its agent, with `jaxpar train ... --init-from {}`;
  or, if rewards and dynamics are the same, add --accept-changed-task."""


@releasing_programs()
@in_float32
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
        plan = _agreed_plan(config, trusted(config.task), held)
        with failing_together():
            start = new_start(plan, watcher.noticed)
        with failing_together():
            out = out or (fresh_folder(config.task) if jax.process_index() == 0 else "")
        run = Run(Path(gather_text(str(Path(out)))[0]))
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


@releasing_programs()
@in_float32
def resume(
    run: str | Path | Run,
    *,
    task: Task | None = None,
    accept_changed_task: bool = False,
    hosts: Hosts | None = None,
    watcher: Watcher | None = None,
    **changes: Any,
) -> Run:
    """Continue a run from its newest checkpoint, or extend a finished one with `total_steps`.

    `changes` are settings that leave its meaning alone, such as `devices`. `task` says where
    a task of your own is, if the run cannot. If its code or model has changed, the run goes on
    only with `accept_changed_task`.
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
        find_devices(config.platform, config.devices)  # before anything else starts JAX
        with failing_together():
            if jax.process_index() == 0:
                held.enter_context(run.locked())
                _check_relatives_idle(run)
        plan = _agreed_plan(config, task, held)
        start = latest_start(run, plan, watcher.noticed)
        changed = fingerprint.changes(run, plan.env)
        start = dataclasses.replace(start, task_changed=bool(changed))
        loop = Loop(plan, run, start, watcher, clock_zero=called_at - start.progress.wall_s)
        if loop.finished:
            watcher.noticed(_why_finished(plan, run, loop.env_steps))
        else:
            with failing_together():
                if changed and not accept_changed_task:
                    raise JaxparError(f"{changed} {_WAYS_ON.format(shlex.quote(str(run.path)))}")
                if jax.process_index() == 0:
                    _note_resume(run, plan, task, loop.env_steps, changed)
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
    held.callback(plan.env.close)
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
    runs = [Run(run.path / name) for name in dict.fromkeys([*start.checkpoints, "."])]
    fingerprint.record(runs, plan.env)
    for name, checkpoint in start.checkpoints.items():
        Checkpoints(Run(run.path / name)).commit(checkpoint.progress, checkpoint.arrays.items())
    provenance = _provenance(plan, plan.config.task)
    for each in runs:
        each.write_manifest(provenance)


def _note_resume(run: Run, plan: Plan, task: str, env_steps: int, changed: str) -> None:
    run.write_config(plan.config)
    note = {"env_steps": env_steps, **_provenance(plan, task)}
    for each in {run, *run.members.values()}:
        each.note_resume(note | ({"task_changed": changed} if changed else {}))
        if not (each.path / fingerprint.FILE).exists():
            fingerprint.record([each], plan.env)


def _provenance(plan: Plan, task: str) -> dict[str, Any]:
    home = Path(user_code.origin(code)).parent if (code := code_of(task)) else Path()
    return machine.provenance(plan.trainer.devices, home)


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
