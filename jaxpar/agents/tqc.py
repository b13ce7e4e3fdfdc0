"""TQC: Kuznetsov et al., "Controlling Overestimation Bias with Truncated Mixture of Continuous
Distributional Quantile Critics", 2020."""

import jax
import jax.numpy as jnp

from jaxpar.agents import losses
from jaxpar.agents.sac import SAC
from jaxpar.core.errors import JaxparError
from jaxpar.core.settings import setting


class TQC(SAC):
    quantiles: int = setting(25, "outputs of each critic", at_least=1, at_most=256)
    dropped: int = setting(2, "highest quantiles left out of targets, per critic", at_least=0)

    @property
    def critic_size(self) -> int:
        if self.dropped >= self.quantiles:
            raise JaxparError(f"agent.dropped must be below agent.quantiles, {self.quantiles}")
        return self.quantiles

    def regression_loss(self, outputs: jax.Array, target: jax.Array) -> jax.Array:
        return losses.quantile_loss(outputs, target)

    def pessimistic(self, outputs: jax.Array) -> jax.Array:
        pooled = jnp.sort(jnp.concatenate(outputs, axis=-1), stable=False)
        return pooled[:, : self.num_critics * (self.quantiles - self.dropped)].T

    def actor_value(self, values: jax.Array) -> jax.Array:
        return values.mean(axis=0)
