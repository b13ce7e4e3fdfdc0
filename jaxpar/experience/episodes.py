"""Cutting and joining steps on the host."""

import itertools
import operator
from collections.abc import Sequence

import jax
import numpy as np

from jaxpar.core.types import Transition


def split_episodes(steps: Transition) -> list[Transition]:
    """The episodes in flat or `[time, env]` steps, env by env, without any step that diverged.

    An env's last episode may be unfinished.
    """
    if steps.step.ndim == 2:
        steps = jax.tree.map(lambda x: np.concatenate(x.swapaxes(0, 1)), steps)
    steps = jax.tree.map(lambda x: x[~steps.diverged], steps)
    edges = np.flatnonzero(np.diff(steps.step, prepend=-2, append=-2) != 1)
    episodes = itertools.starmap(slice, itertools.pairwise(edges))
    return [jax.tree.map(operator.itemgetter(rows), steps) for rows in episodes]


def join_steps(parts: Sequence[Transition]) -> Transition:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def shard_episodes(steps: Transition, num_envs: int, length: int) -> Transition:
    """Flat, whole episodes shared evenly among envs, as `[env, rollout, length]`.

    Steps marked as diverged fill the gaps, since nothing learns from those.
    """
    total = len(steps.step)
    envs = (np.arange(total) - steps.step) * num_envs // total
    first, end = (np.searchsorted(envs, np.arange(num_envs), side) for side in ("left", "right"))
    blank = jax.tree.map(lambda x: np.zeros_like(x[:1]), steps)._replace(diverged=np.array([True]))
    steps = join_steps([steps, blank])
    rows = first[:, None] + np.arange(-(-(end - first).max() // length) * length)
    rows = np.where(rows < end[:, None], rows, total).reshape(num_envs, -1, length)
    return jax.tree.map(operator.itemgetter(rows), steps)
