"""Finding devices, and the one call to `pmap`."""

import contextlib
import gc
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, TypeAlias

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxpar.core.collectives import DEVICE_AXIS
from jaxpar.core.errors import JaxparError
from jaxpar.core.types import PyTree
from jaxpar.engine.hosts import process_count
from jaxpar.engine.seeds import over_seeds

# Small networks gain little from threads, and much from a device for each core.
AUTO_CPU_DEVICES = 2
MAX_DEVICES = 256  # in one process
_EXTRAS = {"gpu": "'cuda' or 'cuda12'", "tpu": "'tpu'"}

Role: TypeAlias = Literal["shared", "local", "sharded", "constant"]
# Where an array of each role has its device axis and, inside a device, its seed axis.
_DEVICE_AXES = {"shared": None, "local": 0, "sharded": 0, "constant": None}
_SEED_AXES = {"shared": 0, "local": 0, "sharded": None, "constant": None}
_USERS: list[None] = []


def cpu_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def find_devices(platform: str = "auto", count: int | str = "auto") -> list[Any]:
    """`count` devices, as many from each process. CPU devices are made if JAX has not started."""
    # This comes first, since asking JAX how many processes there are starts its devices.
    most = count if isinstance(count, int) else min(cpu_cores(), AUTO_CPU_DEVICES)
    if most > jax.config.values["jax_num_cpu_devices"]:
        with contextlib.suppress(RuntimeError):  # Too late; it matters only if they fall short.
            jax.config.update("jax_num_cpu_devices", min(most, MAX_DEVICES))
    processes = process_count()
    if isinstance(count, int) and count % processes:
        raise JaxparError(
            f"devices is a total, and {count} does not divide by {processes} processes"
        )
    each = count // processes if isinstance(count, int) else most
    if each > MAX_DEVICES:
        raise JaxparError(f"a process can use at most {MAX_DEVICES} devices, not {each:,}")
    try:
        found = jax.devices(None if platform == "auto" else platform)
    except RuntimeError as error:
        if platform == "auto":
            raise JaxparError(f"JAX cannot start: {error}") from error
        raise JaxparError(
            f"JAX finds no {platform.upper()}. Install jaxpar's "
            f"{_EXTRAS.get(platform)} extra, or set platform to 'auto'. "
            f"JAX says: {error}"
        ) from error
    groups, on_cpu = by_process(found), found[0].platform == "cpu"
    available = min(len(group) for group in groups)
    if not isinstance(count, int):
        each = min(each, available) if on_cpu else available
    if each <= available:
        return [device for group in groups for device in group[:each]]
    if on_cpu:
        raise JaxparError(
            f"{each} CPU devices were asked for, but JAX has already started with {available}. "
            f"Call jax.config.update('jax_num_cpu_devices', {each}) before any other use of JAX."
        )
    raise JaxparError(f"devices is {count}, but there are {describe(found)}. Lower --devices.")


def by_process(devices: Sequence[Any]) -> list[list[Any]]:
    processes = sorted({device.process_index for device in devices})
    return [[device for device in devices if device.process_index == n] for n in processes]


def own(devices: Sequence[Any]) -> list[Any]:
    """Those of `devices` that belong to this process."""
    return [device for device in devices if device.process_index == jax.process_index()]


def describe(devices: Sequence[Any]) -> str:
    processes = len(by_process(devices))
    return f"{len(devices)} x {devices[0].device_kind}" + f" in {processes} processes" * (
        processes > 1
    )


def pmap_over_seeds(
    function: Callable[..., Any],
    devices: Sequence[Any],
    inputs: tuple[Role, ...],
    outputs: Role | tuple[Role, ...],
    donate: tuple[int, ...] = (),
) -> Any:
    """`function`, written for one seed on one device, run for all of both at once.

    Shared arrays are `[seed, ...]` and local ones `[device, seed, ...]`. Sharded ones are
    `[device, ...]`, the same for each seed, and constants are the same everywhere.
    """
    mapped = over_seeds(function, jax.tree.map(_SEED_AXES.get, inputs))
    return pmap(mapped, devices, inputs, outputs, donate)


def pmap(
    function: Callable[..., Any],
    devices: Sequence[Any],
    inputs: tuple[Role, ...],
    outputs: Role | tuple[Role, ...],
    donate: tuple[int, ...] = (),
) -> Any:
    """Local and sharded arrays start with the device axis."""
    return jax.pmap(
        function,
        DEVICE_AXIS,
        in_axes=jax.tree.map(_DEVICE_AXES.get, inputs),
        out_axes=jax.tree.map(_DEVICE_AXES.get, outputs),
        devices=devices,
        donate_argnums=donate,
    )


@contextlib.contextmanager
def releasing_programs() -> Iterator[None]:
    """JAX keeps each program of `pmap` for good, and frees it only with all its other caches."""
    _USERS.append(None)
    try:
        yield
    finally:
        _USERS.pop()
        release_programs()


def release_programs(held_by: int = 0) -> None:
    if len(_USERS) <= held_by:  # Another run that is under way would have to trace again.
        jax.clear_caches()
        gc.collect()


def copy_to(tree: PyTree, devices: Sequence[Any], role: Role) -> PyTree:
    """A copy of `tree`, laid out as `pmap_over_seeds` over `devices` takes it."""
    axes = () if _DEVICE_AXES[role] is None else (DEVICE_AXIS,)
    sharding = NamedSharding(Mesh(np.array(own(devices)), (DEVICE_AXIS,)), PartitionSpec(*axes))
    return jax.device_put(tree, sharding, may_alias=False)


def shard(count: int, devices: Sequence[Any]) -> np.ndarray:
    """This process's share of the ids below `count`, as `[device, id]`."""
    ids = np.arange(count, dtype=np.int32).reshape(len(devices), -1)
    return ids[[list(devices).index(device) for device in own(devices)]]
