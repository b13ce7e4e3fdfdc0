"""`jaxpar list`."""

import argparse

from jaxpar.agents import AGENTS
from jaxpar.config import toml_files
from jaxpar.envs import TASKS


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.parse_args(arguments)
    sections = {
        "presets": {name: toml_files.summary(p) for name, p in toml_files.presets().items()},
        "tasks": {
            name: task.summary + f" ({task.reference})" * bool(task.reference)
            for name, task in TASKS.items()
        },
        "agents": {name: entry.summary for name, entry in AGENTS.items()},
    }
    width = max(len(name) for rows in sections.values() for name in rows)
    for title, rows in sections.items():
        print(title)
        for name, summary in rows.items():
            print(f"  {name:{width}}  {summary}")
