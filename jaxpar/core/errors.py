"""What the command line shows as a message, with no traceback."""

import contextlib
import difflib
import importlib
import shlex
import signal
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class JaxparError(Exception):
    """A mistake or fault that the user can mend. The message names the cause and the remedy."""


class Interrupted(KeyboardInterrupt):
    """One of `STOP_SIGNALS` has stopped a run, which `resume` can continue."""

    def __init__(self, number: int, run: Path, saved_at: int | None = None):
        saved = "" if saved_at is None else f", and saved at step {saved_at:,}"
        super().__init__(
            f"stopped by {signal.Signals(number).name}{saved}. To continue:\n"
            f"  jaxpar resume {shlex.quote(str(run))}"
        )
        self.signal, self.run, self.saved_at = number, run, saved_at


@contextlib.contextmanager
def explained(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise JaxparError(f"{doing}: {error.strerror or error}") from error


def unknown(kind: str, name: str, known: Iterable[str]) -> JaxparError:
    """The error for a name that is not among `known`, suggesting the nearest one."""
    known = sorted(known)
    nearest = difflib.get_close_matches(name, known, n=1, cutoff=0.5)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(known)}."
    return JaxparError(f"unknown {kind} '{name}'. {hint}")


def import_extra(module: str, extra: str) -> Any:
    """A module that only some users need, or an error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(error.name or module, extra) from error


def missing_extra(module: str, extra: str) -> JaxparError:
    return JaxparError(
        f"{module} is not installed. It comes with an extra: pip install 'jaxpar[{extra}]'"
    )
