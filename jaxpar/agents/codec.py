"""How an agent's networks meet its task."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxpar.agents.actions import KINDS, Actions, actions_of
from jaxpar.agents.base import Agent
from jaxpar.agents.normalizer import Normalizer
from jaxpar.agents.preprocessor import ObsPreprocessor
from jaxpar.core.env import BaseEnv
from jaxpar.core.errors import JaxparError, unknown
from jaxpar.core.types import PyTree, Transition, by_path


class SpaceCodec(NamedTuple):
    public: ObsPreprocessor
    """For what the policy sees."""
    private: ObsPreprocessor | None
    """For what only a critic sees."""
    actions: Any
    """`Bounds`, `Choices` or `MultiChoices`."""

    @classmethod
    def create(cls, agent: Agent, env: BaseEnv, *kinds: type[Actions]) -> "SpaceCodec":
        """`kinds` are the kinds of action that the agent can take."""
        space = env.observation_space
        paths = list(by_path(space.sample()))
        for part in env.critic_only:
            if not any(f"{path}/".startswith(f"{part}/") for path in paths):
                raise unknown("critic_only part", part, paths)
        seen = [path for path in paths if env.policy_sees(path)]
        if not seen:
            raise JaxparError("critic_only leaves the policy nothing to see")
        unseen = [path for path in paths if path not in seen]
        return cls(
            ObsPreprocessor.create(space, seen, agent.min_std, getattr(env, "goal_features", None)),
            ObsPreprocessor.create(space, unseen, agent.min_std) if unseen else None,
            actions_of(env.action_space, type(agent).__name__, kinds),
        )

    @property
    def size(self) -> int:
        return self.public.size + (self.private.size if self.private else 0)

    def inputs(self, obs: PyTree) -> jax.Array:
        """A critic's inputs for a batch of observations."""
        halves = filter(None, (self.public, self.private))
        return jnp.concatenate([half.batch(obs) for half in halves], axis=-1)

    def visible(self, inputs: jax.Array) -> jax.Array:
        """The policy's part of a critic's inputs."""
        return inputs[..., : self.public.size]

    def observe(self, rollout: Transition) -> "SpaceCodec":
        private = self.private.observe(rollout) if self.private else None
        return self._replace(public=self.public.observe(rollout), private=private)

    def policy_params(self, actor: PyTree) -> dict[str, Any]:
        features = self.public.goal_features
        return {
            "actor": actor,
            "parts": self.public.parts,
            "normalizer": self.public.normalizer._asdict(),
            "actions": self.actions._asdict(),
        } | ({"goal_features": features} if features else {})

    @classmethod
    def of_policy(cls, params: dict[str, Any]) -> "SpaceCodec":
        kind = next(kind for kind in KINDS if params["actions"].keys() == set(kind._fields))
        normalizer = Normalizer(**params["normalizer"])
        public = ObsPreprocessor(params["parts"], normalizer, params.get("goal_features"))
        return cls(public, None, kind(**params["actions"]))
