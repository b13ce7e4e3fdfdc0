"""Flags for settings and hosts. Their values are checked by the same code as a config file's."""

import argparse
import dataclasses
import tomllib
import typing
from collections.abc import Mapping
from typing import Any

from jaxpar.engine.hosts import Hosts
from jaxpar.physics import PhysicsName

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
        group.add_argument(flag, dest=key, help=text, **kind)
        if "_" in key:
            group.add_argument(f"--{key}", dest=key, help=argparse.SUPPRESS, **kind)


def add_task(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", help="where the run's task is, such as file.py:Class")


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


def parse_value(text: str) -> Any:
    """A number, a list such as 256,256 or [256, 256], none, another TOML value, or else text."""
    if text.lower() == "none":
        return None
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
