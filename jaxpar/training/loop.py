"""The host's loop: between compiled epochs it only evaluates, logs and saves."""

import contextlib
import json
import time
from collections.abc import Iterator

import jax

from jaxpar.config.schema import fixed_settings
from jaxpar.config.sweeps import members
from jaxpar.core.errors import Interrupted, JaxparError
from jaxpar.engine import machine
from jaxpar.engine.hosts import failing_together, largest_of_all, process_count
from jaxpar.engine.profiling import time_stages
from jaxpar.engine.seeds import unstack
from jaxpar.experience.episodes import shard_episodes
from jaxpar.storage import files, fingerprint
from jaxpar.storage.checkpoints import Progress
from jaxpar.storage.folder import Run
from jaxpar.storage.policies import Policy, seen_shapes
from jaxpar.training.interrupts import StopRequest, interruptibly
from jaxpar.training.recorder import Recorder
from jaxpar.training.starts import Start
from jaxpar.training.trainer import Plan
from jaxpar.training.watcher import Watcher

# The clock sets only how soon a signal is seen: no result depends on where an epoch ends.
EPOCH_SECONDS = 1.0


class Loop:
    def __init__(self, plan: Plan, run: Run, start: Start, watcher: Watcher, clock_zero: float):
        """`clock_zero` is the age of this process at which the run's `wall_s` reads 0."""
        self.plan, self.trainer, self.run, self.watcher = plan, plan.trainer, run, watcher
        configs = members(plan.config)
        # A failed member runs on unrecorded. As a copy of another, its counters stay in step.
        stand_in = next(iter(start.checkpoints.values()))
        self._start = {name: start.checkpoints.get(name, stand_in) for name in configs}
        self._recorders = {
            name: Recorder(
                config, Run(run.path / name), self._start[name].progress, start.failures.get(name)
            )
            for name, config in configs.items()
        }
        env = self.plan.env
        self._task_facts = seen_shapes(env), env.period and float(env.period)
        self._preloads, self._task_changed = start.preloads, start.task_changed
        self._iterations = start.progress.env_steps // plan.iteration_steps
        self._clock_zero = clock_zero
        self._seconds: dict[str, float] = {}
        """What the latest of each kind of work took."""
        self._trained = (0, 0.0)
        """Iterations and their seconds, since the last evaluation."""

    @property
    def env_steps(self) -> int:
        return self._iterations * self.plan.iteration_steps

    @property
    def finished(self) -> bool:
        recorders = self._recorders.values()
        return self._iterations >= self.plan.iterations or all(r.finished for r in recorders)

    def train(self) -> None:
        stop = StopRequest(self.run.path)
        with stop.listening(), contextlib.ExitStack() as held:
            for recorder in self._recorders.values():
                held.callback(recorder.close)
            self._begin()
            stop.can_wait = True
            self._train_until_stopped(stop)
            (signal,) = largest_of_all(stop.signal)
        if signal and self._healthy():
            raise Interrupted(int(signal), self.run.path, self.env_steps)

    def raise_failures(self) -> None:
        failures = [
            recorder.failure if name == "." else f"{name}: {recorder.failure}"
            for name, recorder in self._recorders.items()
            if recorder.failure
        ]
        if failures:
            raise JaxparError("\n".join(failures))

    def profile(self) -> None:
        """Runs after training, when contacts and replay are as they will be for most of a run."""
        split, writes = time_stages(self.trainer), jax.process_index() == 0
        for name in ("evaluation", "host"):
            split[name] = self._seconds.get(name, 0.0) / self.plan.eval_iterations
        with jax.profiler.trace(self.run.path / "trace") if writes else contextlib.nullcontext():
            self.trainer.train(1)
        if writes:
            files.write_text(self.run.path / "profile.json", json.dumps(split, indent=2))
        self.watcher.profiled(split)

    def _begin(self) -> None:
        self.watcher.planned(self.plan, self.run, self.env_steps)
        with self._timed("compile"):
            interruptibly(lambda: self.trainer.start(with_evaluation=True))
            with failing_together():
                if any(checkpoint.arrays for checkpoint in self._start.values()):
                    self.trainer.restore(list(self._start.values()))
            while self._preloads:
                add, steps = self._preloads.pop()
                sizes = self.plan.sizes
                self.trainer.preload(
                    add, shard_episodes(steps, sizes.num_envs, sizes.rollout_steps)
                )
            scores = interruptibly(self.trainer.evaluate)
        self.watcher.compiled(self._seconds["compile"])
        with failing_together():  # Only now that the checkpoint is known to fit.
            policies = self._policies()
            for index, _, recorder in self._healthy():
                if self._task_changed:
                    recorder.choose_best_anew(self.env_steps, scores[index], policies[index])
                recorder.rewind(self.env_steps)
            if self._task_changed and jax.process_index() == 0:
                fingerprint.record({self.run, *self.run.members.values()}, self.plan.env)
        if self._iterations == 0:
            self._record(scores)

    def _train_until_stopped(self, stop: StopRequest) -> None:
        pace, signal, saved_at = 1, 0.0, time.monotonic()
        while not (self.finished or signal):
            healthy = self._healthy()
            count = self._advance(pace)
            overdue = time.monotonic() - saved_at >= self.plan.config.checkpoint_seconds
            seconds, due, signal = largest_of_all(self._seconds["epoch"], overdue, stop.signal)
            if due or signal or self.finished:
                self._save()
                saved_at = time.monotonic()
            for _, name, recorder in healthy:
                if recorder.failure and not self.finished:
                    self.watcher.noticed(f"{name}: {recorder.failure} The others go on.")
            # Iterations that learn may take far longer than those before them.
            first_to_learn = self._iterations == self.plan.sizes.warmup_iterations
            pace = 1 if first_to_learn else max(1, int(count * EPOCH_SECONDS / seconds))

    def _advance(self, pace: int) -> int:
        """Train for up to `pace` iterations, and evaluate if that is due."""
        plan, done = self.plan, self._iterations
        evaluate_at = min(
            plan.iterations, done + plan.eval_iterations - done % plan.eval_iterations
        )
        ends = (done + pace, evaluate_at, plan.sizes.warmup_iterations)
        count = min(end for end in ends if end > done) - done
        with self._timed("epoch"):
            tallies = self.trainer.train(count)
        self._iterations += count
        self._trained = (self._trained[0] + count, self._trained[1] + self._seconds["epoch"])
        for index, _, recorder in self._healthy():
            recorder.count(tallies[index])
        if self._iterations == evaluate_at:
            with self._timed("evaluation"):
                scores = self.trainer.evaluate()
            (iterations, seconds), self._trained = self._trained, (0, 0.0)
            speed = {"steps_per_s": round(iterations * plan.iteration_steps / seconds)}
            with self._timed("host"):
                self._record([speed | each for each in scores])
        return count

    def _record(self, scores: list[dict[str, float]]) -> None:
        progress = {
            "env_steps": self.env_steps,
            "updates": self.plan.updates_after(self._iterations),
            "wall_s": self._wall_seconds(),
        }
        lines, policies = {}, self._policies()
        with failing_together():
            self._check_learners()
            for index, _, recorder in self._healthy():
                recorder.check_envs(self.env_steps, scores[index])
            for index, name, recorder in self._healthy():
                lines[name] = recorder.record(progress | scores[index], policies[index])
        if lines:
            self.watcher.logged(lines)

    def _save(self) -> None:
        """Every shard is on the disk before any commit, and every commit before any pruning."""
        with self._timed("checkpoint"):
            with failing_together():
                self._check_learners()
                snapshots = {index: self.trainer.snapshot(index) for index, _, _ in self._healthy()}
                for index, _, recorder in self._healthy():
                    local = snapshots[index][1]
                    recorder.checkpoints.write_local(self.env_steps, jax.process_index(), local)
            with failing_together():
                policies = self._policies()
                for index, _, recorder in self._healthy() if jax.process_index() == 0 else ():
                    recorder.save_latest(policies[index])
                    recorder.checkpoints.commit(self._progress(recorder), snapshots[index][0])
            with failing_together():
                for _, _, recorder in self._healthy():
                    recorder.prune(self.env_steps)
        if snapshots:
            self.watcher.saved(self.env_steps, self._seconds["checkpoint"])

    def _progress(self, recorder: Recorder) -> Progress:
        return Progress(
            self.env_steps,
            self._wall_seconds(),
            recorder.counted,
            recorder.top_success,
            fixed_settings(recorder.config),
            agents=len(self._recorders),
            shards=process_count(),
            shard_envs=self.plan.sizes.num_envs // process_count(),
        )

    def _check_learners(self) -> None:
        for recorder, finite in zip(self._recorders.values(), self.trainer.finite(), strict=True):
            recorder.check_learner(self.env_steps, finite)

    def _healthy(self) -> list[tuple[int, str, Recorder]]:
        """The members that have not failed, each with its place along the seed axis."""
        members = enumerate(self._recorders.items())
        return [(index, name, each) for index, (name, each) in members if not each.failure]

    def _policies(self) -> list[Policy]:
        params = zip(self._recorders.values(), unstack(self.trainer.policy_params()), strict=True)
        return [Policy(recorder.config.agent, own, *self._task_facts) for recorder, own in params]

    def _wall_seconds(self) -> float:
        return round(machine.seconds_since_start() - self._clock_zero, 2)

    @contextlib.contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._seconds[name] = time.perf_counter() - started
