"""`--profile`. It runs after training, when contacts and replay are as for most of a run."""

import contextlib
import json

import jax

from jaxpar.engine.profiling import time_stages
from jaxpar.storage import files
from jaxpar.training.records import Records


def write_profile(records: Records) -> None:
    plan, folder, writes = records.plan, records.run.path, jax.process_index() == 0
    split = time_stages(plan.runner)
    split |= {name: seconds / plan.eval_iterations for name, seconds in records.seconds.items()}
    with jax.profiler.trace(folder / "trace") if writes else contextlib.nullcontext():
        plan.runner.train(1)
    if writes:
        files.write_text(folder / "profile.json", json.dumps(split, indent=2))
    records.watcher.profiled(split)
