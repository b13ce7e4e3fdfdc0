"""Flags for settings and hosts. Their values are checked by the same code as a config file's."""

import argparse
import dataclasses
import re
import tomllib
import typing
from collections.abc import Collection, Mapping
from typing import Any

from jaxpar.config.toml_files import OPTIONS, nested, with_underscores
from jaxpar.engine.hosts import Hosts
from jaxpar.physics import PhysicsName

_WORDS = {"none": None, "true": True, "false": False}
HOST_FIELDS = [field.name for field in dataclasses.fields(Hosts)]


def add_settings(
    group: Any, fields: Mapping[str, dataclasses.Field], notes: Mapping[str, str]
) -> None:
    for key in sorted(fields, key=lambda key: key.rpartition(".")[0]):
        field, flag = fields[key], f"--{key.replace('_', '-')}"
        text = field.metadata["help"] + notes.get(key, "")
        kind: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
        if field.type is not bool:
            kind = {"type": str if field.type in (str, str | None) else parse_value, "metavar": "X"}
        if field.type == tuple[str, ...]:
            kind = {"action": "append", "metavar": "X"}
        group.add_argument(flag, dest=key, help=text, **kind)
        if "_" in key:
            group.add_argument(f"--{key}", dest=key, help=argparse.SUPPRESS, **kind)


def add_task(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", help="where the run's task is, such as file.py:Class")


def add_agent(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--agent", help="where the run's agent is, such as file.py:Class")


def add_open_ended(
    parser: argparse.ArgumentParser, arguments: list[str], table: str, known: Collection[str] = ()
) -> None:
    """Flags for the keys of a `table` that only the user's task or agent can know."""
    negatable = (re.match(r"--(no-)?([^=]+)", argument) for argument in arguments)
    for negated, name in dict.fromkeys(found.groups() for found in negatable if found):
        key = with_underscores(name)
        if key.startswith(table) and key not in known:
            flag, hidden = f"--{negated or ''}{name}", argparse.SUPPRESS
            parse = _parse_option if table == OPTIONS else parse_value
            kind: Any = {"nargs": "?", "const": True, "type": parse}
            kind = {"action": "store_false"} if negated else kind
            parser.add_argument(flag, dest=key, default=hidden, help=hidden, **kind)


def add_task_options(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.epilog = (
        "--task-options.NAME X gives a keyword of the task's class or of gymnasium.make, or an "
        "entry of a Playground env's config."
    )
    add_open_ended(parser, arguments, OPTIONS)


def parse_with_task_options(
    parser: argparse.ArgumentParser, arguments: list[str]
) -> dict[str, Any]:
    add_task_options(parser, arguments)
    given = vars(parser.parse_args(arguments))
    options = {k.removeprefix(OPTIONS): given.pop(k) for k in list(given) if k.startswith(OPTIONS)}
    return given | {"task_options": nested(options)}


def add_physics(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--physics", default="auto", help=" or ".join(typing.get_args(PhysicsName)))
    add("--no-randomize", dest="randomize", action="store_false", help="use the plain model")


def add_hosts(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "several hosts", argument_default=argparse.SUPPRESS
    ).add_argument
    add("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    add("--processes", type=int, metavar="N", help="how many processes train together")
    add("--process-id", type=int, metavar="K", help="which one this is, from 0")
    add(
        "--detect-cluster",
        action="store_true",
        help="take those three from Slurm, MPI or a TPU pod",
    )
    waiting = f"seconds to wait for a missing process [{Hosts.timeout}]"
    add("--host-timeout", dest="timeout", type=int, metavar="S", help=waiting)


def parse_count(text: str) -> Any:
    """A whole number, also when written 1e6. Anything else is left for the library to refuse."""
    value = parse_value(text)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def parse_sweep(key: str, text: str) -> list[Any]:
    """Values between commas, each of which may be a list in brackets: 1,2 or [64,64],[256]."""
    parse, items, depth = _parse_option if key.startswith(OPTIONS) else parse_value, [""], 0
    for character in text:
        depth += (character in "[({") - (character in "])}")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    values = [parse(item.strip()) for item in items if item.strip()]
    return values[0] if len(values) == 1 and isinstance(values[0], list) else values


def _parse_option(text: str) -> Any:
    """A run cannot store None as an option, and to a task `none` is often a word."""
    value = parse_value(text)
    return value if isinstance(value, bool | int | float | list | dict | str) else text


def parse_value(text: str) -> Any:
    """A number, a list such as 256,256 or [256, 256], none, another TOML value, or else text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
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
