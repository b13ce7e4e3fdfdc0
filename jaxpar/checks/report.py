"""All the checks of one task."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax

from jaxpar.checks import parity
from jaxpar.checks.trial import Trial, mistakes, run_trial
from jaxpar.core.env import BaseEnv
from jaxpar.core.errors import JaxparError
from jaxpar.core.precision import in_float32
from jaxpar.engine import machine
from jaxpar.engine.contract import blaming, check_contract
from jaxpar.envs.making import Task, make
from jaxpar.physics.mjx import advice, coverage

ENVS = 64


@dataclass
class Report:
    errors: list[str] = field(default_factory=list)
    """What would stop training, on some back end, or make it learn the wrong thing."""
    warnings: list[str] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [*(f"error: {e}" for e in self.errors), *(f"warning: {w}" for w in self.warnings)]
        return "\n".join([*lines, *self.facts] + ["No errors found."] * (not self.errors))


@in_float32
def check(task: Task, *, task_options: Mapping[str, Any] | None = None, mjx: bool = True) -> Report:
    """Trace a task and play it. Without `mjx` its model is still read, but MJX is not compiled."""
    machine.cache_compilations()
    report, built = Report(), isinstance(task, BaseEnv)
    try:
        with blaming("the task cannot be built"):
            env = make(task, "auto" if built else "native", task_options=task_options)
        if env.physics:
            report.errors += coverage.refusals(env.physics.model, env.physics.fields)
            report.warnings += advice.slowdowns(env.physics.model)
        check_contract(env)
        first = _play(env, report)
        if mjx and env.physics and not report.errors and not built:
            twin = make(task, "mjx", task_options=task_options)
            report.facts.append(parity.drift(first, _play(twin, report)))
            report.errors += parity.disagreements(env, twin, first)
    except JaxparError as error:
        report.errors.append(str(error))
    return report


def _play(env: BaseEnv, report: Report) -> Trial:
    count = min(ENVS, env.make_batch().max_evaluated)
    with contextlib.closing(env), blaming("the task failed as it ran"):
        trial = run_trial(env, count)
    on = f"{env.physics.name}: " if env.physics else ""
    report.errors += [on * (on == "mjx: ") + mistake for mistake in mistakes(env, trial)]
    device = jax.devices()[0].device_kind
    report.facts.append(f"{on}{trial.steps_per_s:,.0f} steps/s with {count} envs on the {device}")
    return trial
