"""Named tasks and agents, which can be listed without importing them or JAX."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxpar.core.errors import unknown


@dataclass(frozen=True)
class Entry:
    target: str
    """Where the class is, as `module:Class`."""
    summary: str
    options: Mapping[str, Any] = field(default_factory=dict)
    """Arguments for the class."""
    reference: str | None = None
    """For a task, the Gymnasium task that it follows."""

    def load(self) -> Any:
        return pkgutil.resolve_name(self.target)


def look_up(kind: str, name: str, entries: Mapping[str, Entry]) -> Entry:
    if name not in entries:
        raise unknown(kind, name, entries)
    return entries[name]
