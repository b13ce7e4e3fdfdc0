"""The host's loop: between compiled epochs it only evaluates, logs and saves."""

import contextlib
import time

from jaxpar.core.errors import Interrupted
from jaxpar.engine.hosts import failing_together, largest_of_all
from jaxpar.training.interrupts import StopRequest, interruptibly
from jaxpar.training.plan import Plan
from jaxpar.training.records import Records

# The clock sets only how soon a signal is seen: no result depends on where an epoch ends.
EPOCH_SECONDS = 1.0


def train_loop(records: Records) -> None:
    """Train until the run has finished, its watcher stops it, or a signal interrupts it."""
    plan, watcher, stop = records.plan, records.watcher, StopRequest(records.run.path)
    with stop.listening(), contextlib.closing(records):
        _start(records)
        stop.can_wait = True
        pace, saved_at, stopping = 1, time.monotonic(), 0.0
        timed_iterations, timed_seconds = 0, 0.0
        while not (records.finished or stopping):
            failures, count = records.failures, _next_epoch(plan, records.iterations, pace)
            started = time.perf_counter()
            records.count(count, plan.runner.train(count))
            seconds = time.perf_counter() - started
            timed_iterations, timed_seconds = timed_iterations + count, timed_seconds + seconds
            if records.iterations % plan.eval_iterations == 0 or records.finished:
                speed = round(timed_iterations * plan.iteration_steps / timed_seconds)
                records.evaluate(speed)
                timed_iterations, timed_seconds = 0, 0.0

            overdue = time.monotonic() - saved_at >= plan.config.checkpoint_seconds
            asked = bool(stop.signal or watcher.should_stop())
            seconds, due, stopping = largest_of_all(seconds, overdue, asked)
            if due or stopping or records.finished:
                records.save()
                saved_at = time.monotonic()
            for failure in records.failures if not records.finished else ():
                if failure not in failures:
                    watcher.noticed(f"{failure} The others go on.")
            # Iterations that learn may take far longer than those before them.
            first_to_learn = records.iterations == plan.sizes.warmup_iterations
            pace = 1 if first_to_learn else max(1, int(count * EPOCH_SECONDS / seconds))
        (signal,) = largest_of_all(stop.signal)
    if signal and records.healthy():
        raise Interrupted(int(signal), records.run.path, records.env_steps)


def _start(records: Records) -> None:
    runner, preloads = records.plan.runner, records.start.preloads
    records.watcher.planned(records.plan, records.run, records.env_steps)
    started = time.perf_counter()
    interruptibly(lambda: runner.start(with_evaluation=True))
    with failing_together():
        if any(checkpoint.arrays for checkpoint in records.checkpoints):
            runner.restore(records.checkpoints)
    while preloads:
        runner.preload(*preloads.pop(0))
    scores = interruptibly(runner.evaluate)
    records.watcher.compiled(time.perf_counter() - started)
    records.begin(scores)


def _next_epoch(plan: Plan, done: int, pace: int) -> int:
    """Up to `pace` iterations, which end at the next evaluation or with the warm-up."""
    evaluation = done + plan.eval_iterations - done % plan.eval_iterations
    ends = (done + pace, evaluation, plan.iterations, plan.sizes.warmup_iterations)
    return min(end for end in ends if end > done) - done
