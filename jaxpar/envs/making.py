"""From a task's name, or the task itself, to an `Env`."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, TypeAlias

from jaxpar.core import user_code
from jaxpar.core.env import BaseEnv, Env
from jaxpar.core.errors import JaxparError, unknown
from jaxpar.core.registry import look_up
from jaxpar.core.settings import checked_group
from jaxpar.core.user_code import GYMNASIUM, PLAYGROUND
from jaxpar.envs import TASKS
from jaxpar.envs.hosted import host
from jaxpar.envs.playground.task import PlaygroundTask
from jaxpar.physics import Backend, Randomize

Task: TypeAlias = str | BaseEnv | type[Env]


def make(
    task: Task,
    physics: str | Backend = "auto",
    *,
    task_options: Mapping[str, Any] | None = None,
    randomize: Randomize | Mapping[str, Any] | None = None,
    workers: int = 1,
) -> Any:
    """A task as an `Env`, for `jit` and `vmap`. A Gymnasium task has no `reset` or `step`."""
    backend = Backend.choose(physics) if isinstance(physics, str) else physics
    if isinstance(randomize, Mapping):
        randomize = checked_group(Randomize, "randomize.", randomize)
    if randomize is not None:
        backend = dataclasses.replace(backend, randomize=randomize)
    name = name_of(task)
    env = _build(name, dict(task_options or {}), backend, workers)
    if backend.randomize and not (env.physics and env.physics.randomize == backend.randomize):
        varied = next(key for key, x in vars(backend.randomize).items() if x)
        raise JaxparError(
            f"{name} cannot be randomised, as by randomize.{varied}: it does not get its `physics` "
            "from the `backend` that jaxpar gives to a task's class"
        )
    if env.physics and isinstance(physics, str):
        check_physics(env, physics)
    return env


def check_physics(env: BaseEnv, wanted: str) -> None:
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
    if not issubclass(task if isinstance(task, type) else type(task), BaseEnv):
        raise JaxparError(
            f"a task is a name, a subclass of jaxpar.Env or an instance, not {task!r}"
        )
    return user_code.name_of(task)


def _build(name: str, options: dict[str, Any], backend: Backend, workers: int) -> BaseEnv:
    if name.startswith(GYMNASIUM):
        if code := user_code.code_of(name):
            user_code.make_importable(code)
        return host(name.removeprefix(GYMNASIUM), options, workers)
    if name.startswith(PLAYGROUND):
        return PlaygroundTask(name.removeprefix(PLAYGROUND), options, backend)
    source = TASKS[name].load() if name in TASKS else user_code.load(name, "task")
    if isinstance(source, BaseEnv):
        if options:
            raise JaxparError("task_options are for a task's class, and this is an instance")
        return source
    if not (isinstance(source, type) and issubclass(source, Env)):
        raise JaxparError(f"{name} must be a subclass of jaxpar.Env")
    if missing := sorted(source.__abstractmethods__):
        raise JaxparError(f"{name} must define {' and '.join(missing)}")
    named, takes_any = _parameters(source)
    if not (known := named - {"backend"}) and options and not takes_any:
        raise JaxparError(f"{name} takes no task options, but got {', '.join(options)}")
    for option in options:
        if option not in known and (option == "backend" or not takes_any):
            raise unknown("task option", option, known)
    options = {**(TASKS[name].options if name in TASKS else {}), **options}
    options |= {"backend": backend} if "backend" in named else {}
    try:
        inspect.signature(source).bind(**options)
    except TypeError as error:
        raise JaxparError(
            f"{name} cannot be built: {error}. Give that parameter a default, or a value in "
            "task_options. If it is for the physics, name it `backend`."
        ) from None
    try:
        return source(**options)
    except TypeError as error:  # Its `**options` went on to something that lacks one.
        for option in options:
            if f"unexpected keyword argument '{option}'" in str(error):
                raise unknown("task option", option, known) from error
        raise


def _parameters(task: type) -> tuple[set[str], bool]:
    """Its constructor's, and whether it takes any other. `**options` may go on to a parent's."""
    named, takes_any = set(), False
    for kind in task.__mro__[:-1]:
        if "__init__" in vars(kind):
            _, *parameters = inspect.signature(vars(kind)["__init__"]).parameters.values()
            named |= {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
            if all(each.kind != each.VAR_KEYWORD for each in parameters):
                break
            takes_any = True
    return named, takes_any
