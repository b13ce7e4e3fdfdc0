"""Building the task of a stored run."""

import logging
from collections.abc import Mapping
from typing import Any

from jaxpar.config.schema import without_agent
from jaxpar.config.toml_files import OPTIONS, flat_keys
from jaxpar.core.env import BaseEnv
from jaxpar.core.trust import if_trusted, trusted
from jaxpar.core.user_code import short_name
from jaxpar.envs.making import Task, make, name_of
from jaxpar.physics import Randomize
from jaxpar.storage import fingerprint
from jaxpar.storage.folder import Run


def task_of(run: Run, named: Task | None = None) -> str:
    """The task that the user has `named` or else, if it is safe to load, the run's own."""
    if named is not None:
        return trusted(name_of(named))
    return if_trusted("task", run.settings["task"], run.path)


def is_own_task(run: Run, named: Task | None) -> bool:
    return named is None or short_name(name_of(named)) == short_name(run.settings["task"])


def options_of(
    run: Run, named: Task | None = None, changes: Mapping[str, Any] | None = None
) -> Mapping[str, Any]:
    """The run's own task has the options that it was trained with, beneath any `changes`."""
    inherits = is_own_task(run, named) and not isinstance(named, BaseEnv)
    flat = {key: value for key, value in run.settings.items() if inherits or key == "task"}
    return without_agent(flat | flat_keys(changes or {}, OPTIONS)).task_options


def env_of(
    run: Run,
    named: Task | None = None,
    physics: str = "auto",
    randomize: bool | Randomize | Mapping[str, Any] = True,
    task_options: Mapping[str, Any] | None = None,
) -> BaseEnv:
    """The task that is `named`, or else the run's. `randomize=True` is as in its training."""
    is_own = is_own_task(run, named)
    if isinstance(randomize, bool):
        as_trained = randomize and is_own and not isinstance(named, BaseEnv)
        randomize = without_agent(run.settings).randomize if as_trained else {"own": randomize}
    env = make(
        task_of(run, named),
        physics,
        task_options=options_of(run, named, task_options),
        randomize=randomize,
    )
    if is_own and not task_options and (changes := fingerprint.changes(run, env)):
        logging.getLogger("jaxpar").warning(changes)
    return env
