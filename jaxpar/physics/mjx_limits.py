"""What MJX lacks, ignores or is slow at in a model. Each sentence ends with a remedy."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import mujoco

from jaxpar.core.errors import JaxparError
from jaxpar.physics import mjx_solver
from jaxpar.physics.mjx_import import collision_driver, mjx

# Rules of thumb: MJX tests every pair, and its solver runs as many iterations as the worst world.
MANY_PAIRS, MANY_ITERATIONS = 100, 20
SHOWN = 4  # names in one message


def place(model: mujoco.MjModel, device: Any) -> tuple[mjx.Model, mjx.Data]:
    reasons = list(lacking(model))
    if not reasons:
        try:
            return mjx.put_model(model, device, "jax"), mjx.make_data(model, device, "jax")
        except NotImplementedError as error:
            reasons = [f"MJX says: {str(error).rstrip('.')}. Take that out of the model."]
    raise JaxparError(
        "MJX cannot run this model, though --physics native can.\n  " + "\n  ".join(reasons)
    )


def lacking(model: mujoco.MjModel) -> Iterator[str]:
    no_contact, no_margin = defaultdict(list), []
    for one, two, pair in collision_driver.geom_pairs(model):
        kinds = _kind(model, one), _kind(model, two)
        margin = model.pair_margin[pair] if pair >= 0 else model.geom_margin[[one, two]].sum()
        if not collision_driver.has_collision_fn(*model.geom_type[[one, two]]):
            no_contact["-".join(kinds)].append(f"{_name(model, one)} with {_name(model, two)}")
        elif margin and {"mesh", "hfield"} & set(kinds):
            no_margin += [geom for geom in (one, two) if pair >= 0 or model.geom_margin[geom]]
    for kinds_met, pairs in no_contact.items():
        yield (
            f"MJX has no {kinds_met} contact, which is needed for {_some(pairs)}. Use a capsule, "
            "sphere or box, or keep them apart with contype and conaffinity."
        )
    if no_margin:
        names = _some(_name(model, geom) for geom in no_margin)
        yield f'MJX has no margin against a mesh or height field. Set margin="0" on {names}.'
    if model.opt.solver not in set(mjx.SolverType):
        yield f'MJX has no {_word(mujoco.mjtSolver, model.opt.solver)} solver. Set solver="Newton".'
    if model.opt.integrator not in set(mjx.IntegratorType):
        word = _word(mujoco.mjtIntegrator, model.opt.integrator)
        yield f'MJX has no {word} integrator. Set integrator="implicitfast".'


def ignored(model: mujoco.MjModel) -> Iterator[str]:
    if model.opt.noslip_iterations:
        yield (
            'MJX ignores noslip_iterations. Set it to 0; cone="elliptic" with a higher impratio '
            "also stops slip."
        )
    for name in ("max_contact_points", "max_geom_pairs"):
        if mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, name) >= 0:
            yield f"MJX silently drops contacts beyond {name}. Remove it, or leave room to spare."


def slow(model: mujoco.MjModel) -> Iterator[str]:
    pairs = list(collision_driver.geom_pairs(model))
    if len(pairs) > MANY_PAIRS:
        yield (
            f"MJX tests all {len(pairs):,} pairs of geoms that could touch, at every substep. Set "
            'contype="0" conaffinity="0" on those that need not.'
        )
    if meshes := [g for *geoms, _ in pairs for g in geoms if _kind(model, g) == "mesh"]:
        names = _some(_name(model, geom) for geom in meshes)
        yield f"MJX is slow at mesh contacts: {names}. Let capsules or boxes collide for them."
    for option in () if mjx_solver.suits(model) else ("iterations", "ls_iterations"):
        if (count := getattr(model.opt, option)) > MANY_ITERATIONS:
            yield f"MJX may pay for all {count} {option} in every world. Try 4 to 10."
    if _word(mujoco.mjtIntegrator, model.opt.integrator) == "rk4":
        yield 'RK4 costs MJX four solves in each substep. Try integrator="implicitfast".'


def _word(enum: Any, value: int) -> str:
    return enum(value).name.partition("_")[2].lower()


def _kind(model: mujoco.MjModel, geom: int) -> str:
    return _word(mujoco.mjtGeom, model.geom_type[geom])


def _name(model: mujoco.MjModel, geom: int) -> str:
    body = model.body(model.geom_bodyid[geom])
    unnamed = f"a {_kind(model, geom)} of body '{body.name or body.id}'"
    return f"'{model.geom(geom).name}'" if model.geom(geom).name else unnamed


def _some(names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:SHOWN]) + f" and {len(names) - SHOWN} more" * (len(names) > SHOWN)
