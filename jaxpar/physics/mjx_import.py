"""MJX, without the lines that it prints when Warp is not installed."""

import contextlib
import io

with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx
    from mujoco.mjx._src import collision_driver, forward, math, smooth, solver

__all__ = ["collision_driver", "forward", "math", "mjx", "smooth", "solver"]
