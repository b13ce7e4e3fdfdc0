"""Where training starts: from nothing, from another run's agent, or from a checkpoint."""

import contextlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from jaxpar.config.schema import Config, fixed_settings, flatten
from jaxpar.config.sweeps import members
from jaxpar.core.errors import JaxparError
from jaxpar.core.types import by_path
from jaxpar.engine.hosts import failing_together, gather_text
from jaxpar.experience.stored import Preload, preloads
from jaxpar.storage.checkpoints import Checkpoint, Checkpoints, Progress
from jaxpar.storage.files import DamagedFileError, explained
from jaxpar.storage.folder import FAILURE, Run
from jaxpar.training.trainer import Plan

Report = Callable[[str], None]


@dataclass(frozen=True)
class Start:
    checkpoints: dict[str, Checkpoint]
    """By member. They are all of one step."""
    failures: dict[str, str] = field(default_factory=dict)
    """Why the other members no longer train."""
    preloads: list[Preload] = field(default_factory=list)
    """Only at step 0. A later checkpoint already holds them."""
    task_changed: bool = False

    @property
    def progress(self) -> Progress:
        return next(iter(self.checkpoints.values())).progress


def new_start(plan: Plan, report: Report) -> Start:
    config, agents = plan.config, members(plan.config)
    arrays = _trained_agent(plan, Run.open(config.init_from), report) if config.init_from else {}
    checkpoints = {
        name: Checkpoint(Progress(settings=fixed_settings(each), agents=len(agents)), arrays)
        for name, each in agents.items()
    }
    return Start(checkpoints, preloads=preloads(plan))


def _trained_agent(plan: Plan, source: Run, report: Report) -> dict[str, np.ndarray]:
    store = Checkpoints(source.alone())
    found = None
    for step in reversed(store.steps()):
        try:
            found = store.open(step, shared_only=True).arrays
            break
        except DamagedFileError as error:
            report(f"{error}. Trying the checkpoint before it.")
    if not found:
        raise JaxparError(f"{source.path} has no checkpoint of a trained agent to start from")

    learner = plan.config.agent.transferable(plan.trainer.state_shapes[0].learner)
    wanted = {name: leaf.shape[1:] for name, leaf in by_path({"learner": learner}).items()}
    whole = by_path({"learner": plan.trainer.state_shapes[0].learner})
    given = {name: array.shape for name, array in found.items() if name.startswith("learner/")}
    for name in [*wanted, *(given.keys() - whole.keys())]:
        if given.get(name) != wanted.get(name):
            raise JaxparError(
                f"the agent of {source.path} does not fit: {name} is {given.get(name, 'absent')} "
                f"there and {wanted.get(name, 'absent')} here. Both runs need the same agent.name "
                "and agent.hidden, and tasks with the same observation and action shapes."
            )
    floor = found["learner/codec/public/normalizer/min_std"]
    if any(floor != np.float32(flatten(m)["agent.min_std"]) for m in members(plan.config).values()):
        report(f"The networks of {source.path} keep the agent.min_std that they had, {floor:g}.")
    return {name: found[name] for name in wanted}


def latest_start(run: Run, plan: Plan, report: Report) -> Start:
    """The newest checkpoint that is whole for every member, in every process."""
    agents, failures = members(plan.config), {}
    for name in agents.keys() - {"."}:  # A lone agent that failed gets another try.
        if (note := run.path / name / FAILURE).exists():
            with explained(f"cannot read {note}"):
                failures[name] = note.read_text(encoding="utf-8").strip()
    stores = {name: Checkpoints(Run(run.path / name)) for name in agents if name not in failures}
    with failing_together():
        steps = _common_steps(run, stores, len(agents), report)
    if len(set(gather_text(str(steps)))) > 1:
        raise JaxparError(f"the processes see different checkpoints. They must share {run.path}.")

    # Format 1 kept its checkpoint of step 0 beside the later ones.
    started = len(steps) > 1 or (run.manifest["format"] < 2 and _has_finished(run, stores, plan))
    for step in reversed([step for step in steps if step or not started]):
        damage = ""
        with failing_together():
            try:
                found = {name: store.open(step) for name, store in stores.items()}
            except DamagedFileError as error:
                damage = str(error)
        if damage := max(gather_text(damage)):
            report(f"{damage}. Trying the checkpoint before it.")
            continue
        for name, checkpoint in found.items():
            _check_unchanged(run, checkpoint.progress, agents[name])
        with failing_together():
            return Start(found, failures, [] if step else preloads(plan))
    raise JaxparError(
        f"{run.path} has no whole checkpoint, and has been left as it is. Its policies and "
        f"metrics can still be used. To repeat the run, train from {run.path / 'config.toml'}."
    )


def _has_finished(run: Run, members: Iterable[str], plan: Plan) -> bool:
    """As far as its metrics tell."""
    goal = plan.config.stop_at_success or math.inf
    return any(
        line["env_steps"] >= run.config.total_steps or line.get("eval/success", 0) >= goal
        for name in members
        for line in Run(run.path / name).metrics[-1:]
    )


def _common_steps(
    run: Run, stores: dict[str, Checkpoints], agents: int, report: Report
) -> list[int]:
    if not stores:
        raise JaxparError(
            f"every agent in {run.path} has failed, as each one's {FAILURE} says. To try again, "
            "resume each of their folders."
        )
    steps = {name: store.steps() for name, store in stores.items()}
    for name, own in steps.items() if agents > 1 else ():
        with contextlib.suppress(DamagedFileError):
            if own and stores[name].open(own[-1], shared_only=True).progress.agents != agents:
                raise JaxparError(
                    f"{run.path / name} has gone on by itself, so the agents are no longer in "
                    "step. Resume each of their folders."
                )
    common = sorted(set.intersection(*map(set, steps.values())))
    newest = {name: max(own, default=-1) for name, own in steps.items()}
    if len(set(newest.values())) > 1:
        behind = f"{run.path / min(newest, key=newest.__getitem__)} lacks the newest checkpoint"
        if not common:
            raise JaxparError(f"{behind}. Resume each agent's folder by itself.")
        report(f"{behind}, so all agents go back to step {common[-1]:,}.")
    return common


def _check_unchanged(run: Run, progress: Progress, config: Config) -> None:
    now = fixed_settings(config)
    for key, then in progress.settings.items():
        if now.get(key) != then:
            raise JaxparError(
                f"{run.path / 'config.toml'}: {key} is {now.get(key)}, but the run was made with "
                f"{then}. Put it back, or start a new run with --init-from."
            )
