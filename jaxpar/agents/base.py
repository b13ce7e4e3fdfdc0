"""What the engine asks of an agent."""

import dataclasses
from abc import ABC, abstractmethod
from typing import Any, ClassVar, TypeVar, dataclass_transform

import jax

from jaxpar.core.env import Env
from jaxpar.core.types import Metrics, PyTree, Transition

AgentClass = TypeVar("AgentClass", bound=type)


@dataclass_transform(frozen_default=True, kw_only_default=True)
def hyperparameters(cls: AgentClass) -> AgentClass:
    """Make `cls` a frozen dataclass and a pytree whose `float` fields are traced.

    Changing one of those then needs no new compilation. The other fields shape the program.
    """
    made: Any = dataclasses.dataclass(frozen=True, kw_only=True)(cls)
    fields = dataclasses.fields(made)
    traced = [field.name for field in fields if field.type is float]
    static = [field.name for field in fields if field.type is not float]
    return jax.tree_util.register_dataclass(made, data_fields=traced, meta_fields=static)


class Agent(ABC):
    """Hyperparameters and pure functions. Its `state` is finite, and the same on every device."""

    on_policy: ClassVar[bool] = False
    """It can learn only from rollouts of its current policy."""
    episodic: ClassVar[bool] = False
    """Each rollout starts new episodes and explorers, and is followed by a single update."""
    imitates: ClassVar[bool] = False
    """It can learn from demonstrations."""
    activation: ClassVar[str] = "relu"
    """Of its policy's hidden layers: `relu` or `tanh`."""
    squashed: ClassVar[bool] = False
    """Its policy's outputs pass through tanh."""
    min_std: float = 0.0
    """The least spread that its inputs are divided by. An agent may make it a setting."""

    @abstractmethod
    def init(self, key: jax.Array, env: Env) -> PyTree:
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

    @abstractmethod
    def observe(self, state: PyTree, rollout: Transition) -> tuple[PyTree, PyTree]:
        """Take note of a new `[env, time]` rollout, and return it as it should be stored.

        Replay takes the rollout as it is. An on-policy agent may return any `[env, time]` arrays.
        """

    def observe_hindsight(self, state: PyTree, steps: Transition) -> PyTree:
        """Take note of `[env, time]` steps with goals of the kind that HER will give them."""
        return state

    @abstractmethod
    def update(self, state: PyTree, batch: PyTree, key: jax.Array) -> tuple[PyTree, Metrics]:
        """Learn from this device's share of a batch: `Sample`s, or rows of what `observe` gave."""

    def transferable(self, state: PyTree) -> PyTree:
        """`state`, with None for what a run that starts from it should take from its own task."""
        return state

    @abstractmethod
    def policy_params(self, state: PyTree) -> dict[str, Any]:
        """All that `policy` needs, as nested dicts of arrays. This is what a run saves.

        It only picks arrays out of `state`, so it works as well on the states of several seeds.
        """

    @abstractmethod
    def policy(self, params: dict[str, Any], obs: PyTree) -> jax.Array:
        """The deterministic action for one raw observation."""
