"""The parts for real robots, and the templates that use them."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import jaxpar
from jaxpar import Backend, JaxparError, robots
from jaxpar.cli.main import main
from tests.helpers import slow

KEYS = jax.random.split(jax.random.key(0), 2000)


def test_a_vector_in_a_bodys_frame_is_as_mujoco_has_it():
    quaternion, matrix = np.array([0.5, -0.1, 0.7, 0.5]), np.empty(9)
    mujoco.mju_quat2Mat(matrix, quaternion)
    turned = robots.in_body_frame(jnp.array(quaternion), jnp.array([1.0, 2.0, 3.0]))
    np.testing.assert_allclose(turned, [1, 2, 3] @ matrix.reshape(3, 3), atol=1e-5)
    np.testing.assert_allclose(robots.gravity_direction(quaternion), -matrix[6:], atol=1e-6)


def test_each_term_has_its_own_noise_and_keeps_its_place():
    terms = {"b": jnp.array([1.0, 2.0]), "a": jnp.array([3.0])}
    noisy = jax.vmap(lambda key: robots.with_noise(key, terms, {"b": 0.5}))(KEYS)
    np.testing.assert_allclose([noisy.min(0), noisy.max(0)], [[0.5, 1.5, 3], [1.5, 2.5, 3]], 0.02)
    with pytest.raises(JaxparError, match="unknown noisy term 'c'"):
        robots.with_noise(KEYS[0], terms, {"c": 1})


def test_row_k_of_a_history_is_from_k_steps_ago():
    history = jnp.zeros(3)
    for step in range(1, 5):
        history = robots.shifted(history, jnp.float32(step))
    assert history.tolist() == [4, 3, 2]


def test_only_the_named_geoms_collide_and_a_push_is_sideways_and_as_rare_as_asked():
    spec = robots.menagerie_spec("unitree_go1")
    robots.collide_only(spec, ["FR", "RL"], "floor")
    data = mujoco.MjData(model := spec.compile())
    data.qpos[2] = -1
    mujoco.mj_forward(model, data)
    assert sorted(model.geom(geom).name for geom in data.contact.geom2) == ["FR", "RL"]
    with pytest.raises(JaxparError, match="Did you mean 'floor'"):
        robots.collide_only(spec, ["FR"], "flor")

    still = Backend("native").load(model, 1).default_state(KEYS[0])
    speeds = jax.vmap(lambda key: robots.pushed(key, still, 0.25, 2.0).qvel)(KEYS)
    assert speeds.any(axis=1).mean() == pytest.approx(0.25, abs=0.03)
    assert (speeds.min(), speeds.max()) == pytest.approx((-2, 2), abs=0.05)
    assert not speeds[:, 2:].any()


@pytest.mark.parametrize("mjx", [False, slow(True)])
def test_the_legged_template_passes_check(mjx, tmp_path):
    assert main(["new", str(tmp_path), "--template", "legged"]) == 0
    assert jaxpar.check(f"{tmp_path}/task.py:Joystick", mjx=mjx).errors == []


@pytest.mark.slow
def test_the_legged_template_trains_on_mjx_on_two_devices(tmp_path):
    main(["new", str(tmp_path), "--template", "legged"])
    sizes = {"num_envs": 8, "batch_size": 48, "total_steps": 1920, "eval_episodes": 2}
    run = jaxpar.train(
        tmp_path / "config.toml", tmp_path / "run", physics="mjx", devices=2, **sizes
    )
    last = run.metrics[-1]
    terms = [value for name, value in last.items() if name.startswith("eval/reward/")]
    assert len(terms) == 10
    assert sum(terms) == pytest.approx(last["eval/return"], rel=1e-3)


@pytest.mark.parametrize("robot", [slow("franka_emika_panda"), slow("aloha")])
def test_a_menagerie_arm_learns_to_reach_as_it_comes(robot, tmp_path):
    assert main(["new", str(tmp_path), "--robot", robot]) == 0
    run = jaxpar.train(tmp_path / "config.toml", tmp_path / "run")
    assert run.metrics[0]["eval/success"] < 0.2
    assert jaxpar.evaluate(run)["success"] >= 0.9


def test_a_robot_that_is_no_arm_is_refused_before_anything_is_written(tmp_path, capsys):
    assert main(["new", str(tmp_path / "a"), "--robot", "universal_robots_ur5"]) == 1
    assert "Did you mean 'universal_robots_ur5e'" in capsys.readouterr().err
    assert not (tmp_path / "a").exists()
