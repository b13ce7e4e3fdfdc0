"""The program compiled for some devices, with the state that it advances."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxpar.core.agent import Agent
from jaxpar.engine.devices import deal, spread
from jaxpar.engine.evaluation import play_episodes
from jaxpar.engine.program import Program, Shared
from jaxpar.engine.tally import Tally, means


class Trainer:
    def __init__(
        self, program: Program, agent: Agent, devices: Sequence[Any], seed: int, eval_episodes: int
    ):
        self.program, self.devices, self._eval_episodes = program, devices, eval_episodes
        train_key, self._eval_key = jax.random.split(jax.random.PRNGKey(seed))
        self._eval_ids = deal(eval_episodes, devices)
        traced = jax.tree.map(np.float32, agent)
        self._init_args = (traced, train_key, deal(program.sizes.num_envs, devices))
        self._init = spread(program.init, devices, (None, None, 0), (None, 0))
        self.epoch = spread(program.epoch, devices, (None, 0, None), (None, 0, None), donate=(0, 1))
        self._evaluate = spread(self._play, devices, (None, None, 0), None)

    def state_shapes(self) -> Any:
        """The shared and the local state's shapes, without making them."""
        return jax.eval_shape(self._init, *self._init_args)

    def start(self) -> None:
        """Make the first state, and compile the epoch by running it for no iterations."""
        self.shared, self.local = self._init(*self._init_args)
        self.train(0)

    def train(self, iterations: int) -> dict[str, float]:
        self.shared, self.local, counted = self.epoch(self.shared, self.local, np.int32(iterations))
        # This waits for the devices. With several on a CPU, queued calls can deadlock.
        return means(counted)

    def evaluate(self) -> dict[str, float]:
        """Scores on the same episodes each time, so that they can be compared."""
        return means(self._evaluate(self.shared, self._eval_key, self._eval_ids))

    def policy_params(self) -> dict[str, Any]:
        return jax.device_get(self.shared.agent.policy_params(self.shared.learner))

    def _play(self, shared: Shared, key: jax.Array, ids: jax.Array) -> Tally:
        policy = functools.partial(shared.agent.policy, shared.agent.policy_params(shared.learner))
        return play_episodes(self.program.envs, policy, key, ids, self._eval_episodes)
