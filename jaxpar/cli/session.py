"""What `train` and `resume` share: hosts, progress on stderr, and the result on stdout."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax

from jaxpar.cli.flags import HOST_FIELDS
from jaxpar.cli.progress import Display
from jaxpar.cli.tables import seed_table
from jaxpar.engine.hosts import Hosts
from jaxpar.storage.folder import Run


def run_and_report(function: Callable[..., Run], options: dict[str, Any]) -> None:
    place = {name: options.pop(name) for name in HOST_FIELDS if name in options}
    with Display() as display, _stdout_to_stderr() if place else contextlib.nullcontext():
        finished = function(**options, hosts=Hosts(**place) if place else None, watcher=display)
    if jax.process_index() == 0:
        print(finished.path)
        if "." not in (members := finished.members):
            print(
                seed_table(
                    {name: member.metrics[-1] for name, member in members.items() if member.metrics}
                )
            )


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
