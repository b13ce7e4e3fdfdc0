"""The off-policy replay buffer: a ring, a sampler, and any demonstrations."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxpar.core.env import BaseGoalEnv
from jaxpar.core.errors import JaxparError
from jaxpar.core.types import PyTree, Sample, Transition, select
from jaxpar.replay.base import Replay
from jaxpar.replay.ring import Ring
from jaxpar.replay.samplers import HindsightSampler, Sampler


class BufferState(NamedTuple):
    ring: Ring
    sampler: PyTree
    demonstrations: Ring | None


class ReplayBuffer(Replay):
    """Holds raw values, so that nothing stored goes stale as the agent changes."""

    @functools.cached_property
    def sampler(self) -> Sampler:
        relabels = isinstance(self.env, BaseGoalEnv) and self.settings.her != "off"
        return (HindsightSampler if relabels else Sampler)(self.settings, self.env)

    @property
    def steps_until_ready(self) -> int:
        return self.sampler.steps_until_ready

    def init(self, rollout: Transition) -> BufferState:
        ring = Ring.create(rollout, self.settings.capacity // self.num_envs)
        # Episodes are shared out whole, and none may come near being overwritten.
        demo_slots = self.settings.demo_capacity // self.num_envs + 2 * self.env.horizon
        demonstrations = Ring.create(rollout, demo_slots) if self.demonstrated else None
        return BufferState(ring, self.sampler.init(ring, rollout), demonstrations)

    def add(self, state: BufferState, rollout: Transition) -> BufferState:
        sampler = self.sampler.add(state.sampler, state.ring, rollout)
        return state._replace(ring=state.ring.add(rollout), sampler=sampler)

    def add_demonstrations(self, state: BufferState, steps: Transition) -> BufferState:
        assert state.demonstrations
        return state._replace(demonstrations=state.demonstrations.add(steps))

    def in_hindsight(self, state: BufferState, rollout: Transition) -> Transition | None:
        return self.sampler.in_hindsight(state.ring, rollout)

    def batches(self, state: BufferState, key: jax.Array, count: int, size: int) -> Sample:
        drawn = self.sampler.draw(state.sampler, state.ring, key, count * size)
        if state.demonstrations:
            drawn = self._mix_in(state.demonstrations, drawn, jax.random.fold_in(key, 4))
        return jax.tree.map(lambda x: x.reshape(count, size, *x.shape[1:]), drawn)

    def _mix_in(self, demonstrations: Ring, own: Sample, key: jax.Array) -> Sample:
        coin_key, draw_key = jax.random.split(key)
        count = len(own.span)
        # With fewer episodes than devices, some have none.
        share = jnp.where(demonstrations.size.any(), self.settings.demo_share, 0.0)
        chosen = jax.random.bernoulli(coin_key, share, (count,))
        mixed = select(chosen, self.sampler.draw(None, demonstrations, draw_key, count), own)
        return mixed._replace(demonstrated=chosen)

    def check_sizes(self) -> None:
        capacity, envs, horizon = self.settings.capacity, self.num_envs, self.env.horizon
        # Room for the episodes in progress beside a round of finished ones.
        if capacity < (minimum := envs * (horizon + max(horizon, self.rollout_steps))):
            raise JaxparError(
                f"replay.capacity {capacity:,} is too small for {envs:,} envs with "
                f"{horizon}-step episodes and rollout_steps {self.rollout_steps:,}. Raise it to at "
                f"least {minimum:,}, or lower num_envs."
            )
        if capacity * self.settings.far_weight >= 2**31:  # Moves are counted in 32 bits.
            raise JaxparError("replay.capacity times replay.far_weight must be below 2^31")
