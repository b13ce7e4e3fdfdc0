"""Pictures of a MuJoCo task's states, with no display."""

import copy
import importlib
import os
import sys
from typing import Any

import mujoco
import numpy as np

from jaxpar.core.errors import JaxparError, unknown

GOAL_COLOUR = (1.0, 0.1, 0.1, 0.5)


def gl_context(width: int, height: int) -> Any:
    """A current OpenGL context. MuJoCo's default needs a display, so on Linux this one is EGL."""
    if sys.platform == "linux":
        os.environ.setdefault("MUJOCO_GL", "egl")
    name = os.environ.get("MUJOCO_GL", "").lower()
    try:
        home = importlib.import_module(f"mujoco.{name}" if name in ("egl", "osmesa") else "mujoco")
        context = home.GLContext(width, height)
        context.make_current()
    except Exception as error:  # PyOpenGL raises many kinds when a library is missing.
        raise JaxparError(
            f"rendering needs OpenGL, which did not start ({error}). On Debian or Ubuntu: apt "
            "install libegl1 libgl1-mesa-dri. Or install libosmesa6, and set MUJOCO_GL=osmesa."
        ) from error
    return context


class Camera:
    """It needs a current OpenGL context."""

    def __init__(self, scenery: mujoco.MjData, name: str | None, width: int, height: int):
        self._data, self._model = scenery, copy.copy(scenery.model)
        self._model.vis.global_.offwidth, self._model.vis.global_.offheight = width, height
        self._model.vis.quality.shadowsize = 2 * max(width, height)  # Finer ones only cost time.
        self._view, self._options = _view(self._model, name), mujoco.MjvOption()
        self._scene, self._window = (
            mujoco.MjvScene(self._model, 10_000),
            mujoco.MjrRect(0, 0, width, height),
        )
        self._context = mujoco.MjrContext(self._model, mujoco.mjtFontScale.mjFONTSCALE_100)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)

    def close(self) -> None:
        self._context.free()

    def picture(self, points: np.ndarray, radius: float) -> np.ndarray:
        """The scenery as it is now, with a ball at each of a goal's `points`."""
        model, data, everything = self._model, self._data, mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            model, data, self._options, None, self._view, everything, self._scene
        )
        for point in points:
            self._mark(point, radius)
        pixels = np.empty((self._window.height, self._window.width, 3), np.uint8)
        mujoco.mjr_render(self._window, self._scene, self._context)
        mujoco.mjr_readPixels(pixels, None, self._window, self._context)
        return pixels[::-1]

    def _mark(self, point: np.ndarray, radius: float) -> None:
        geom, sphere = self._scene.geoms[self._scene.ngeom], mujoco.mjtGeom.mjGEOM_SPHERE
        mujoco.mjv_initGeom(geom, sphere, np.full(3, radius), point, np.eye(3).ravel(), GOAL_COLOUR)
        self._scene.ngeom += 1


def _view(model: mujoco.MjModel, name: str | None) -> mujoco.MjvCamera:
    view, names = mujoco.MjvCamera(), [model.camera(n).name for n in range(model.ncam)]
    mujoco.mjv_defaultFreeCamera(model, view)
    if name is not None and name not in names:
        raise unknown("camera", name, names) if names else JaxparError("this model has no cameras")
    if (name := name or "track") in names:
        view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, names.index(name)
    return view
