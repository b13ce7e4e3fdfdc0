"""Domain randomisation. MJX cannot derive a model's constants, so variants are made in advance."""

import copy
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import MODEL_FIELDS

from jaxpar.core.settings import setting

_LINEAR_GAINS = [int(mujoco.mjtGain.mjGAIN_FIXED), int(mujoco.mjtGain.mjGAIN_AFFINE)]


def _spread(what: str) -> Any:
    return setting(0.0, f"{what} varies by up to this share", at_least=0, below=1)


@dataclass(frozen=True, kw_only=True)
class Randomize:
    mass: float = _spread("each body's mass and inertia")
    friction: float = _spread("the sliding friction of all contacts")
    damping: float = _spread("each joint's damping")
    gain: float = _spread("each actuator's strength")
    variants: int = setting(256, "models that resets draw from", at_least=2, at_most=4096)

    def __bool__(self) -> bool:
        return any((self.mass, self.friction, self.damping, self.gain))


def prepare_variants(model: mujoco.MjModel, randomize: Randomize) -> dict[str, np.ndarray]:
    """The model's arrays that vary, each with a leading variant axis. Every run gets the same."""
    if not randomize:
        return {}
    random, given = np.random.default_rng(0), _arrays(model)
    derived, rows = _arrays(_with_constants(copy.copy(model))), []
    for _ in range(randomize.variants):
        arrays = _arrays(_with_constants(_scaled(model, randomize, random)))
        rows.append(
            {k: v.copy() for k, v in arrays.items() if not np.array_equal(v, derived[k], True)}
        )
    variants = {}
    for name in sorted(set().union(*rows)):
        values = np.stack([row.get(name, derived[name]) for row in rows])
        # A task may have set a derived constant by hand. That is kept, in proportion.
        edit = np.divide(
            given[name], derived[name], out=np.ones(values.shape), where=derived[name] != 0
        )
        variants[name] = values * edit
    return variants


def _scaled(
    model: mujoco.MjModel, randomize: Randomize, random: np.random.Generator
) -> mujoco.MjModel:
    def factors(spread: float, count: int) -> np.ndarray:
        return random.uniform(1 - spread, 1 + spread, count)

    model = copy.copy(model)
    mass = factors(randomize.mass, model.nbody)
    model.body_mass *= mass
    model.body_inertia *= mass[:, None]
    # A contact takes the larger friction of its geoms, so separate draws would raise the mean.
    friction = factors(randomize.friction, 1)
    model.geom_friction[:, 0] *= friction
    model.pair_friction[:, :2] *= friction
    model.dof_damping *= factors(randomize.damping, model.njnt)[model.dof_jntid]
    # A servo's bias is scaled with its gain, so that it aims at the same position.
    linear = np.isin(model.actuator_gaintype, _LINEAR_GAINS)
    gain = factors(randomize.gain, linear.sum())[:, None]
    model.actuator_gainprm[linear, :3] *= gain
    model.actuator_biasprm[linear, :3] *= gain
    return model


def _with_constants(model: mujoco.MjModel) -> mujoco.MjModel:
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def _arrays(model: mujoco.MjModel) -> dict[str, np.ndarray]:
    arrays = {name: getattr(model, name) for name in MODEL_FIELDS if "." not in name}
    return {name: array for name, array in arrays.items() if array.dtype == np.float64}
