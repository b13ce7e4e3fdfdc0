"""Small models whose motion in C MuJoCo is known, and on which stock MJX is wrong."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import jaxpar
from jaxpar import Backend, JaxparError
from scripts.kill_and_resume import outcome
from tests.helpers import WARP, small_config
from tests.probes import Slider

each_physics = pytest.mark.parametrize("name", ["native", "mjx"])
SLED = """
<mujoco>
  <option timestep="0.005" gravity="0 0 0" integrator="{integrator}"/>
  <worldbody><body>
    <joint name="x" type="slide" axis="1 0 0" damping="{damping}"/><geom size="0.1" mass="1"/>
  </body></worldbody>
  <actuator>{actuator}</actuator><sensor>{sensor}</sensor>
</mujoco>
"""
LATE_SERVO = '<position joint="x" kp="100" delay="0.03" nsample="10"/>'


def sled(actuator, integrator="Euler", damping=0, sensor=""):
    return SLED.format(**locals())


def play(name, xml, substeps, steps=1, fields=(), **start):
    """The states and the fields after each step, with every control at 1."""
    physics = Backend(name).load(mujoco.MjModel.from_xml_string(xml), substeps, fields)

    def step(state, _):
        state, values, _ = physics.step(state._replace(ctrl=jnp.ones_like(state.ctrl)))
        return state, (state, values)

    episode = jax.jit(lambda state: jax.lax.scan(step, state, length=steps)[1])
    first, again = (episode(physics.default_state(None)._replace(**start)) for _ in range(2))
    jax.tree.map(np.testing.assert_array_equal, first, again)
    return first


@pytest.mark.parametrize("name", ["native", "mjx", WARP])
def test_a_delayed_servo_waits_in_every_episode(name):
    states, _ = play(name, sled(LATE_SERVO, damping=20), 4, 2)
    np.testing.assert_allclose(states.qpos[:, 0], [0, 0.007], atol=5e-4)


@each_physics
def test_a_delay_and_the_clock_stay_exact_through_a_long_episode(name):
    xml = sled('<motor joint="x"/>', sensor='<clock delay="0.015" nsample="4"/>')
    _, fields = play(name, xml, 7, 3000, ["time", "sensordata"])
    ticks = 7 * np.arange(1, 3001)
    np.testing.assert_allclose(fields["time"], 0.005 * ticks, rtol=1e-6)
    np.testing.assert_allclose(fields["sensordata"][:, 0], 0.005 * (ticks - 4), atol=1e-4)


def test_a_sensor_with_an_interval_keeps_its_beat_on_native():
    xml = sled('<motor joint="x"/>', sensor='<clock interval="0.02" nsample="2"/>')
    _, fields = play("native", xml, 3, 3000, ["sensordata"])
    sampled_at = (3 * np.arange(1, 3001) - 1) // 4 * 0.02
    np.testing.assert_allclose(fields["sensordata"][:, 0], sampled_at, atol=1e-4)


@pytest.mark.parametrize(("name", "speed"), [("native", 1), ("mjx", 1), ("stock-mjx", 0.5)])
def test_a_saturated_servo_pushes_with_its_limit(name, speed):
    servo = '<position joint="x" kp="2000" kv="200" forcerange="-5 5"/>'
    assert play(name, sled(servo, "implicitfast"), 40)[0].qvel == pytest.approx(speed, abs=1e-3)


@each_physics
def test_an_actuators_damping_slows_its_joint(name):
    states, _ = play(name, sled('<motor joint="x" damping="10"/>'), 40)
    assert states.qvel == pytest.approx(0.086, abs=5e-4)


@each_physics
def test_a_whirling_body_stays_on_its_anchor_until_that_is_switched_off(name):
    xml = """
      <mujoco><option gravity="0 0 0"/>
        <worldbody><body name="bob" pos="0.5 0 0"><freejoint/><geom size="0.05"/></body></worldbody>
        <equality><connect body1="bob" anchor="-0.5 0 0"/></equality></mujoco>"""
    whirl = {"qvel": jnp.array([0.0, 3, 0, 0, 0, 6])}
    _, fields = play(name, xml, 500, fields=["xpos", "xmat"], **whirl)
    anchor = fields["xpos"][0, 1] - 0.5 * fields["xmat"][0, 1, ::3]
    assert np.linalg.norm(anchor) == pytest.approx(4e-5, abs=1e-5)
    if name == "native":
        states, _ = play(name, xml, 500, eq_active=jnp.array([False]), **whirl)
        assert states.qpos[0, 1] == pytest.approx(3)
        assert abs(play(name, xml, 500, eq_active=None, **whirl)[0].qpos[0, 1]) < 0.51


@each_physics
def test_a_contact_sensor_bears_the_weight(name):
    xml = """
      <mujoco><worldbody><geom name="ground" type="plane" size="1 1 1"/>
        <body pos="0 0 0.3"><joint type="slide"/><geom size="0.05" mass="2"/>
          <geom name="foot" pos="0 0 -0.2" size="0.1" mass="1"/></body></worldbody>
        <sensor><contact geom1="foot" geom2="ground" data="found force"/></sensor></mujoco>"""
    _, fields = play(name, xml, 500, fields=["sensordata"])
    np.testing.assert_allclose(fields["sensordata"], [[1, 29.43, 0, 0]], atol=5e-3)


@each_physics
def test_rangefinders_see_a_height_field_a_cylinder_and_a_box(name):
    xml = """
      <mujoco><default><geom contype="0" conaffinity="0"/></default>
        <asset><hfield name="ramp" nrow="2" ncol="2" size="2 2 0.2 0.1" elevation="0 1 0 1"/>
        </asset>
        <worldbody><geom type="hfield" hfield="ramp"/>
          <geom type="cylinder" size="0.1 0.5" pos="0 1 1"/>
          <geom type="box" size="0.1 0.1 0.5" pos="0 -1 1"/>
          <body pos="0 0 1"><joint type="slide"/><geom size="0.02"/><site name="a" zaxis="0 0 -1"/>
            <site name="b" zaxis="0 1 0"/><site name="c" zaxis="0 -1 0"/></body></worldbody>
        <sensor><rangefinder site="a"/><rangefinder site="b"/><rangefinder site="c"/></sensor>
      </mujoco>"""
    np.testing.assert_allclose(play(name, xml, 1, 1, ["sensordata"])[1]["sensordata"], 0.9, 1e-5)


@each_physics
def test_fields_that_no_sensor_asks_for_are_computed(name):
    xml = """
      <mujoco><worldbody><geom type="plane" size="1 1 1"/>
        <body pos="0 0 0.0995"><joint name="x" type="slide" axis="1 0 0"/><joint type="slide"/>
          <geom size="0.1" mass="1" friction="0.01" priority="1"/></body></worldbody>
        <actuator><motor joint="x" gear="5"/></actuator></mujoco>"""
    _, fields = play(name, xml, 4, 30, ["cfrc_ext", "subtree_linvel", "cacc"])
    found = [
        fields[k][-1, 1, at] for k, at in [("cfrc_ext", 5), ("subtree_linvel", 0), ("cacc", 3)]
    ]
    assert found == pytest.approx([10.85, 1.17, 4.89], abs=0.01)


@pytest.mark.parametrize(
    ("name", "field", "message"),
    [
        ("native", "qfrc_inverse", "no back end computes qfrc_inverse"),
        ("mjx", "energy", "MJX does not compute energy"),
        ("stock-mjx", "cacc", "Add a sensor of type accelerometer"),
    ],
)
def test_a_field_that_would_not_be_computed_is_refused(name, field, message):
    with pytest.raises(JaxparError, match=message):
        play(name, sled(""), 1, fields=[field])


def test_native_computes_the_energy_and_counts_contacts():
    _, fields = play("native", sled(""), 1, fields=["energy", "ncon"], qvel=jnp.array([2.0]))
    assert (fields["energy"].tolist(), fields["ncon"].tolist()) == ([[0, 2]], [0])


def test_a_model_without_a_clock_or_a_history_carries_none():
    state = jaxpar.make("slider").physics.default_state(None)
    assert (state.time, state.history, state.eq_active) == (None, None, None)


class Late(Slider):
    def __init__(self, backend):
        self.physics = backend.load(mujoco.MjModel.from_xml_string(sled(LATE_SERVO)), 4, ["xpos"])


@pytest.mark.slow
@pytest.mark.parametrize("physics", ["native", "mjx"])
def test_a_history_is_checkpointed(physics, tmp_path):
    config = small_config("tests.test_known_motions:Late", physics=physics, rollout_steps=3)
    whole = jaxpar.train(config, tmp_path / "whole", total_steps=240, devices=2, eval_every=120)
    halves = jaxpar.train(config, tmp_path / "halves", total_steps=120, devices=2, eval_every=120)
    assert outcome(jaxpar.resume(halves, total_steps=240)) == outcome(whole)
