"""SAC with its own networks, optimiser and critic loss. Delete what you want as SAC has it."""

import flax.linen as nn
import jax
import optax

import jaxpar
from jaxpar.agents.actor_critic import State


class Network(nn.Module):
    """From `[batch, inputs]`, already normalised, to `[batch, outputs]`."""

    hidden: tuple[int, ...]
    outputs: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for width in self.hidden:
            x = nn.silu(nn.LayerNorm()(nn.Dense(width)(x)))
        return nn.Dense(self.outputs, kernel_init=nn.initializers.zeros)(x)


class Mine(jaxpar.agents.SAC):
    # A setting is also a flag, --agent.huber-delta, and can be swept.
    huber_delta: float = jaxpar.setting(1.0, "TD errors above this count linearly", above=0)

    def actor_network(self, outputs: int) -> nn.Module:
        return Network(self.hidden, outputs)

    def critic_network(self, outputs: int) -> nn.Module:
        return Network(self.critic_hidden or self.hidden, outputs)

    def optimizer(self, network: str) -> optax.GradientTransformation:
        return optax.adam(self.lr if network == "critic" else self.lr / 2)

    def critic_loss(
        self, critics: list, state: State, batch: jaxpar.Sample, key: jax.Array
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """The metrics are logged as `learn/NAME`."""
        values = self.q_values(critics, state, batch.obs, batch.action, key)  # [critic, batch]
        errors = values - self.target(state, batch, key)
        loss = optax.huber_loss(errors, delta=self.huber_delta).mean()
        return loss, {"td_error": abs(errors).mean()}
