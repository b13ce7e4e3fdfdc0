"""What a config keeps when a later layer names another agent."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxpar.agents import AGENTS, ARS, DQN, PPO, ActorCritic
from jaxpar.agents.naming import agent_class
from jaxpar.config.schema import AGENT_NAME, SWEEP, is_of_agent, setting_fields

# These describe the task, and mean the same to every agent. The others suit one kind of agent.
_OF_THE_TASK = ("agent.gamma", "agent.min_std", "agent.normalize_rewards")
_PACING = ("rollout_steps", "batch_size", "replay_ratio", "warmup_steps")


def for_agent(name: str, flat: Mapping[str, Any]) -> dict[str, Any]:
    """`flat`, less the settings that the agent `name` lacks or would take in another sense."""
    if not _are_agents(name, before := str(flat.get(AGENT_NAME, "ddpg"))):
        return dict(flat)
    old, new = agent_class(before), agent_class(name)
    dropped = setting_fields(old).keys() - setting_fields(new).keys()
    if AGENT_NAME in flat and not are_related(before, name):
        dropped |= set(filter(is_of_agent, setting_fields(old)))
        dropped -= setting_fields(new).keys() & _OF_THE_TASK
        dropped |= set(_PACING) if any(k().learns_from.on_policy for k in (old, new)) else set()
    return {key: value for key, value in flat.items() if key.removeprefix(SWEEP) not in dropped}


def own_defaults(name: str) -> dict[str, Any]:
    """What a user's class sets for itself, which no preset or recipe should undo."""
    if ":" not in name:
        return {}
    kind: Any = agent_class(name)
    own = [base for base in kind.__mro__ if base.__module__.partition(".")[0] != "jaxpar"]
    fields = (f for f in dataclasses.fields(kind) if any(f.name in vars(base) for base in own))
    return {f"agent.{field.name}": field.default for field in fields}


def are_related(*names: str) -> bool:
    """Whether the settings that these agents share mean the same to them."""
    return _are_agents(*names) and len({_family(agent_class(name)) for name in names}) == 1


def _are_agents(*names: str) -> bool:
    """Building the config reports one that is not, with the file that named it."""
    return all(name in AGENTS or ":" in name for name in names)


def _family(kind: type) -> type:
    return next((base for base in (ActorCritic, DQN, PPO, ARS) if issubclass(kind, base)), kind)
