import contextlib
import os
import subprocess
import time

import jax
import numpy as np
import pytest

import jaxpar
from jaxpar.agents import AGENTS
from jaxpar.config import toml_files
from jaxpar.config.schema import flatten
from jaxpar.core.collectives import DEVICE_AXIS
from jaxpar.engine.seeds import unstack
from jaxpar.training.trainer import make_plan
from tests.probes import SMALL
from tests.with_probes import PROGRAM

WARP = pytest.param("warp", marks=pytest.mark.warp)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def small_config(task, **overrides):
    name = toml_files.flat_keys(overrides).get("agent.name", "ddpg")
    config = jaxpar.Config(task=task, agent=AGENTS[name].load()())
    return jaxpar.load_config(jaxpar.load_config(config, **SMALL), **overrides)


def started(task, **overrides):
    trainer = make_plan(small_config(task, **overrides)).trainer
    trainer.start()
    return trainer


def on_devices(function, count, shared, local):
    """`function(shared, local)` with `local` cut into `count` parts; each device's result."""
    parts = jax.tree.map(lambda x: np.reshape(x, (count, -1, *x.shape[1:])), local)
    mapped = jax.pmap(function, DEVICE_AXIS, in_axes=(None, 0), devices=jax.devices()[:count])
    return jax.device_get(mapped(shared, parts))


def shared_of(trainer, seed=0):
    return unstack(trainer.shared)[seed]


def local_of(trainer, seed=0):
    """One seed's local state, along one env axis."""
    return jax.tree.map(lambda x: np.concatenate(np.asarray(x)[:, seed]), trainer.local)


def without_times(run):
    return [{k: v for k, v in line.items() if not k.endswith("_s")} for line in run.metrics]


def config_file(folder, config):
    (folder / "small.toml").write_text(toml_files.to_toml(flatten(config)))
    return str(folder / "small.toml")


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in paths}


@contextlib.contextmanager
def running(*arguments, env=None):
    """A `jaxpar` process that does not outlive the block."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*PROGRAM, *arguments], env=os.environ | (env or {}), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)
