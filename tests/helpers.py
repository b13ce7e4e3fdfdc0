import jax
import numpy as np

import jaxpar
from jaxpar.engine.devices import spread
from jaxpar.runs.plan import make_plan
from tests.probes import SMALL


def small_config(task, **overrides):
    return jaxpar.load_config(jaxpar.load_config(jaxpar.Config(task=task), **SMALL), **overrides)


def started(task, **overrides):
    trainer = make_plan(small_config(task, **overrides)).trainer
    trainer.start()
    return trainer


def on_devices(function, count, shared, local):
    """`function(shared, local)` with `local` cut into `count` parts; each device's result."""
    parts = jax.tree.map(lambda x: np.reshape(x, (count, -1, *x.shape[1:])), local)
    return jax.device_get(spread(function, jax.devices()[:count], (None, 0), 0)(shared, parts))


def joined(local):
    """Local state along one env axis."""
    return jax.tree.map(lambda x: np.concatenate(np.asarray(x)), local)
