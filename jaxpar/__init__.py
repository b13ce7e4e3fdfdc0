"""Reinforcement learning as one compiled program.

Names load on first use, so importing jaxpar is quick and leaves JAX's devices unchosen.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxpar.core.errors import Interrupted, JaxparError
    from jaxpar.engine.hosts import Hosts
    from jaxpar.envs import make
    from jaxpar.runs.config import Config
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
    "evaluate",
    "load_config",
    "load_policy",
    "make",
    "resume",
    "train",
]

_HOMES = {
    "Config": "runs.config",
    "Hosts": "engine.hosts",
    "Interrupted": "core.errors",
    "JaxparError": "core.errors",
    "Run": "runs.folder",
    "Watcher": "runs.watcher",
    "evaluate": "runs.scoring",
    "load_config": "runs.loading",
    "load_policy": "runs.policy",
    "make": "envs",
    "resume": "runs.training",
    "train": "runs.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxpar' has no attribute '{name}'")
    return getattr(importlib.import_module(f"jaxpar.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
