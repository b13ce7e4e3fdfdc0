"""Where an iteration's time goes. Each stage is compiled and timed alone, on a runner's state."""

import statistics
import time
from collections.abc import Callable

import jax

from jaxpar.core.collectives import DEVICE_AXIS
from jaxpar.core.types import PyTree, Transition
from jaxpar.engine.devices import copy_to, pmap_over_seeds
from jaxpar.engine.program import Actors, Shared
from jaxpar.engine.runner import Runner

REPEATS = 5


def time_stages(runner: Runner) -> dict[str, float]:
    """Seconds for each stage of one iteration. This adds to the runner's replay."""
    program, shared, actors = runner.program, runner.shared, runner.local.actors

    def act(shared: Shared, actors: Actors) -> PyTree:
        def step(actors: Actors, _: None) -> tuple[Actors, jax.Array]:
            carry, actions, _ = program.act(shared, actors[1:], actors.env_state)
            # Otherwise XLA would see that the observations stand still, and act only once.
            return jax.lax.optimization_barrier(Actors(actors.env_state, *carry)), actions

        return jax.lax.scan(step, actors, length=program.sizes.rollout_steps)[1]

    def store_and_draw(shared: Shared, replay: PyTree, rollout: Transition) -> PyTree:
        _, replay = program.store(program.replay.add, shared, replay, rollout)
        return replay, program.draw(replay, shared.key)

    def update(shared: Shared, batches: PyTree) -> PyTree:
        return program.update(shared.agent, shared.learner, batches, shared.key)

    def update_unshared(shared: Shared, batches: PyTree) -> PyTree:
        # An inner axis of one, under the same name, turns every collective into nothing.
        return jax.vmap(lambda: update(shared, batches), axis_name=DEVICE_AXIS, axis_size=1)()

    def timed(
        function: Callable[..., PyTree], devices: PyTree, local: PyTree
    ) -> tuple[float, PyTree]:
        compiled = pmap_over_seeds(function, devices, ("shared", "local"), "local")
        placed = copy_to(shared, devices, "shared")
        return _median_time(lambda: compiled(placed, local))

    policy_s, _ = timed(act, runner.collectors, actors)
    collect_s, (_, rollout, _) = timed(program.collect, runner.collectors, actors)
    rollout = copy_to(rollout, runner.learners, "local")
    in_place = pmap_over_seeds(
        store_and_draw, runner.learners, ("shared", "local", "local"), "local", (1,)
    )

    def through_replay() -> PyTree:
        replay, batches = in_place(shared, runner.local.replay, rollout)
        runner.local = runner.local._replace(replay=replay)
        return batches

    replay_s, batches = _median_time(through_replay)
    learn_s = update_s = timed(update, runner.learners, batches)[0]
    if len(runner.learners) > 1:
        update_s = min(learn_s, timed(update_unshared, runner.learners, batches)[0])
    return {
        "physics": max(0.0, collect_s - policy_s),
        "policy": policy_s,
        "replay and relabelling": replay_s,
        "update": update_s,
        "collectives": learn_s - update_s,
    }


def _median_time(call: Callable[[], PyTree]) -> tuple[float, PyTree]:
    """The first call compiles, and is not counted."""
    seconds = []
    for _ in range(1 + REPEATS):
        started = time.perf_counter()
        result = jax.block_until_ready(call())
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds[1:]), result
