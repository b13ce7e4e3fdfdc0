"""What is kept of all the agents of one program: their metrics, policies and checkpoints."""

import time
from pathlib import PurePosixPath

import jax

from jaxpar.agents.learner import Learner
from jaxpar.config.schema import fixed_settings
from jaxpar.config.sweeps import members
from jaxpar.engine import machine
from jaxpar.engine.hosts import failing_together, process_count
from jaxpar.engine.metrics import MetricSums
from jaxpar.storage import fingerprint
from jaxpar.storage.checkpoints import Checkpoint, Progress
from jaxpar.storage.folder import Run
from jaxpar.training.plan import Plan
from jaxpar.training.recorder import Recorder
from jaxpar.training.starts import Start
from jaxpar.training.watcher import Watcher


class Records:
    def __init__(
        self, plan: Plan, run: Run, start: Start, watcher: Watcher, clock_zero: float, folder: str
    ):
        """`clock_zero` is the age of this process at which the run's `wall_s` reads 0.

        `folder` is where `run` lies in the run that the user started, which may be `.`.
        """
        self.plan, self.run, self.start, self.watcher = plan, run, start, watcher
        self.iterations = start.progress.env_steps // plan.iteration_steps
        self.seconds: dict[str, float] = {}
        """What the latest evaluation took, and recording it."""
        # A failed member runs on unrecorded. As a copy of another, its counters stay in step.
        stand_in = next(iter(start.checkpoints.values()))
        self.checkpoints: list[Checkpoint] = []
        self._recorders, self._clock_zero = {}, clock_zero
        for name, config in members(plan.config).items():
            self.checkpoints.append(checkpoint := start.checkpoints.get(name, stand_in))
            self._recorders[str(PurePosixPath(folder, name))] = Recorder(
                config, Run(run.path / name), checkpoint.progress, start.failures.get(name)
            )

    @property
    def env_steps(self) -> int:
        return self.iterations * self.plan.iteration_steps

    @property
    def finished(self) -> bool:
        recorders = self._recorders.values()
        return self.iterations >= self.plan.iterations or all(r.finished for r in recorders)

    @property
    def failures(self) -> list[str]:
        return [
            recorder.failure if name == "." else f"{name}: {recorder.failure}"
            for name, recorder in self._recorders.items()
            if recorder.failure
        ]

    def healthy(self) -> list[tuple[int, str, Recorder]]:
        """The members that have not failed, each with its place along the seed axis."""
        members = enumerate(self._recorders.items())
        return [(index, name, each) for index, (name, each) in members if not each.failure]

    def begin(self, scores: list[dict[str, float]]) -> None:
        """Only once the checkpoint is known to fit is anything after it given up."""
        with failing_together():
            learners = self._learners()
            for index, _, recorder in self.healthy():
                if "task" in self.start.changes:
                    recorder.choose_best_anew(self.env_steps, scores[index], learners[index].policy)
                recorder.rewind(self.env_steps)
            if jax.process_index() == 0:
                fingerprint.record({self.run, *self.run.members.values()}, self.start.fingerprints)
        if self.iterations == 0:
            self._record(scores)

    def count(self, iterations: int, sums: list[MetricSums]) -> None:
        self.iterations += iterations
        for index, _, recorder in self.healthy():
            recorder.count(sums[index])

    def evaluate(self, steps_per_s: int) -> None:
        started, scores = time.perf_counter(), self.plan.runner.evaluate()
        evaluated = time.perf_counter()
        self._record([{"steps_per_s": steps_per_s} | each for each in scores])
        self.seconds = {"evaluation": evaluated - started, "host": time.perf_counter() - evaluated}

    def _record(self, scores: list[dict[str, float]]) -> None:
        progress = {
            "env_steps": self.env_steps,
            "updates": self.plan.updates_after(self.iterations),
            "wall_s": self._wall_seconds(),
        }
        lines, learners = {}, self._learners()
        with failing_together():
            self._check_learners(learners)
            for index, _, recorder in self.healthy():
                recorder.check_envs(self.env_steps, scores[index])
            for index, name, recorder in self.healthy():
                lines[name] = recorder.record(progress | scores[index], learners[index].policy)
        if lines:
            self.watcher.logged(lines)
            self.watcher.evaluated({name: learners[index] for index, name, _ in self.healthy()})

    def save(self) -> None:
        """Every shard is on the disk before any commit, and every commit before any pruning."""
        started, learners = time.perf_counter(), self._learners()
        with failing_together():
            self._check_learners(learners)
            snapshots = {index: self.plan.runner.snapshot(index) for index, _, _ in self.healthy()}
            for index, _, recorder in self.healthy():
                local = snapshots[index][1]
                recorder.checkpoints.write_local(self.env_steps, jax.process_index(), local)
        with failing_together():
            for index, _, recorder in self.healthy() if jax.process_index() == 0 else ():
                recorder.save_latest(learners[index].policy)
                recorder.checkpoints.commit(self._progress(recorder), snapshots[index][0])
        with failing_together():
            for _, _, recorder in self.healthy():
                recorder.prune(self.env_steps)
        if snapshots:
            self.watcher.saved(self.env_steps, time.perf_counter() - started)

    def close(self) -> None:
        for recorder in self._recorders.values():
            recorder.close()

    def _progress(self, recorder: Recorder) -> Progress:
        return Progress(
            self.env_steps,
            self._wall_seconds(),
            recorder.counted,
            recorder.top_success,
            recorder.top_return,
            fixed_settings(recorder.config),
            agents=len(self._recorders),
            shards=process_count(),
            shard_envs=self.plan.sizes.num_envs // process_count(),
        )

    def _check_learners(self, learners: list[Learner]) -> None:
        for recorder, learner in zip(self._recorders.values(), learners, strict=True):
            recorder.check_learner(self.env_steps, learner.state)

    def _learners(self) -> list[Learner]:
        pairs = zip(self._recorders.values(), self.plan.runner.learner_states(), strict=True)
        return [Learner(recorder.config.agent, state, self.plan.env) for recorder, state in pairs]

    def _wall_seconds(self) -> float:
        return round(machine.seconds_since_start() - self._clock_zero, 2)
