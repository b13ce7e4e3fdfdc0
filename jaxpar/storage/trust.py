"""Which task a run may load. Its config can name any code, so the user must have named it too."""

import contextlib
import hashlib
import logging
import shlex
from pathlib import Path

import platformdirs

from jaxpar.core import user_code
from jaxpar.core.env import Env
from jaxpar.core.errors import JaxparError
from jaxpar.envs.making import Task, code_of, make, name_of
from jaxpar.storage import fingerprint
from jaxpar.storage.folder import Run


def task_of(run: Run, named: Task | None = None) -> str:
    """The task that the user has `named` or else, if it is safe to load, the run's own."""
    if named is not None:
        return trusted(name_of(named))
    task = name_of(run.config.task)  # The very name that `make` would load.
    if (code := code_of(task)) and not _mark(code).exists():
        raise JaxparError(
            f"the task of {run.path} is code that you have not run before, in "
            f"{user_code.origin(code)}. If you trust it, add --task {shlex.quote(task)}"
        )
    return task


def env_of(
    run: Run, named: Task | None = None, physics: str = "auto", randomize: bool = True
) -> Env:
    """The task that is `named`, or else the run's. The run's own is randomised as in training."""
    config, task = run.config, task_of(run, named)
    is_own = _class_in(task) == _class_in(config.task)
    varies = randomize and is_own and not isinstance(named, Env)
    env = make(task, physics, randomize=config.randomize if varies else None)
    if is_own and (changes := fingerprint.changes(run, env)):
        logging.getLogger("jaxpar").warning(changes)
    return env


def _class_in(task: str) -> str:
    """What stays of a task's name when its file moves."""
    return task.rpartition(":")[2].partition("#")[0]


def trusted(task: str) -> str:
    """Remember that this user has named `task`."""
    if code := code_of(task):
        with contextlib.suppress(OSError):  # Then they will be asked to name it again.
            _mark(code).parent.mkdir(parents=True, exist_ok=True)
            _mark(code).touch()
    return task


def _mark(code: str) -> Path:
    digest = hashlib.sha256(f"{user_code.origin(code)} {code}".encode()).hexdigest()
    return platformdirs.user_state_path("jaxpar") / "tasks" / digest
