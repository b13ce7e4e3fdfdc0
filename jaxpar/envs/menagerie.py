"""Robots from MuJoCo Menagerie. They are downloaded once, or read from `MENAGERIE_ROOT`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mujoco

from jaxpar.core.errors import JaxparError, import_extra, unknown


def menagerie_spec(robot: str, entry: str | None = None) -> mujoco.MjSpec:
    """The robot's usual scene, or the `entry` that is the name of another of its XML files."""
    with _library() as menagerie:
        return menagerie.get(robot).spec(entry)


def menagerie_folder(robot: str) -> Path:
    with _library() as menagerie:
        return menagerie.get(robot).path()


def check_is_arm(robot: str) -> None:
    """Nothing is downloaded."""
    with _library() as menagerie:
        arms = [each.name for each in menagerie.robots() if each.category in ("arm", "dual_arm")]
    if robot not in arms:
        raise unknown("Menagerie arm", robot, arms)


@contextlib.contextmanager
def _library() -> Iterator[Any]:
    menagerie = import_extra("mujoco_menagerie", "menagerie")
    try:
        yield menagerie
    except menagerie.DownloadError as error:
        raise JaxparError(
            f"cannot download a Menagerie model: {error}\nWith no internet, set MENAGERIE_ROOT to "
            "a copy of the mujoco_menagerie repository."
        ) from error
    except menagerie.MenagerieError as error:
        raise JaxparError(f"Menagerie: {error}") from error
