"""The settings of a run, and their flat form: a dict with keys like `agent.lr`."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from jaxpar.agents.base import Agent
from jaxpar.agents.ddpg import DDPG
from jaxpar.agents.naming import agent_class, agent_name
from jaxpar.config.toml_files import OPTIONS, as_stored, flat_keys, nested, to_toml
from jaxpar.core.errors import JaxparError, unknown
from jaxpar.core.settings import checked, setting
from jaxpar.envs.making import name_of
from jaxpar.physics import PhysicsName, Randomize
from jaxpar.replay import ReplaySettings

AGENT_NAME, SWEEP = "agent.name", "sweep."
MAX_AGENTS = 4096
PATHS = ("init_from", "prefill", "demonstrations")
# The settings that `resume` may change. The others define the run.
ADJUSTABLE = (
    *("total_steps", "stop_at_success", "stop_at_return", "max_diverged", "checkpoint_seconds"),
    *("checkpoints_kept", "platform", "devices", "physics", "workers", "tensorboard"),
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
    stop_at_return: float | None = setting(None, "stop once an evaluation's mean return is this")

    num_envs: int = setting(64, "envs stepped together", at_least=1)
    rollout_steps: int = setting(50, "steps of each env in an iteration", at_least=1)
    batch_size: int = setting(256, "transitions in an update", at_least=1)
    replay_ratio: float = setting(
        16.0,
        "samples for each env step: UTD ratio x batch_size, or PPO's epochs",
        above=0,
        at_most=10**6,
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

    task_options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Keywords of the task's class or of `gymnasium.make`, or a Playground env's config."""
    agent: Agent = field(default_factory=DDPG)
    replay: ReplaySettings = field(default_factory=ReplaySettings)
    randomize: Randomize = field(default_factory=Randomize)
    sweep: Mapping[str, tuple[Any, ...]] = field(default_factory=dict, hash=False)
    """Values to try, such as `{"agent.lr": (1e-3, 3e-4)}`. Each combination gets every seed."""


def setting_fields(agent: type) -> dict[str, dataclasses.Field]:
    """Every setting of a config with an agent of that class, by flat key."""
    groups = {"": Config, "agent.": agent, "replay.": ReplaySettings, "randomize.": Randomize}
    return {
        prefix + field.name: field
        for prefix, group in groups.items()
        for field in dataclasses.fields(group)
        if "help" in field.metadata
    }


def flatten(config: Config) -> dict[str, Any]:
    flat: dict[str, Any] = {AGENT_NAME: agent_name(config.agent)}
    for key in setting_fields(type(config.agent)):
        group, _, name = key.rpartition(".")
        flat[key] = getattr(getattr(config, group) if group else config, name)
    flat |= flat_keys(config.task_options, OPTIONS)
    return flat | {SWEEP + key: values for key, values in config.sweep.items()}


def build(flat: Mapping[str, Any], sources: Mapping[str, str] | None = None) -> Config:
    """A config with every value checked. `sources` names the file that a key came from.

    This runs the code of an agent of the user's own.
    """
    key = AGENT_NAME
    try:
        kind = agent_class(str(flat.get(key, "ddpg")))
        fields = setting_fields(kind)
        groups: dict[str, dict[str, Any]] = defaultdict(dict)
        for key in flat:
            if (swept := key.removeprefix(SWEEP)) != key:
                groups["sweep"][swept] = _sweep_values(swept, flat[key], fields)
            elif key != AGENT_NAME:
                group, _, name = key.partition(".") if "." in key else ("", "", key)
                groups[group][name] = _value(key, flat[key], fields)
        key, seeds = "seeds", groups[""].get("seeds", 1)
        if (agents := seeds * math.prod(map(len, groups["sweep"].values()))) > MAX_AGENTS:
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
    return Config(
        **groups[""],
        task_options=nested(groups["task_options"]),
        agent=kind(**groups["agent"]),
        replay=ReplaySettings(**groups["replay"]),
        randomize=Randomize(**groups["randomize"]),
        sweep=groups["sweep"],
    )


def is_of_agent(key: str) -> bool:
    return key.removeprefix(SWEEP).startswith("agent.")


def without_agent(flat: Mapping[str, Any], sources: Mapping[str, str] | None = None) -> Config:
    """What can be checked without knowing the agent, or running its code."""
    return build({key: value for key, value in flat.items() if not is_of_agent(key)}, sources)


def _value(key: str, value: Any, fields: dict[str, dataclasses.Field]) -> Any:
    if key.startswith(OPTIONS):
        return as_stored(key, value)
    if key == AGENT_NAME:
        return agent_name(agent_class(agent_name(value)))
    if key not in fields:
        raise unknown_setting(key, [AGENT_NAME, *fields])
    return checked(key, value, fields[key])


def _sweep_values(key: str, values: Any, fields: dict[str, dataclasses.Field]) -> tuple:
    if key == "seeds":
        raise JaxparError("seeds cannot be swept: each combination gets every seed")
    values = [_value(key, value, fields) for value in as_list(values)]
    if not values or len(set(map(repr, values))) < len(values):
        raise JaxparError(f"the sweep of {key} needs a list of different values, not {values}")
    return tuple(values)


def as_list(values: Any) -> list[Any]:
    many = isinstance(values, list | tuple | range) or getattr(values, "ndim", 0) > 0
    return list(values.tolist() if hasattr(values, "ndim") else values) if many else [values]


def unknown_setting(key: str, known: list[str]) -> JaxparError:
    """Prefers the same name in another table, such as `agent.lr` for `lr`, to a likeness."""
    group, _, name = key.rpartition(".")
    elsewhere = [other for other in known if other.rpartition(".")[2] == name]
    if key == "agent":
        elsewhere = [AGENT_NAME]
    if group == "task" or key == "task_options":
        elsewhere = [OPTIONS + (name if group else "NAME")]
    if elsewhere:
        return JaxparError(f"unknown setting '{key}'. Did you mean '{elsewhere[0]}'?")
    return unknown("setting", key, known)


def fixed_settings(config: Config) -> dict[str, str]:
    """The settings that define a run, as text."""
    return {key: str(value) for key, value in flatten(config).items() if key not in ADJUSTABLE}


def to_text(config: Config) -> str:
    """The config as a file. It leaves a None out where that is the default."""
    fields, flat = setting_fields(type(config.agent)), flatten(config)
    unset = {key for key, field in fields.items() if flat[key] is None and field.default is None}
    return to_toml({key: value for key, value in flat.items() if key not in unset})
