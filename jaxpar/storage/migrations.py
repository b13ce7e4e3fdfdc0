"""What the arrays of format 1 mean today. They are upgraded in memory, as they are read."""

import re

import numpy as np

from jaxpar.physics.state import OPTIONAL

FORMAT_VERSION = 2

_MIN_STD = 0.01
_PPO_MOMENT = r"learner/optimizer/1/0/(mu|nu)"
_RENAMED = {
    "learner/adapter/": "learner/codec/",
    "learner/reward_range": "learner/rewards/range",
    r"learner/(actor|critics?)/optimizer/": r"learner/\1/opt_state/",
    r"learner/params/(actor|critic)/": r"learner/\1/params/network/",
    "learner/params/": "learner/actor/params/",
    rf"{_PPO_MOMENT}/(actor|critic)/": r"learner/\2/opt_state/0/\1/network/",
    rf"{_PPO_MOMENT}/": r"learner/actor/opt_state/0/\1/",
    "local/actors/worlds/total_reward": "local/actors/env_state/episode_return",
    "local/actors/worlds/": "local/actors/env_state/",
    "local/replay/moves/": "local/replay/sampler/",
    "local/replay/choice/": "local/replay/extras/",
}
# Format 1 kept none of these, so they start as in a new run.
_ADDED_ARRAYS = re.compile(
    r"learner/rewards/.*|learner/schedule/steps"
    rf"|local/actors/env_state/state/(.*/)?({'|'.join(OPTIONAL)})"
    r"|local/actors/env_state/(state/data/diverged|totals/.*|curriculum/.*)"  # of Playground
)


def renamed(version: int, name: str) -> str:
    """Today's name of an array."""
    for old, new in _RENAMED.items() if version < 2 else ():
        name = re.sub(f"^{old}", new, name)
    return name


def lacks_array(version: int, name: str) -> bool:
    return version < 2 and bool(_ADDED_ARRAYS.fullmatch(name))


def upgraded(
    version: int, arrays: dict[str, np.ndarray], env_steps: int = 0
) -> dict[str, np.ndarray]:
    """The arrays of a policy, or the shared state of a checkpoint after `env_steps`."""
    if version >= 2:
        return arrays
    arrays = {renamed(version, name): array for name, array in arrays.items()}
    for name in [name for name in arrays if name.endswith("/variance")]:
        arrays[name.removesuffix("variance") + "min_std"] = np.array(_MIN_STD, np.float32)
    if "learner/schedule/left" in arrays:
        done = arrays.pop("learner/schedule/length") - arrays.pop("learner/schedule/left")
        arrays["learner/schedule/steps"] = np.array([0, done], np.uint32)
    if (count := arrays.pop("learner/optimizer/1/0/count", None)) is not None:
        arrays |= {f"learner/{each}/opt_state/0/count": count for each in ("actor", "critic")}
    if env_steps:
        arrays["env_steps"] = np.array(divmod(env_steps, 2**32), np.uint32)
    return arrays
