"""The constraint solver that MJX models get, against C MuJoCo's."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from jaxpar import JaxparError
from jaxpar.physics import Backend
from jaxpar.physics.mjx import compaction, linear, newton, rewrite

# It has every kind of row: an equality, dry friction, limits, and contacts with 1, 3 and 4 axes.
PILE_XML = """
<mujoco>
  <option {}/>
  <default><geom size="0.1" condim="{}"/></default>
  <worldbody>
    <geom type="plane" size="1 1 1"/>
    <body pos="0 0 0.1"><freejoint/><geom condim="3"/></body>
    <body pos="0.2 0 0.1"><freejoint/><geom condim="4"/></body>
    <body pos="0 0.2 0.1">
      <joint name="a" type="slide" axis="0 1 0" frictionloss="300" range="-0.005 0.005"/>
      <joint name="b" type="slide" frictionloss="20"/>
      <geom/>
    </body>
  </worldbody>
  <equality><joint joint1="a" joint2="b"/></equality>
</mujoco>
"""


def test_accelerations_and_forces_are_c_mujocos():
    assert_matches_c_mujoco()


def test_they_are_in_the_forms_for_a_gpu_too():
    assert "cholesky" not in assert_matches_c_mujoco(platform="gpu")


@pytest.mark.slow
def test_they_are_with_a_sparse_mass_matrix_too():
    assert_matches_c_mujoco('jacobian="sparse"')


@pytest.mark.slow
def test_elliptic_cones_are_left_to_mjx():
    assert_matches_c_mujoco('cone="elliptic"', 3, ["qacc"], 5e-3)  # Its results are rougher.


def assert_matches_c_mujoco(
    options="", condim=1, fields=("qacc", "qfrc_constraint"), tolerance=1e-4, platform="cpu"
):
    """Gives the program, as text."""
    model = mujoco.MjModel.from_xml_string(PILE_XML.format(options, condim))
    rng = np.random.default_rng(0)
    physics, datas = Backend("mjx", platform=platform).load(model, 1, fields), []
    for _ in range(512):
        datas.append(data := mujoco.MjData(model))
        data.qpos += rng.normal(0, 0.01, model.nq)
        data.qvel, data.qacc_warmstart = rng.normal(size=(2, model.nv)) * [[0.3], [30]]
    states = physics.default_state(None)._replace(
        **{name: jnp.array([getattr(data, name) for data in datas]) for name in physics.parts}
    )
    lowered = jax.jit(jax.vmap(physics.forward)).lower(states)
    found = lowered.compile()(states)
    for data in datas:
        mujoco.mj_forward(model, data)
    assert max(data.solver_niter.max() for data in datas) > 3
    for name in fields:
        expected = np.stack([getattr(data, name) for data in datas])
        errors = np.linalg.norm(found[name] - expected, axis=1)
        assert (errors < tolerance * np.linalg.norm(expected, axis=1)).all(), name
    return lowered.as_text(debug_info=True)


def test_a_finger_that_is_servoed_onto_its_limit_stays_finite():
    model = mujoco.MjModel.from_xml_string("""
      <mujoco><worldbody><body>
        <joint name="x" type="slide" axis="1 0 0" range="0 0.04" damping="1"/>
        <geom size="0.01" mass="0.1"/>
      </body></worldbody><actuator><position joint="x" kp="100"/></actuator></mujoco>""")
    physics = Backend("mjx").load(model, 3000)
    step = jax.vmap(lambda qpos: physics.step(physics.default_state(None)._replace(qpos=qpos)))
    after, _, diverged = jax.jit(step)(np.linspace([0.005], [0.04], 8))
    assert not diverged.any()
    np.testing.assert_allclose(after.qpos, 0, atol=1e-6)


def two_stops(force):
    """The accelerations of two unit masses, each with a stop of its own behind it."""
    eye, target, stiffness = jnp.eye(2), jnp.array([1e-6, -1]), jnp.array([9999.0, 19.0])
    problem = newton.Problem(eye, force, eye, target, stiffness, jnp.zeros(0), jnp.array(2e-5), 0)
    return newton.minimise(10, problem, jnp.array([0, 0.297]))


def test_a_stiff_row_that_is_about_to_let_go_does_not_end_the_solve():
    np.testing.assert_allclose(two_stops(jnp.full(2, 0.3)), 0.3, rtol=1e-5)


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
def test_the_solution_has_derivatives(jacobian):
    found = jacobian(two_stops)(jnp.array([1.0, -50.0]))
    np.testing.assert_allclose(found, np.diag([1, 1 / 20]), rtol=1e-5)


def test_a_cone_that_mjx_lacks_is_named():
    model = mujoco.MjModel.from_xml_string(PILE_XML.format('cone="elliptic"', 1))
    with pytest.raises(JaxparError, match='condim="1" with elliptic cones'):
        Backend("mjx").load(model, 1)


@pytest.mark.parametrize("shape", [(), (3,), (100,), (5, 7)])
def test_each_world_leaves_the_queue_when_it_is_done_or_at_the_limit(shape):
    def count_up(given, count):
        return count + given["stride"], count + given["stride"] < given["end"]

    def run(end):
        return compaction.compacted_while_loop(
            count_up, {"end": end, "stride": jnp.array(2)}, jnp.array(0), 5, "cpu"
        )

    for _ in shape:
        run = jax.vmap(run)
    ends = 2 * np.random.default_rng(0).integers(1, 9, shape)
    np.testing.assert_array_equal(jax.jit(run)(ends), np.minimum(ends, 10))


@pytest.mark.parametrize("size", [1, 2, 15])
def test_elimination_solves_a_badly_scaled_system(size):
    rng = np.random.default_rng(size)
    rows = rng.normal(size=(2 * size, size)) * np.logspace(-2, 2, size)
    matrix, vector = rows.T @ rows, rng.normal(size=size)
    found = jax.jit(linear.eliminate)(matrix, vector)
    np.testing.assert_allclose(found, np.linalg.solve(matrix, vector), rtol=1e-3)


@pytest.mark.parametrize(
    "spec", ["i,i->", "ij,jk->ik", "ji,kj->ik", "bij,jbk->bik", "im,mk->ik", "ij,ij->", "in,n->i"]
)
def test_a_short_product_is_the_matrix_product(spec):
    sizes, rng = {"b": 2, "i": 3, "j": 4, "k": 2, "m": 6, "n": 9}, np.random.default_rng(0)
    a, b = (rng.normal(size=[sizes[x] for x in side]) for side in spec.split("->")[0].split(","))
    product = jax.jit(rewrite.for_platform(lambda a, b: jnp.einsum(spec, a, b), "gpu"))
    np.testing.assert_allclose(product(a, b), np.einsum(spec, a, b), atol=1e-5)
    assert ("dot_general" in product.lower(a, b).as_text()) == (spec in ("ij,ij->", "in,n->i"))


@pytest.mark.parametrize(
    ("axes", "rewritten"), [((0, 0, 0), True), ((0, None, 0), True), ((1, 0, 0), False)]
)
def test_a_cross_product_keeps_its_value_wherever_vmap_has_put_its_axes(axes, rewritten):
    a, b = np.random.default_rng(0).normal(size=(2, 3, 3))
    b = b if axes[1] == 0 else b[0]
    cross = jax.vmap(jnp.cross, axes[:2], axes[2])
    fusable = jax.jit(rewrite.for_platform(cross, "gpu"))
    np.testing.assert_allclose(fusable(a, b), cross(a, b), atol=1e-6)
    assert ("gather" in fusable.lower(a, b).as_text()) == rewritten
