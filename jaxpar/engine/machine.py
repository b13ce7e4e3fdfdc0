"""This process and machine: the clock, the compilation cache, and what a run records of them."""

import importlib.metadata
import platform
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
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


def provenance(devices: Sequence[Any], folder: Path = Path()) -> dict[str, Any]:
    """`folder` holds the user's code."""
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {
        "command": _command(),
        "git": _git_commit(folder),
        "versions": {"python": platform.python_version(), **versions},
        "hardware": {
            "devices": describe(devices),
            "system": platform.platform(),
            "cpu_cores": cpu_cores(),
            "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        },
    }


def _command() -> str:
    """A script's own arguments may hold secrets, and run folders are shared."""
    program = Path(sys.argv[0])
    is_jaxpar = "jaxpar" in (program.stem, program.parent.name)
    return shlex.join(["jaxpar", *sys.argv[1:]] if is_jaxpar else [program.name])


def _git_commit(folder: Path) -> str | None:
    """With `-dirty` after it if a tracked file has been edited."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() or None
