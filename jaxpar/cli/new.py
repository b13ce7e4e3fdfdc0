"""`jaxpar new`."""

import argparse
import shlex
import shutil
import sys
from pathlib import Path

from jaxpar.core.errors import JaxparError

TEMPLATE, FILES = (
    Path(__file__).parents[1] / "templates/arm",
    ("task.py", "robot.xml", "config.toml"),
)


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("folder", metavar="DIR", help=f"where to write {', '.join(FILES)}")
    folder = Path(parser.parse_args(arguments).folder).expanduser()
    try:
        for name in FILES:
            if (folder / name).exists():
                raise JaxparError(f"{folder / name} already exists. Choose another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        for name in FILES:
            shutil.copyfile(TEMPLATE / name, folder / name)
    except OSError as error:
        raise JaxparError(f"cannot write to {folder}: {error.strerror}") from error
    config = shlex.quote(str(folder / "config.toml"))
    print(folder)
    print(f"Next:\n  jaxpar check {config}\n  jaxpar train {config}", file=sys.stderr)
