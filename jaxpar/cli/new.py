"""`jaxpar new`."""

import argparse
import shlex
import shutil
import sys
from pathlib import Path

from jaxpar.core.errors import JaxparError, explained

TEMPLATES = Path(__file__).parents[1] / "templates"
NEXT_COMMANDS = {"arm": ("check", "train"), "agent": ("train",)}


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("folder", metavar="DIR", help="where to write the files")
    parser.add_argument(
        "--template",
        choices=NEXT_COMMANDS,
        default="arm",
        help="arm, the default, is a task with its robot; agent is a learning algorithm",
    )
    args = parser.parse_args(arguments)
    folder = Path(args.folder).expanduser()
    sources = sorted(path for path in (TEMPLATES / args.template).iterdir() if path.is_file())
    with explained(f"cannot write to {folder}"):
        for source in sources:
            if (folder / source.name).exists():
                raise JaxparError(f"{folder / source.name} already exists. Choose another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        for source in sources:
            shutil.copyfile(source, folder / source.name)
    config = shlex.quote(str(folder / "config.toml"))
    print(folder)
    commands = (f"\n  jaxpar {command} {config}" for command in NEXT_COMMANDS[args.template])
    print("Next:" + "".join(commands), file=sys.stderr)
