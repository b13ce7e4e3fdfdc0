"""`jaxpar new`."""

import argparse
import importlib
import shlex
import sys
from pathlib import Path

from jaxpar.core.errors import JaxparError, explained

TEMPLATES = Path(__file__).parents[1] / "templates"
NEXT_COMMANDS = {
    "arm": ("check", "train"),
    "legged": ("check", "train"),
    "agent": ("train",),
    "menagerie": ("train",),
}


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("folder", metavar="DIR", help="where to write the files")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument(
        "--template",
        choices=("arm", "legged", "agent"),
        help="arm, the default, and legged are tasks with their robots; agent is an algorithm",
    )
    kind.add_argument("--robot", metavar="NAME", help="a reach task for this Menagerie arm")
    args = parser.parse_args(arguments)
    template = args.template or "arm"
    if args.robot is not None:
        importlib.import_module("jaxpar.envs.menagerie").check_is_arm(args.robot)
        template = "menagerie"
    folder = Path(args.folder).expanduser()
    sources = sorted(path for path in (TEMPLATES / template).iterdir() if path.is_file())
    with explained(f"cannot write to {folder}"):
        for source in sources:
            if (folder / source.name).exists():
                raise JaxparError(f"{folder / source.name} already exists. Choose another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        for source in sources:
            text = source.read_text().replace('"ROBOT"', f'"{args.robot}"')
            (folder / source.name).write_text(text)
    config = shlex.quote(str(folder / "config.toml"))
    print(folder)
    commands = (f"\n  jaxpar {command} {config}" for command in NEXT_COMMANDS[template])
    print("Next:" + "".join(commands), file=sys.stderr)
