import copy
import json

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import jaxpar
from jaxpar import Backend, JaxparError, Randomize
from jaxpar.cli.main import main
from jaxpar.physics.variants import VARIABLE, prepare_variants
from scripts.kill_and_resume import outcome
from tests.helpers import WARP, slow, small_config

SLED_XML = """
<mujoco>
  <option timestep="0.005" iterations="10" ls_iterations="10"/>
  <default><geom friction="{friction}"/></default>
  <worldbody>
    <geom type="plane" size="5 5 1"/>
    <body pos="0 0 0.0995">
      <joint name="x" type="slide" axis="1 0 0" damping="{damping}"/>
      <joint type="slide" axis="0 0 1"/>
      <geom size="0.1" mass="{mass}"/>
    </body>
  </worldbody>
  <actuator><position joint="x" kp="{gain}"/></actuator>
</mujoco>
"""
NOMINAL = {"mass": 1.0, "friction": 0.4, "damping": 2.0, "gain": 30.0}
ALL = Randomize(mass=0.5, friction=0.4, damping=0.3, gain=0.2, variants=8)


def sled(**values):
    return mujoco.MjModel.from_xml_string(SLED_XML.format(**NOMINAL | values))


def drawn(variants):
    return {
        "mass": variants["body_mass"][:, 1],
        "friction": variants["geom_friction"][:, 0, 0],
        "damping": variants["dof_damping"][:, 0],
        "gain": variants["actuator_gainprm"][:, 0, 0],
    }


@pytest.mark.parametrize("name", ["native", "mjx", WARP])
def test_each_world_moves_as_a_model_compiled_with_its_values(name):
    physics = Backend(name, randomize=ALL).load(sled(), 40)
    start = jax.vmap(physics.default_state)(jax.random.split(jax.random.key(0), 16))
    end = jax.jit(jax.vmap(physics.step))(start._replace(ctrl=jnp.ones((16, 1))))[0]
    assert np.ptp(end.qpos[:, 0]) > 0.05
    for qpos, variant in zip(end.qpos, start.variant, strict=True):
        model = sled(**{key: values[variant] for key, values in drawn(physics.variants).items()})
        data = mujoco.MjData(model)
        data.ctrl = 1
        mujoco.mj_step(model, data, 40)
        np.testing.assert_allclose(qpos, data.qpos, atol=1e-5)


def test_values_fill_their_ranges_and_a_constant_set_by_hand_keeps_its_proportion():
    model = sled()
    model.body_invweight0 *= 3
    variants = prepare_variants(model, Randomize(**{**vars(ALL), "variants": 512}))
    for key, values in drawn(variants).items():
        shares, spread = values / NOMINAL[key] - 1, getattr(ALL, key)
        assert (shares.min(), shares.max()) == pytest.approx((-spread, spread), abs=0.01)
    weights = variants["body_invweight0"][:, 1, 0] * variants["body_mass"][:, 1]
    np.testing.assert_allclose(weights, model.body_invweight0[1, 0])


def test_every_episode_of_every_env_draws_again():
    envs = jaxpar.make_vec("slider", 4, randomize={"gain": 0.5}, autoreset_mode="SameStep")
    envs.reset(seed=0)
    speeds = np.array([envs.step(np.ones((4, 1)))[0]["observation"][:, 1] for _ in range(30)])
    assert len(np.unique(speeds[::10])) >= 11


@pytest.mark.parametrize("physics", [slow("native"), slow("mjx"), WARP])
def test_a_randomised_run_resumes_exactly_on_two_devices(physics, tmp_path):
    config = small_config(
        "slider", physics=physics, devices=2, rollout_steps=7, randomize={"mass": 0.5}
    )
    whole = jaxpar.train(config, tmp_path / "whole", total_steps=336)
    halves = jaxpar.resume(
        jaxpar.train(config, tmp_path / "halves", total_steps=168), total_steps=336
    )
    assert outcome(halves) == outcome(whole)


@pytest.mark.parametrize("physics", ["native", slow("mjx")])
def test_fetch_keeps_its_fitted_model_when_randomised_a_little(physics):
    def path(**options):
        env = jaxpar.make("fetch-pick-and-place", physics, **options)
        return jaxpar.collect(env, jax.jit(lambda _: jnp.full(4, 0.1)), episodes=2).obs[
            "observation"
        ]

    slight = dict.fromkeys(NOMINAL, 1e-3) | {"variants": 4}
    assert 0 < np.abs(path(randomize=slight) - path())[..., :6].max() < 1e-3


def test_what_cannot_be_randomised_is_refused():
    with pytest.raises(JaxparError, match="pendulum cannot be randomised"):
        jaxpar.make("pendulum", randomize={"mass": 0.1})
    with pytest.raises(JaxparError, match=r"Did you mean 'randomize\.mass'"):
        jaxpar.make("slider", randomize={"mas": 0.1})


LEG_XML = """
<mujoco>
  <option timestep="0.005" iterations="20" integrator="implicitfast"/>
  <worldbody>
    <geom name="floor" type="plane" size="5 5 1" friction="0.7"/>
    <body name="trunk" pos="0 0 0.3">
      <freejoint name="root"/>
      <geom name="hull" size="0.1" mass="2"/>
      <body name="thigh" pos="0.1 0 0">
        <joint name="hip_joint" axis="0 1 0" damping="0.1" armature="0.01"/>
        <geom name="bone" size="0.03" pos="0.05 0 -0.1" mass="0.5" contype="0" conaffinity="0"/>
        <body name="shin" pos="0 0 -0.2">
          <joint name="knee_joint" axis="0 1 0" armature="0.02"/>
          <geom name="foot" size="0.05" pos="0.02 0 -0.052" mass="0.3" friction="0.5"/>
        </body>
      </body>
    </body>
  </worldbody>
  <contact><pair geom1="hull" geom2="floor"/></contact>
  <tendon>
    <fixed><joint joint="hip_joint" coef="1"/><joint joint="knee_joint" coef="1"/></fixed>
  </tendon>
  <actuator>
    <position name="hip" joint="hip_joint" kp="5" forcerange="-2 2"/>
    <position name="knee" joint="knee_joint" kp="3"/>
  </actuator>
</mujoco>
"""


def leg():
    return mujoco.MjModel.from_xml_string(LEG_XML)


def ruled(*rules):
    return prepare_variants(leg(), Randomize(rules=rules, variants=200))


def ends(values):
    return np.array([values.min(axis=0), values.max(axis=0)]).T


def test_a_rule_changes_what_it_names_over_its_own_range_and_nothing_else():
    variants = ruled(
        "mass[trunk] += -1..3",
        " com [thigh] += 0..0.1 ",
        "armature[*_joint] *= 1..2",
        "frictionloss[knee*] = .5",
        "friction[floor | foot] = 0.1..0.2",
    )
    expected = {
        "body_mass": [[0, 0], [1, 5], [0.5, 0.5], [0.3, 0.3]],
        "dof_armature": [[0, 0]] * 6 + [[0.01, 0.02], [0.02, 0.04]],
        "dof_frictionloss": [[0, 0]] * 7 + [[0.5, 0.5]],
    }
    for name, wanted in expected.items():
        np.testing.assert_allclose(ends(variants[name]), wanted, rtol=0.04)
    frictions = [[0.1, 0.2], [1, 1], [1, 1], [0.1, 0.2]]
    np.testing.assert_allclose(ends(variants["geom_friction"][..., 0]), frictions, rtol=0.04)
    np.testing.assert_allclose(
        variants["pair_friction"][:, 0, 0], variants["geom_friction"][:, 0, 0]
    )
    np.testing.assert_allclose(
        variants["body_inertia"][:, 1, 0], 0.004 * variants["body_mass"][:, 1]
    )
    moved = variants["body_ipos"] - leg().body_ipos
    np.testing.assert_allclose(ends(moved[:, 2]), [[0, 0.1]] * 3, atol=0.004)
    assert not moved[:, [0, 1, 3]].any()
    assert "dof_damping" not in variants


def test_a_share_gives_the_models_that_stored_runs_were_trained_on():
    masses = prepare_variants(sled(), Randomize(mass=0.2, variants=3))["body_mass"][:, 1]
    np.testing.assert_allclose(masses, [0.9079147, 1.0917986, 0.8134342], rtol=1e-6)


def test_a_rule_for_all_joints_leaves_a_floating_base_free():
    assert ruled("damping = 1")["dof_damping"][0].tolist() == [0] * 6 + [1, 1]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("mass 0.8 1.2", "cannot read the rule"),
        ("mass *= 0,8..1,2", "cannot read the rule"),
        ("mas *= 1..2", "Did you mean 'mass'"),
        ("mass *= 2..1", "from a low number to a high one"),
        ("mass *= 1..inf", "from a low number to a high one"),
        ("mass[trunc] += 1", "unknown body with a mass 'trunc'. Did you mean 'trunk'"),
        ("mass[trunk] += -3..0", "no mass"),
        ("damping += -1", "dof_damping negative"),
        ("frictionloss *= 1..2", "only zeros there"),
        ("gain *= -0.1..0.1", "cannot be negative"),
        ("gain = 3", "can only be scaled"),
        ("friction[foot] = 0.1..1", r"often ignore .* as in friction\[foot\|floor"),
    ],
)
def test_a_wrong_rule_is_refused(rule, message):
    with pytest.raises(JaxparError, match=message):
        ruled(rule)


@pytest.mark.parametrize("name", ["native", slow("mjx"), WARP])
def test_all_that_a_tasks_own_randomiser_may_change_moves_the_world_as_in_c(name):
    models, ordered = [], ("body_inertia", "geom_solimp")  # Their entries limit each other.

    def everything(model, random):
        for field in VARIABLE:
            array = getattr(model, field)
            array *= random.uniform(0.8, 1.0, () if field in ordered else array.shape)
        for quaternions in (model.body_quat, model.body_iquat, model.qpos0[None, 3:7]):
            quaternions /= np.linalg.norm(quaternions, axis=1, keepdims=True)
        model.body_ipos[1] += random.uniform(-0.02, 0.02, 3)
        model.qpos0[7:] = random.uniform(-0.1, 0.1, 2)
        model.dof_frictionloss[6:], model.jnt_stiffness[1:] = random.uniform(0, 0.3, (2, 2))
        for field in ("damping", "frictionloss", "stiffness"):
            getattr(model, f"tendon_{field}")[:] = random.uniform(0, 0.2)
        models.append(copy.copy(model))

    physics = Backend(name, randomize=Randomize(variants=4)).load(leg(), 50, (), everything)
    start = jax.vmap(physics.default_state)(jax.random.split(jax.random.key(0), 8))
    end = jax.jit(jax.vmap(physics.step))(start._replace(ctrl=jnp.ones((8, 2))))[0]
    masses = jax.vmap(lambda state: physics.drawn(state, "body_mass"))(start)
    for qpos, variant, mass in zip(end.qpos, start.variant, masses, strict=True):
        data = mujoco.MjData(model := models[variant])
        mujoco.mj_setConst(model, data)
        mujoco.mj_resetData(model, data)
        data.qpos, data.ctrl = leg().qpos0, 1
        mujoco.mj_step(model, data, 50)
        np.testing.assert_allclose(qpos, data.qpos, atol=1e-3)
        np.testing.assert_allclose(mass, model.body_mass, rtol=1e-6)


def test_a_randomiser_that_back_ends_would_ignore_is_refused_and_any_can_be_left_off():
    def lunar(model, random):
        model.opt.gravity[2] = -random.uniform(1, 2)

    with pytest.raises(JaxparError, match=r"changes opt\.gravity, but only these can vary"):
        Backend("native").load(leg(), 1, (), lunar)
    plain = Backend("native", randomize=Randomize(own=False)).load(leg(), 1, (), lunar)
    assert plain.drawn(plain.default_state(jax.random.key(0)), "body_mass")[1] == 2


@pytest.mark.slow
def test_eval_scores_each_rule_beside_the_plain_and_the_trained_model(tmp_path, capsys):
    run = jaxpar.train(small_config("slider", total_steps=6400, agent={"lr": 0.01}), tmp_path / "a")
    command = ["eval", str(run.path), "--randomize", "gain *= 0", "--randomize", "mass *= 1"]
    assert main([*command, "--json"]) == 0
    returns = {row: x["return"] for row, x in json.loads(capsys.readouterr().out).items()}
    assert returns["gain *= 0"] < returns["mass *= 1"] == returns["plain model"]
    assert main(command) == 0
    rows = [line.split("  ")[0] for line in capsys.readouterr().out.splitlines()]
    assert rows == ["model", "plain model", "gain *= 0", "mass *= 1", "as trained"]
