"""The settings of a run, and their flat form: a dict with keys like `agent.lr`."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from jaxpar.agents import AGENTS
from jaxpar.agents.actor_critic import ActorCritic
from jaxpar.agents.base import Agent
from jaxpar.agents.ddpg import DDPG
from jaxpar.core.errors import JaxparError, unknown
from jaxpar.core.registry import look_up
from jaxpar.core.settings import checked, checked_group, setting
from jaxpar.envs.making import name_of
from jaxpar.physics import PhysicsName, Randomize
from jaxpar.replay import ReplaySettings

AGENT_NAME, SWEEP = "agent.name", "sweep."
MAX_AGENTS = 4096
# These describe the task, and mean the same to every agent. The others suit one kind of agent.
_OF_THE_TASK = ("agent.gamma", "agent.min_std", "agent.normalize_rewards")
_PACING = ("rollout_steps", "batch_size", "replay_ratio", "warmup_steps")
PATHS = ("init_from", "prefill", "demonstrations")
# The settings that `resume` may change. The others define the run.
ADJUSTABLE = (
    *("total_steps", "stop_at_success", "max_diverged", "checkpoint_seconds", "checkpoints_kept"),
    *("platform", "devices", "physics", "workers", "tensorboard"),
)


@dataclass(frozen=True, kw_only=True)
class Config:
    """Sizes are totals over all devices, so `devices` changes speed and nothing else."""

    task: str = setting(
        dataclasses.MISSING,
        "a name from `jaxpar list`, file.py:Class, module:Class, gymnasium:ID or playground:NAME",
    )
    seed: int = setting(0, "the same seed repeats a run on a CPU", at_least=0, below=2**31)
    seeds: int = setting(1, "independent agents, with seeds counting up from `seed`", at_least=1)
    init_from: str | None = setting(None, "a run folder whose trained agent this run starts from")
    prefill: str | None = setting(None, "a Minari dataset that replay starts with")
    demonstrations: str | None = setting(None, "a Minari dataset to learn from and to imitate")
    total_steps: int = setting(
        1_000_000, "env steps, rounded up to whole iterations", at_least=1, at_most=10**15
    )
    stop_at_success: float | None = setting(
        None, "stop once an evaluation scores this", above=0, at_most=1
    )

    num_envs: int = setting(64, "envs stepped together", at_least=1)
    rollout_steps: int = setting(50, "steps of each env in an iteration", at_least=1)
    batch_size: int = setting(256, "transitions in an update", at_least=1)
    replay_ratio: float = setting(
        16.0, "transitions learned from for each one collected", above=0, at_most=10**6
    )
    warmup_steps: int = setting(
        0, "env steps collected before the first update", at_least=0, below=2**31
    )

    eval_every: int = setting(50_000, "env steps between evaluations", at_least=1)
    eval_episodes: int = setting(100, "episodes in an evaluation", at_least=1, at_most=10**6)
    max_diverged: float = setting(
        0.01, "stop if a larger share of steps diverges", at_least=0, below=1
    )
    checkpoint_seconds: float = setting(60.0, "time between checkpoints", at_least=0)
    checkpoints_kept: int = setting(2, "how many of the newest checkpoints stay", at_least=1)
    tensorboard: bool = setting(False, "also write the metrics for TensorBoard")

    platform: Literal["auto", "cpu", "gpu", "tpu"] = setting("auto", "the kind of device")
    devices: int | Literal["auto"] = setting("auto", "how many devices to use", at_least=1)
    physics: PhysicsName = setting("auto", "auto is native on a CPU, else mjx if it can be")
    workers: int = setting(1, "processes that step a Gymnasium task", at_least=1, at_most=256)

    overlap: bool = setting(False, "collect on half the devices while the other half learn")

    agent: Agent = field(default_factory=DDPG)
    replay: ReplaySettings = field(default_factory=ReplaySettings)
    randomize: Randomize = field(default_factory=Randomize)
    sweep: Mapping[str, tuple[float, ...]] = field(default_factory=dict, hash=False)
    """Values to try, such as `{"agent.lr": (1e-3, 3e-4)}`. Each combination gets every seed."""


def setting_fields(agent_class: type) -> dict[str, dataclasses.Field]:
    """Every setting of a config with that agent, by flat key."""
    groups = {"": Config, "agent.": agent_class, "replay.": ReplaySettings, "randomize.": Randomize}
    return {
        prefix + field.name: field
        for prefix, group in groups.items()
        for field in dataclasses.fields(group)
        if "help" in field.metadata
    }


def agent_settings(agent: Agent) -> dict[str, Any]:
    names = [name for name, entry in AGENTS.items() if entry.load() is type(agent)]
    if not names:
        raise unknown("agent", type(agent).__name__, AGENTS)
    return {"name": names[0], **vars(agent)}


def build_agent(settings: Mapping[str, Any]) -> Agent:
    own = {key: value for key, value in settings.items() if key != "name"}
    return checked_group(look_up("agent", settings["name"], AGENTS).load(), "agent.", own)


def flatten(config: Config) -> dict[str, Any]:
    flat: dict[str, Any] = {AGENT_NAME: agent_settings(config.agent)["name"]}
    for key in setting_fields(type(config.agent)):
        group, _, name = key.rpartition(".")
        flat[key] = getattr(getattr(config, group) if group else config, name)
    return flat | {SWEEP + key: values for key, values in config.sweep.items()}


def build(flat: Mapping[str, Any], sources: Mapping[str, str] | None = None) -> Config:
    """A config with every value checked. `sources` names the file that a key came from."""
    key = AGENT_NAME
    try:
        agent_class = look_up("agent", str(flat.get(key, "ddpg")), AGENTS).load()
        fields = setting_fields(agent_class)
        groups: dict[str, dict[str, Any]] = defaultdict(dict)
        sweep = {}
        for key in flat:
            if key == AGENT_NAME:
                continue
            if key.startswith(SWEEP):
                swept = key.removeprefix(SWEEP)
                sweep[swept] = _sweep_values(swept, flat[key], fields)
                continue
            if key not in fields:
                raise unknown_setting(key, [AGENT_NAME, *fields])
            group, _, name = key.rpartition(".")
            groups[group][name] = checked(key, flat[key], fields[key])
        key, seeds = "seeds", groups[""].get("seeds", 1)
        if (agents := seeds * math.prod(map(len, sweep.values()))) > MAX_AGENTS:
            raise JaxparError(
                f"seeds and sweep make {agents:,} agents; the limit is {MAX_AGENTS:,}"
            )
        if groups[""].get("seed", 0) + seeds > 2**31:
            raise JaxparError(f"seed and seeds count up past the last seed, {2**31 - 1:,}")
        key = "task"
        if key not in flat:
            raise JaxparError('the config names no task. Add a line such as task = "fetch-push".')
        name_of(groups[""][key])
    except JaxparError as error:
        if sources and key in sources:
            raise JaxparError(f"{sources[key]}: {error}") from None
        raise
    agent, replay = agent_class(**groups["agent"]), ReplaySettings(**groups["replay"])
    randomize = Randomize(**groups["randomize"])
    return Config(**groups[""], agent=agent, replay=replay, randomize=randomize, sweep=sweep)


def for_agent(name: str, flat: Mapping[str, Any]) -> dict[str, Any]:
    """`flat`, less the settings that the agent `name` lacks or would take in another sense."""
    if not {name, own := str(flat.get(AGENT_NAME, "ddpg"))} <= AGENTS.keys():
        return dict(flat)
    old, new = AGENTS[own].load(), AGENTS[name].load()
    dropped = setting_fields(old).keys() - setting_fields(new).keys()
    if AGENT_NAME in flat and not are_related(own, name):
        dropped |= {key for key in setting_fields(old) if key.startswith("agent.")}
        dropped -= setting_fields(new).keys() & _OF_THE_TASK
        dropped |= set(_PACING) if old.on_policy or new.on_policy else set()
    return {key: value for key, value in flat.items() if key.removeprefix(SWEEP) not in dropped}


def are_related(*names: str) -> bool:
    """Whether the settings that these agents share mean the same to them."""
    actor_critics = (
        name in AGENTS and issubclass(AGENTS[name].load(), ActorCritic) for name in names
    )
    return len(set(names)) == 1 or all(actor_critics)


def _sweep_values(key: str, values: Any, fields: dict[str, dataclasses.Field]) -> tuple[float, ...]:
    traced = [name for name in fields if name.startswith("agent.") and fields[name].type is float]
    if key in fields and key not in traced:
        raise JaxparError(
            f"{key} shapes the program, so it cannot be swept. These can: {', '.join(traced)}."
        )
    if key not in traced:
        raise unknown_setting(key, traced)
    values = tuple(checked(key, value, fields[key]) for value in np.array(values, object, ndmin=1))
    if not values or len(set(values)) < len(values):
        raise JaxparError(
            f"the sweep of {key} needs a list of different values, not {list(values)}"
        )
    return values


def unknown_setting(key: str, known: list[str]) -> JaxparError:
    """Prefers the same name in another table, such as `agent.lr` for `lr`, to a likeness."""
    name = key.rpartition(".")[2]
    elsewhere = [other for other in known if other.rpartition(".")[2] == name]
    if key == "agent":
        elsewhere = [AGENT_NAME]
    if elsewhere:
        return JaxparError(f"unknown setting '{key}'. Did you mean '{elsewhere[0]}'?")
    return unknown("setting", key, known)


def fixed_settings(config: Config) -> dict[str, str]:
    """The settings that define a run, as text."""
    return {key: str(value) for key, value in flatten(config).items() if key not in ADJUSTABLE}
