"""`jaxpar resume`."""

import argparse
import dataclasses

from jaxpar.cli import flags
from jaxpar.cli.session import run_and_report
from jaxpar.config.schema import ADJUSTABLE, Config
from jaxpar.core.errors import JaxparError
from jaxpar.training.runs import resume


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.usage = "jaxpar resume RUN [--total-steps N] [--devices N] [options]"
    parser.add_argument("run", metavar="RUN", help="a run folder")
    flags.add_task(parser)
    flags.add_agent(parser)
    for kind in ("task", "agent"):
        changed = f"go on although the {kind} has changed"
        parser.add_argument(f"--accept-changed-{kind}", action="store_true", help=changed)
    group = parser.add_argument_group(
        "settings (each stays as the run has it unless given)", argument_default=argparse.SUPPRESS
    )
    fields = {field.name: field for field in dataclasses.fields(Config) if field.name in ADJUSTABLE}
    flags.add_settings(group, fields, notes={})
    flags.add_hosts(parser)
    args, strays = parser.parse_known_args(arguments)
    if strays:
        raise JaxparError(
            f"resume does not take '{strays[0]}'. `jaxpar resume --help` lists what it can "
            "change; to change more, start a new run with --init-from."
        )
    run_and_report(resume, vars(args))
