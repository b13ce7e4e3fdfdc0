"""The off-policy replay buffer: a ring, hindsight goals, and a preference for movement."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxpar.core.env import Env, GoalEnv
from jaxpar.core.errors import JaxparError
from jaxpar.core.settings import setting
from jaxpar.core.types import Transition, select
from jaxpar.replay import hindsight
from jaxpar.replay.movement import Moves
from jaxpar.replay.ring import Ring


@dataclass(frozen=True, kw_only=True)
class ReplaySettings:
    capacity: int = setting(1_000_000, "transitions kept, over all envs", at_least=1, below=2**31)
    her: hindsight.Strategy = setting("future", "where a goal task's hindsight goals come from")
    her_share: float = setting(0.8, "share of a batch with hindsight goals", at_least=0, at_most=1)
    moved_share: float = setting(
        0.6,
        "share of a HER batch that leads up to a move of the achieved goal",
        at_least=0,
        at_most=1,
    )


class BufferState(NamedTuple):
    ring: Ring
    moves: Moves | None


class ReplayBuffer:
    """Holds raw values, so that nothing stored goes stale as the agent changes."""

    def __init__(self, settings: ReplaySettings, env: Env, num_envs: int, rollout_steps: int):
        self.settings, self.horizon = settings, env.horizon
        self.goal_env = env if isinstance(env, GoalEnv) and settings.her != "off" else None
        self.slots_per_env = settings.capacity // num_envs
        # Room for the episodes in progress beside a round of finished ones.
        minimum = num_envs * (env.horizon + max(env.horizon, rollout_steps))
        if settings.capacity < minimum:
            raise JaxparError(
                f"replay.capacity {settings.capacity:,} is too small for {num_envs:,} envs with "
                f"{env.horizon}-step episodes. Raise it to at least {minimum:,}, or lower num_envs."
            )

    @property
    def steps_until_ready(self) -> int:
        """Steps of each env before a batch can be drawn. HER needs finished episodes."""
        return self.horizon if self.goal_env else 1

    def init(self, rollout: Transition) -> BufferState:
        favours_moves = self.goal_env and self.settings.moved_share > 0
        ring = Ring.create(rollout, self.slots_per_env)
        return BufferState(ring, Moves.create(ring, rollout) if favours_moves else None)

    def add(self, state: BufferState, rollout: Transition) -> BufferState:
        ring, moves = state
        if moves and self.goal_env:
            moves = moves.add(self.goal_env, ring, rollout)
        return BufferState(ring.add(rollout), moves)

    def batches(self, state: BufferState, key: jax.Array, count: int, size: int) -> Transition:
        drawn = self._draw(state, key, count * size)
        return jax.tree.map(lambda x: x.reshape(count, size, *x.shape[1:]), drawn)

    def _draw(self, state: BufferState, key: jax.Array, count: int) -> Transition:
        ring, settings = state.ring, self.settings
        if self.goal_env is None:
            return ring.read(ring.data, ring.everything().draw(key, count))
        uniform_key, moved_key, coin_key, goal_key = jax.random.split(key, 4)
        span = ring.whole_episodes(self.horizon)
        slots = span.draw(uniform_key, count)
        if state.moves:
            lead_ups, any_moved = state.moves.draw_lead_ups(ring, span, moved_key, count)
            share = jnp.where(any_moved, settings.moved_share, 0.0)
            slots = select(jax.random.bernoulli(coin_key, share, (count,)), lead_ups, slots)
        return hindsight.relabel(
            self.goal_env, ring, slots, settings.her, settings.her_share, goal_key
        )
