"""Randomised models. MJX cannot derive a model's constants, so they are made in advance."""

import copy
import operator
import re

import mujoco
import numpy as np
from mujoco.batch import MODEL_FIELDS

from jaxpar.core.errors import JaxparError
from jaxpar.physics.randomize import Randomize, Randomizer, Rule

# Back ends leave out the work for these where the model has zeros.
_SWITCHES = (
    *("dof_armature", "dof_damping", "dof_frictionloss", "jnt_stiffness"),
    *("tendon_damping", "tendon_frictionloss", "tendon_stiffness"),
)
_NEVER_NEGATIVE = (*_SWITCHES, "body_mass", "body_inertia", "geom_friction", "pair_friction")
# What every back end takes from a world's own model.
VARIABLE = (
    *_NEVER_NEGATIVE,
    *("qpos0", "body_pos", "body_quat", "body_ipos", "body_iquat", "geom_pos", "geom_size"),
    *("geom_solref", "geom_solimp", "actuator_gainprm", "actuator_biasprm", "actuator_gear"),
    "actuator_forcerange",
)


def prepare_variants(
    model: mujoco.MjModel, randomize: Randomize, own: Randomizer | None = None
) -> dict[str, np.ndarray]:
    """The model's arrays that vary, each with a leading variant axis. Every run gets the same."""
    rules = [(rule, rule.selected(model)) for rule in randomize.all_rules()]
    if not (rules or (own := own if randomize.own else None)):
        return {}
    for rule, chosen in rules[len(rules) - len(randomize.rules) :]:
        rule.check_bites(model, chosen)
    random, scratch, data = np.random.default_rng(0), copy.copy(model), mujoco.MjData(model)
    given, live = _arrays(model), _arrays(scratch)
    mujoco.mj_setConst(scratch, data)
    derived, rows = copy.deepcopy(live), []
    for _ in range(randomize.variants):
        for name, array in live.items():
            array[...] = given[name]
        if own and randomize.own:
            own(scratch, random)
            _check_variable(model, scratch)
        for rule, chosen in rules:
            rule.apply(scratch, chosen, random)
        _derive_constants(model, scratch, data)
        rows.append({name: live[name].copy() for name in _differing(live, derived)})

    variants = {}
    for name in sorted(set().union(*rows)):
        values = np.stack([row.get(name, derived[name]) for row in rows])
        if values.dtype == np.float64:
            # A task may have set a derived constant by hand. That is kept, in proportion.
            is_set = derived[name] != 0
            values *= np.divide(given[name], derived[name], out=np.ones(is_set.shape), where=is_set)
        variants[name] = values
    for rule, chosen in rules:
        if rule.quantity == "friction" and "geom_friction" in variants:
            _check_felt(model, rule, chosen, variants["geom_friction"][..., 0])
    return variants


def covering(model: mujoco.MjModel, variants: dict[str, np.ndarray]) -> mujoco.MjModel:
    """A model with each feature that some variant has, for back ends that compile one for all."""
    model = copy.copy(model) if variants else model
    for name in variants.keys() & set(_SWITCHES):
        setattr(model, name, variants[name].max(axis=0))
    return model


def _derive_constants(model: mujoco.MjModel, varied: mujoco.MjModel, data: mujoco.MjData) -> None:
    for name in _NEVER_NEGATIVE:
        if (getattr(varied, name) < np.minimum(getattr(model, name), 0)).any():
            raise JaxparError(f"randomisation has made the model's {name} negative. Narrow it.")
    try:
        mujoco.mj_setConst(varied, data)
    except mujoco.FatalError as error:
        raise JaxparError(
            f"MuJoCo refuses a randomised model: {_with_body_names(model, error)}"
        ) from error


def _with_body_names(model: mujoco.MjModel, error: Exception) -> str:
    return re.sub(r"body (\d+)", lambda n: f"{n[0]} ({model.body(int(n[1])).name})", str(error))


def _check_variable(model: mujoco.MjModel, varied: mujoco.MjModel) -> None:
    for name in set(MODEL_FIELDS) - {*VARIABLE, "bvh_aabb"}:
        read = operator.attrgetter(name)
        if not np.array_equal(read(model), read(varied), equal_nan=True):
            raise JaxparError(
                f"the task's randomiser changes {name}, but only these can vary: "
                + ", ".join(sorted(VARIABLE))
            )


def _check_felt(model: mujoco.MjModel, rule: Rule, chosen: np.ndarray, drawn: np.ndarray) -> None:
    """A contact takes the friction of the geom with the higher priority, or else the larger."""
    for geom in set(np.flatnonzero(chosen)) - {*model.pair_geom1, *model.pair_geom2}:
        meets = (model.geom_contype & model.geom_conaffinity[geom]) | (
            model.geom_conaffinity & model.geom_contype[geom]
        )
        welded = model.body_weldid[model.geom_bodyid]
        others = np.flatnonzero((meets != 0) & (welded != welded[geom]))
        lead = model.geom_priority[others] - model.geom_priority[geom]
        wins = (lead > 0) | ((lead == 0) & (drawn[:, others] > drawn[:, [geom]]).any(axis=0))
        if others.size and (wins & ~chosen[others]).all():
            name = model.geom(geom).name
            rivals = "|".join([*filter(None, (model.geom(n).name for n in others))][:4])
            raise rule.error(
                f"contacts would often ignore the friction of {name}, for that of the geoms which "
                f"it touches. Name those too, as in friction[{name}|{rivals or 'NAME'}], or give "
                "it a higher priority in the model."
            )


def _differing(arrays: dict[str, np.ndarray], others: dict[str, np.ndarray]) -> list[str]:
    return [name for name in arrays if not np.array_equal(arrays[name], others[name], True)]


def _arrays(model: mujoco.MjModel) -> dict[str, np.ndarray]:
    arrays = {name: getattr(model, name) for name in MODEL_FIELDS if "." not in name}
    # The bodies' bounding volumes come first. Those of meshes never vary, and may be millions.
    arrays["bvh_aabb"] = model.bvh_aabb[: model.body_bvhnum.sum()]
    return {name: array for name, array in arrays.items() if array.size}
