"""What the engine asks of an agent, and the hooks that every agent has."""

from abc import ABC, abstractmethod
from typing import Any

import flax.linen as nn
import jax
import optax

from jaxpar.agents.hyperparameters import Hyperparameters
from jaxpar.agents.networks import MLP, Activation
from jaxpar.core.env import BaseEnv
from jaxpar.core.errors import JaxparError
from jaxpar.core.settings import setting
from jaxpar.core.types import Metrics, PyTree, Transition
from jaxpar.replay import Replay, ReplayBuffer

_SCHEDULE_STATES = (optax.ScaleByScheduleState, optax.InjectStatefulHyperparamsState)


class Agent(Hyperparameters, ABC):
    """Settings and pure functions.

    Its state is a named tuple of finite arrays, the same on every device. The methods that are
    written here expect it to have a `codec`, which is a `SpaceCodec`.
    """

    hidden: tuple[int, ...] = setting(
        (128, 128, 128), "layer widths of each network", at_least=1, at_most=2**16
    )
    activation: Activation = setting("relu", "of the hidden layers: relu, tanh, elu, silu or gelu")
    layer_norm: bool = setting(False, "normalise each hidden layer")
    residual_blocks: int = setting(
        0, "residual blocks after the hidden layers", at_least=0, at_most=256
    )
    lr: float = setting(1e-3, "learning rate", above=0)
    min_std: float = setting(
        0.0, "floor on the standard deviation that an input is divided by", at_least=0
    )

    @property
    def learns_from(self) -> type[Replay]:
        return ReplayBuffer

    @property
    def imitates(self) -> bool:
        """Whether it can learn from demonstrations."""
        return False

    def actor_network(self, outputs: int) -> nn.Module:
        """A module from `[batch, inputs]` to `[batch, outputs]`."""
        return MLP(self.hidden, outputs, self.layer_norm, self.activation, self.residual_blocks)

    def critic_network(self, outputs: int) -> nn.Module:
        """The same for a critic. If it judges actions, they are the last of its inputs."""
        return MLP(self.hidden, outputs, self.layer_norm, self.activation, self.residual_blocks)

    def optimizer(self, network: str) -> optax.GradientTransformation:
        """For the `actor` or the `critic`. It is made anew for each update, so may use `lr`."""
        return optax.adam(self.lr)

    @abstractmethod
    def init(self, key: jax.Array, env: BaseEnv) -> PyTree:
        """A new state."""

    def init_explorer(self, state: PyTree, index: jax.Array, count: int) -> PyTree:
        """What `act` carries for the env at `index`, of `count` over all devices."""
        return None

    @abstractmethod
    def act(
        self, state: PyTree, explorer: PyTree, obs: PyTree, first: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, PyTree, PyTree]:
        """One env's exploring action, its next explorer, and extras to store with the step.

        `first` is true at the start of an episode.
        """

    def observe(self, state: PyTree, rollout: Transition) -> tuple[PyTree, PyTree]:
        """Take note of a new `[env, time]` rollout, and return it as it should be stored.

        Replay takes the rollout as it is. An on-policy agent may return any `[env, time]` arrays.
        """
        return self.update_statistics(state, rollout), rollout

    def update_statistics(self, state: PyTree, steps: Transition) -> PyTree:
        """Of new `[env, time]` steps and, under HER, of the same steps with hindsight goals."""
        return state._replace(codec=state.codec.observe(steps))

    @abstractmethod
    def update(self, state: PyTree, batch: PyTree, key: jax.Array) -> tuple[PyTree, Metrics]:
        """Learn from this device's share of a batch: `Sample`s, or rows of what `observe` gave."""

    def transferable(self, state: PyTree) -> PyTree:
        """`state`, with None for what a run that starts from it should make anew."""

        def is_schedule(part: PyTree) -> bool:
            return isinstance(part, _SCHEDULE_STATES)

        state = jax.tree.map(lambda x: None if is_schedule(x) else x, state, is_leaf=is_schedule)
        return state._replace(codec=state.codec._replace(actions=None))

    @abstractmethod
    def policy_params(self, state: PyTree) -> dict[str, Any]:
        """All that `policy` needs, as nested dicts of arrays. This is what a run saves.

        It only picks arrays out of `state`, so it works as well on the states of several seeds.
        """

    def policy(self, params: dict[str, Any], obs: PyTree) -> jax.Array:
        """The deterministic action for one raw observation. Define this or `policy_step`."""
        raise JaxparError(f"{type(self).__name__} must define policy, or else policy_step")

    def initial_memory(self, params: dict[str, Any]) -> jax.Array | None:
        """What a policy with memory starts each episode from."""
        return None

    def policy_step(
        self, params: dict[str, Any], obs: PyTree, memory: jax.Array | None
    ) -> tuple[jax.Array, jax.Array | None]:
        """The deterministic action, and the next memory."""
        return self.policy(params, obs), memory

    def value(self, state: PyTree, obs: PyTree, action: jax.Array | None) -> jax.Array:
        """The expected return, in the task's units, for a batch of raw observations."""
        raise JaxparError(f"{type(self).__name__} learns no values")
