"""The model files that Gymnasium and Gymnasium-Robotics ship."""

import importlib.util
from pathlib import Path

import mujoco
import numpy as np


def load_spec(package: str, file: str) -> mujoco.MjSpec:
    # Importing Gymnasium-Robotics is slow and prints a notice; only its files are needed.
    found = importlib.util.find_spec(package)
    assert found is not None and found.origin is not None
    return mujoco.MjSpec.from_file(str(Path(found.origin).parent / file))


def strip_visuals(spec: mujoco.MjSpec) -> None:
    """Remove what only a camera needs. Each body must state its own inertia."""
    paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    unseen = [g for g in spec.geoms if not (g.contype or g.conaffinity or g.name in paired)]
    for element in (*unseen, *spec.meshes, *spec.cameras, *spec.lights, *spec.excludes):
        spec.delete(element)


def aim_camera(
    model: mujoco.MjModel, centre: np.ndarray, distance: float, azimuth: float, elevation: float
) -> None:
    """Set the model's default view, and hide the markers that only the reference task moves."""
    model.stat.center, model.stat.extent = centre, distance / 1.5
    model.vis.global_.azimuth, model.vis.global_.elevation = azimuth, elevation
    model.site_rgba[:, 3] = model.geom_rgba[model.body_mocapid[model.geom_bodyid] >= 0, 3] = 0
