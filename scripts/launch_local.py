"""Start `jaxpar train` or `jaxpar resume` as several processes, joined over loopback.

For example: python -m scripts.launch_local --processes 2 train fetch-push. Each process gets one
device unless --devices gives another total.
"""

import argparse
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence


def arguments_of_each(processes: int, command: str, options: Sequence[str]) -> list[list[str]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    common = [command, "--devices", str(processes), *options]
    common += ["--coordinator", coordinator, "--processes", str(processes)]
    return [[*common, "--process-id", str(index)] for index in range(processes)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--processes", type=int, default=2, metavar="N")
    parser.add_argument("command", choices=("train", "resume"))
    args, options = parser.parse_known_args()
    children = [
        subprocess.Popen(
            [sys.executable, "-m", "jaxpar", *arguments],
            env=os.environ | {"JAX_LOCAL_DEVICE_IDS": str(index)},
        )
        for index, arguments in enumerate(arguments_of_each(args.processes, args.command, options))
    ]
    for number in (signal.SIGINT, signal.SIGTERM):  # One process that hears stops them all.
        signal.signal(number, lambda number, _: children[0].send_signal(number))
    statuses = [child.wait() for child in children]
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
