"""Reinforcement learning as one compiled program.

Names load on first use, so importing jaxpar is quick and leaves JAX's devices unchosen.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxpar.core.errors import Interrupted, JaxparError
    from jaxpar.engine.hosts import Hosts
    from jaxpar.envs import make
    from jaxpar.runs.collecting import collect
    from jaxpar.runs.config import Config
    from jaxpar.runs.datasets import load_dataset, save_dataset
    from jaxpar.runs.episodes import split_episodes
    from jaxpar.runs.experience import load_replay
    from jaxpar.runs.folder import Run
    from jaxpar.runs.loading import load_config
    from jaxpar.runs.policy import load_policy
    from jaxpar.runs.scoring import evaluate
    from jaxpar.runs.training import resume, train
    from jaxpar.runs.watcher import Watcher

__all__ = [
    "Config",
    "Hosts",
    "Interrupted",
    "JaxparError",
    "Run",
    "Watcher",
    "collect",
    "evaluate",
    "load_config",
    "load_dataset",
    "load_policy",
    "load_replay",
    "make",
    "resume",
    "save_dataset",
    "split_episodes",
    "train",
]

_HOMES = {
    "Config": "runs.config",
    "Hosts": "engine.hosts",
    "Interrupted": "core.errors",
    "JaxparError": "core.errors",
    "Run": "runs.folder",
    "Watcher": "runs.watcher",
    "collect": "runs.collecting",
    "evaluate": "runs.scoring",
    "load_config": "runs.loading",
    "load_dataset": "runs.datasets",
    "load_policy": "runs.policy",
    "load_replay": "runs.experience",
    "make": "envs",
    "resume": "runs.training",
    "save_dataset": "runs.datasets",
    "split_episodes": "runs.episodes",
    "train": "runs.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxpar' has no attribute '{name}'")
    return getattr(importlib.import_module(f"jaxpar.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
