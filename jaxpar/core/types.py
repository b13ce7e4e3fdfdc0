"""The values that pass between envs, replay, agents and the engine."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

PyTree: TypeAlias = Any
Metrics: TypeAlias = dict[str, jax.Array]

# The keys of a goal task's observation, as in Gymnasium-Robotics.
OBSERVATION, ACHIEVED, DESIRED = "observation", "achieved_goal", "desired_goal"


class Outcome(NamedTuple):
    """What one env step gives back. The time limit is the engine's business."""

    obs: PyTree
    reward: Any
    terminated: ArrayLike = False
    diverged: ArrayLike = False
    """The simulation failed: the step is thrown away and the env is reset."""
    info: PyTree = None
    """What a goal task needs besides goals to recompute its reward. Replay stores it."""
    metrics: Mapping[str, ArrayLike] = {}
    """Scalars to log: as of an episode's last step, unless the task sums or averages them."""


class Episode(NamedTuple):
    """One env's training episode that has just ended, as a curriculum sees it."""

    state: PyTree
    """The task's own, after the last step."""
    metrics: Metrics
    """`return`, `length` and the task's own, as they are logged."""
    env_steps: jax.Array
    """Of the whole run before this rollout, as a float."""


class Verdict(NamedTuple):
    """A goal task's judgement of an achieved goal."""

    reward: Any
    terminated: Any
    success: Any


class Transition(NamedTuple):
    """One step of experience, in raw units. Rollouts stack these as `[env, time]`."""

    obs: PyTree
    action: jax.Array
    reward: jax.Array
    next_obs: PyTree
    """At the end of an episode, its true final observation and not the next one's first."""
    terminated: jax.Array
    """There is no future: do not bootstrap."""
    truncated: jax.Array
    """The time limit ended the episode: bootstrap."""
    diverged: jax.Array
    """The step failed. Its values are zeroed, and nothing may be learned from it."""
    step: jax.Array
    """Position in the episode, from 0."""
    info: PyTree = None
    extras: PyTree = None
    """What the agent asked to have stored with its action."""

    @property
    def done(self) -> jax.Array:
        return self.terminated | self.truncated | self.diverged


class Sample(NamedTuple):
    """What replay gives an off-policy agent: a step, and up to n - 1 that came after it."""

    obs: PyTree
    action: jax.Array
    rewards: jax.Array
    """One for each of the n steps, and 0 past the `span`."""
    span: jax.Array
    """How many steps lead to `next_obs`: n, or fewer at the end of an episode."""
    next_obs: PyTree
    terminated: jax.Array
    demonstrated: jax.Array | None = None
    """The action is one to imitate. None in a run without demonstrations."""


def select(mask: jax.Array, on_true: PyTree, on_false: PyTree) -> PyTree:
    """`jnp.where` over two pytrees, with `mask` spanning their leading axes."""

    def where(a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(mask, range(mask.ndim, jnp.ndim(a))), a, b)

    return jax.tree.map(where, on_true, on_false)


def by_path(tree: PyTree) -> dict[str, Any]:
    """The leaves of `tree`, in order, under names such as `actor/params/Dense_0/bias`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def all_finite(tree: PyTree) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def as_json(value: Any) -> str:
    """With arrays as lists."""

    def listed(array: Any) -> Any:
        if not isinstance(array, np.ndarray | np.generic | jax.Array):
            raise TypeError(f"it has a {type(array).__name__}")
        return array.tolist()

    return json.dumps(value, default=listed)


def strongly_typed(tree: PyTree) -> PyTree:
    """A weakly typed leaf may change type in the first step, which would compile again."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), tree)


def zeros_like(shapes: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)


def shapes_of(tree: PyTree) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(part) for name, part in by_path(tree).items()}


def show_shapes(shapes: Mapping[str, tuple[int, ...]]) -> str:
    return ", ".join(f"{name} {shape}".strip() for name, shape in shapes.items())
