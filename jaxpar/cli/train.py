"""`jaxpar train`. Every setting is a flag."""

import argparse
import collections
import dataclasses

from jaxpar.agents import AGENTS
from jaxpar.cli import flags
from jaxpar.cli.session import run_and_report
from jaxpar.config.schema import AGENT_NAME, SWEEP, setting_fields, unknown_setting
from jaxpar.config.toml_files import with_underscores
from jaxpar.core.errors import JaxparError
from jaxpar.training.runs import train


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.usage = "jaxpar train PRESET|FILE.toml [--out RUN] [--SETTING VALUE ...]"
    add = parser.add_argument
    add(
        "source",
        metavar="PRESET|FILE.toml",
        help="see `jaxpar list`; or a task such as file.py:Class",
    )
    add("--out", metavar="RUN", help="a new folder for the run; by default, one under runs/")
    add("--sizes", default="auto", help="auto, cpu or accelerator: which of the preset's sizes")
    add("--profile", action="store_true", help="end with a time split and a profiler trace")
    add(
        "--sweep",
        action="append",
        default=[],
        metavar="KEY=X,Y",
        help="try each value of any setting, such as agent.lr=1e-3,3e-4; repeat it for a grid",
    )
    keys = _add_settings(parser)
    flags.add_hosts(parser)
    flags.add_task_options(parser, arguments)
    flags.add_open_ended(parser, arguments, "agent.", keys)

    args, strays = parser.parse_known_args(arguments)
    if names := [stray.partition("=")[0] for stray in strays if stray.startswith("--")]:
        others = ["out", "sizes", "profile", "sweep", *flags.HOST_FIELDS]
        raise unknown_setting(names[0][2:].replace("-", "_"), [*keys, *others])
    if strays:
        raise JaxparError(f"unexpected '{strays[0]}'. Settings are written like --seed 1.")
    options = vars(args)
    for sweep in options.pop("sweep"):
        key, equals, values = sweep.partition("=")
        if not equals:
            raise JaxparError(f"--sweep takes KEY=X,Y such as agent.lr=1e-3,3e-4, not '{sweep}'")
        options[SWEEP + key] = flags.parse_sweep(with_underscores(key), values)
    run_and_report(train, options)


def _add_settings(parser: argparse.ArgumentParser) -> list[str]:
    group = parser.add_argument_group(
        "settings (a preset may change the defaults in brackets)",
        argument_default=argparse.SUPPRESS,
    )
    group.add_argument(
        f"--{AGENT_NAME}", metavar="X", help=f"{', '.join(AGENTS)} or file.py:Class [ddpg]"
    )
    by_agent = {name: setting_fields(entry.load()) for name, entry in AGENTS.items()}
    fields = {key: field for own in by_agent.values() for key, field in own.items()}
    notes = {key: _defaults(key, by_agent) for key in fields}
    flags.add_settings(group, fields, notes)
    return [AGENT_NAME, *fields]


def _defaults(key: str, by_agent: dict[str, dict[str, dataclasses.Field]]) -> str:
    """Such as `[64]` or, where agents differ, `[ddpg, td3: 0.96; ppo: 0.99]`."""
    agents = collections.defaultdict(list)
    for name, fields in by_agent.items():
        if key in fields and fields[key].default not in (None, dataclasses.MISSING):
            agents[fields[key].default].append(name)
    parts = [
        f"{', '.join(names)}: " * (len(names) < len(by_agent)) + str(default)
        for default, names in agents.items()
    ]
    return f" [{'; '.join(parts)}]" if parts else ""
