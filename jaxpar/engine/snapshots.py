"""One seed's state as named host arrays that say nothing of devices, and back again.

Local arrays have one env axis, so any number of devices can take them up. Arrays move one at a
time, because there may be no room for a second replay buffer.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeAlias

import jax
import numpy as np

from jaxpar.core.errors import JaxparError
from jaxpar.core.types import PyTree, by_path

NamedArrays: TypeAlias = Iterable[tuple[str, np.ndarray]]


class Saved(Protocol):
    """A snapshot. None stands for an array that it leaves as it is at the start of a run."""

    def shared(self, name: str) -> np.ndarray | None: ...

    def local(self, name: str, envs: range) -> np.ndarray | None: ...


def take_shared(tree: PyTree, seed: int) -> NamedArrays:
    return ((name, _shared_part(leaf, seed)) for name, leaf in by_path(tree).items())


def take_local(tree: PyTree, seed: int) -> NamedArrays:
    return ((name, _local_part(leaf, seed)) for name, leaf in by_path(tree).items())


def put_shared(tree: PyTree, saved: Sequence[Saved]) -> PyTree:
    def gather(name: str, leaf: jax.Array) -> np.ndarray:
        found = [each.shared(name) for each in saved]
        return np.stack(_completed(name, found, leaf, leaf.shape[1:], _shared_part))

    return _replace(tree, gather)


def put_local(tree: PyTree, saved: Sequence[Saved], envs: range) -> PyTree:
    def gather(name: str, leaf: jax.Array) -> np.ndarray:
        devices, _, _, *rest = leaf.shape
        found = [each.local(name, envs) for each in saved]
        parts = _completed(name, found, leaf, (len(envs), *rest), _local_part)
        return np.stack([part.reshape(devices, *leaf.shape[2:]) for part in parts], axis=1)

    return _replace(tree, gather)


def _shared_part(leaf: jax.Array, seed: int) -> np.ndarray:
    return np.array(np.asarray(leaf)[seed])


def _local_part(leaf: jax.Array, seed: int) -> np.ndarray:
    shards = sorted(leaf.addressable_shards, key=lambda shard: shard.index[0].start or 0)
    return np.concatenate([np.asarray(shard.data)[0, seed] for shard in shards])


def _completed(
    name: str,
    found: list[np.ndarray | None],
    leaf: jax.Array,
    shape: tuple[int, ...],
    part: Callable[[jax.Array, int], np.ndarray],
) -> list[np.ndarray]:
    for array in found:
        if array is not None and (array.shape, array.dtype) != (shape, leaf.dtype):
            raise JaxparError(
                f"the checkpoint's {name} is {array.dtype}{list(array.shape)}, but this run "
                f"needs {leaf.dtype}{list(shape)}. Has the task or the agent changed?"
            )
    return [part(leaf, seed) if array is None else array for seed, array in enumerate(found)]


def _replace(tree: PyTree, gather: Callable[[str, jax.Array], np.ndarray]) -> PyTree:
    def replace(name: str, leaf: jax.Array) -> jax.Array:
        array, sharding = gather(name, leaf), leaf.sharding
        leaf.delete()
        return jax.device_put(array, sharding, may_alias=False).block_until_ready()

    leaves = [replace(name, leaf) for name, leaf in by_path(tree).items()]
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)
