"""Finding a user's class or function, named as `module:name` or `file.py:name`."""

import importlib
import importlib.util
import os
import runpy
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from jaxpar.core.errors import JaxparError, unknown


def anchored(name: str, folder: Path = Path()) -> str:
    """`name` with its file, if it has one, made absolute from `folder`."""
    source, _, member = name.rpartition(":")
    if not source.endswith(".py"):
        return name
    return f"{(folder / Path(source).expanduser()).resolve()}:{member}"


def origin(name: str) -> str:
    """The file that loading `name` would run first, found without running it."""
    source = anchored(name).rpartition(":")[0]
    if source.endswith(".py"):
        return source
    package = source.partition(".")[0]
    found = _in_current_folder(package) or (
        package.isidentifier() and importlib.util.find_spec(package)
    )
    if not found:
        raise JaxparError(f"cannot load {name}: there is no module '{package}'")
    return found.origin or os.pathsep.join(found.submodule_search_locations or ())


def load(name: str) -> Any:
    """An error inside the user's code keeps its traceback."""
    (source, _, member), file = name.rpartition(":"), Path(origin(name))
    if source.endswith(".py"):
        if not file.is_file():
            raise JaxparError(f"cannot load {name}: there is no file {file}")
        _search_last(file.parent)  # As a script does, it may import its neighbours.
        members = runpy.run_path(str(file), run_name=str(file))  # Its classes then name their file.
    else:
        make_importable(name)
        if not importlib.util.find_spec(source):
            raise JaxparError(f"cannot load {name}: there is no module '{source}'")
        members = vars(importlib.import_module(source))
    if member not in members:
        known = [key for key, value in members.items() if callable(value)]
        raise JaxparError(f"cannot load {name}: {unknown('name', member, known)}")
    return members[member]


def make_importable(name: str) -> None:
    """Put the current folder on the path, if the module of `name` is there."""
    if _in_current_folder(name.rpartition(":")[0].partition(".")[0]):
        _search_last(Path.cwd())


def _in_current_folder(package: str) -> ModuleSpec | None:
    """A package that is there and nowhere on the path."""
    if not package.isidentifier() or importlib.util.find_spec(package):
        return None
    return PathFinder.find_spec(package, [str(Path.cwd())])


def _search_last(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
