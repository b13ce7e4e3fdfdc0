"""C MuJoCo's integrators. MJX's leave out some of the derivatives that they are implicit in."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.typing import ArrayLike

from jaxpar.physics.mjx import linear
from jaxpar.physics.mjx.dynamics import Dynamics, driven_by
from jaxpar.physics.mjx.library import forward as mjx_forward
from jaxpar.physics.mjx.library import mjx, passive, scan

_RK4_STAGES = np.array([(1 / 2, 1 / 3), (1 / 2, 1 / 3), (1, 1 / 6)])  # reach and weight
_RK4_FIRST_WEIGHT = 1 / 6


def forward(dynamics: Dynamics, m: mjx.Model, d: mjx.Data) -> mjx.Data:
    m = dynamics.completed(m, d)
    return dynamics.measure(m, dynamics.accelerate(m, d))[0]


def step(dynamics: Dynamics, m: mjx.Model, d: mjx.Data) -> mjx.Data:
    m, timestep = dynamics.completed(m, d), dynamics.model.opt.timestep
    d, history = dynamics.measure(m, dynamics.accelerate(m, d))
    integrate = _INTEGRATORS[mujoco.mjtIntegrator(dynamics.model.opt.integrator)]
    time = (jnp.round(d.time / timestep) + 1) * timestep
    return integrate(dynamics, m, d).replace(time=time, history=history)


def _euler(dynamics: Dynamics, m: mjx.Model, d: mjx.Data) -> mjx.Data:
    """Implicit in the joints' damping alone."""
    model, qacc = dynamics.model, d.qacc
    damped = model.dof_damping.any() or model.actuator_damping.any()
    if damped and not (dynamics.disabled("eulerdamp") or dynamics.disabled("damper")):
        inertia = d._impl.M + jnp.diag(m.opt.timestep * m.dof_damping)
        qacc = dynamics.solve(inertia, d.qfrc_smooth + d.qfrc_constraint)
    return mjx_forward._advance(m, d, d.act_dot, qacc)


def _implicit_fast(dynamics: Dynamics, m: mjx.Model, d: mjx.Data) -> mjx.Data:
    inertia = d._impl.M + m.opt.timestep * _damping(dynamics, m, d)
    force = d.qfrc_smooth + d.qfrc_constraint
    qacc = dynamics.solve(inertia, force)
    if (dofs := _lone_free_dofs(dynamics.model)).size:
        blocks = dofs[:, :, None], dofs[:, None, :]
        rigid = (d._impl.M - jnp.diag(m.dof_armature))[blocks]
        turn = d.xmat[dynamics.model.dof_bodyid[dofs[:, 0]]]
        gyroscopic = jax.vmap(jax.jacfwd(_free_body_bias))(d.qvel[dofs], rigid, turn)
        unsymmetric = inertia[blocks] + m.opt.timestep * gyroscopic
        qacc = qacc.at[dofs].set(jax.vmap(linear.eliminate)(unsymmetric, force[dofs]))
    return mjx_forward._advance(m, d, d.act_dot, qacc)


def _damping(dynamics: Dynamics, m: mjx.Model, d: mjx.Data) -> jax.Array:
    """Minus the derivative of the passive and actuator forces, by the velocity."""
    model = dynamics.model
    damping = jnp.diag(m.dof_damping) * (not dynamics.disabled("damper"))

    def through(
        jacobian: jax.Array, velocity: str, force: Callable[[mjx.Data], jax.Array], kept: ArrayLike
    ) -> jax.Array:
        now = getattr(d._impl, velocity)
        _, slope = jax.jvp(
            lambda v: force(d.tree_replace({f"_impl.{velocity}": v})), (now,), (jnp.ones_like(now),)
        )
        return (jacobian.T * jnp.where(kept, -slope, 0.0)) @ jacobian

    def actuator_force(d: mjx.Data) -> jax.Array:
        unlimited = m.replace(tendon_actfrclimited=np.zeros_like(m.tendon_actfrclimited))
        return dynamics.actuate(unlimited, d).actuator_force

    tendons, actuators = _within_one_branch(model)
    if model.ntendon:
        damping += through(d._impl.ten_J, "ten_velocity", partial(passive.tendon_force, m), tendons)
    if model.nu:
        kept = actuators & ~_saturated(model, m, d)
        damping += through(d._impl.actuator_moment, "actuator_velocity", actuator_force, kept)
    return damping * dynamics.coupled


def _saturated(model: mujoco.MjModel, m: mjx.Model, d: mjx.Data) -> jax.Array:
    """The actuators whose joint or tendon has reached its limit on their total force."""

    def at_limit(force: jax.Array, limited: np.ndarray, bounds: jax.Array) -> jax.Array:
        slack = 1e-6 * jnp.abs(force)
        return limited & ((force <= bounds[:, 0] + slack) | (force >= bounds[:, 1] - slack))

    (of_dofs, of_tendons), joints = driven_by(model), model.dof_jntid
    dofs = at_limit(d.qfrc_actuator, model.jnt_actfrclimited[joints], m.jnt_actfrcrange[joints])
    tendon_force = of_tendons @ d.actuator_force
    tendons = at_limit(tendon_force, model.tendon_actfrclimited, m.tendon_actfrcrange)
    return (jnp.append(dofs, tendons)[:, None] & np.vstack([of_dofs, of_tendons])).any(axis=0)


def _within_one_branch(model: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray]:
    """The tendons and the actuators whose dofs lie on one path from the root.

    The others' forces are integrated explicitly.
    """
    related = np.zeros((model.nv, model.nv), bool)
    related[np.repeat(np.arange(model.nv), model.D_rownnz), model.D_colind] = True
    data = mujoco.MjData(model)
    mujoco.mj_integratePos(model, data.qpos, np.random.default_rng(0).normal(size=model.nv), 0.1)
    mujoco.mj_fwdPosition(model, data)  # in a pose where no moment is zero by chance

    def on_one_path(starts: np.ndarray, counts: np.ndarray, columns: np.ndarray) -> np.ndarray:
        rows = (columns[start:][:count] for start, count in zip(starts, counts, strict=True))
        return np.array([related[np.ix_(dofs, dofs)].all() for dofs in rows], bool)

    return (
        on_one_path(model.ten_J_rowadr, model.ten_J_rownnz, model.ten_J_colind),
        on_one_path(data.moment_rowadr, data.moment_rownnz, data.moment_colind),
    )


def _lone_free_dofs(model: mujoco.MjModel) -> np.ndarray:
    """The six dofs of each free body that has no joints below it."""
    firsts = model.jnt_dofadr[model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)]
    return firsts[model.tree_dofnum[model.dof_treeid[firsts]] == 6, None] + np.arange(6)


def _free_body_bias(velocity: jax.Array, inertia: jax.Array, turn: jax.Array) -> jax.Array:
    """The centripetal force and the gyroscopic torque, from the body's block of the mass matrix."""
    spin = velocity[3:]
    momentum, angular_momentum = jnp.split(inertia[:, 3:] @ spin, 2)
    return jnp.append(jnp.cross(turn @ spin, momentum), jnp.cross(spin, angular_momentum))


def _runge_kutta(dynamics: Dynamics, m: mjx.Model, first: mjx.Data) -> mjx.Data:
    """MJX's own would call its own dynamics for the later stages."""

    def by_joint(function: Callable[..., jax.Array], kinds: str, *arrays: jax.Array) -> jax.Array:
        timed = partial(function, dt=m.opt.timestep)
        return scan.flat(m, timed, f"j{kinds}", kinds[0], m.jnt_type, *arrays)

    def stage(carry: tuple, tableau: np.ndarray) -> tuple[tuple, None]:
        (_, rates, sums), (reach, weight) = carry, tableau
        qvel, qacc, act_dot = (reach * rate for rate in rates)
        d = first.replace(
            qpos=by_joint(mjx_forward._integrate_pos, "qv", first.qpos, qvel),
            qvel=first.qvel + m.opt.timestep * qacc,
            act=first.act + m.opt.timestep * act_dot,
        )
        d = dynamics.accelerate(m, d)
        rates = by_joint(mjx_forward._rk_correct_vel, "vv", d.qvel, qvel), d.qacc, d.act_dot
        return (d, rates, jax.tree.map(lambda a, b: a + weight * b, sums, rates)), None

    rates = first.qvel, first.qacc, first.act_dot
    start = first, rates, tuple(_RK4_FIRST_WEIGHT * rate for rate in rates)
    (last, _, (qvel, qacc, act_dot)), _ = jax.lax.scan(stage, start, _RK4_STAGES)
    # As in C MuJoCo, the derived fields are left as the last stage had them.
    rewound = last.replace(
        qpos=first.qpos, qvel=first.qvel, act=first.act, actuator_length=first.actuator_length
    )
    after = mjx_forward._advance(m, rewound, act_dot, qacc, qvel)
    return after.replace(qacc=qacc, actuator_length=last.actuator_length)


_INTEGRATORS = {
    mujoco.mjtIntegrator.mjINT_EULER: _euler,
    mujoco.mjtIntegrator.mjINT_IMPLICITFAST: _implicit_fast,
    mujoco.mjtIntegrator.mjINT_RK4: _runge_kutta,
}
