"""Collection by EnvPool, and scores in its ports of other libraries' tasks."""

from collections.abc import Callable
from typing import Any

import envpool
import numpy as np

from benchmarks.peers.timing import Report, Rollouts, rates, serve


def pool(reference: str, envs: int, threads: int, seconds: float) -> Report:
    made = envpool.make_gymnasium(reference, num_envs=envs, num_threads=threads)
    return rates(Rollouts(made, made.action_space), seconds)


def mean_return(policy: Callable[[Any], np.ndarray], reference: str, episodes: int) -> float:
    """In rounds, since each env has a model of its own, with its meshes."""
    size = min(episodes, 32)
    made, returns = envpool.make_gymnasium(reference, num_envs=size), list[float]()
    while len(returns) < episodes:
        (obs, _), totals, playing = made.reset(), np.zeros(size), np.ones(size, bool)
        while playing.any():
            obs, rewards, terminated, truncated, _ = made.step(policy(obs))
            totals += playing * rewards
            playing &= ~(terminated | truncated)
        returns += totals.tolist()
    return float(np.mean(returns[:episodes]))


if __name__ == "__main__":
    serve(globals())
