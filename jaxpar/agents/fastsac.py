"""SAC for thousands of envs, after Seo et al., "Learning Sim-to-Real Humanoid Locomotion in 15
Minutes", 2025, with the residual networks and the small noise of FlashSAC."""

import jax
import jax.numpy as jnp
import optax

from jaxpar.agents import losses
from jaxpar.agents.actor_critic import State
from jaxpar.agents.sac import SAC
from jaxpar.core.settings import setting
from jaxpar.core.types import Sample

# In standard deviations of the reward: the largest lasting reward that a value can stand for, and
# the value within which atoms are about evenly spaced.
_FARTHEST, _EVEN = 10.0, 4.0


class FastSAC(SAC):
    hidden: tuple[int, ...] = (128, 128)
    critic_hidden: tuple[int, ...] | None = (256, 256)
    layer_norm: bool = True
    gamma: float = 0.97
    tau: float = 0.05
    temperature: float = 0.01
    initial_std: float = 0.2
    target_entropy: float = -0.5
    atoms: int = setting(41, "values in each critic's distribution", at_least=3, at_most=1024)

    @property
    def critic_size(self) -> int:
        return self.atoms

    def support(self) -> jax.Array:
        """Rewards are normalised, so one range fits all tasks. It is densest near the mean."""
        reach = jnp.arcsinh(_FARTHEST / (1 - self.gamma) / _EVEN)
        return _EVEN * jnp.sinh(jnp.linspace(-reach, reach, self.atoms))

    def expectation(self, outputs: jax.Array) -> jax.Array:
        return jax.nn.softmax(outputs) @ self.support()

    def target(self, state: State, batch: Sample, key: jax.Array) -> jax.Array:
        """The probabilities of the `support`, as `[batch, atom]`."""
        outputs, bonus = self.next_outputs(state, batch, key)
        returns = losses.td_target(batch, self.support()[:, None] + bonus, self.gamma)
        return losses.project(returns.T, jax.nn.softmax(outputs).mean(axis=0), self.support())

    def regression_loss(self, outputs: jax.Array, target: jax.Array) -> jax.Array:
        target = jnp.broadcast_to(jax.lax.stop_gradient(target), outputs.shape)
        return optax.softmax_cross_entropy(outputs, target).mean()

    def actor_value(self, values: jax.Array) -> jax.Array:
        return values.mean(axis=0)
