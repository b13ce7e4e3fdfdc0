import functools
import re
import sys
import warnings

import chex
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from jax.extend.core.primitives import dot_general_p

from jaxpar import JaxparError, train
from jaxpar.physics import Backend
from jaxpar.physics.mjx.library import mjx
from jaxpar.physics.state import REQUIRED
from tests.helpers import WARP, small_config
from tests.probes import SLIDER_XML

ARM_XML = """
<mujoco>
  <option timestep="0.005"/>
  <default><geom size="0.05" contype="0" conaffinity="0"/><joint damping="0.2"/></default>
  <worldbody>
    <body name="handle" mocap="true" pos="0.4 0 0.3"/>
    <body name="upper">
      <joint name="shoulder" axis="0 1 0"/><geom pos="0.2 0 0"/>
      <body name="lower" pos="0.4 0 0">
        <joint axis="0 1 0"/><geom pos="0 0 0.15"/><site name="tip" pos="0 0 0.3"/>
      </body>
    </body>
  </worldbody>
  <equality><weld body1="lower" body2="handle" torquescale="0"/></equality>
  <actuator><general joint="shoulder" dyntype="filter" dynprm="0.1"/></actuator>
</mujoco>
"""
FIELDS, KEY = ("site_xpos", "xmat"), np.zeros(2, np.uint32)
each_physics = pytest.mark.parametrize("name", ["native", "mjx", WARP])


@functools.cache
def arm(name):
    return Backend(name).load(mujoco.MjModel.from_xml_string(ARM_XML), 3, FIELDS)


def stirred(physics, seed):
    """A state with every input in use, and the same as an MjData."""
    data, rng = mujoco.MjData(physics.model), np.random.default_rng(seed)
    for name in ("qpos", "act", "ctrl", "qfrc_applied", "xfrc_applied", "mocap_pos"):
        getattr(data, name)[:] += rng.normal(0, 0.05, getattr(data, name).shape)
    data.qvel = rng.normal(0, 5, 2)
    state = physics.default_state(KEY)
    return state._replace(**{name: jnp.array(getattr(data, name)) for name in REQUIRED}), data


@each_physics
def test_a_step_matches_c_mujoco_under_nested_vmap(name):
    physics = arm(name)
    states, datas = zip(*(stirred(physics, seed) for seed in range(6)), strict=True)
    batch = jax.tree.map(lambda *x: jnp.stack(x).reshape(2, 3, *x[0].shape), *states)
    after, fields, diverged = jax.jit(jax.vmap(jax.vmap(physics.step)))(batch)
    for data in datas:
        mujoco.mj_step(physics.model, data, nstep=3)
    for field, value in {
        "qpos": after.qpos,
        "qvel": after.qvel,
        "act": after.act,
        **fields,
    }.items():
        expected = np.stack([getattr(data, field) for data in datas])
        np.testing.assert_allclose(np.concatenate(value), expected, atol=2e-4, err_msg=field)
    assert not diverged.any()


@each_physics
def test_forward_matches_c_mujoco(name):
    state, data = stirred(arm(name), 0)
    mujoco.mj_forward(arm(name).model, data)
    expected = {field: np.float32(getattr(data, field)) for field in FIELDS}
    chex.assert_trees_all_close(jax.jit(arm(name).forward)(state), expected, atol=1e-6)


@each_physics
def test_divergence_is_flagged_in_its_own_world_and_only_once(name, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    physics = Backend(name).load(mujoco.MjModel.from_xml_string(SLIDER_XML), 2)
    step = jax.jit(jax.vmap(lambda v: physics.step(physics.default_state(KEY)._replace(qvel=v))[2]))
    assert step(jnp.array([[0], [jnp.nan], [1e12], [1]])).tolist() == [False, True, True, False]
    assert not step(jnp.zeros((4, 1))).any()
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr().out == ""


def test_native_reaches_the_host_from_an_accelerator(monkeypatch):
    state, _ = stirred(arm("native"), 0)
    batch = jax.tree.map(lambda x: jnp.stack([x, x]), state)
    on_cpu = jax.jit(jax.vmap(arm("native").step))(batch)
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda x, cpu, default: default(x))
    chex.assert_trees_all_equal(jax.jit(jax.vmap(lambda s: arm("native").step(s)))(batch), on_cpu)


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
def test_mjx_multiplies_in_full_precision_even_in_box_collisions(platform):
    model = mujoco.MjModel.from_xml_string("""
      <mujoco><worldbody>
        <geom type="box" size="1 1 1"/>
        <body pos="0 0 1"><freejoint/><geom type="box" size="0.1 0.1 0.1"/></body>
      </worldbody></mujoco>""")
    physics = Backend("mjx", platform=platform).load(model, 1)
    states = jax.vmap(physics.default_state)(np.stack([KEY] * 2))
    lowered = jax.jit(jax.vmap(physics.step)).lower(states).as_text()
    products = re.findall(r"dot_general.*", lowered)
    assert len(products) > (20 if platform == "tpu" else 0)
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)


def test_tracing_a_step_changes_nothing_that_another_thread_could_see(monkeypatch):
    def everything():
        modules = [jnp, *(m for name, m in sys.modules.items() if name.startswith("mujoco.mjx."))]
        return [dict(vars(each)) for each in (*modules, dot_general_p)], list(warnings.filters)

    def unchanged(before, now):
        pairs = zip(before[0], now[0], strict=True)
        same = all(new[key] is old[key] for old, new in pairs for key in old)
        return same and before[1] == now[1] and "bind" not in now[0][-1]

    physics = Backend("mjx", platform="gpu").load(mujoco.MjModel.from_xml_string(ARM_XML), 1)
    stage, seen = mjx.fwd_velocity, []
    monkeypatch.setattr(mjx, "fwd_velocity", lambda *x: seen.append(everything()) or stage(*x))
    before = everything()
    jax.eval_shape(physics.step, physics.default_state(KEY))
    assert [unchanged(before, during) for during in seen] == [True]


def test_a_body_that_starts_asleep_is_refused():
    model = mujoco.MjModel.from_xml_string("""
      <mujoco><option><flag sleep="enable"/></option>
        <worldbody><body sleep="init"><freejoint/><geom size="1"/></body></worldbody></mujoco>""")
    with pytest.raises(JaxparError, match='Remove sleep="init"'):
        Backend("native").load(model, 1)


def test_auto_follows_the_platform():
    chosen = [Backend.choose("auto", platform).name for platform in ("cpu", "gpu", "tpu")]
    assert chosen == ["native", "mjx", "mjx"]
    with pytest.raises(JaxparError, match="Did you mean 'native'"):
        Backend.choose("nativ")


@pytest.mark.warp
@pytest.mark.parametrize("size", ['nconmax="2"', 'njmax="4"'])
def test_a_warp_buffer_that_is_too_small_is_an_error(size):
    def step(size):
        model = mujoco.MjModel.from_xml_string(f"""
          <mujoco><size {size}/><worldbody>
            <geom type="plane" size="1 1 1"/>
            <body pos="0 0 0.099"><freejoint/><geom type="box" size="0.1 0.1 0.1"/></body>
          </worldbody></mujoco>""")
        physics = Backend("warp").load(model, 2)
        states = jax.vmap(physics.default_state)(np.stack([KEY] * 50))
        return physics, jax.jit(jax.vmap(physics.step))(states)[2]

    physics, failed = step("")
    physics.raise_faults()
    assert not failed.any()
    physics, failed = step(size)
    assert failed.any()
    with pytest.raises(JaxparError, match="Warp's buffers overflowed"):
        physics.raise_faults()


@pytest.mark.warp
def test_an_overflow_stops_a_run_on_two_devices(tmp_path, monkeypatch):
    cramped = SLIDER_XML.replace("<option", '<size njmax="1"/><option').replace(
        "<actuator>", '<equality><joint joint1="x"/><joint joint1="x"/></equality><actuator>'
    )
    monkeypatch.setattr("tests.probes.SLIDER_XML", cramped)
    with pytest.raises(JaxparError, match="Warp's buffers overflowed"):
        train(small_config("slider", physics="warp", devices=2), tmp_path / "run")
