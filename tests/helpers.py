import contextlib
import os
import subprocess
import time

import jax
import numpy as np
import onnxruntime
import pytest

import jaxpar
from jaxpar.agents.naming import agent_class, agent_name
from jaxpar.config import toml_files
from jaxpar.config.schema import to_text
from jaxpar.core.collectives import DEVICE_AXIS
from jaxpar.core.types import by_path
from jaxpar.engine.seeds import unstack
from jaxpar.envs.making import name_of
from jaxpar.training.plan import Plan
from tests.probes import SMALL
from tests.with_probes import PROGRAM

WARP = pytest.param("warp", marks=pytest.mark.warp)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def with_envpool(*values):
    return pytest.param(*values, marks=pytest.mark.peers)


def small_config(task, **overrides):
    name = agent_name(toml_files.flat_keys(overrides).get("agent.name", "ddpg"))
    config = jaxpar.Config(task=name_of(task), agent=agent_class(name)())
    return jaxpar.load_config(jaxpar.load_config(config, **SMALL), **overrides)


def started(task, **overrides):
    trainer = Plan(small_config(task, **overrides)).runner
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


def onnx_actions(file, obs):
    """For a batch of observations, from a graph with no memory."""
    session = onnxruntime.InferenceSession(file)
    named = {path or "observation": np.float32(part) for path, part in by_path(obs).items()}
    return session.run(["action"], {x.name: named[x.name] for x in session.get_inputs()})[0]


def first_observations(env, count=32):
    return jax.device_get(jax.vmap(env.reset)(jax.random.split(jax.random.key(0), count))[1])


def config_file(folder, config):
    (folder / "small.toml").write_text(to_text(config))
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
