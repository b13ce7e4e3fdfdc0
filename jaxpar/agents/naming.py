"""Between an agent's class and the name that a config holds."""

import functools
from pathlib import Path
from typing import Any

from jaxpar.agents.base import Agent
from jaxpar.agents.shipped import AGENTS
from jaxpar.core import user_code
from jaxpar.core.errors import JaxparError
from jaxpar.core.registry import look_up

_LOADED_AS: dict[type, str] = {}


def agent_class(name: str) -> type[Agent]:
    """A name with a colon runs the user's code."""
    if name.endswith(".py"):
        raise JaxparError(f"name the agent's class too, as in {name}:Mine")
    if ":" not in name:
        return look_up("agent", name, AGENTS).load()
    if name.startswith((user_code.GYMNASIUM, user_code.PLAYGROUND)):  # These need no trust.
        raise JaxparError(f"{name} is a task, and not an agent")
    if (file := Path(name.rpartition(":")[0])).suffix == ".py" and file.is_file():
        return _class_in_file(name, file.read_bytes())
    return _own_class(name)


@functools.cache
def _class_in_file(name: str, _source: bytes) -> type[Agent]:
    """A file gives the same class until it is edited, so that equal configs compare equal."""
    _LOADED_AS[kind := _own_class(name)] = name
    return kind


def _own_class(name: str) -> type[Agent]:
    kind = user_code.load(name, "agent")
    if not (isinstance(kind, type) and issubclass(kind, Agent)):
        raise JaxparError(f"{name} must be a subclass of jaxpar.Agent")
    if missing := sorted(kind.__abstractmethods__):
        raise JaxparError(f"{name} must define {', '.join(missing)}")
    return kind


def agent_name(agent: Any) -> str:
    """Of a name, a class or an instance. Nothing is imported or run to check a name."""
    if isinstance(agent, str):
        return user_code.anchored(agent)
    kind = agent if isinstance(agent, type) else type(agent)
    if not issubclass(kind, Agent):
        raise JaxparError(
            f"an agent is a name, a subclass of jaxpar.Agent or an instance, not {agent!r}"
        )
    shipped = {entry.target: name for name, entry in AGENTS.items()}
    found = shipped.get(f"{kind.__module__}:{kind.__qualname__}") or _LOADED_AS.get(kind)
    return found or user_code.name_of(kind)
