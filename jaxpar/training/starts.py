"""Where training starts: from nothing, from another run's agent, or from a checkpoint."""

import contextlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import jax

from jaxpar.config.schema import AGENT_NAME, Config, fixed_settings
from jaxpar.config.sweeps import members
from jaxpar.core.errors import JaxparError, explained
from jaxpar.engine.hosts import failing_together, gather_text
from jaxpar.storage import fingerprint
from jaxpar.storage.checkpoints import Checkpoint, Checkpoints, Progress
from jaxpar.storage.files import DamagedFileError
from jaxpar.storage.folder import FAILURE, Run
from jaxpar.training.plan import Plan
from jaxpar.training.warm_starts import Preload, Report, preloads, trained_agent


@dataclass(frozen=True)
class Start:
    checkpoints: dict[str, Checkpoint]
    """By member. They are all of one step."""
    failures: dict[str, str] = field(default_factory=dict)
    """Why the other members no longer train."""
    preloads: list[Preload] = field(default_factory=list)
    """Only at step 0. A later checkpoint already holds them."""
    changes: dict[str, str] = field(default_factory=dict)
    """How the `task` and the `agent` differ from those that the run recorded, if they do."""
    fingerprints: dict[str, str] = field(default_factory=dict)
    """The files that will record them as they are now."""

    @property
    def progress(self) -> Progress:
        return next(iter(self.checkpoints.values())).progress


def new_start(plan: Plan, report: Report) -> Start:
    config, agents = plan.config, members(plan.config)
    like = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), plan.runner.state_shapes[0].learner
    )
    with failing_together():
        arrays = trained_agent(config, like, report)
        checkpoints = {
            name: Checkpoint(Progress(settings=fixed_settings(each), agents=len(agents)), arrays)
            for name, each in agents.items()
        }
        return Start(checkpoints, preloads=preloads(config, plan.runner.program))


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
            subjects: dict[str, Any] = {"task": plan.env, "agent": type(plan.config.agent)}
            changes = {kind: fingerprint.changes(run, each) for kind, each in subjects.items()}
            return Start(
                found,
                failures,
                [] if step else preloads(plan.config, plan.runner.program),
                {kind: change for kind, change in changes.items() if change},
                fingerprint.files_of(*subjects.values()),
            )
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
        # A user's agent may have moved, and its fingerprint tells whether it is the same.
        if now.get(key) != then and not (key == AGENT_NAME and ":" in then and ":" in now[key]):
            raise JaxparError(
                f"{run.path / 'config.toml'}: {key} is {now.get(key)}, but the run was made with "
                f"{then}. Put it back, or start a new run with --init-from."
            )
