"""What a run of format 1 means today. Its files are upgraded in memory, as they are read."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from jaxpar.physics.state import OPTIONAL

FORMAT_VERSION = 2

_MIN_STD = 0.01
_SETTINGS = {"agent.min_std": _MIN_STD, "agent.normalize_rewards": False, "replay.far_weight": 1}
_RENAMED = {
    "learner/adapter/": "learner/codec/",
    r"learner/(\w+/)?optimizer/": r"learner/\1opt_state/",
    "learner/reward_range": "learner/rewards/range",
    "local/actors/worlds/total_reward": "local/actors/env_state/episode_return",
    "local/actors/worlds/": "local/actors/env_state/",
    "local/replay/moves/": "local/replay/motion_counts/",
}
# Format 1 kept none of these, so they start as in a new run.
_ADDED_ARRAYS = re.compile(
    rf"learner/rewards/.*|local/actors/env_state/state/(.*/)?({'|'.join(OPTIONAL)})"
)


def renamed(version: int, name: str) -> str:
    """Today's name of an array."""
    for old, new in _RENAMED.items() if version < 2 else ():
        name = re.sub(f"^{old}", new, name)
    return name


def added_settings(version: int, known: Collection[str]) -> dict[str, Any]:
    """Of the `known` settings, the values that a run of that format had without saying so."""
    return {key: value for key, value in _SETTINGS.items() if key in known and version < 2}


def lacks_array(version: int, name: str) -> bool:
    return version < 2 and bool(_ADDED_ARRAYS.fullmatch(name))


def upgraded(version: int, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays of a policy, or of a checkpoint's shared state."""
    if version >= 2:
        return arrays
    arrays = {renamed(version, name): array for name, array in arrays.items()}
    for name in [name for name in arrays if name.endswith("/variance")]:
        arrays[name.removesuffix("variance") + "min_std"] = np.array(_MIN_STD, np.float32)
    if "learner/schedule/left" in arrays:
        done = arrays.pop("learner/schedule/length") - arrays.pop("learner/schedule/left")
        arrays["learner/schedule/steps"] = np.array([0, done], np.uint32)
    return arrays
