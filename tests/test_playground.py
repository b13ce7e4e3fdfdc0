"""Playground's envs on jaxpar's physics, against their own step."""

import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpar
from jaxpar import Backend, Episode, JaxparError
from jaxpar.envs.playground import library
from scripts.kill_and_resume import outcome
from tests.helpers import WARP, slow, small_config, with_envpool

GO1, PANDA = "playground:Go1JoystickFlatTerrain", "playground:PandaPickCube"
BOX_REWARD = "reward_config.scales.gripper_box"
KEY = jax.random.PRNGKey(3)


@pytest.fixture
def playground(menagerie, monkeypatch):
    from mujoco_playground import registry
    from mujoco_playground._src import mjx_env

    monkeypatch.setattr(mjx_env, "MENAGERIE_PATH", menagerie)
    return functools.partial(registry.load, config_overrides={"impl": "jax"})


def first_steps(env, curriculum=None, count=3):
    state, _ = jax.jit(env.reset)(KEY, curriculum)
    actions = jnp.full((count, *env.action_space.shape), 0.1)
    return jax.jit(functools.partial(jax.lax.scan, env.step))(state, actions)


@pytest.mark.parametrize(
    ("name", "physics"),
    [
        ("CartpoleSwingup", "native"),
        *(slow(name, on) for name in ("WalkerWalk", "PandaPickCube") for on in ("native", "mjx")),
        slow("Go1JoystickFlatTerrain", "mjx"),
        slow("Go1JoystickFlatTerrain", "stock-mjx"),
        pytest.param("CartpoleSwingup", "warp", marks=WARP.marks),
    ],
)
def test_its_observations_and_rewards_are_those_of_its_own_step(name, physics, playground):
    _, ours = first_steps(jaxpar.make(f"playground:{name}", physics))
    env = playground(name)
    state, step = jax.jit(env.reset)(KEY), jax.jit(env.step)
    # The cube starts just touching the floor, and only float32 lets it fall for one substep.
    gap = 5e-4 if (name, physics) == ("PandaPickCube", "native") else 1e-4
    for now in range(3):
        state = step(jax.tree.map(jnp.asarray, state), jnp.full(env.action_size, 0.1))
        np.testing.assert_allclose(ours.reward[now], state.reward, atol=gap)
        for mine, theirs in zip(*map(jax.tree.leaves, (ours.obs, state.obs)), strict=True):
            np.testing.assert_allclose(mine[now], theirs, atol=0.01, rtol=0.01)


def test_it_carries_only_what_it_reads_and_leaves_playground_itself_alone():
    before = {name for name in sys.modules if name.startswith("mujoco_playground")}
    env = jaxpar.make("playground:CartpoleBalance", task_options={"episode_length": 7})
    assert {name for name in sys.modules if name.startswith("mujoco_playground")} == before
    assert (env.horizon, env.physics.name, env.physics.fields) == (7, "native", ("xmat",))
    state, _ = jax.eval_shape(env.reset, KEY)
    assert sum(leaf.size for leaf in jax.tree.leaves(state.data)) < 100


def test_reward_terms_add_up_over_an_episode_and_over_repeated_actions():
    options = {"episode_length": 6, "action_repeat": 2}
    batch = jaxpar.make("playground:CartpoleBalance", task_options=options).make_batch()
    play = functools.partial(batch.rollout, lambda *_: (None, jnp.zeros((1, 1)), None), None)
    _, _, steps = jax.jit(lambda: play(batch.reset(KEY[None]), 4))()
    np.testing.assert_allclose(steps.metrics["reward/small_control"][:, 0], [2, 4, 6, 2])


def test_a_curriculum_fades_to_the_envs_own_config_which_evaluation_always_has():
    fading = {"curriculum": {"steps": 1000, BOX_REWARD: 14.0}}
    env = jaxpar.make(PANDA, task_options=fading)
    scales = []
    for env_steps in (0.0, 600.0, 5000.0, None):
        curriculum = None
        if env_steps is not None:
            state, _ = jax.eval_shape(env.reset, KEY, env.initial_curriculum)
            curriculum = env.update_curriculum(
                env.initial_curriculum, Episode(state, {}, env_steps)
            )
        _, (_, reward, *_, terms) = first_steps(env, curriculum or {"fade": jnp.zeros(())}, 1)
        rest = 0.25 * terms["no_floor_collision"] + 0.3 * terms["robot_target_qpos"]
        scales.append(((reward - rest) / terms["gripper_box"])[0])
    np.testing.assert_allclose(scales, [14, 8, 4, 4], rtol=1e-3)
    assert jax.jit(env.reset)(KEY)[0].info["fade"] == 0


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("playground:CartpoleBalanse", {}, "Did you mean 'CartpoleBalance'"),
        ("playground:CartpoleBalance", {"episode_lenght": 5}, "Did you mean 'episode_length'"),
        ("playground:CartpoleBalance", {"episode_length": "long"}, "task_options: "),
        ("playground:CartpoleBalance", {"vision": True}, "networks take no images"),
        ("playground:CartpoleBalance", {"domain_randomization": True}, "has no randomiser"),
        ("playground:CartpoleBalance", {"curriculum": {"sim_dt": 0.1}}, r"steps must be"),
        ("playground:CartpoleBalance", {"curriculum": {"sim_dt": "x"}}, "between numbers"),
        (
            "playground:CartpoleBalance",
            {"curriculum": {"coaching": 1, "steps": 9}},
            "has no curriculum.coaching",
        ),
        ("playground:CartpoleBalance", {"impl": "warp"}, "Use --physics"),
        (PANDA, {"curriculum": {"action_scale": 0.1, "steps": 9}}, "its steps do not read it"),
        slow(GO1, {"curriculum": {"pert_config.enable": 1, "steps": 9}}, "as a plain number"),
    ],
)
def test_a_wrong_option_is_refused(task, options, message):
    with pytest.raises(JaxparError, match=message):
        jaxpar.make(task, task_options=options)


def test_a_model_that_is_not_in_menagerie_root_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("MENAGERIE_ROOT", str(tmp_path))
    with pytest.raises(JaxparError, match="'unitree_go1' not found under MENAGERIE_ROOT"):
        jaxpar.make(GO1)


@pytest.mark.slow
def test_an_envs_own_curriculum_outlives_a_reset_and_a_passing_success_is_only_counted():
    env = jaxpar.make("playground:PandaRobotiqPushCube")
    state, outcomes = first_steps(env, env.initial_curriculum)
    assert "success" not in outcomes.metrics
    assert "successes" in env.summed_metrics
    state.info["curriculum_id"] += 3
    kept = env.update_curriculum(env.initial_curriculum, Episode(state, {}, 0.0))
    assert [env.reset(KEY, each)[0].info["curriculum_id"] for each in (kept, None)] == [3, 0]


@pytest.mark.slow
def test_an_envs_own_randomiser_gives_each_episode_a_model():
    env = jaxpar.make(GO1, task_options={"domain_randomization": True}, randomize={"gain": 0.1})
    floor = env.physics.variants["geom_friction"][:, 0, 0]
    assert (floor.min(), floor.max()) == pytest.approx((0.4, 1.0), abs=0.02)
    assert "actuator_gainprm" in env.physics.variants
    states, _ = jax.jit(jax.vmap(env.reset))(jax.random.split(KEY, 8))
    assert len(np.unique(states.data.variant)) > 5


@pytest.mark.slow
def test_a_model_that_jaxpars_mjx_refuses_gets_the_envs_own_on_an_accelerator():
    assert jaxpar.make("playground:FishSwim", Backend.choose("auto", "gpu")).physics.name == (
        "stock-mjx"
    )


@pytest.mark.parametrize("physics", [slow("native"), slow("mjx")])
def test_a_randomised_run_with_a_curriculum_resumes_exactly_on_two_devices(physics, tmp_path):
    options = {"episode_length": 9, "curriculum": {"steps": 300, BOX_REWARD: 9.0}}
    settings = {"physics": physics, "devices": 2, "rollout_steps": 7, "task_options": options}
    config = small_config(PANDA, agent={"name": "fastsac"}, randomize={"mass": 0.2}, **settings)
    whole = jaxpar.train(config, tmp_path / "whole", total_steps=336)
    half = jaxpar.train(config, tmp_path / "halves", total_steps=168)
    assert outcome(jaxpar.resume(half, total_steps=336)) == outcome(whole)


@pytest.mark.parametrize("name", [with_envpool(name) for name in library.registry().ALL_ENVS])
def test_every_env_passes_check_on_native(name):
    report = jaxpar.check(f"playground:{name}", mjx=False)
    inexact = [error for error in report.errors if error.startswith("MJX has no exact")]
    assert report.errors == inexact
    assert bool(inexact) == (name in ("FishSwim", "Go1Getup"))
