"""A Playground env's own domain randomisation, as a function of C MuJoCo's model."""

import importlib
import warnings
from typing import Any

import jax
import mujoco
import numpy as np

from jaxpar.core.errors import JaxparError
from jaxpar.envs.playground.options import RANDOMIZE
from jaxpar.physics.randomize import Randomizer


def randomizer_of(registry: Any, name: str, model: mujoco.MjModel) -> Randomizer:
    with warnings.catch_warnings(action="ignore"):  # It warns of the lack that is refused here.
        theirs = registry.get_domain_randomizer(name)
    if theirs is None:
        raise JaxparError(f"{name} has no randomiser for {RANDOMIZE}. Use randomize.rules.")
    mjx = importlib.import_module("jaxpar.physics.mjx.library").mjx
    nominal = mjx.put_model(model, jax.local_devices()[0], "jax")

    @jax.jit
    def drawn(seed: int) -> dict[str, jax.Array]:
        models, axes = theirs(nominal, jax.random.PRNGKey(seed)[None])
        varied = [field for field, axis in vars(axes).items() if isinstance(axis, int) and not axis]
        return {field: getattr(models, field)[0] for field in varied if field in leaves}

    leaves = {field for field, value in vars(nominal).items() if isinstance(value, jax.Array)}

    def randomize(model: mujoco.MjModel, random: np.random.Generator) -> None:
        for field, values in drawn(random.integers(2**31)).items():
            getattr(model, field)[...] = values

    return randomize
