"""Start `jaxpar train` as several processes on this machine, joined over loopback.

Options other than --processes go to each process. With GPUs, each process gets one.
"""

import argparse
import os
import socket
import subprocess
import sys
from collections.abc import Sequence


def commands(processes: int, options: Sequence[str]) -> list[list[str]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-m", "jaxpar", "train", "--devices", str(processes), *options]
    command += ["--coordinator", coordinator, "--processes", str(processes)]
    return [[*command, "--process-id", str(index)] for index in range(processes)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--processes", type=int, default=2, metavar="N")
    args, options = parser.parse_known_args()
    children = [
        subprocess.Popen(command, env=os.environ | {"JAX_LOCAL_DEVICE_IDS": str(index)})
        for index, command in enumerate(commands(args.processes, options))
    ]
    statuses = [child.wait() for child in children]
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
