"""`jaxpar train`. Every setting is a flag, checked by the same code as a config file."""

import argparse
import dataclasses
import tomllib
from typing import Any

from jaxpar.agents import AGENTS
from jaxpar.cli.progress import Display
from jaxpar.core.errors import JaxparError
from jaxpar.runs.config import AGENT_NAME, setting_fields, unknown_setting
from jaxpar.runs.training import train


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.usage = "jaxpar train PRESET|FILE.toml [--out RUN] [--SETTING VALUE ...]"
    add = parser.add_argument
    add("source", metavar="PRESET|FILE.toml", help="see `jaxpar list`")
    add("--out", metavar="RUN", help="a new folder for the run; by default, one under runs/")
    add("--sizes", default="auto", help="auto, cpu or accelerator: which of the preset's sizes")
    group = parser.add_argument_group("settings (a preset may change the defaults in brackets)")
    helps = _setting_helps()
    for key, text in helps.items():
        flag = f"--{key.replace('_', '-')}"
        shared: dict[str, Any] = {"dest": key, "type": _parse, "default": argparse.SUPPRESS}
        group.add_argument(flag, metavar="X", help=text, **shared)
        if "_" in key:
            group.add_argument(f"--{key}", help=argparse.SUPPRESS, **shared)

    args, strays = parser.parse_known_args(arguments)
    if flags := [stray.partition("=")[0] for stray in strays if stray.startswith("--")]:
        raise unknown_setting(flags[0][2:].replace("-", "_"), [*helps, "out", "sizes"])
    if strays:
        raise JaxparError(f"unexpected '{strays[0]}'. Settings are written like --seed 1.")
    with Display() as display:
        finished = train(**vars(args), watcher=display)
    print(finished.path)


def _setting_helps() -> dict[str, str]:
    helps = {AGENT_NAME: f"{' or '.join(AGENTS)} [ddpg]"}
    for entry in AGENTS.values():
        for key, field in setting_fields(entry.load()).items():
            unset = field.default in (None, dataclasses.MISSING)
            helps.setdefault(key, field.metadata["help"] + ("" if unset else f" [{field.default}]"))
    return dict(sorted(helps.items(), key=lambda item: item[0].rpartition(".")[0]))


def _parse(text: str) -> Any:
    """A number, a list such as 256,256 or [256, 256], another TOML value, or else text."""
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    if "," in text and not text.startswith("["):
        text = f"[{text.strip('()')}]"
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
