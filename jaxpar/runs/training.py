"""The host's loop: between compiled epochs it only evaluates, logs and saves."""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from jaxpar.core.errors import JaxparError
from jaxpar.engine.hosts import Hosts, failing_together, gather_text, stopping_with_peers
from jaxpar.engine.profiling import time_stages
from jaxpar.engine.seeds import unstack
from jaxpar.runs import machine
from jaxpar.runs.config import Config, flatten
from jaxpar.runs.folder import Run, fresh_path
from jaxpar.runs.group import members
from jaxpar.runs.loading import load_config
from jaxpar.runs.plan import Plan, make_plan
from jaxpar.runs.policy import Policy, shapes_of
from jaxpar.runs.recorder import Recorder


class Watcher:
    """Told how a run is going. Override what you need."""

    def planned(self, plan: Plan, run: Run) -> None:
        """The settings are checked and the folder is made. Compilation comes next."""

    def compiled(self, seconds: float) -> None:
        """Training starts."""

    def logged(self, lines: dict[str, dict[str, float]]) -> None:
        """The new line of each `metrics.jsonl`, by its folder within the run: `.` or `seed-K`."""

    def profiled(self, seconds: dict[str, float]) -> None:
        """The time split of one iteration."""


def train(
    source: str | Path | Config,
    out: str | Path | None = None,
    *,
    sizes: str = "auto",
    hosts: Hosts | None = None,
    profile: bool = False,
    watcher: Watcher | None = None,
    **overrides: Any,
) -> Run:
    """Train from a preset, a file or a typed config, into the folder `out`.

    Overrides are settings, such as `seed=1` or `agent={"lr": 3e-4}`.
    """
    machine.cache_compilations()
    if hosts:
        hosts.join()
    with stopping_with_peers():
        plan = make_plan(load_config(source, sizes, **overrides))
        _check_agreement(plan.config)
        run = Run(Path(gather_text(str(Path(out or fresh_path(plan.config.task)).expanduser()))[0]))
        with failing_together():
            if jax.process_index() == 0:
                run.create(plan.config, machine.provenance(plan.trainer.devices))
        loop = _Loop(plan, run, watcher or Watcher())
        loop.train()
        if profile:
            loop.profile()
    return run


def _check_agreement(config: Config) -> None:
    own = {key: str(value) for key, value in flatten(config).items()}
    for process, theirs in enumerate(map(json.loads, gather_text(json.dumps(own)))):
        for key in own.keys() | theirs.keys():
            if own.get(key) != theirs.get(key):
                raise JaxparError(
                    f"{key} is {own.get(key)} here and {theirs.get(key)} in process {process}. "
                    "All processes need the same settings."
                )


class _Loop:
    def __init__(self, plan: Plan, run: Run, watcher: Watcher):
        self.plan, self.trainer, self.run, self.watcher = plan, plan.trainer, run, watcher
        self.writes = jax.process_index() == 0
        self.recorders = {
            name: Recorder(config, Run(run.path / name) if self.writes else None)
            for name, config in members(plan.config).items()
        }
        self.shapes = shapes_of(self.trainer.program.envs.env.observation_space.sample())
        self.iterations = 0
        self.seconds: dict[str, float] = {}
        """What the latest of each kind of work took."""

    def train(self) -> None:
        plan, trainer = self.plan, self.trainer
        self.watcher.planned(plan, self.run)
        with self._timed("compile"):
            trainer.start()
            scores = trainer.evaluate()
        self.watcher.compiled(self.seconds["compile"])
        self._record(scores)

        while self.iterations < plan.iterations and not self._finished():
            count = min(plan.epoch_iterations, plan.iterations - self.iterations)
            with self._timed("epoch"):
                trained = trainer.train(count)
            self.iterations += count
            with self._timed("evaluation"):
                scores = trainer.evaluate()
            speed = {"steps_per_s": round(count * plan.iteration_steps / self.seconds["epoch"])}
            with self._timed("host"):
                self._record([speed | a | b for a, b in zip(trained, scores, strict=True)])

        failures = [
            recorder.failure if name == "." else f"{name}: {recorder.failure}"
            for name, recorder in self.recorders.items()
            if recorder.failure
        ]
        if failures:
            raise JaxparError("\n".join(failures))

    def profile(self) -> None:
        """Runs after training, when contacts and replay are as they will be for most of a run."""
        split = time_stages(self.trainer)
        for name in ("evaluation", "host"):
            split[name] = self.seconds.get(name, 0.0) / self.plan.epoch_iterations
        with (
            jax.profiler.trace(self.run.path / "trace") if self.writes else contextlib.nullcontext()
        ):
            self.trainer.train(1)
        if self.writes:
            with self.run.replacing(self.run.path / "profile.json") as file:
                file.write(json.dumps(split, indent=2).encode())
        self.watcher.profiled(split)

    def _finished(self) -> bool:
        return all(recorder.finished for recorder in self.recorders.values())

    def _record(self, metrics: list[dict[str, float]]) -> None:
        progress = {
            "env_steps": self.iterations * self.plan.iteration_steps,
            "updates": self.plan.updates_after(self.iterations),
            "wall_s": round(machine.seconds_since_start(), 2),
        }
        lines, params = {}, unstack(self.trainer.policy_params())
        for index, (name, recorder) in enumerate(self.recorders.items()):
            line = progress | metrics[index]
            if recorder.record(line, Policy(recorder.config.agent, params[index], self.shapes)):
                lines[name] = line
        if lines:
            self.watcher.logged(lines)

    @contextlib.contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[name] = time.perf_counter() - started
