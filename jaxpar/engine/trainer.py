"""The program compiled for some devices and seeds, with the state that it advances."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxpar.core.agent import Agent
from jaxpar.core.types import PyTree
from jaxpar.engine.devices import deal, spread
from jaxpar.engine.evaluation import Evaluator
from jaxpar.engine.program import Program
from jaxpar.engine.seeds import seed_keys, stack_agents
from jaxpar.engine.tally import means


class Trainer:
    """Every device collects and then learns. Results are lists, with an entry for each seed."""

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
        self._agents, self._eval_keys = stack_agents(agents), seed_keys(seeds, stream=1)
        self._evaluator = Evaluator(program.envs, devices, eval_episodes)
        env_ids = deal(program.sizes.num_envs, self.learners)
        self._init_args = (self._agents, seed_keys(seeds, stream=0), env_ids)
        self._init = spread(
            program.init, self.learners, ("shared", "shared", "ids"), ("shared", "local")
        )
        self.epoch = spread(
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

    def state_shapes(self) -> PyTree:
        """The shapes of this process's shared and local state, without making them."""
        return jax.eval_shape(self._init, *self._init_args)

    def start(self) -> None:
        """Make the first state, and compile."""
        self.shared, self.local = self._init(*self._init_args)
        self._compile()

    def _compile(self) -> None:
        self.train(0)

    def train(self, iterations: int) -> list[dict[str, float]]:
        self.shared, self.local, counted = self.epoch(self.shared, self.local, np.int32(iterations))
        # This waits for the devices. With several on a CPU, queued calls can deadlock.
        return means(counted)

    def evaluate(self) -> list[dict[str, float]]:
        """Scores on the same episodes each time, so that they can be compared."""
        return self._evaluator(self._agents, self.policy_params(), self._eval_keys)

    def policy_params(self) -> PyTree:
        """With the seed axis, on the host."""
        return jax.device_get(self._agents.policy_params(self.shared.learner))
