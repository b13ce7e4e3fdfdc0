"""A run's `config.toml`, as it means today."""

import json
from pathlib import Path
from typing import Any

from jaxpar.config import toml_files
from jaxpar.config.schema import AGENT_NAME, SWEEP, build, flatten, is_of_agent, without_agent
from jaxpar.core.errors import JaxparError, explained
from jaxpar.core.user_code import PLAYGROUND

# What a run of format 1 had without saying so, where today's default differs.
_FORMAT_1 = {"agent.min_std": 0.01, "agent.normalize_rewards": False}
# It lacks these too, or some of its agents did, and their defaults are what it did.
_ADDED_IN_FORMAT_2 = (
    *("agent.activation", "agent.layer_norm", "agent.residual_blocks", "agent.weight_decay"),
    *("agent.final_lr_share", "agent.lr_schedule", "agent.anneal_steps", "agent.rnn_size"),
    *("agent.initial_std", "agent.action_penalty", "agent.final_entropy_share"),
    *("replay.far_weight", "randomize.rules", "randomize.own"),
)


def read_manifest(folder: Path) -> dict[str, Any]:
    file = folder / "run.json"
    with explained(f"cannot read {file}"):
        if not file.is_file():
            raise JaxparError(f"{folder} is not a run folder: it has no run.json")
        text = file.read_bytes()
    try:
        manifest = json.loads(text)
        return manifest | {"format": int(manifest["format"])}
    except (ValueError, KeyError, TypeError) as error:
        raise JaxparError(f"{file} is damaged: {error}") from error


def stored_settings(folder: Path) -> dict[str, Any]:
    """Every setting, by flat key. Those of a user's agent are unchecked, so that no code runs."""
    version, file = read_manifest(folder)["format"], folder / "config.toml"
    flat = toml_files.read(file)
    sources = dict.fromkeys([*flat, "task"], str(file))
    if ":" in str([flat.get(AGENT_NAME), flat.get(SWEEP + AGENT_NAME)]):
        checked = flatten(without_agent(flat, sources))
        whole = {key: value for key, value in checked.items() if not is_of_agent(key)}
        whole |= {key: _as_tuples(value) for key, value in flat.items() if is_of_agent(key)}
    else:
        whole = flatten(build(flat, sources))
    implied = {key: whole[key] for key in _ADDED_IN_FORMAT_2 if key in whole} | _FORMAT_1
    implied = {k: v for k, v in implied.items() if version < 2 and k in whole and k not in flat}
    for key, value in whole.items():
        if value is not None and key not in flat and key not in implied:
            raise JaxparError(f"{file} is damaged: it lacks {key}. Put that line back.")
    if version < 2 and whole["task"].startswith(PLAYGROUND):
        implied["physics"] = "stock-mjx"  # whatever the file says
    return whole | implied


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
