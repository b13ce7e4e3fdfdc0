"""Which code a run may load. Its files can name any, so the user must have named it too."""

import contextlib
import hashlib
import shlex
from pathlib import Path

import platformdirs

from jaxpar.core import user_code
from jaxpar.core.errors import JaxparError


def trusted(name: str) -> str:
    """Remember that this user has named a task or an agent."""
    if code := user_code.code_of(name):
        with contextlib.suppress(OSError):  # Then they will be asked to name it again.
            _mark(code).parent.mkdir(parents=True, exist_ok=True)
            _mark(code).touch()
    return name


def if_trusted(kind: str, name: str, run: Path) -> str:
    """The name of a run's `task` or `agent`, if it is safe to load."""
    name = user_code.anchored(name)  # The very name that would be loaded.
    if (code := user_code.code_of(name)) and not _mark(code).exists():
        raise JaxparError(
            f"the {kind} of {run} is code that you have not run before, in "
            f"{user_code.origin(code)}. If you trust it, add --{kind} {shlex.quote(name)}"
        )
    return name


def _mark(code: str) -> Path:
    digest = hashlib.sha256(f"{user_code.origin(code)} {code}".encode()).hexdigest()
    return platformdirs.user_state_path("jaxpar") / "tasks" / digest
