"""jaxpar's Newton solver in the place of MJX's, for the models whose problem it can state."""

import jax.numpy as jnp
import mujoco

from jaxpar.physics.mjx import newton
from jaxpar.physics.mjx.library import mjx

# With fewer, a solve seldom ends, and the result is that of MJX's own start and line search.
FEWEST_ITERATIONS = 4
# Float32 seldom meets a finer one, and a world that does not keeps on iterating.
FINEST_TOLERANCE = 1e-5


def suits(model: mujoco.MjModel) -> bool:
    options = model.opt
    return bool(
        options.solver == int(mujoco.mjtSolver.mjSOL_NEWTON)
        and options.cone == int(mujoco.mjtCone.mjCONE_PYRAMIDAL)
        and options.iterations >= FEWEST_ITERATIONS
        and not options.disableflags & int(mujoco.mjtDisableBit.mjDSBL_WARMSTART)
        and not model.ncap  # Capstan friction couples its rows.
    )


def solve(model: mujoco.MjModel, m: mjx.Model, d: mjx.Data, platform: str) -> mjx.Data:
    if not suits(model):
        return mjx.solve(m, mjx.factor_m(m, d))
    rows, mass = d._impl, d._impl.M
    problem = newton.Problem(
        mass,
        d.qfrc_smooth,
        jacobian=rows.efc_J,
        target=rows.efc_aref,
        stiffness=rows.efc_D,
        friction=rows.efc_frictionloss[rows.ne :][: rows.nf],
        tolerance=m.opt.tolerance * jnp.trace(mass),
        equalities=int(rows.ne),
        platform=platform,
    )
    acceleration = newton.minimise(model.opt.iterations, problem, d.qacc_warmstart)
    return d.tree_replace(
        {
            "qacc": acceleration,
            "qfrc_constraint": mass @ acceleration - d.qfrc_smooth,
            "_impl.efc_force": problem.forces_at_minimum(acceleration),
        }
    )
