"""What the agents that learn values by gradient descent share."""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxpar.agents.base import Agent
from jaxpar.agents.networks import MLP, TrainState, clip_gradients
from jaxpar.agents.rewards import ValueUnits
from jaxpar.core.settings import setting
from jaxpar.core.types import PyTree, Transition


class ValueAgent(Agent):
    """Besides a `codec`, its state has `rewards`, a `RewardStats`, and a `schedule`."""

    critic_hidden: tuple[int, ...] | None = setting(
        None, "layer widths of a critic, if not `hidden`", at_least=1, at_most=2**16
    )
    gamma: float = setting(0.99, "discount", at_least=0, below=1)
    normalize_rewards: bool = setting(True, "learn values in units of the rewards' own spread")
    weight_decay: float = setting(0.0, "AdamW's, on weight matrices only", at_least=0)
    max_grad_norm: float | None = setting(None, "clip gradients to this global norm", above=0)
    final_lr_share: float = setting(
        1.0, "the learning rate falls to this share of itself", at_least=0, at_most=1
    )
    lr_schedule: Literal["linear", "cosine"] = setting("linear", "how it falls: linear or cosine")
    anneal_steps: int = setting(
        1_000_000, "env steps over which schedules run", at_least=1, at_most=10**15
    )

    def critic_network(self, outputs: int) -> nn.Module:
        hidden = self.hidden if self.critic_hidden is None else self.critic_hidden
        return MLP(hidden, outputs, self.layer_norm, self.activation, self.residual_blocks)

    def optimizer(self, network: str) -> optax.GradientTransformation:
        def matrices(params: PyTree) -> PyTree:
            return jax.tree.map(lambda x: x.ndim > 1, params)

        return optax.adamw(self.lr, weight_decay=self.weight_decay, mask=matrices)

    def improved(
        self, state: PyTree, network: str, trained: TrainState, gradients: PyTree, tau: float = 1.0
    ) -> TrainState:
        """The `actor` or the `critic`, one optimiser step later."""
        gradients = clip_gradients(gradients, self.max_grad_norm)
        return trained.apply_gradients(
            gradients, self.optimizer(network), tau, self.lr_share(state)
        )

    def lr_share(self, state: PyTree) -> jax.Array:
        """It scales each step of any optimiser."""
        done = state.schedule.share_of(self.anneal_steps)
        fallen = (1 - jnp.cos(jnp.pi * done)) / 2 if self.lr_schedule == "cosine" else done
        return 1 - fallen * (1 - self.final_lr_share)

    def units(self, state: PyTree) -> ValueUnits:
        return state.rewards.units(self.gamma, self.normalize_rewards)

    def observe(self, state: PyTree, rollout: Transition) -> tuple[PyTree, PyTree]:
        return super().observe(state._replace(schedule=state.schedule.after(rollout)), rollout)

    def update_statistics(self, state: PyTree, steps: Transition) -> PyTree:
        state = state._replace(rewards=state.rewards.observe(steps))
        return super().update_statistics(state, steps)

    def transferable(self, state: PyTree) -> PyTree:
        return super().transferable(state)._replace(rewards=None, schedule=None)
