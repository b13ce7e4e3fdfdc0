"""Help in training that an env's config cannot express. Each changes the state after a step."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def _reward_a_grasp(env: Any, state: Any, strength: jax.Array) -> Any:
    """Closing the gripper pays only with lifting, and lifting only with closing."""
    data = state.data
    apart = jnp.linalg.norm(data.xpos[env._obj_body] - data.site_xpos[env._gripper_site])
    grasp = (1 - data.ctrl[-1] / env._uppers[-1]) * jnp.exp(-((apart / 0.015) ** 2))
    return state.replace(reward=state.reward + strength * grasp)


COACHING: dict[str, Callable[[Any, Any, jax.Array], Any]] = {
    "PandaPickCube": _reward_a_grasp,
    "PandaPickCubeOrientation": _reward_a_grasp,
}
