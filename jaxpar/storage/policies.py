"""A trained policy, and its file: plain arrays, so loading one runs nobody's code."""

import functools
from pathlib import Path
from typing import Any

import gymnasium
import jax
import numpy as np
from flax import traverse_util

from jaxpar.agents.base import Agent
from jaxpar.config.schema import agent_settings, build_agent
from jaxpar.core.env import Env
from jaxpar.core.errors import JaxparError
from jaxpar.core.precision import in_float32, with_exact_products
from jaxpar.core.types import PyTree, by_path, shapes_of, show_shapes
from jaxpar.storage import files, migrations
from jaxpar.storage.folder import Run


class Policy:
    """`policy(obs)` is the deterministic action for a raw observation, or for a batch of them."""

    def __init__(
        self,
        agent: Agent,
        params: dict[str, Any],
        shapes: dict[str, tuple[int, ...]],
        period: float | None,
    ):
        self.agent, self.params, self.observation_shapes = agent, params, shapes
        self.period = period
        """The seconds between its actions, if its task has a clock."""
        self.pure = with_exact_products(functools.partial(agent.policy, params))
        """The same for one observation, as a JAX function for `jit` and `vmap`."""
        self._compiled = {False: jax.jit(self.pure), True: jax.jit(jax.vmap(self.pure))}

    @in_float32
    def __call__(self, obs: PyTree) -> np.ndarray:
        obs = jax.tree.map(np.asarray, obs, is_leaf=lambda part: isinstance(part, list))
        given, wanted = shapes_of(obs), self.observation_shapes
        read = {name: shape for name, shape in given.items() if name in wanted}
        batch = next(iter(read.values()), ())[:1]
        if read not in (wanted, {name: batch + shape for name, shape in wanted.items()}):
            raise JaxparError(
                f"this policy takes observations of shape {show_shapes(wanted)}, with or without a "
                f"batch axis, but got {show_shapes(given)}"
            )
        return np.array(self._compiled[read != wanted](obs))

    def check_fits(self, env: Env | gymnasium.Env) -> None:
        action, space = self(env.observation_space.sample()), env.action_space
        if action.shape != space.shape:
            raise JaxparError(f"the policy's actions have shape {action.shape}, not {space}")

    def save(self, path: Path, **about: Any) -> None:
        about |= {"observation_shapes": self.observation_shapes, "period": self.period}
        about |= {"format": migrations.FORMAT_VERSION, "agent": agent_settings(self.agent)}
        files.write_arrays(path, by_path(self.params).items(), about)


def load_policy(run: str | Path | Run, which: str = "best") -> Policy:
    """A run's policy: the `best` by its evaluations, or the `latest`."""
    run = Run.open(run).alone()
    path = run.policy_file(which)
    if not path.exists():
        raise JaxparError(f"{run.path} has no policy yet. One is saved at each evaluation.")
    about = files.verify(path)
    shapes = {name: tuple(shape) for name, shape in about["observation_shapes"].items()}
    arrays = migrations.upgraded(about.get("format", 1), files.read_arrays(path))
    agent = build_agent(about["agent"]) if "agent" in about else run.config.agent
    return Policy(agent, traverse_util.unflatten_dict(arrays, sep="/"), shapes, about["period"])


def seen_shapes(env: Env) -> dict[str, tuple[int, ...]]:
    shapes = shapes_of(env.observation_space.sample())
    return {path: shape for path, shape in shapes.items() if env.policy_sees(path)}
