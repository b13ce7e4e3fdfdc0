"""The off-policy replay buffer: a ring, and the rules by which batches are drawn from it."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxpar.core.env import Env, GoalEnv
from jaxpar.core.errors import JaxparError
from jaxpar.core.settings import setting
from jaxpar.core.types import ACHIEVED, Sample, Transition, select
from jaxpar.replay import hindsight, nstep
from jaxpar.replay.motion import MotionCounts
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
    far_weight: int = setting(
        1, "moves that one counts for, if far from where episodes start", at_least=1, at_most=100
    )
    n_step: int = setting(1, "steps of real reward in a target", at_least=1, at_most=100)
    demo_share: float = setting(0.125, "share of a batch from demonstrations", above=0, below=1)
    demo_capacity: int = setting(
        100_000, "room for the steps of demonstrations", at_least=1, below=2**31
    )


class BufferState(NamedTuple):
    ring: Ring
    motion_counts: MotionCounts | None
    demonstrations: Ring | None


class ReplayBuffer:
    """Holds raw values, so that nothing stored goes stale as the agent changes."""

    def __init__(
        self,
        settings: ReplaySettings,
        env: Env,
        num_envs: int,
        rollout_steps: int,
        demonstrated: bool = False,
    ):
        self.settings, self.horizon = settings, env.horizon
        self.goal_env = env if isinstance(env, GoalEnv) and settings.her != "off" else None
        self.slots_per_env = settings.capacity // num_envs
        # Episodes are dealt out whole, and none may come near being overwritten.
        self.demo_slots = demonstrated * (settings.demo_capacity // num_envs + 2 * env.horizon)
        # Room for the episodes in progress beside a round of finished ones.
        minimum = num_envs * (env.horizon + max(env.horizon, rollout_steps))
        if settings.capacity < minimum:
            raise JaxparError(
                f"replay.capacity {settings.capacity:,} is too small for {num_envs:,} envs with "
                f"{env.horizon}-step episodes. Raise it to at least {minimum:,}, or lower num_envs."
            )
        if settings.capacity * settings.far_weight >= 2**31:  # Moves are counted in 32 bits.
            raise JaxparError("replay.capacity times replay.far_weight must be below 2^31")

    @property
    def steps_until_ready(self) -> int:
        """HER needs finished episodes."""
        return self.horizon if self.goal_env else 1

    def init(self, rollout: Transition) -> BufferState:
        favours_moves = self.goal_env and self.settings.moved_share > 0
        ring = Ring.create(rollout, self.slots_per_env)
        return BufferState(
            ring,
            MotionCounts.create(ring, rollout) if favours_moves else None,
            Ring.create(rollout, self.demo_slots) if self.demo_slots else None,
        )

    def add(self, state: BufferState, rollout: Transition) -> BufferState:
        ring, motion_counts, _ = state
        if motion_counts and self.goal_env:
            motion_counts = motion_counts.add(
                self.goal_env, ring, rollout, self.settings.far_weight
            )
        return state._replace(ring=ring.add(rollout), motion_counts=motion_counts)

    def add_demonstrations(self, state: BufferState, steps: Transition) -> BufferState:
        assert state.demonstrations
        return state._replace(demonstrations=state.demonstrations.add(steps))

    def in_hindsight(self, state: BufferState, rollout: Transition) -> Transition | None:
        if not (self.goal_env and self.settings.her_share):
            return None
        relabel = hindsight.relabeller(self.goal_env, state.ring)
        return jax.vmap(jax.vmap(relabel))(rollout, rollout.next_obs[ACHIEVED])

    def batches(self, state: BufferState, key: jax.Array, count: int, size: int) -> Sample:
        drawn = self._draw(state.ring, state.motion_counts, key, count * size)
        if state.demonstrations:
            drawn = self._mix_in(state.demonstrations, drawn, jax.random.fold_in(key, 4))
        return jax.tree.map(lambda x: x.reshape(count, size, *x.shape[1:]), drawn)

    def _draw(
        self, ring: Ring, motion_counts: MotionCounts | None, key: jax.Array, count: int
    ) -> Sample:
        settings = self.settings
        if self.goal_env is None:
            slots = ring.everything().draw(key, count)
            return jax.vmap(nstep.join)(*nstep.windows(ring, slots, settings.n_step))
        uniform_key, moved_key, coin_key, goal_key = jax.random.split(key, 4)
        span = ring.whole_episodes(self.horizon)
        slots = span.draw(uniform_key, count)
        if motion_counts:
            pre_motion_steps, any_moved = motion_counts.draw_pre_motion_steps(
                ring, span, moved_key, count
            )
            share = jnp.where(any_moved, settings.moved_share, 0.0)
            slots = select(jax.random.bernoulli(coin_key, share, (count,)), pre_motion_steps, slots)
        goals = hindsight.choose_goals(ring, slots, settings.her, settings.her_share, goal_key)
        steps, follows = nstep.windows(ring, slots, settings.n_step)
        relabel = hindsight.relabeller(self.goal_env, ring)
        steps = jax.vmap(jax.vmap(relabel, (0, None)))(steps, goals)
        return jax.vmap(nstep.join)(steps, follows)

    def _mix_in(self, demonstrations: Ring, own: Sample, key: jax.Array) -> Sample:
        coin_key, draw_key = jax.random.split(key)
        count = len(own.span)
        # With fewer episodes than devices, some have none.
        share = jnp.where(demonstrations.size.any(), self.settings.demo_share, 0.0)
        chosen = jax.random.bernoulli(coin_key, share, (count,))
        mixed = select(chosen, self._draw(demonstrations, None, draw_key, count), own)
        return mixed._replace(demonstrated=chosen)
