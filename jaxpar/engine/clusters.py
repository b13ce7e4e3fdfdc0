"""Where Slurm or Open MPI says that this process stands.

JAX can read these too, but then its coordinator listens on every interface, and a task that has a
node to itself gets only one of the GPUs.
"""

import os
import re
from typing import NamedTuple

_FIRST_PORT, _PORTS = 61440, 4096
_ALREADY_DEALT = ("JAX_LOCAL_DEVICE_IDS", "SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND")


class Place(NamedTuple):
    coordinator: str | None
    processes: int
    process_id: int
    local_processes: int
    """How many share this node."""
    local_id: int

    @property
    def device_ids(self) -> list[int] | None:
        """This process's share of the node's GPUs. None is all that JAX lets it see."""
        if self.local_processes == 1 or any(map(os.environ.get, _ALREADY_DEALT)):
            return None
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        each = len(visible.split(",")) // self.local_processes if visible else 1
        # With fewer GPUs than processes, the scheduler has already dealt them out.
        return list(range(self.local_id * each, (self.local_id + 1) * each)) or None


def detect() -> Place | None:
    # Under Slurm, mpirun's processes have both sets of variables, and its own are the right ones.
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        return _open_mpi()
    return _slurm() if {"SLURM_STEP_NODELIST", "SLURM_PROCID"} <= os.environ.keys() else None


def _slurm() -> Place:
    env = os.environ
    # From node[01-04,07],other to node01, and from 2(x3),1 to 2, 2, 2, 1.
    first_node = re.sub(r"\[(\w+)[^]]*]", r"\1", env["SLURM_STEP_NODELIST"]).partition(",")[0]
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", env["SLURM_STEP_TASKS_PER_NODE"])
    tasks = [int(count) for count, nodes in groups for _ in range(int(nodes or 1))]
    return Place(
        _address(first_node, job=int(env["SLURM_JOB_ID"])),
        sum(tasks),
        int(env["SLURM_PROCID"]),
        tasks[int(env["SLURM_NODEID"])],
        int(env["SLURM_LOCALID"]),
    )


def _open_mpi() -> Place:
    # Such as 1531576320.0;tcp://10.0.0.1,10.1.0.1:34911, or the same with tcp6://[...].
    uri = os.environ.get("OMPI_MCA_orte_hnp_uri", "")  # noqa: SIM112
    launcher = re.match(r"(\d+).*?tcp6?://(?:\[([^],]+)|([^,:]+))", uri)
    host = launcher and (launcher[3] or f"[{launcher[2]}]")
    sizes = ("SIZE", "RANK", "LOCAL_SIZE", "LOCAL_RANK")
    return Place(
        _address(host, job=int(launcher[1]) // _PORTS) if launcher and host else None,
        *(int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in sizes),
    )


def _address(host: str, job: int) -> str:
    return f"{host}:{os.environ.get('JAX_COORDINATOR_PORT', _FIRST_PORT + job % _PORTS)}"
