"""jaxpar's Newton solver in the place of MJX's, for the models whose problem it can state."""

import jax.numpy as jnp
import mujoco

from jaxpar.physics import newton
from jaxpar.physics.mjx_import import mjx

# With fewer, a solve seldom ends, and the result is that of MJX's own start and line search.
FEWEST_ITERATIONS = 4


def suits(model: mujoco.MjModel) -> bool:
    options = model.opt
    return bool(
        options.solver == int(mujoco.mjtSolver.mjSOL_NEWTON)
        and options.cone == int(mujoco.mjtCone.mjCONE_PYRAMIDAL)
        and options.iterations >= FEWEST_ITERATIONS
        and not options.disableflags & int(mujoco.mjtDisableBit.mjDSBL_WARMSTART)
        and not model.ncap  # Capstan friction couples its rows.
    )


def solve(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    rows, mass = data._impl, mjx.full_m(model, data)
    problem = newton.Problem(
        mass,
        data.qfrc_smooth,
        jacobian=rows.efc_J,
        target=rows.efc_aref,
        stiffness=rows.efc_D,
        friction=rows.efc_frictionloss[rows.ne :][: rows.nf],
        tolerance=model.opt.tolerance * jnp.trace(mass),
        equalities=int(rows.ne),
    )
    acceleration = newton.minimise(int(model.opt.iterations), problem, data.qacc_warmstart)
    return data.tree_replace(
        {
            "qacc": acceleration,
            "qfrc_constraint": mass @ acceleration - data.qfrc_smooth,
            "_impl.efc_force": problem.force(problem.pull(acceleration)),
        }
    )
