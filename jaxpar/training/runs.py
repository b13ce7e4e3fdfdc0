"""`train` and `resume`: what is settled and checked before the loop starts."""

import contextlib
import dataclasses
import json
import shlex
from collections.abc import Callable, Container, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax

from jaxpar.agents.naming import agent_name
from jaxpar.config.loading import Source, load_config, load_parts
from jaxpar.config.schema import ADJUSTABLE, AGENT_NAME, SWEEP, Config, flatten
from jaxpar.core.errors import Interrupted, JaxparError, import_extra
from jaxpar.core.precision import in_float32
from jaxpar.core.trust import trusted
from jaxpar.core.user_code import short_name
from jaxpar.engine import machine
from jaxpar.engine.devices import find_devices, release_programs, releasing_programs
from jaxpar.engine.hosts import (
    Hosts,
    failing_together,
    gather_text,
    largest_of_all,
    stopping_with_peers,
)
from jaxpar.envs import TASKS
from jaxpar.envs.making import Task, name_of
from jaxpar.storage.folder import AgentSource, Run
from jaxpar.storage.tasks import task_of
from jaxpar.training import memory
from jaxpar.training.creation import Blueprint, create, provenance
from jaxpar.training.loop import train_loop
from jaxpar.training.plan import Plan
from jaxpar.training.profile import write_profile
from jaxpar.training.records import Records
from jaxpar.training.starts import latest_start, new_start
from jaxpar.training.watcher import Watcher

_WAYS_ON = """Its {} are of the old one. You can
  undo the change;
  start a new run from its agent, with `jaxpar train ... --init-from {}`;
  or, {}."""
_AT_STAKE = {
    "task": ("replay and its scores", "if rewards and dynamics are the same"),
    "agent": ("networks and optimisers", "to go on with the new code"),
}


@releasing_programs()
@in_float32
def train(
    source: Source,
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
    with _session(hosts), contextlib.ExitStack() as held:
        config, parts = load_parts(source, sizes, overrides)
        if parts:  # All are checked before any starts, and no program is kept meanwhile.
            blueprints = {}
            for folder, part in parts.items():
                with _planned(part, trusted(part.task)) as plan:
                    blueprints[folder] = Blueprint.of(plan, new_start(plan, watcher.noticed))
            with contextlib.ExitStack() as creating:
                run = create(out, config, blueprints, creating)
            _continue(run, _Resumption(watcher, profile=profile))
            return run
        plan = held.enter_context(_planned(config, trusted(config.task)))
        start = new_start(plan, watcher.noticed)
        run = create(out, config, {".": Blueprint.of(plan, start)}, held)
        records = Records(plan, run, start, watcher, clock_zero=0.0, folder=".")
        train_loop(records)
        _raise(records.failures)
        if profile:
            write_profile(records)
    return run


@releasing_programs()
@in_float32
def resume(
    run: str | Path | Run,
    *,
    task: Task | None = None,
    agent: AgentSource | None = None,
    accept_changed_task: bool = False,
    accept_changed_agent: bool = False,
    hosts: Hosts | None = None,
    watcher: Watcher | None = None,
    **changes: Any,
) -> Run:
    """Continue a run from its newest checkpoint, or extend a finished one with `total_steps`.

    `changes` are settings that leave its meaning alone, such as `devices`. `task` and `agent` say
    where those of your own are, if the run cannot. If one has changed, the run goes on only with
    `accept_changed_task` or `accept_changed_agent`.
    """
    fixed = sorted(changes.keys() - set(ADJUSTABLE)) + ["agent"] * isinstance(agent, Mapping)
    if fixed:
        raise JaxparError(
            f"resume cannot change {fixed[0]}, only {', '.join(ADJUSTABLE)}. To change more, "
            "start a new run with --init-from."
        )
    accepted = {"task": accept_changed_task, "agent": accept_changed_agent}
    with _session(hosts):
        run = Run.open(run)
        _continue(run, _Resumption(watcher or Watcher(), task, agent, accepted, changes))
    return run


@dataclasses.dataclass(frozen=True)
class _Resumption:
    watcher: Watcher
    task: Task | None = None
    agent: AgentSource | None = None
    accepted: Mapping[str, bool] = dataclasses.field(default_factory=dict)
    changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    profile: bool = False

    def for_part(self, part: Run, swept: Container[str]) -> "_Resumption":
        """Of several tasks or agents in a sweep, a named one is only for its namesakes."""

        def if_its_own(given: Any, key: str, name: Callable[[Any], str]) -> Any:
            if given is None or SWEEP + key not in swept:
                return given
            return given if short_name(name(given)) == short_name(part.settings[key]) else None

        task = if_its_own(self.task, "task", name_of)
        return dataclasses.replace(
            self, task=task, agent=if_its_own(self.agent, AGENT_NAME, agent_name)
        )


def _continue(run: Run, how: _Resumption) -> None:
    """Each part of a run in turn. One whose agents fail does not stop the others."""
    failures, parts = [], run.parts or {".": run}
    counts = [how.changes.get("devices", part.settings["devices"]) for part in parts.values()]
    for folder, part in parts.items():
        own = how.for_part(part, swept=run.settings)
        config = load_config(part.config_with(own.agent), **how.changes)
        # This comes before anything else starts JAX, which fixes its number of CPU devices.
        find_devices(config.platform, max((n for n in counts if n != "auto"), default="auto"))
        try:
            failures += _continue_part(part, config, own, folder)
        except Interrupted as stop:
            raise Interrupted(stop.signal, run.path, stop.saved_at) from None
        release_programs(held_by=1)
        if any(largest_of_all(how.watcher.should_stop())):
            break
    _raise(failures)


def _continue_part(run: Run, config: Config, how: _Resumption, folder: str) -> list[str]:
    called_at, task = machine.seconds_since_start(), task_of(run, how.task)
    if task != config.task and TASKS.keys() & {task, config.task}:
        raise JaxparError(f"this run's task is {config.task}. Change tasks with --init-from.")
    with contextlib.ExitStack() as held:
        with failing_together():
            if jax.process_index() == 0:
                held.enter_context(run.locked())
                _check_relatives_idle(run)
        plan = held.enter_context(_planned(config, task))
        start = latest_start(run, plan, how.watcher.noticed)
        records = Records(plan, run, start, how.watcher, called_at - start.progress.wall_s, folder)
        if records.finished:
            how.watcher.noticed(_why_finished(plan.config, run, records.env_steps))
            return records.failures
        with failing_together():
            for kind, change in start.changes.items():
                if not how.accepted.get(kind):
                    (stale, when), path = _AT_STAKE[kind], shlex.quote(str(run.path))
                    ways = _WAYS_ON.format(stale, path, f"{when}, add --accept-changed-{kind}")
                    raise JaxparError(f"{change} {ways}")
            if jax.process_index() == 0:
                note = {"env_steps": records.env_steps, **provenance(plan, task)}
                note |= {f"{kind}_changed": change for kind, change in start.changes.items()}
                run.write_config(plan.config)
                for each in {run, *run.members.values()}:
                    each.note_resume(note)
        train_loop(records)
        if how.profile and not records.failures:
            write_profile(records)
        return records.failures


@contextlib.contextmanager
def _session(hosts: Hosts | None) -> Iterator[None]:
    machine.cache_compilations()
    if hosts:
        hosts.join()
    with stopping_with_peers(), memory.exhaustion_explained():
        yield


@contextlib.contextmanager
def _planned(config: Config, task: str) -> Iterator[Plan]:
    """A plan that fits in memory, and on which all processes agree."""
    if config.tensorboard:
        import_extra("tensorboardX", "tensorboard")
    plan = Plan(config, task)
    with contextlib.closing(plan.env):
        own = {key: str(value) for key, value in flatten(plan.config).items()}
        # Each process has its own name for an object.
        own["task"], own[AGENT_NAME] = (
            name.partition("#")[0] for name in (task, trusted(own[AGENT_NAME]))
        )
        for process, theirs in enumerate(map(json.loads, gather_text(json.dumps(own)))):
            for key in own.keys() | theirs.keys():
                if own.get(key) != theirs.get(key):
                    raise JaxparError(
                        f"{key} is {own.get(key)} here and {theirs.get(key)} in process {process}. "
                        "All processes need the same settings."
                    )
        with failing_together():
            plan.memory.check_fits()
        yield plan


def _raise(failures: list[str]) -> None:
    if failures:
        raise JaxparError("\n".join(failures))


def _check_relatives_idle(run: Run) -> None:
    """A member may be resumed by itself, but not while its group trains it too."""
    groups = [Run(path) for path in run.path.resolve().parents[:2] if (path / "run.json").exists()]
    for relative in {*groups, *run.members.values()} - {run}:
        with Run.open(relative).locked():
            pass


def _why_finished(config: Config, run: Run, env_steps: int) -> str:
    if env_steps >= config.total_steps:
        return f"{run.path} has finished, at step {env_steps:,}. A higher --total-steps extends it."
    goal = "return" if config.stop_at_success is None else "success"
    return (
        f"{run.path} has reached its stop_at_{goal}, at step {env_steps:,}. "
        f"--stop-at-{goal} none lets it go on."
    )
