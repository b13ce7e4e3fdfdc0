"""`jaxpar check`."""

import argparse
import sys

from jaxpar.checks.report import check
from jaxpar.cli.flags import parse_with_task_options
from jaxpar.config.loading import task_in
from jaxpar.core.errors import JaxparError


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("task", metavar="TASK|FILE.toml", help="such as file.py:Class, or a config that names one")
    add("--no-mjx", dest="mjx", action="store_false", help="read the model, but do not run MJX")
    args = argparse.Namespace(**parse_with_task_options(parser, arguments))
    task, options = args.task, args.task_options
    if task.endswith(".toml"):
        config = task_in(task, task_options=options)
        task, options = config.task, config.task_options
    print(f"Checking {task}..." + " MJX can take a minute." * args.mjx, file=sys.stderr)
    report = check(task, task_options=options, mjx=args.mjx)
    print(report, flush=True)
    if count := len(report.errors):
        raise JaxparError(f"the check found {count} error" + "s" * (count > 1))
