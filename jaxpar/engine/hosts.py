"""Several processes as one trainer, on `jax.distributed`. Only `join` touches the network."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NoReturn

import jax
import numpy as np
from jax._src import clusters, distributed
from jax.experimental import multihost_utils

from jaxpar.core.errors import JaxparError


@dataclass(frozen=True)
class Hosts:
    """Where this process stands among those that train together."""

    coordinator: str | None = None
    """HOST:PORT of process 0, which listens on that address and no other."""
    processes: int | None = None
    process_id: int | None = None
    detect_cluster: bool = False
    """Let JAX take whatever is not given from Slurm, Open MPI or a TPU pod."""
    timeout: int = 120
    """Seconds to wait for a process that has not joined, or has gone silent."""

    def join(self) -> None:
        """Meet the other processes. This must come before any other use of JAX."""
        address, count, own_id, device_ids = self._resolve()
        if jax.distributed.is_initialized():
            return
        # JAX's own answer to a peer that never comes is an abort that does not say so.
        late = f"not all {count} processes joined at {address} within {self.timeout} s"
        alarm = threading.Timer(self.timeout, _stop, [late])
        jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
        alarm.start()
        try:
            jax.distributed.initialize(
                *(address, count, own_id, device_ids),
                cluster_detection_method="deactivate",
                coordinator_bind_address=address,
                initialization_timeout=self.timeout + 30,
                heartbeat_timeout_seconds=self.timeout,
                shutdown_timeout_seconds=self.timeout,
            )
        except RuntimeError as error:
            raise JaxparError(f"cannot join the processes at {address}: {error}") from error
        finally:
            alarm.cancel()

    def _resolve(self) -> tuple[str, int, int, list[int] | None]:
        address, count, own_id, device_ids = self.coordinator, self.processes, self.process_id, None
        if self.detect_cluster:
            # `initialize` can detect too, but then the coordinator listens on every interface.
            detect = clusters.ClusterEnv.auto_detect_unset_distributed_params
            address, count, own_id, found = detect(address, count, own_id, None, None, self.timeout)
            device_ids = list(found) if found else None
        if address is None or count is None or own_id is None:
            raise JaxparError(
                "JAX found no cluster. " * self.detect_cluster
                + "Several processes need all of --coordinator, --processes and --process-id."
            )
        host, _, port = address.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 2**16):
            raise JaxparError(f"the coordinator must be HOST:PORT, not '{address}'")
        if not 0 <= own_id < count:
            raise JaxparError(f"the process id must be from 0 to {count - 1}, not {own_id}")
        if self.timeout < 1:
            raise JaxparError(f"the host timeout must be at least 1 s, not {self.timeout}")
        return address, count, own_id, device_ids


def process_count() -> int:
    """As `jax.process_count`, without starting JAX's devices."""
    return distributed.global_state.num_processes


def gather_text(text: str) -> list[str]:
    """Every process's `text`."""
    if process_count() == 1:
        return [text]
    encoded = text.encode()
    longest = multihost_utils.process_allgather(np.int32(len(encoded))).max()
    padded = np.frombuffer(encoded.ljust(longest + 1, b"\0"), np.uint8)
    return [bytes(row).rstrip(b"\0").decode() for row in multihost_utils.process_allgather(padded)]


def largest_of_all(*values: float) -> list[float]:
    """The largest of each value over the processes, so that they all decide alike."""
    if process_count() == 1:
        return list(values)
    return multihost_utils.process_allgather(np.array(values, np.float32)).max(axis=0).tolist()


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """An error that any process meets in this block is raised in all of them."""
    try:
        yield
    except JaxparError as error:
        gather_text(str(error))
        raise
    for process, message in enumerate(gather_text("")):
        if message:
            raise JaxparError(f"process {process} stopped: {message}")


@contextlib.contextmanager
def stopping_with_peers() -> Iterator[None]:
    """Stop when a collective loses a peer. If JAX's heartbeat notices first, JAX says so."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if process_count() > 1 and any(name in str(error).lower() for name in ("gloo", "nccl")):
            _stop(f"stopping because another task died or hung ({str(error).splitlines()[0]})")
        raise


def _stop(reason: str) -> NoReturn:
    print(f"jaxpar: {reason}.", file=sys.stderr, flush=True)
    os._exit(1)  # An orderly exit would wait for the process that is missing.
