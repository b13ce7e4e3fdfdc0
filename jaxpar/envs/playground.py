"""A MuJoCo Playground env, inside the fused program."""

import contextlib
import io
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax.traverse_util import flatten_dict
from gymnasium import spaces

from jaxpar.core.env import Env
from jaxpar.core.errors import JaxparError, import_extra, unknown
from jaxpar.core.precision import with_exact_products
from jaxpar.core.types import Outcome, PyTree

PRIVILEGED = "privileged_state"


class PlaygroundTask(Env):
    """Its state is Playground's own, and every reset is a real one."""

    def __init__(self, name: str, options: dict[str, Any]):
        with contextlib.redirect_stdout(io.StringIO()):  # Its imports announce themselves.
            registry = import_extra("mujoco_playground", "playground").registry
            mjx = import_extra("jaxpar.physics.mjx.library", "playground").mjx
        if name not in registry.ALL_ENVS:
            raise unknown("Playground env", name, registry.ALL_ENVS)
        config = registry.get_default_config(name)
        overrides = {"impl": "jax", **flatten_dict(options, sep=".")}
        known = flatten_dict(config.to_dict(), sep=".")
        for option in overrides.keys() - {"impl", *known}:
            raise unknown("task option", option, known)
        try:
            config.update_from_flattened_dict(overrides)
        except TypeError as error:
            raise JaxparError(f"task_options: {error}") from error
        self._env = registry.load(name, config)
        if jax.devices()[0] not in jax.local_devices():
            # Playground has put the model on the first device of all, which is another process's.
            self._env._mjx_model = mjx.put_model(self._env.mj_model, jax.local_devices()[0], "jax")
        self._repeat = config.action_repeat
        self.horizon = config.episode_length // self._repeat
        self.period = self._env.dt * self._repeat
        self._reset, self._step = jax.jit(self._env.reset), jax.jit(self._env.step)

        obs = jax.eval_shape(self.reset, jax.random.PRNGKey(0))[1]
        boxes = jax.tree.map(lambda part: spaces.Box(-np.inf, np.inf, part.shape), obs)
        self.observation_space = spaces.Dict(boxes) if isinstance(boxes, dict) else boxes
        self.action_space = spaces.Box(-1.0, 1.0, (self._env.action_size,))
        self.critic_only = (PRIVILEGED,) if isinstance(obs, dict) and PRIVILEGED in obs else ()

    @with_exact_products
    def reset(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        state = self._reset(key)
        return state, state.obs

    @with_exact_products
    def step(self, state: PyTree, action: jax.Array) -> tuple[PyTree, Outcome]:
        def repeat(state: PyTree, _: None) -> tuple[PyTree, tuple[jax.Array, jax.Array]]:
            state = self._step(state, action)
            return state, (state.reward, state.done)

        state, (rewards, done) = jax.lax.scan(repeat, state, length=self._repeat)
        # Playground ends an episode that has gone NaN, which is no outcome to learn from.
        diverged = ~jnp.isfinite(state.data.qpos).all() | ~jnp.isfinite(state.data.qvel).all()
        metrics = {name: value for name, value in state.metrics.items() if not jnp.ndim(value)}
        return state, Outcome(state.obs, rewards.sum(), done.any(), diverged, metrics=metrics)

    def scenery(self) -> mujoco.MjData:
        return mujoco.MjData(self._env.mj_model)
