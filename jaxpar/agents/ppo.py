"""PPO: Schulman et al., "Proximal Policy Optimization Algorithms", 2017."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxpar.agents import losses, settings
from jaxpar.agents.actions import Bounds, Choices
from jaxpar.agents.base import Agent, hyperparameters
from jaxpar.agents.codec import SpaceCodec
from jaxpar.agents.distributions import Categorical, Gaussian
from jaxpar.agents.networks import MLP
from jaxpar.agents.normalizer import Normalizer
from jaxpar.agents.rewards import RewardStats
from jaxpar.agents.schedule import Schedule
from jaxpar.core.collectives import average_gradients
from jaxpar.core.env import Env
from jaxpar.core.settings import setting
from jaxpar.core.types import Metrics, PyTree, Transition


class State(NamedTuple):
    params: dict[str, PyTree]
    opt_state: optax.OptState
    codec: SpaceCodec
    rewards: RewardStats
    returns: Normalizer
    """Of the normalised rewards. The critic learns in these units, which keeps its loss near 1."""
    schedule: Schedule


class PolicyExtras(NamedTuple):
    action: jax.Array
    """As it was drawn, before any clipping."""
    log_prob: jax.Array


class PPOBatch(NamedTuple):
    inputs: jax.Array
    """Normalised as they were for acting, so that the first update sees a ratio of 1."""
    choice: PolicyExtras
    advantage: jax.Array
    target: jax.Array
    valid: jax.Array


@hyperparameters
class PPO(Agent):
    hidden: tuple[int, ...] = settings.hidden(64, 64)
    lr: float = settings.lr(1e-3)
    final_lr_share: float = setting(1.0, "the step size falls to this share", at_least=0, at_most=1)
    anneal_steps: int = settings.anneal_steps(1_000_000)
    gamma: float = settings.gamma(0.99)
    gae_lambda: float = setting(0.95, "decay of the advantage's trace", at_least=0, at_most=1)
    clip: float = setting(0.2, "how far a probability ratio may gain from leaving 1", above=0)
    entropy_bonus: float = setting(0.0, "weight of the policy's entropy", at_least=0)
    initial_std: float = setting(0.6, "of continuous actions in [-1, 1]", above=0)
    max_grad_norm: float = setting(1.0, "longer gradients are scaled down to this", above=0)
    min_std: float = settings.min_std()
    normalize_rewards: bool = settings.normalize_rewards()

    on_policy: ClassVar[bool] = True
    activation: ClassVar[str] = "tanh"

    def init(self, key: jax.Array, env: Env) -> State:
        codec = SpaceCodec.create(self, env, Bounds, Choices)
        (actor_key, critic_key), size = jax.random.split(key), codec.actions.size
        params = {
            "actor": self._network(size).create(actor_key, codec.public.size),
            "critic": self._network(1).create(critic_key, codec.size),
        }
        if isinstance(codec.actions, Bounds):
            params["log_std"] = jnp.full(size, jnp.log(self.initial_std))
        optimizer = self._optimizer(self.lr).init(params)
        returns = Normalizer.create(1, min_std=0.01)
        return State(params, optimizer, codec, RewardStats.create(), returns, Schedule.create())

    def act(
        self, state: State, explorer: None, obs: PyTree, first: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, None, PolicyExtras]:
        distribution = self._distribution(state.params, state.codec, state.codec.public(obs))
        action = distribution.sample(key)
        return (
            state.codec.actions.to_env(action),
            None,
            PolicyExtras(action, distribution.log_prob(action)),
        )

    def observe(self, state: State, rollout: Transition) -> tuple[State, PPOBatch]:
        inputs, next_inputs = map(jax.vmap(state.codec.inputs), (rollout.obs, rollout.next_obs))
        value, next_value = self.value(state, inputs), self.value(state, next_inputs)
        state = state._replace(rewards=state.rewards.observe(rollout))
        units = state.rewards.units(self.gamma, self.normalize_rewards)
        steps = rollout._replace(reward=units.reward(rollout.reward, rollout.terminated))
        advantage = jax.vmap(losses.advantages, (0, 0, 0, None, None))(
            steps, value, next_value, self.gamma, self.gae_lambda
        )
        valid, target = ~rollout.diverged, advantage + value
        returns = state.returns.update(target.reshape(-1, 1), valid.ravel())
        spread = Normalizer.create(1).update(advantage.reshape(-1, 1), valid.ravel())
        advantage = (advantage - spread.mean) / (jnp.sqrt(spread.variance) + 1e-8)
        # A step diverges too if its action was NaN, and a weight of 0 would not remove that.
        choice = jax.tree.map(jnp.nan_to_num, rollout.extras)
        lesson = PPOBatch(inputs, choice, advantage, (target - returns.mean) / returns.std, valid)
        codec, schedule = state.codec.observe(rollout), state.schedule.after(rollout)
        return state._replace(codec=codec, returns=returns, schedule=schedule), lesson

    def update(self, state: State, batch: PPOBatch, key: jax.Array) -> tuple[State, Metrics]:
        def mean(values: jax.Array) -> jax.Array:
            return jnp.mean(jnp.where(batch.valid, values, 0.0))

        def loss(params: PyTree) -> tuple[jax.Array, Metrics]:
            visible = state.codec.visible(batch.inputs)
            distribution = self._distribution(params, state.codec, visible)
            log_ratio = distribution.log_prob(batch.choice.action) - batch.choice.log_prob
            log_ratio = jnp.where(batch.valid, log_ratio, 0.0)
            surrogate = mean(losses.clipped_surrogate(log_ratio, batch.advantage, self.clip))
            value = self._network(1).run(params["critic"], batch.inputs)[..., 0]
            critic_loss, entropy = mean((value - batch.target) ** 2), mean(distribution.entropy())
            kl = mean(jnp.expm1(log_ratio) - log_ratio)
            metrics = {"critic_loss": critic_loss, "entropy": entropy, "kl": kl}
            return surrogate + critic_loss / 2 - self.entropy_bonus * entropy, metrics

        gradients, metrics = jax.grad(loss, has_aux=True)(state.params)
        share = state.schedule.between(1.0, self.final_lr_share, self.anneal_steps)
        optimizer = self._optimizer(self.lr * share)
        updates, moments = optimizer.update(average_gradients(gradients), state.opt_state)
        params = optax.apply_updates(state.params, updates)
        return state._replace(params=params, opt_state=moments), metrics

    def value(self, state: State, inputs: jax.Array) -> jax.Array:
        """In the units of the normalised rewards."""
        output = self._network(1).run(state.params["critic"], inputs)
        return (state.returns.mean + state.returns.std * output)[..., 0]

    def transferable(self, state: PyTree) -> PyTree:
        return state._replace(codec=state.codec.transferable(), rewards=None, schedule=None)

    def policy_params(self, state: State) -> dict[str, Any]:
        return state.codec.policy_params(state.params["actor"])

    def policy(self, params: dict[str, Any], obs: PyTree) -> jax.Array:
        public, _, actions = SpaceCodec.of_policy(params)
        return actions.decide(self._network(actions.size).run(params["actor"], public(obs)))

    def _network(self, outputs: int) -> MLP:
        return MLP(self.hidden, outputs, activation=self.activation)

    def _distribution(
        self, params: PyTree, codec: SpaceCodec, visible: jax.Array
    ) -> Gaussian | Categorical:
        outputs = self._network(codec.actions.size).run(params["actor"], visible)
        return Gaussian(outputs, params["log_std"]) if "log_std" in params else Categorical(outputs)

    def _optimizer(self, lr: ArrayLike) -> optax.GradientTransformation:
        return optax.chain(optax.clip_by_global_norm(self.max_grad_norm), optax.adam(lr))
