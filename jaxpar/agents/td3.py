"""TD3: Fujimoto et al., "Addressing Function Approximation Error in Actor-Critic Methods", 2018."""

from typing import ClassVar

import jax
import jax.numpy as jnp

from jaxpar.agents.ddpg import DDPG
from jaxpar.core.settings import setting


class TD3(DDPG):
    target_noise: float = setting(0.2, "target policy smoothing noise", at_least=0)
    target_noise_clip: float = setting(0.5, "bound on that noise", at_least=0)

    num_critics: ClassVar[int] = 2

    def smooth(self, next_action: jax.Array, key: jax.Array) -> jax.Array:
        noise = self.target_noise * jax.random.normal(key, next_action.shape)
        noise = jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip)
        return jnp.clip(next_action + noise, -1, 1)
