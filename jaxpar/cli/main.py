"""Chooses the command, and turns a user's mistake into a message."""

import argparse
import gc
import importlib
import importlib.metadata
import os
import re
import sys
from collections.abc import Sequence

from jaxpar.core.errors import Interrupted, JaxparError, unknown

# Each is a module with `run(parser, arguments)`, imported late because JAX is slow to load.
COMMANDS = {
    "train": "train an agent from a preset or a config file",
    "resume": "continue a run from its newest checkpoint, or extend it",
    "eval": "score the policy of a run",
    "collect": "save episodes of a policy, or a run's replay, as a dataset",
    "play": "watch a run's policy live in a browser, and push the robot",
    "render": "make a video of a run's policy",
    "plot": "draw the learning curves of some runs",
    "compare": "tabulate the results of some runs, and the settings that differ",
    "export": "write a run's policy as ONNX, or as arrays for NumPy",
    "new": "write a working task or agent of your own to start from",
    "check": "find a task's mistakes before training does",
    "list": "show the presets, tasks and agents",
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="jaxpar",
        usage="jaxpar COMMAND [options]",
        description="Reinforcement learning as one compiled program.\n\ncommands:\n"
        + "\n".join(f"  {name:9}{summary}" for name, summary in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=importlib.metadata.version("jaxpar"))
    parser.add_argument("command", nargs="?", help=argparse.SUPPRESS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    args = parser.parse_args(argv)
    if args.command is None:
        parser.print_help(sys.stderr)
        return 2
    gc.set_threshold(100_000)  # Tracing makes millions of objects, and few of them are garbage.
    try:
        if args.command not in COMMANDS:
            raise unknown("command", args.command, COMMANDS)
        command_parser = argparse.ArgumentParser(
            f"jaxpar {args.command}", description=COMMANDS[args.command], allow_abbrev=False
        )
        arguments = _with_negatives_joined(args.arguments)
        importlib.import_module(f"jaxpar.cli.{args.command}").run(command_parser, arguments)
    except JaxparError as error:
        print(f"jaxpar: {error}", file=sys.stderr)
        return 1
    except Interrupted as stop:
        print(f"jaxpar: {stop}", file=sys.stderr, flush=True)
        if stop.saved_at is None:
            os._exit(128 + stop.signal)  # An orderly exit would wait for the work it gave up.
        return 128 + stop.signal
    except KeyboardInterrupt:
        print("jaxpar: interrupted", file=sys.stderr)
        return 130
    return 0


def _with_negatives_joined(arguments: list[str]) -> list[str]:
    """argparse takes a value such as -1e-3 or -1,1 for a flag, unless it follows an `=`."""
    joined: list[str] = []
    for argument in arguments:
        if joined and re.fullmatch(r"--[^=]+", joined[-1]) and re.match(r"-\.?\d", argument):
            argument = f"{joined.pop()}={argument}"
        joined.append(argument)
    return joined
