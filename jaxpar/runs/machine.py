"""This process and machine: the clock, the compilation cache, and what a run records of them."""

import importlib.metadata
import platform
import time
from collections.abc import Sequence
from typing import Any

import jax
import platformdirs
import psutil

from jaxpar.engine.devices import cpu_cores, describe

_LIBRARIES = (
    *("jaxpar", "jax", "jaxlib", "mujoco-core", "mujoco-mjx"),
    *("flax", "optax", "numpy", "gymnasium", "gymnasium-robotics"),
)
_STARTED = time.monotonic() - (time.time() - psutil.Process().create_time())


def seconds_since_start() -> float:
    return time.monotonic() - _STARTED


def cache_compilations() -> None:
    """Keep compiled programs between runs, unless the user has already told JAX where to."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("jaxpar"))


def provenance(devices: Sequence[Any]) -> dict[str, Any]:
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {
        "versions": {"python": platform.python_version(), **versions},
        "hardware": {
            "devices": describe(devices),
            "system": platform.platform(),
            "cpu_cores": cpu_cores(),
            "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        },
    }
