"""The error that the command line shows as a message, with no traceback."""

import difflib
from collections.abc import Iterable


class JaxparError(Exception):
    """A mistake or fault that the user can mend. The message names the cause and the remedy."""


def unknown(kind: str, name: str, known: Iterable[str]) -> JaxparError:
    """The error for a name that is not among `known`, suggesting the nearest one."""
    known = sorted(known)
    nearest = difflib.get_close_matches(name, known, n=1, cutoff=0.5)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(known)}."
    return JaxparError(f"unknown {kind} '{name}'. {hint}")
