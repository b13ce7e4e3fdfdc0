"""The program compiled for some devices and seeds, with the state that it advances in place."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxpar.agents.base import Agent
from jaxpar.core.precision import in_float32
from jaxpar.core.types import PyTree, Transition
from jaxpar.engine import snapshots
from jaxpar.engine.devices import pmap_over_seeds, shard
from jaxpar.engine.evaluation import Evaluator
from jaxpar.engine.metrics import MetricSums
from jaxpar.engine.program import MAX_ITERATIONS, Program
from jaxpar.engine.seeds import seed_keys, stack_agents, unstack
from jaxpar.engine.snapshots import NamedArrays, Saved

# Optimising a program that runs once would cost seconds, and save milliseconds.
_RUN_ONCE = {"xla_backend_optimization_level": 0}


class Runner:
    """Every device collects and then learns. Results are lists, with an entry for each seed."""

    pending: PyTree = None
    """What has been collected and not yet stored."""

    def __init__(
        self,
        program: Program,
        agents: Sequence[Agent],
        seeds: Sequence[int],
        devices: Sequence[Any],
        eval_episodes: int,
    ):
        self.program, self.devices = program, devices
        self.collectors, self.learners = self.divide(devices)
        self.start_keys, self._eval_keys = (seed_keys(seeds, stream) for stream in (0, 1))
        self._agents = stack_agents(agents)
        self._evaluator = Evaluator(program.envs.env, devices, eval_episodes)
        self._env_ids = shard(program.sizes.num_envs, self.learners)
        self._init = pmap_over_seeds(
            program.init, self.learners, ("shared", "shared", "sharded"), ("shared", "local")
        )
        self.epoch = pmap_over_seeds(
            program.epoch,
            self.learners,
            ("shared", "local", "constant"),
            ("shared", "local", "shared"),
            donate=(0, 1),
        )

    @staticmethod
    def divide(devices: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        """The devices that collect, and those that learn."""
        return devices, devices

    @functools.cached_property
    def state_shapes(self) -> PyTree:
        """The shapes of this process's shared and local state, without making them."""
        return jax.eval_shape(self._init, self._agents, self.start_keys, self._env_ids)

    @in_float32
    def start(self, with_evaluation: bool = False) -> None:
        """Make the first state, and compile. Evaluation's program can compile meanwhile."""
        init, given = self._init, (self._agents, self.start_keys, self._env_ids)
        # Compiled ahead of time, `pmap` does not take one process's share of its arguments.
        if self.devices[0].platform == "cpu" and jax.process_count() == 1:
            init = init.lower(*given).compile(_RUN_ONCE)
        self.shared, self.local = init(*given)
        with ThreadPoolExecutor(max_workers=1) as beside:
            if with_evaluation:
                beside.submit(self._evaluator.lower(*self._evaluated()).compile)
            self._compile()

    def _compile(self) -> None:
        self._epoch(0)

    def preload(self, add: Callable[..., PyTree], rollouts: Transition) -> None:
        """Give every seed these `[env, rollout, time]` steps, which span all processes' envs."""
        preload = pmap_over_seeds(
            functools.partial(self.program.preload, add),
            self.learners,
            ("shared", "local", "sharded"),
            ("shared", "local"),
            donate=(0, 1),
        )
        own = jax.tree.map(lambda x: x[self._env_ids], rollouts)
        self.shared, self.local = jax.block_until_ready(preload(self.shared, self.local, own))

    def train(self, iterations: int) -> list[MetricSums]:
        """Each seed's sums have a row for each iteration."""
        epochs = self._run(iterations)
        self.program.envs.raise_faults()
        return unstack(jax.tree.map(lambda *x: np.concatenate(x, axis=1), *epochs))

    def _run(self, iterations: int) -> list[MetricSums]:
        starts = range(0, iterations, MAX_ITERATIONS)
        return [self._epoch(min(MAX_ITERATIONS, iterations - start)) for start in starts]

    def _epoch(self, count: int) -> MetricSums:
        self.shared, self.local, rows = self.epoch(self.shared, self.local, np.int32(count))
        # This waits for the devices. With several on a CPU, queued calls can deadlock.
        return jax.tree.map(lambda x: x[:, :count], jax.device_get(rows))

    @in_float32
    def evaluate(self) -> list[dict[str, float]]:
        """Scores on the same episodes each time, so that they can be compared."""
        return self._evaluator(*self._evaluated())

    def _evaluated(self) -> tuple[Agent, PyTree, np.ndarray]:
        return self._agents, self.policy_params(), self._eval_keys

    def policy_params(self) -> PyTree:
        """With the seed axis, on the host."""
        return jax.device_get(self._agents.policy_params(self.shared.learner))

    def learner_states(self) -> list[PyTree]:
        """On the host."""
        return jax.tree.map(np.array, unstack(self.shared.learner))

    def snapshot(self, seed: int) -> tuple[NamedArrays, NamedArrays]:
        """One seed's shared state, and the local state of this process's envs."""
        shared, local = self._changing()
        return snapshots.take_shared(shared, seed), snapshots.take_local(local, seed)

    def restore(self, saved: Sequence[Saved]) -> None:
        """Replace each seed's state with as much of it as was saved."""
        shared, local = self._changing()
        self.shared = snapshots.put_shared(shared, saved)._replace(agent=self.shared.agent)
        own_envs = range(self._env_ids.min(), self._env_ids.max() + 1)
        local = snapshots.put_local(local, saved, own_envs)
        self.local, self.pending = local["local"], local["pending"]
        self.program.envs.restored(self.local.actors.env_state)

    def _changing(self) -> tuple[PyTree, PyTree]:
        """All state but the hyperparameters, which are the config's."""
        return self.shared._replace(agent=None), {"local": self.local, "pending": self.pending}
