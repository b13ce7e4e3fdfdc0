"""The model files that Gymnasium and Gymnasium-Robotics ship."""

import importlib.util
from pathlib import Path

import mujoco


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
