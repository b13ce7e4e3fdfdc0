"""Gymnasium's own tasks, as their authors wrote them."""

import contextlib
import copy
import io
from typing import Any

import gymnasium
import mujoco
import numpy as np

from jaxpar.core.errors import JaxparError, unknown


def make_reference(env_id: str, /, **options: Any) -> gymnasium.Env:
    """`gymnasium.make`, with the Gymnasium-Robotics tasks registered and able to start."""
    with contextlib.redirect_stderr(io.StringIO()):  # It prints a notice about other tasks.
        from gymnasium_robotics.utils import mujoco_utils
    _patch_joint_access(mujoco_utils)
    if ":" not in env_id and env_id not in gymnasium.registry:
        raise unknown("Gymnasium task", env_id, gymnasium.registry)
    try:
        return gymnasium.make(env_id, **copy.deepcopy(options))  # An env may edit its options.
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise JaxparError(f"Gymnasium cannot make '{env_id}': {error}") from error


def _patch_joint_access(utils: Any) -> None:
    """Replace four accessors that fail on MuJoCo 3.12 and later. Physics is not touched.

    Gymnasium-Robotics 1.4.2 compares a NumPy integer with a joint-type enum in each of them.
    """
    for field in ("qpos", "qvel"):

        def get(_: Any, data: mujoco.MjData, name: str, field: str = field) -> np.ndarray:
            return getattr(data.joint(name), field).copy()

        def put(_: Any, data: mujoco.MjData, name: str, value: Any, field: str = field) -> None:
            getattr(data.joint(name), field)[:] = value

        setattr(utils, f"get_joint_{field}", get)
        setattr(utils, f"set_joint_{field}", put)
