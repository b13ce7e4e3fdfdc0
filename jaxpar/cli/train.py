"""`jaxpar train`. Every setting is a flag, checked by the same code as a config file."""

import argparse
import contextlib
import dataclasses
import os
import tomllib
from collections.abc import Iterator
from typing import Any

import jax

from jaxpar.agents import AGENTS
from jaxpar.cli.progress import Display
from jaxpar.cli.tables import seed_table
from jaxpar.core.errors import JaxparError
from jaxpar.engine.hosts import Hosts
from jaxpar.runs.config import AGENT_NAME, SWEEP, setting_fields, unknown_setting
from jaxpar.runs.training import train

_HOST_FIELDS = [field.name for field in dataclasses.fields(Hosts)]


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.usage = "jaxpar train PRESET|FILE.toml [--out RUN] [--SETTING VALUE ...]"
    add = parser.add_argument
    add("source", metavar="PRESET|FILE.toml", help="see `jaxpar list`")
    add("--out", metavar="RUN", help="a new folder for the run; by default, one under runs/")
    add("--sizes", default="auto", help="auto, cpu or accelerator: which of the preset's sizes")
    add("--profile", action="store_true", help="end with a time split and a profiler trace")
    add(
        "--sweep",
        action="append",
        default=[],
        metavar="KEY=X,Y",
        help="try each value, such as agent.lr=1e-3,3e-4; repeat it for a grid",
    )
    keys = _add_settings(parser)
    _add_hosts(parser)

    args, strays = parser.parse_known_args(arguments)
    if flags := [stray.partition("=")[0] for stray in strays if stray.startswith("--")]:
        others = ["out", "sizes", "profile", "sweep", *_HOST_FIELDS]
        raise unknown_setting(flags[0][2:].replace("-", "_"), [*keys, *others])
    if strays:
        raise JaxparError(f"unexpected '{strays[0]}'. Settings are written like --seed 1.")
    options = vars(args)
    for sweep in options.pop("sweep"):
        key, equals, values = sweep.partition("=")
        if not equals:
            raise JaxparError(f"--sweep takes KEY=X,Y such as agent.lr=1e-3,3e-4, not '{sweep}'")
        options[SWEEP + key] = _parse(values)
    place = {name: options.pop(name) for name in _HOST_FIELDS if name in options}

    with Display() as display, _stdout_to_stderr() if place else contextlib.nullcontext():
        finished = train(**options, hosts=Hosts(**place) if place else None, watcher=display)
    if jax.process_index() == 0:
        print(finished.path)
        if "." not in (members := finished.members):
            print(seed_table({name: member.metrics[-1] for name, member in members.items()}))


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Gloo's C++ announces its connections on stdout, which is for results."""
    results = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(results, 1)
        os.close(results)


def _add_settings(parser: argparse.ArgumentParser) -> list[str]:
    group = parser.add_argument_group(
        "settings (a preset may change the defaults in brackets)",
        argument_default=argparse.SUPPRESS,
    )
    group.add_argument(f"--{AGENT_NAME}", metavar="X", help=f"{' or '.join(AGENTS)} [ddpg]")
    fields: dict[str, dataclasses.Field] = {}
    for entry in AGENTS.values():
        fields = setting_fields(entry.load()) | fields
    for key in sorted(fields, key=lambda key: key.rpartition(".")[0]):
        field, flag = fields[key], f"--{key.replace('_', '-')}"
        unset = field.default in (None, dataclasses.MISSING)
        text = field.metadata["help"] + ("" if unset else f" [{field.default}]")
        if field.type is bool:
            group.add_argument(flag, dest=key, action=argparse.BooleanOptionalAction, help=text)
            continue
        group.add_argument(flag, dest=key, type=_parse, metavar="X", help=text)
        if "_" in key:
            group.add_argument(f"--{key}", dest=key, type=_parse, help=argparse.SUPPRESS)
    return [AGENT_NAME, *fields]


def _add_hosts(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "several hosts", argument_default=argparse.SUPPRESS
    ).add_argument
    add("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    add("--processes", type=int, metavar="N", help="how many processes train together")
    add("--process-id", type=int, metavar="K", help="which one this is, from 0")
    add("--detect-cluster", action="store_true", help="take those three from Slurm or a TPU pod")
    waiting = f"seconds to wait for a missing process [{Hosts.timeout}]"
    add("--host-timeout", dest="timeout", type=int, metavar="S", help=waiting)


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
