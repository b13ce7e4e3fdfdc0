"""Finding a user's class or function, named as `module:name` or `file.py:name`."""

import importlib
import importlib.util
import os
import runpy
import secrets
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from jaxpar.core.errors import JaxparError, unknown

GYMNASIUM, PLAYGROUND, OBJECT = "gymnasium:", "playground:", "object:"
# A config holds only names, so what has none gets one for the life of this process.
_OBJECTS: dict[str, Any] = {}
_SEARCHED: set[Path] = set()


def name_of(given: Any) -> str:
    """A name under which `load` finds a class or an instance."""
    kind = given if isinstance(given, type) else type(given)
    home = sys.modules.get(kind.__module__)
    if kind.__module__ != "__main__" and getattr(home, kind.__qualname__, None) is given:
        return f"{kind.__module__}:{kind.__qualname__}"
    known = (name for name, each in _OBJECTS.items() if each is given)
    name = next(known, f"{OBJECT}{kind.__name__}#{secrets.token_hex(4)}")
    _OBJECTS[name] = given
    return name


def short_name(name: str) -> str:
    """What stays of a name when its file moves."""
    return name.rpartition(":")[2].partition("#")[0]


def code_of(name: str) -> str | None:
    """The user's code that a task's or an agent's name would have imported."""
    if name.startswith((PLAYGROUND, OBJECT)):
        return None
    name = name.removeprefix(GYMNASIUM)
    return name if ":" in name else None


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


def load(name: str, kind: str = "policy") -> Any:
    """A `task`, `agent` or `policy`. An error inside the user's code keeps its traceback."""
    if name in _OBJECTS:
        return _OBJECTS[name]
    if name.startswith(OBJECT):
        raise JaxparError(
            f"the {kind}, {name.partition('#')[0]}, lived in another process. Pass it again as "
            f"{kind}=..., or name its class with --{kind} file.py:Class."
        )
    (source, _, member), file = name.rpartition(":"), Path(origin(name))
    if source.endswith(".py"):
        if not file.is_file():
            raise JaxparError(f"cannot load {name}: there is no file {file}")
        _search_last(file.parent)  # As a script does, it may import its neighbours.
        members = runpy.run_path(str(file), run_name=str(file))  # Its classes then name their file.
        _check_neighbours(file.parent)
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
        _SEARCHED.add(folder)


def _check_neighbours(folder: Path) -> None:
    """Python imports a name once, so a namesake from another folder would silently stand in."""
    for file in folder.glob("*.py"):
        loaded = Path(getattr(sys.modules.get(file.stem), "__file__", None) or file)
        is_other = loaded.parent in _SEARCHED - {folder} and loaded.exists()
        if is_other and loaded.read_bytes() != file.read_bytes():
            raise JaxparError(
                f"{loaded} is already imported, so {file} cannot be. Rename one, or use them in "
                "different processes."
            )
