import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import jaxpar
from jaxpar import Backend, JaxparError, Randomize
from jaxpar.physics.variants import prepare_variants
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
