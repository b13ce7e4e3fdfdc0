"""Finding devices, and the one call to `pmap`."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxpar.core.collectives import DEVICE_AXIS
from jaxpar.core.errors import JaxparError

# Small networks gain little from threads, and much from a device for each core.
AUTO_CPU_DEVICES = 2


def cpu_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def find_devices(platform: str = "auto", count: int | str = "auto") -> list[Any]:
    """`count` devices of `platform`. Call this before JAX's first operation to get CPU devices."""
    on_a_cpu = count if isinstance(count, int) else min(cpu_cores(), AUTO_CPU_DEVICES)
    if on_a_cpu > jax.config.jax_num_cpu_devices:
        with contextlib.suppress(RuntimeError):  # Too late; it matters only if they fall short.
            jax.config.update("jax_num_cpu_devices", on_a_cpu)
    try:
        devices = jax.devices(None if platform == "auto" else platform)
    except RuntimeError as error:
        extra = "tpu" if platform == "tpu" else "cuda"
        raise JaxparError(
            f"JAX finds no {platform.upper()}. Install jaxpar's '{extra}' extra, or set platform "
            f"to 'auto'. JAX says: {error}"
        ) from error
    on_cpu = devices[0].platform == "cpu"
    if not isinstance(count, int):
        return devices[:on_a_cpu] if on_cpu else devices
    if count <= len(devices):
        return devices[:count]
    if on_cpu:
        raise JaxparError(
            f"{count} CPU devices were asked for, but JAX has already started with {len(devices)}. "
            f"Call jax.config.update('jax_num_cpu_devices', {count}) before any other use of JAX."
        )
    raise JaxparError(f"{count} devices were asked for, but there are {describe(devices)}.")


def describe(devices: Sequence[Any]) -> str:
    return f"{len(devices)} x {devices[0].device_kind}"


def spread(
    function: Callable[..., Any],
    devices: Sequence[Any],
    in_axes: tuple[int | None, ...],
    out_axes: Any,
    donate: tuple[int, ...] = (),
) -> Any:
    """`function` on every device at once. Axis `None` is shared state and axis 0 is local."""
    return jax.pmap(
        function,
        DEVICE_AXIS,
        in_axes=in_axes,
        out_axes=out_axes,
        devices=devices,
        donate_argnums=donate,
    )


def deal(count: int, devices: Sequence[Any]) -> np.ndarray:
    """The ids from 0, as `[device, id]`: at least `count`, and as many for each device."""
    each = -(-count // len(devices))
    return np.arange(each * len(devices), dtype=np.int32).reshape(len(devices), each)
