"""Reinforcement learning as one compiled program.

Names load on first use, so importing jaxpar is quick and leaves JAX's devices unchosen.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxpar.core.errors import JaxparError
    from jaxpar.engine.hosts import Hosts
    from jaxpar.envs import make
    from jaxpar.runs.config import Config
    from jaxpar.runs.folder import Run
    from jaxpar.runs.loading import load_config
    from jaxpar.runs.policy import load_policy
    from jaxpar.runs.scoring import evaluate
    from jaxpar.runs.training import Watcher, train

__all__ = [
    "Config",
    "Hosts",
    "JaxparError",
    "Run",
    "Watcher",
    "evaluate",
    "load_config",
    "load_policy",
    "make",
    "train",
]

_HOMES = {
    "Config": "runs.config",
    "Hosts": "engine.hosts",
    "JaxparError": "core.errors",
    "Run": "runs.folder",
    "Watcher": "runs.training",
    "evaluate": "runs.scoring",
    "load_config": "runs.loading",
    "load_policy": "runs.policy",
    "make": "envs",
    "train": "runs.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxpar' has no attribute '{name}'")
    return getattr(importlib.import_module(f"jaxpar.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
