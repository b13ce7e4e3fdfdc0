"""MJX, without the notices that it gives and its users can do nothing about."""

import contextlib
import io
import warnings

with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx
    from mujoco.mjx._src import collision_driver, forward, math, passive, ray, scan, support

warnings.filterwarnings("ignore", "np.append converted", FutureWarning, r"mujoco\.mjx")

__all__ = ["collision_driver", "forward", "math", "mjx", "passive", "ray", "scan", "support"]
