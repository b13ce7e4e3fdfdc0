"""A Playground env as a task."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from gymnasium import spaces

from jaxpar.core.env import Env
from jaxpar.core.errors import JaxparError, unknown
from jaxpar.core.precision import with_exact_products
from jaxpar.core.types import Episode, Outcome, PyTree, strongly_typed
from jaxpar.envs.playground import library
from jaxpar.envs.playground.coaching import COACHING
from jaxpar.envs.playground.options import CURRICULUM, Options
from jaxpar.envs.playground.randomizer import randomizer_of
from jaxpar.envs.playground.stand_ins import Data, Model
from jaxpar.physics import Backend
from jaxpar.physics.state import REQUIRED

PRIVILEGED = "privileged_state"
# Brax's wrappers never reset `info`, and an env counts on that for its level in this entry.
_LEVEL = "curriculum_id"
_FADE = "fade"  # jaxpar's own entry there: the share of the curriculum that is left.
# An env's `success` is true for one step, where jaxpar's is how an episode ended.
_RENAMED = {"success": "successes"}


class PlaygroundTask(Env):
    """Its state is Playground's own, with only the `data` that the env reads."""

    fixed_start = True  # as in some of the control suite

    def __init__(self, name: str, options: Mapping[str, Any], backend: Backend):
        registry = library.registry()
        if name not in registry.ALL_ENVS:
            raise unknown("Playground env", name, registry.ALL_ENVS)
        self._options = Options.read(registry.get_default_config(name), options)
        self._coach = COACHING.get(name) if self._options.coaching else None
        if self._options.coaching and not self._coach:
            raise JaxparError(
                f"{name} has no {CURRICULUM}coaching. These have: {', '.join(COACHING)}."
            )
        config = self._options.config
        env = self._env = registry.load(name, config)
        self._repeat = config.action_repeat
        self.horizon, self.period = config.episode_length // self._repeat, env.dt * self._repeat
        self.action_space = spaces.Box(-1.0, 1.0, (env.action_size,))

        fields, state = self._survey()
        if backend.fallback:  # What jaxpar's step refuses, these envs' own step takes.
            backend = dataclasses.replace(backend, fallback="stock-mjx")
        own = randomizer_of(registry, name, env.mj_model) if self._options.randomize else None
        self.physics = backend.load(
            env.mj_model, env.n_substeps, sorted(fields - set(REQUIRED)), own
        )
        boxes = jax.tree.map(lambda part: spaces.Box(-np.inf, np.inf, part.shape), state.obs)
        self.observation_space = spaces.Dict(boxes) if isinstance(boxes, dict) else boxes
        self.critic_only = (PRIVILEGED,) if isinstance(boxes, dict) and PRIVILEGED in boxes else ()
        self.summed_metrics = _reward_terms(config, state.metrics)
        curriculum: dict[str, float] = {_LEVEL: 0} if _LEVEL in state.info else {}
        curriculum |= {_FADE: 1.0} if self._options.fade_steps else {}
        self.initial_curriculum = curriculum or None
        # Training and evaluation then share one trace.
        self._reset, self._step = jax.jit(self._own_reset), jax.jit(self._own_step)

    def reset(self, key: jax.Array, curriculum: PyTree = None) -> tuple[PyTree, PyTree]:
        state = self._reset(key, {_FADE: jnp.zeros(())} if curriculum is None else curriculum)
        return state, state.obs

    def step(self, state: PyTree, action: jax.Array) -> tuple[PyTree, Outcome]:
        def repeat(state: PyTree, _: None) -> tuple[PyTree, PyTree]:
            state = self._step(state, action)
            return state, (state.reward, state.done, state.metrics)

        state, (rewards, done, each) = jax.lax.scan(repeat, state, length=self._repeat)
        each = {_RENAMED.get(name, name): x for name, x in each.items() if x.ndim == 1}
        metrics = {
            name: x.sum() if name in self.summed_metrics else x[-1] for name, x in each.items()
        }
        return state, Outcome(
            state.obs, rewards.sum(), done.any(), state.data.diverged, metrics=metrics
        )

    def update_curriculum(self, curriculum: PyTree, episode: Episode) -> PyTree:
        updated = {key: episode.state.info[key] for key in curriculum}
        if _FADE in updated:
            updated[_FADE] = jnp.maximum(1 - episode.env_steps / self._options.fade_steps, 0)
        return updated

    @with_exact_products
    def _own_reset(self, key: jax.Array, curriculum: dict[str, Any]) -> PyTree:
        added = {
            name: x for name, x in curriculum.items() if name != _FADE or self._options.fade_steps
        }
        variant = self.physics.default_state(key).variant
        state = self._world(variant, added).reset(key)
        carried = {"diverged", *self.physics.parts, *self.physics.fields}
        data = Data({name: state.data.arrays[name] for name in carried} | {"variant": variant})
        return strongly_typed(state.replace(data=data, info=state.info | added))

    @with_exact_products
    def _own_step(self, state: PyTree, action: jax.Array) -> PyTree:
        state = self._world(state.data.variant, state.info).step(state, action)
        if self._coach:
            state = self._coach(self._env, state, self._options.coaching * state.info[_FADE])
        return strongly_typed(state)

    def _world(self, variant: jax.Array | None, info: Mapping[str, Any]) -> Any:
        """The env as one world has it now."""
        model = Model(self._env.mj_model, self.physics, variant)
        return self._with(model, self._options.at(info.get(_FADE, 0.0)))

    def _with(self, model: Model, entries: Mapping[str, Any]) -> Any:
        env = copy.copy(self._env)
        env._mjx_model, env._config = model, self._options.config_with(entries)
        return env

    def _survey(self) -> tuple[set[str], PyTree]:
        """The `data` that the env reads, and its state's shapes, from a trace with no physics."""
        read: set[str] = set()

        def first_step(entries: dict[str, jax.Array], key: jax.Array) -> PyTree:
            env = self._with(Model(self._env.mj_model, on_read=read.add), entries)
            state = env.reset(key)
            state = state.replace(data=Data(state.data.arrays, read.add))
            return env.step(state, jnp.zeros(self.action_space.shape))

        entries = self._options.at(1.0)
        trace = jax.make_jaxpr(first_step, return_shape=True)
        try:
            traced, state = trace(entries, jax.random.PRNGKey(0))
        except jax.errors.ConcretizationTypeError as error:
            raise JaxparError(
                f"one of {', '.join(entries)} cannot fade: this env needs it as a plain number"
            ) from error
        used = {id(variable) for equation in traced.eqns for variable in equation.invars}
        for key, variable in zip(sorted(entries), traced.jaxpr.invars, strict=False):
            if id(variable) not in used:
                raise JaxparError(
                    f"task_options.{CURRICULUM}{key} cannot fade: its steps do not read it"
                )
        return read, state


def _reward_terms(config: Any, metrics: Mapping[str, Any]) -> tuple[str, ...]:
    """Envs name them `reward/NAME`, or just as their scales are named. Successes add up too."""
    scales = {path[-1] for path in flatten_dict(config.to_dict()) if "scales" in "".join(path)}
    names = (name for name, x in metrics.items() if not x.shape)
    return tuple(
        _RENAMED.get(name, name)
        for name in names
        if name.startswith("reward") or name in scales or name in _RENAMED
    )
