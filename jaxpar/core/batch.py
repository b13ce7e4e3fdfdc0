"""A batch of envs that restart themselves: all that the engine sees of a task."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxpar.core.collectives import in_any_seed
from jaxpar.core.types import (
    Episode,
    Metrics,
    Outcome,
    PyTree,
    Transition,
    all_finite,
    by_path,
    select,
)


class EnvState(NamedTuple):
    """Envs in mid-episode. Every array starts with the env axis."""

    state: PyTree
    obs: PyTree
    step: jax.Array
    episode_return: jax.Array
    key: jax.Array
    """For the next reset."""
    totals: dict[str, jax.Array]
    """For each summed or averaged metric, the sum and the number of its finite values."""
    curriculum: PyTree
    """None outside training."""


class Step(NamedTuple):
    transition: Transition
    metrics: Metrics
    """Of each episode so far, and so of the whole of one that has just ended."""
    outcome: Outcome
    """Just as the task gave it, also if the step diverged."""


Act: TypeAlias = Callable[[PyTree, EnvState], tuple[PyTree, jax.Array, PyTree]]
"""From a carry and the envs to the next carry, the actions, and extras for the transitions."""


class EnvBatch:
    """Steps a pure `Env` under `vmap`."""

    max_evaluated = 1024
    """Envs at a time outside training, so that memory does not grow with the episodes."""
    max_devices: int | None = None

    def __init__(self, env: Any):
        self.env = env

    def reset(self, keys: jax.Array, curriculum: PyTree = None) -> EnvState:
        return self._restart(keys, curriculum, jnp.ones(len(keys), bool), after=None)

    def step(
        self, envs: EnvState, actions: jax.Array, env_steps: ArrayLike = 0.0
    ) -> tuple[EnvState, Step]:
        """Step, then restart the envs that are done. `env_steps` is the run's progress."""
        with jax.named_scope("physics"):
            envs, step = self._advance(envs, actions)
        count = len(actions)
        size = min(count, self._restarted_together(count))

        def restart_some(carry: tuple[EnvState, jax.Array]) -> tuple[EnvState, jax.Array]:
            envs, waiting = carry
            (rows,) = jnp.nonzero(waiting, size=size, fill_value=count)
            rows = rows if size < count else jnp.arange(count)
            old, last, done = jax.tree.map(lambda x: x[rows], (envs, step, waiting))
            curriculum = self._next_curriculum(old, last, env_steps)
            new = select(done, self._restart(old.key, curriculum, done, after=old.obs), old)
            return jax.tree.map(
                lambda x, y: x.at[rows].set(y, mode="drop"), carry, (new, jnp.zeros_like(done))
            )

        # Most steps end few episodes or none, and a reset may cost as much as a step.
        envs, _ = jax.lax.while_loop(
            lambda carry: in_any_seed(carry[1].any()), restart_some, (envs, step.transition.done)
        )
        return envs, step

    def rollout(
        self, act: Act, carry: PyTree, envs: EnvState, length: int, env_steps: ArrayLike = 0.0
    ) -> tuple[PyTree, EnvState, Step]:
        """`length` steps, as `[time, env]`. What the caller leaves unused is never stored."""

        def one_step(both: tuple[PyTree, EnvState], _: None) -> tuple[PyTree, Step]:
            carry, actions, extras = act(*both)
            envs, step = self.step(both[1], actions, env_steps)
            return (carry, envs), step._replace(transition=step.transition._replace(extras=extras))

        (carry, envs), steps = jax.lax.scan(one_step, (carry, envs), length=length)
        return carry, envs, steps

    def raise_faults(self) -> None:
        if self.env.physics:
            self.env.physics.raise_faults()

    def restored(self, envs: EnvState) -> None:
        """Take note that these `[device, seed, env]` states have come from a checkpoint."""

    def step_shapes(self) -> Transition:
        """The shapes and types of one env's step."""

        def one_step(keys: jax.Array) -> Transition:
            action = jnp.asarray(self.env.action_space.sample())
            _, step = self._advance(self.reset(keys), action[None])
            return jax.tree.map(lambda x: x[0], step.transition)

        return jax.eval_shape(one_step, jax.random.PRNGKey(0)[None])

    def _restarted_together(self, count: int) -> int:
        """An accelerator resets all envs as soon as it would a few. A CPU pays for each."""
        physics = self.env.physics
        return max(8, count // 32) if physics and physics.name == "native" else count

    def _start(
        self, keys: jax.Array, curriculum: PyTree, needed: jax.Array, after: PyTree
    ) -> tuple[PyTree, PyTree]:
        """New states and observations, of which only the `needed` ones will be used."""
        return jax.vmap(self.env.reset)(keys, *[curriculum] * (curriculum is not None))

    def _simulate(self, envs: EnvState, actions: jax.Array) -> tuple[PyTree, Outcome, ArrayLike]:
        """The next states, the outcomes, and whether the task itself cut its episodes short."""
        state, outcome = jax.vmap(self.env.step)(envs.state, actions)
        return state, outcome, False

    def _restart(
        self, keys: jax.Array, curriculum: PyTree, needed: jax.Array, after: PyTree
    ) -> EnvState:
        keys, next_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        state, obs = self._start(keys, curriculum, needed, after)
        zeros, names = jnp.zeros(len(keys)), (*self.env.summed_metrics, *self.env.averaged_metrics)
        totals = {name: jnp.zeros((len(keys), 2)) for name in names}
        return EnvState(state, obs, jnp.int32(zeros), zeros, next_keys, totals, curriculum)

    def _next_curriculum(self, envs: EnvState, step: Step, env_steps: ArrayLike) -> PyTree:
        if envs.curriculum is None:
            return None
        update = jax.vmap(self.env.update_curriculum, (0, Episode(0, 0, None)))  # type: ignore[arg-type]
        updated = update(envs.curriculum, Episode(envs.state, step.metrics, jnp.float32(env_steps)))
        # A failed simulation says nothing of the agent, and a NaN would stay for good.
        sound = ~step.transition.diverged & jax.vmap(all_finite)(updated)
        return select(sound, updated, envs.curriculum)

    def _advance(self, envs: EnvState, actions: jax.Array) -> tuple[EnvState, Step]:
        # A NaN action counts as a divergence below. MuJoCo would also print a warning for it.
        state, outcome, cut = self._simulate(envs, jnp.nan_to_num(actions))
        envs, transition, metrics = jax.vmap(self._account)(envs, actions, state, outcome)
        transition = transition._replace(truncated=transition.truncated | cut)
        return envs, Step(transition, metrics, outcome)

    def _account(
        self, env: EnvState, action: jax.Array, state: PyTree, outcome: Outcome
    ) -> tuple[EnvState, Transition, Metrics]:
        values = (env.obs, action, jnp.float32(outcome.reward), outcome.obs, outcome.info)
        diverged = ~all_finite(values) | outcome.diverged
        metrics = {name: jnp.float32(value) for name, value in outcome.metrics.items()}
        (obs, action, reward, next_obs, info), metrics = jax.tree.map(
            lambda x: jnp.where(diverged, jnp.zeros_like(x), x), (values, metrics)
        )
        steps, episode_return = env.step + 1, env.episode_return + reward
        transition = Transition(
            obs,
            action,
            reward,
            next_obs,
            terminated=~diverged & outcome.terminated,
            truncated=steps >= self.env.horizon,
            diverged=diverged,
            step=env.step,
            info=info,
        )
        totals = {}
        for name, so_far in env.totals.items():
            more = jnp.where(jnp.isfinite(metrics[name]), jnp.array([metrics[name], 1]), 0)
            total, count = totals[name] = so_far + more
            metrics[name] = total / count if name in self.env.averaged_metrics else total
        levels = by_path({"curriculum": env.curriculum})
        metrics |= {name: jnp.float32(level) for name, level in levels.items() if not level.ndim}
        metrics |= {"return": episode_return, "length": jnp.float32(steps)}
        env = EnvState(state, outcome.obs, steps, episode_return, env.key, totals, env.curriculum)
        return env, transition, metrics
