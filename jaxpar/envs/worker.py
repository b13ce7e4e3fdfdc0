"""One worker's share of some Gymnasium envs. Nothing here imports JAX, so a worker starts fast."""

import multiprocessing
import signal
from collections import defaultdict
from typing import Any

import gymnasium
import numpy as np

from jaxpar.core.errors import STOP_SIGNALS
from jaxpar.envs.reference import make_reference


class Worker(gymnasium.Env):
    """Gymnasium runs one env in each process, so this one stands for many, and is used by `call`.

    Every worker is sent the whole batch, and answers for its own rows.
    """

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, env_id: str, options: dict[str, Any], index: int, workers: int):
        self._id, self._options, self._index, self._workers = env_id, options, index, workers
        self._pools: defaultdict[int, dict[int, gymnasium.Env]] = defaultdict(dict)
        if workers > 1 and multiprocessing.parent_process():
            for number in STOP_SIGNALS:  # The run needs it until it has saved.
                signal.signal(number, signal.SIG_IGN)

    def start(self, pool: int, seeds: np.ndarray, chosen: np.ndarray) -> list[Any]:
        envs = self._envs(pool, len(seeds))
        return [env.reset(seed=int(seeds[row]))[0] if chosen[row] else None for row, env in envs]

    def advance(self, pool: int, actions: np.ndarray) -> list[Any]:
        return [env.step(actions[row].copy()) for row, env in self._envs(pool, len(actions))]

    def replay(
        self, pool: int, seeds: np.ndarray, actions: np.ndarray, steps: np.ndarray
    ) -> list[Any]:
        for row, env in self._envs(pool, len(seeds)):
            env.reset(seed=int(seeds[row]))
            for action in actions[row, : steps[row]]:
                env.step(action.copy())
        return []

    def close(self) -> None:
        for envs in self._pools.values():
            for env in envs.values():
                env.close()

    def _envs(self, pool: int, count: int) -> list[tuple[int, gymnasium.Env]]:
        envs = self._pools[pool]
        if not envs:
            for row in np.array_split(np.arange(count), self._workers)[self._index]:
                envs[row] = make_reference(self._id, **self._options)
        return list(envs.items())
