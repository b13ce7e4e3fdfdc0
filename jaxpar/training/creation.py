"""Writing a new run's folder, so that it can be resumed from its first moment."""

import contextlib
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxpar.config.schema import Config
from jaxpar.core import user_code
from jaxpar.core.errors import JaxparError
from jaxpar.engine import machine
from jaxpar.engine.hosts import failing_together, gather_text
from jaxpar.storage import fingerprint
from jaxpar.storage.checkpoints import Checkpoint, Checkpoints
from jaxpar.storage.folder import Run, fresh_folder
from jaxpar.training.plan import Plan
from jaxpar.training.starts import Start


class Blueprint(NamedTuple):
    """All that the folder of one program's agents starts with."""

    config: Config
    checkpoints: dict[str, Checkpoint]
    fingerprints: dict[str, str]
    provenance: dict[str, Any]

    @classmethod
    def of(cls, plan: Plan, start: Start) -> "Blueprint":
        fingerprints = fingerprint.files_of(plan.env, type(plan.config.agent))
        return cls(plan.config, start.checkpoints, fingerprints, provenance(plan, plan.config.task))

    def write(self, run: Run) -> None:
        run.write_config(self.config)
        runs = [Run(run.path / name) for name in dict.fromkeys([*self.checkpoints, "."])]
        fingerprint.record(runs, self.fingerprints)
        for name, checkpoint in self.checkpoints.items():
            Checkpoints(Run(run.path / name)).commit(checkpoint.progress, checkpoint.arrays.items())
        for each in runs:
            each.write_manifest(self.provenance)


def create(
    out: str | Path | None, config: Config, parts: dict[str, Blueprint], held: contextlib.ExitStack
) -> Run:
    """A run of these parts, or of the one called `.`. It stays locked for as long as `held`."""
    with failing_together():
        out = out or (fresh_folder(config.task) if jax.process_index() == 0 else "")
    run = Run(Path(gather_text(str(Path(out)))[0]))
    with failing_together():
        if jax.process_index() == 0:
            held.enter_context(run.creating())
            for folder, blueprint in parts.items():
                blueprint.write(Run(run.path / folder))
            if "." not in parts:
                run.write_config(config)
                run.write_manifest(blueprint.provenance | {"parts": list(parts)})
    with failing_together():
        if not (run.path / "run.json").exists():
            raise JaxparError(f"all processes must share {run.path}, for its checkpoints")
    return run


def provenance(plan: Plan, task: str) -> dict[str, Any]:
    home = Path(user_code.origin(code)).parent if (code := user_code.code_of(task)) else Path()
    return machine.provenance(plan.runner.devices, home)
