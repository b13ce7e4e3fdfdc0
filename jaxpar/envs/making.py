"""From a task's name, or the task itself, to an `Env`."""

import dataclasses
import inspect
import secrets
import sys
from collections.abc import Mapping
from typing import Any, TypeAlias

from jaxpar.core import user_code
from jaxpar.core.env import Env
from jaxpar.core.errors import JaxparError
from jaxpar.core.registry import look_up
from jaxpar.core.settings import checked_group
from jaxpar.envs import TASKS
from jaxpar.envs.hosted import host
from jaxpar.envs.playground import PlaygroundTask
from jaxpar.physics import Backend, Randomize

Task: TypeAlias = str | Env | type[Env]

GYMNASIUM, PLAYGROUND, OBJECT = "gymnasium:", "playground:", "object:"
# A config holds only names, so a task that has none gets one for the life of this process.
_OBJECTS: dict[str, Env | type[Env]] = {}


def make(
    task: Task,
    physics: str | Backend = "auto",
    *,
    randomize: Randomize | Mapping[str, float] | None = None,
    workers: int = 1,
) -> Env:
    """A task as one world, with pure `reset` and `step` for `jit` and `vmap`."""
    backend = Backend.choose(physics) if isinstance(physics, str) else physics
    if isinstance(randomize, Mapping):
        randomize = checked_group(Randomize, "randomize.", randomize)
    backend = dataclasses.replace(backend, randomize=randomize or backend.randomize)
    name = name_of(task)
    env = _build(name, backend, workers)
    if backend.randomize and not (env.physics and env.physics.randomize == backend.randomize):
        varied = next(key for key, spread in vars(backend.randomize).items() if spread)
        raise JaxparError(
            f"{name} cannot be randomised, as by randomize.{varied}: it does not get its `physics` "
            "from the `backend` that jaxpar gives to a task's class"
        )
    if env.physics and isinstance(physics, str):
        check_physics(env, physics)
    return env


def check_physics(env: Env, wanted: str) -> None:
    if wanted not in ("auto", env.physics.name):
        raise JaxparError(
            f"physics is {wanted}, but this task was built with {env.physics.name}. Pass its class "
            "instead, and jaxpar builds it."
        )


def name_of(task: Task) -> str:
    """A name that `make` takes. Nothing is imported or run to check it."""
    if isinstance(task, str):
        if task.endswith(".py"):
            raise JaxparError(f"name the task's class too, as in {task}:Reach")
        if ":" not in task:
            look_up("task", task, TASKS)
        return user_code.anchored(task)
    kind = task if isinstance(task, type) else type(task)
    if not issubclass(kind, Env):
        raise JaxparError(
            f"a task is a name, a subclass of jaxpar.Env or an instance, not {task!r}"
        )
    home = sys.modules.get(kind.__module__)
    if kind.__module__ != "__main__" and getattr(home, kind.__qualname__, None) is task:
        return f"{kind.__module__}:{kind.__qualname__}"
    known = (name for name, given in _OBJECTS.items() if given is task)
    name = next(known, f"{OBJECT}{kind.__name__}#{secrets.token_hex(4)}")
    _OBJECTS[name] = task
    return name


def code_of(name: str) -> str | None:
    """The user's code that making this task would import, as `module:name` or `file.py:name`."""
    if name.startswith((PLAYGROUND, OBJECT)):
        return None
    name = name.removeprefix(GYMNASIUM)
    return name if ":" in name else None


def _build(name: str, backend: Backend, workers: int) -> Env:
    if name.startswith(GYMNASIUM):
        if code := code_of(name):
            user_code.make_importable(code)
        return host(name.removeprefix(GYMNASIUM), workers)
    if name.startswith(PLAYGROUND):
        return PlaygroundTask(name.removeprefix(PLAYGROUND))
    if name.startswith(OBJECT) and name not in _OBJECTS:
        raise JaxparError(
            f"the task, {name.partition('#')[0]}, lived in another process. Pass it again as "
            "task=..., or name its class with --task file.py:Class."
        )
    source: Any
    if name in TASKS:
        source, options = TASKS[name].load(), dict(TASKS[name].options)
    else:
        source, options = _OBJECTS.get(name) or user_code.load(name), {}
    if isinstance(source, Env):
        return source
    if not (isinstance(source, type) and issubclass(source, Env)):
        raise JaxparError(f"{name} must be a subclass of jaxpar.Env")
    if missing := sorted(source.__abstractmethods__):
        raise JaxparError(f"{name} must define {' and '.join(missing)}")
    options |= {"backend": backend} if _takes_backend(source) else {}
    try:
        inspect.signature(source).bind(**options)
    except TypeError as error:
        raise JaxparError(
            f"{name} cannot be built: {error}. Give that parameter a default or, if it is for the "
            "physics, name it `backend`."
        ) from None
    return source(**options)


def _takes_backend(task: type) -> bool:
    """A constructor with `**options` may pass it on to its parent's."""
    for kind in task.__mro__[:-1]:
        if "__init__" in vars(kind):
            parameters = inspect.signature(vars(kind)["__init__"]).parameters
            if "backend" in parameters:
                return True
            if all(each.kind != each.VAR_KEYWORD for each in parameters.values()):
                return False
    return False
