"""Several processes as one trainer, on `jax.distributed`. Only `join` touches the network."""

import contextlib
import os
import socket
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxpar.core.errors import JaxparError
from jaxpar.engine import clusters

_ALL_THREE = "Several processes need all of --coordinator, --processes and --process-id."


@dataclass(frozen=True)
class Hosts:
    """Where this process stands among those that train together."""

    coordinator: str | None = None
    """HOST:PORT of process 0, which listens on that address and no other."""
    processes: int | None = None
    process_id: int | None = None
    detect_cluster: bool = False
    """Take whatever is not given from Slurm, Open MPI or a TPU pod."""
    timeout: int = 120
    """Seconds to wait for a process that has not joined, or has gone silent."""

    def join(self) -> None:
        """Meet the other processes. This must come before any other use of JAX."""
        if self.timeout < 1:
            raise JaxparError(f"the host timeout must be at least 1 s, not {self.timeout}")
        place = self._place()
        if jax.distributed.is_initialized():
            return
        address, count = place["coordinator_address"] or "the coordinator", place["num_processes"]
        # JAX's own answer to a peer that never comes is an abort that does not say so.
        late = f"not all {count or 'the'} processes joined at {address} within {self.timeout} s"
        alarm = threading.Timer(self.timeout, _stop, [late])
        jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
        alarm.start()
        try:
            jax.distributed.initialize(
                **place,
                initialization_timeout=self.timeout + 30,
                heartbeat_timeout_seconds=self.timeout,
                shutdown_timeout_seconds=self.timeout,
            )
        except RuntimeError as error:
            raise JaxparError(f"cannot join the processes at {address}: {error}") from error
        except ValueError as error:
            raise JaxparError(f"JAX found no cluster. {_ALL_THREE} JAX says: {error}") from error
        finally:
            alarm.cancel()

    def _place(self) -> dict[str, Any]:
        """For `jax.distributed.initialize`: what is given, then JAX's variables, then the rest."""
        address = self.coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS")
        count, own_id, device_ids = self.processes, self.process_id, None
        if found := self.detect_cluster and clusters.detect():
            address, device_ids = address or found.coordinator, found.device_ids
            count = found.processes if count is None else count
            own_id = found.process_id if own_id is None else own_id
        left_to_jax = self.detect_cluster and not found  # as on a TPU pod
        if not left_to_jax and None in (address, count, own_id):
            raise JaxparError(_ALL_THREE)
        _check_place(address, count, own_id)
        listens_at = address or f"{socket.gethostname()}:{_pod_port()}"
        return {
            "coordinator_address": address,
            "num_processes": count,
            "process_id": own_id,
            "local_device_ids": device_ids,
            "cluster_detection_method": None if left_to_jax else "deactivate",
            "coordinator_bind_address": os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", listens_at),
        }


def _pod_port() -> str:
    return os.environ.setdefault("JAX_COORDINATOR_PORT", "8482")


def _check_place(address: str | None, count: int | None, own_id: int | None) -> None:
    host, _, port = (address or "").rpartition(":")
    if address and not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise JaxparError(f"the coordinator must be HOST:PORT, not '{address}'")
    if count is not None and own_id is not None and not 0 <= own_id < count:
        raise JaxparError(f"the process id must be from 0 to {count - 1}, not {own_id}")


def process_count() -> int:
    """As `jax.process_count`, but a lone process does not start JAX's devices to find out."""
    return jax.process_count() if jax.distributed.is_initialized() else 1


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
