"""A trained policy, as users call it."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
import jax
import numpy as np

from jaxpar.agents.base import Agent
from jaxpar.agents.preprocessor import part_name
from jaxpar.core.env import BaseEnv
from jaxpar.core.errors import JaxparError
from jaxpar.core.precision import in_float32, with_exact_products
from jaxpar.core.types import PyTree, shapes_of, show_shapes


@dataclass(eq=False, repr=False)
class Policy:
    """`policy(obs)` is the deterministic action for a raw observation, or for a batch of them."""

    agent: Agent
    params: dict[str, Any]
    observation_shapes: dict[str, tuple[int, ...]]
    period: float | None
    """The seconds between its actions, if its task has a clock."""
    metadata: Mapping[str, Any]
    """Its task's `export_metadata`."""

    def __post_init__(self) -> None:
        self._compiled = {False: jax.jit(self.pure_step), True: jax.jit(jax.vmap(self.pure_step))}

    @classmethod
    def of(cls, agent: Agent, params: dict[str, Any], env: BaseEnv) -> "Policy":
        shapes = shapes_of(env.observation_space.sample())
        seen = {path: shape for path, shape in shapes.items() if env.policy_sees(path)}
        return cls(agent, params, seen, env.period and float(env.period), env.export_metadata)

    @functools.cached_property
    def initial_memory(self) -> np.ndarray | None:
        """What each episode starts from, or None if this policy has no memory."""
        with jax.ensure_compile_time_eval():
            return jax.device_get(self.agent.initial_memory(self.params))

    @property
    def input_paths(self) -> list[str]:
        """The parts of the observation that it reads, in the order in which they are joined."""
        return sorted(self.observation_shapes, key=part_name)

    def __call__(self, obs: PyTree) -> np.ndarray:
        self._check_memoryless("policy.step(obs, memory)")
        return self.step(obs)[0]

    @in_float32
    def step(self, obs: PyTree, memory: Any = None) -> tuple[np.ndarray, Any]:
        """The action and the next memory, for any policy. A `memory` of None starts an episode."""
        obs, batch = as_arrays(obs, self.observation_shapes)
        if (start := self.initial_memory) is not None:
            wanted = batch + start.shape
            memory = np.broadcast_to(start, wanted) if memory is None else np.asarray(memory)
            if memory.shape != wanted:
                raise JaxparError(f"the memory must have shape {wanted}, not {memory.shape}")
        return jax.tree.map(np.array, self._compiled[bool(batch)](obs, memory))

    def pure(self, obs: PyTree) -> jax.Array:
        """The action for one observation, as a JAX function for `jit` and `vmap`."""
        self._check_memoryless("policy.pure_step(obs, memory)")
        return self.pure_step(obs)[0]

    @with_exact_products
    def pure_step(self, obs: PyTree, memory: Any = None) -> tuple[jax.Array, Any]:
        """`step` for one observation, as a JAX function."""
        memory = self.initial_memory if memory is None else memory
        return self.agent.policy_step(self.params, obs, memory)

    def check_fits(self, env: BaseEnv | gymnasium.Env) -> None:
        (action, _), space = self.step(env.observation_space.sample()), env.action_space
        if action.shape != space.shape:
            raise JaxparError(f"the policy's actions have shape {action.shape}, not {space}")

    def _check_memoryless(self, instead: str) -> None:
        if self.initial_memory is not None:
            raise JaxparError(
                f"this policy has memory, so call `action, memory = {instead}`, with None as the "
                "memory at the start of each episode"
            )


def as_arrays(obs: PyTree, wanted: Mapping[str, tuple[int, ...]]) -> tuple[PyTree, tuple[int, ...]]:
    """An observation or a batch of them, once it has the `wanted` parts, and the batch's shape."""
    obs = jax.tree.map(np.asarray, obs, is_leaf=lambda part: isinstance(part, list))
    given = shapes_of(obs)
    read = {name: shape for name, shape in given.items() if name in wanted}
    batch = next(iter(read.values()), ())[:1]
    if read not in (wanted, {name: batch + shape for name, shape in wanted.items()}):
        raise JaxparError(
            f"this agent takes observations of shape {show_shapes(wanted)}, with or without a "
            f"batch axis, but got {show_shapes(given)}"
        )
    return obs, batch * (read != wanted)
