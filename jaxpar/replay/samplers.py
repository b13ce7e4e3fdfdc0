"""Rules by which samples are drawn from a ring."""

from dataclasses import dataclass
from typing import Any

import jax

from jaxpar.core.types import ACHIEVED, PyTree, Sample, Transition, select
from jaxpar.replay import hindsight, nstep
from jaxpar.replay.motion import MotionCounts
from jaxpar.replay.ring import Ring
from jaxpar.replay.settings import ReplaySettings


@dataclass
class Sampler:
    """Draws n-step samples uniformly. A subclass may keep a state of its own beside the ring."""

    settings: ReplaySettings
    env: Any

    @property
    def steps_until_ready(self) -> int:
        return 1

    def init(self, ring: Ring, rollout: Transition) -> PyTree:
        return None

    def add(self, state: PyTree, ring: Ring, rollout: Transition) -> PyTree:
        """Take note of a rollout that is about to be added to `ring`."""
        return state

    def in_hindsight(self, ring: Ring, rollout: Transition) -> Transition | None:
        return None

    def draw(self, state: PyTree, ring: Ring, key: jax.Array, count: int) -> Sample:
        """`state` is None for a ring of demonstrations."""
        slots = ring.everything().draw(key, count)
        return jax.vmap(nstep.join)(*nstep.windows(ring, slots, self.settings.n_step))


class HindsightSampler(Sampler):
    """Draws from finished episodes, favours those with motion, and relabels their goals."""

    @property
    def steps_until_ready(self) -> int:
        return int(self.env.horizon)

    def init(self, ring: Ring, rollout: Transition) -> MotionCounts | None:
        return MotionCounts.create(ring, rollout) if self.settings.moved_share else None

    def add(self, state: MotionCounts | None, ring: Ring, rollout: Transition) -> PyTree:
        return state and state.add(self.env, ring, rollout, self.settings.far_weight)

    def in_hindsight(self, ring: Ring, rollout: Transition) -> Transition | None:
        if not self.settings.her_share:
            return None
        relabel = hindsight.relabeller(self.env, ring)
        return jax.vmap(jax.vmap(relabel))(rollout, rollout.next_obs[ACHIEVED])

    def draw(self, state: MotionCounts | None, ring: Ring, key: jax.Array, count: int) -> Sample:
        settings = self.settings
        uniform_key, moved_key, coin_key, goal_key = jax.random.split(key, 4)
        span = ring.whole_episodes(self.env.horizon)
        slots = span.draw(uniform_key, count)
        if state:
            before_motion, any_moved = state.draw_pre_motion_steps(ring, span, moved_key, count)
            favoured = jax.random.bernoulli(coin_key, any_moved * settings.moved_share, (count,))
            slots = select(favoured, before_motion, slots)
        goals = hindsight.choose_goals(ring, slots, settings.her, settings.her_share, goal_key)
        steps, follows = nstep.windows(ring, slots, settings.n_step)
        relabel = hindsight.relabeller(self.env, ring)
        steps = jax.vmap(jax.vmap(relabel, (0, None)))(steps, goals)
        return jax.vmap(nstep.join)(steps, follows)
