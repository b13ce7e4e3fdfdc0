"""What makes a model slow on MJX. Each sentence ends with a remedy."""

from collections.abc import Iterator

import mujoco

from jaxpar.physics.mjx import solver
from jaxpar.physics.mjx.library import collision_driver
from jaxpar.physics.mjx.naming import name_of, shape_of, some, word

# Rules of thumb: MJX tests every pair, and its solver runs as many iterations as the worst world.
MANY_PAIRS, MANY_ITERATIONS = 100, 20


def slowdowns(model: mujoco.MjModel) -> Iterator[str]:
    pairs = list(collision_driver.geom_pairs(model))
    if len(pairs) > MANY_PAIRS:
        yield (
            f"MJX tests all {len(pairs):,} pairs of geoms that could touch, at every substep. Set "
            'contype="0" conaffinity="0" on those that need not.'
        )
    for name in ("max_contact_points", "max_geom_pairs"):
        if mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, name) >= 0:
            yield f"{name} drops contacts, so only --physics stock-mjx obeys it. Remove it."
    if meshes := [g for *geoms, _ in pairs for g in geoms if shape_of(model, g) == "mesh"]:
        names = some(name_of(model, "geom", geom) for geom in meshes)
        yield f"MJX is slow at mesh contacts: {names}. Let capsules or boxes collide for them."
    for option in () if solver.suits(model) else ("iterations", "ls_iterations"):
        if (count := getattr(model.opt, option)) > MANY_ITERATIONS:
            yield f"MJX may pay for all {count} {option} in every world. Try 4 to 10."
    if word("mjtIntegrator", model.opt.integrator) == "rk4":
        yield 'RK4 costs MJX four solves in each substep. Try integrator="implicitfast".'
