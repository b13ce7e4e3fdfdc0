"""The usual network, how any Flax module is called, and its parameters in training."""

import inspect
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxpar.core.errors import JaxparError
from jaxpar.core.types import PyTree

Activation: TypeAlias = Literal["relu", "tanh", "elu", "silu", "gelu"]
NORM_EPSILON = 1e-6
STATS = "batch_stats"


class MLP(nn.Module):
    """Residual blocks are those of Lee et al., "SimBa", 2025, at the last hidden width."""

    hidden: Sequence[int]
    outputs: int
    layer_norm: bool = False
    activation: str = "relu"
    residual_blocks: int = 0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        activation = getattr(nn, self.activation)
        for width in self.hidden:
            x = nn.Dense(width)(x)
            x = activation(nn.LayerNorm(NORM_EPSILON)(x) if self.layer_norm else x)
        for _ in range(self.residual_blocks):
            inner = activation(nn.Dense(4 * x.shape[-1])(nn.LayerNorm(NORM_EPSILON)(x)))
            x += nn.Dense(x.shape[-1])(inner)
        if self.residual_blocks:
            x = nn.LayerNorm(NORM_EPSILON)(x)
        # Small last weights start actions and values near zero.
        small = nn.initializers.variance_scaling(0.01, "fan_in", "uniform")
        return nn.Dense(self.outputs, kernel_init=small)(x)


def init_network(network: nn.Module, key: jax.Array, inputs: int, outputs: int) -> PyTree:
    """Its parameters, with any running statistics among them under `batch_stats`."""
    name = type(network).__name__
    if not isinstance(network, nn.Module):
        raise JaxparError(f"a network must be a flax.linen.Module, not a {name}")
    result, variables = network.init_with_output(
        key, jnp.zeros((2, inputs)), **_mode(network, train=False)
    )
    if (shape := getattr(result, "shape", type(result).__name__)) != (2, outputs):
        raise JaxparError(
            f"{name} must give an array of {(2, outputs)} for a batch of 2, not {shape}"
        )
    if others := sorted(variables.keys() - {"params", STATS}):
        raise JaxparError(f"{name} keeps '{others[0]}', but only params and {STATS} are trained")
    return {**variables["params"], **{key: variables[key] for key in variables.keys() & {STATS}}}


def apply_network(
    network: nn.Module, params: PyTree, x: jax.Array, key: jax.Array | None = None
) -> jax.Array:
    """Its outputs for inputs with any leading axes. With a `key` it is in training mode."""
    stats = params.get(STATS, {})
    weights = {name: value for name, value in params.items() if name != STATS}
    result: Any
    result, changed = network.apply(
        {"params": weights, STATS: jax.lax.stop_gradient(stats)},
        x.reshape(-1, x.shape[-1]),
        **_mode(network, train=key is not None),
        rngs={} if key is None else {"dropout": key},
        mutable=[] if key is None else [STATS],
    )
    if stats and changed:
        result = _with_change_as_gradient(result, stats, changed[STATS])
    return result.reshape(*x.shape[:-1], result.shape[-1])


def _mode(network: nn.Module, train: bool) -> dict[str, Any]:
    return {"train": train} if "train" in inspect.signature(network.__call__).parameters else {}


@jax.custom_vjp
def _with_change_as_gradient(result: jax.Array, stats: PyTree, new_stats: PyTree) -> jax.Array:
    """So running statistics leave any loss, and are averaged over devices, as gradients are."""
    return result


_with_change_as_gradient.defvjp(
    lambda result, stats, new_stats: (result, jax.tree.map(jnp.subtract, new_stats, stats)),
    lambda change, cotangent: (cotangent, change, None),
)


def clip_gradients(gradients: PyTree, max_norm: ArrayLike | None) -> PyTree:
    if max_norm is None:
        return gradients
    factor = jnp.minimum(1, max_norm / optax.tree.norm(_without_stats(gradients)))
    return _where_stats(gradients, optax.tree.scale(factor, gradients))


def _without_stats(gradients: PyTree) -> PyTree:
    return _where_stats(jax.tree.map(jnp.zeros_like, gradients), gradients)


def _where_stats(for_stats: PyTree, for_weights: PyTree) -> PyTree:
    def pick(path: tuple, stat: jax.Array, weight: jax.Array) -> jax.Array:
        return stat if jax.tree_util.DictKey(STATS) in path else weight

    return jax.tree.map_with_path(pick, for_stats, for_weights)


class TrainState(NamedTuple):
    params: PyTree
    target: PyTree
    """The Polyak average of `params`, or None."""
    opt_state: optax.OptState

    @classmethod
    def create(
        cls, params: PyTree, optimizer: optax.GradientTransformation, with_target: bool = False
    ) -> "TrainState":
        return cls(params, params if with_target else None, optimizer.init(params))

    def apply_gradients(
        self,
        gradients: PyTree,
        optimizer: optax.GradientTransformation,
        tau: ArrayLike = 1.0,
        lr_share: ArrayLike = 1.0,
    ) -> "TrainState":
        updates, opt_state = optimizer.update(
            _without_stats(gradients), self.opt_state, self.params
        )
        updates = _where_stats(gradients, optax.tree.scale(lr_share, updates))
        params = optax.apply_updates(self.params, updates)
        target = None if self.target is None else optax.incremental_update(params, self.target, tau)
        return TrainState(params, target, opt_state)
