"""CrossQ (Bhatt et al., 2024): SAC with batch normalisation in its critics, and no target network.

python crossq.py
jaxpar train halfcheetah-sac --agent.name crossq.py:CrossQ
"""

import flax.linen as nn
import jax.numpy as jnp
import optax

import jaxpar
from jaxpar.agents import losses


class BatchNormMLP(nn.Module):
    hidden: tuple[int, ...]
    outputs: int

    @nn.compact
    def __call__(self, x, train):
        for width in self.hidden:
            x = nn.relu(nn.Dense(width)(nn.BatchNorm(use_running_average=not train)(x)))
        return nn.Dense(self.outputs)(nn.BatchNorm(use_running_average=not train)(x))


class CrossQ(jaxpar.agents.SAC):
    lr = 1e-3
    actor_every = 3

    def critic_network(self, outputs):
        return BatchNormMLP(self.critic_hidden or self.hidden, outputs)

    def optimizer(self, network):
        return optax.adam(self.lr, b1=0.5)

    def critic_loss(self, critics, state, batch, key):
        policy = self.gaussian(state.actor.params, state.codec, batch.next_obs)
        next_action, log_prob = policy.sample_squashed(key)
        # One pass over both halves normalises them alike. The key turns on training mode.
        inputs = jnp.concatenate([batch.obs, batch.next_obs])
        actions = jnp.concatenate([batch.action, next_action])
        value, next_value = jnp.split(self.q_values(critics, state, inputs, actions, key), 2, 1)
        soft_value = next_value.min(axis=0) - self.learned_temperature(state) * log_prob
        target = losses.td_target(batch, soft_value, self.gamma)
        return losses.critic_loss(value, target), {"td_error": jnp.abs(value - target).mean()}


if __name__ == "__main__":
    run = jaxpar.train("pendulum-sac", agent=CrossQ)
    print("return", jaxpar.evaluate(run)["return"])
