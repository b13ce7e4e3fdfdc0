"""The Fetch tasks against Gymnasium-Robotics' own."""

import functools

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.stats import ks_2samp

import jaxpar
from benchmarks import fidelity
from benchmarks.controllers import SOLVERS, pick, wander
from benchmarks.fidelity import REFERENCES, Episodes, ReferenceEpisodes
from jaxpar.envs.reference import make_reference

CUBE_FIELDS = {
    "grip": (slice(0, 3), 0.005),
    "cube": (slice(3, 6), 0.005),
    "cube from grip": (slice(6, 9), 0.005),
    "fingers": (slice(9, 11), 0.003),
    "cube angles": (slice(11, 14), 0.05),
    "cube velocity": (slice(14, 17), 0.003),
    "cube spin": (slice(17, 20), 0.02),
    "grip velocity": (slice(20, 23), 0.003),
    "finger velocity": (slice(23, 25), 0.003),
}
REACH_FIELDS = {
    "grip": (slice(0, 3), 0.005),
    "fingers": (slice(3, 5), 0.003),
    "grip velocity": (slice(5, 8), 0.003),
    "finger velocity": (slice(8, 10), 0.003),
}
each_task = pytest.mark.parametrize("task", REFERENCES)
each_physics = pytest.mark.parametrize("physics", ["native", "mjx"])


def each_simulator(tasks):
    """MJX takes half a minute to compile a task, so the quick suite gives it only the hardest."""
    slow = {task: () if task == "fetch-pick-and-place" else pytest.mark.slow for task in tasks}
    on_mjx = [pytest.param(task, "mjx", marks=slow[task]) for task in tasks]
    on_warp = [pytest.param("fetch-pick-and-place", "warp", marks=pytest.mark.warp)]
    return pytest.mark.parametrize(
        ("task", "physics"), [(task, "native") for task in tasks] + on_mjx + on_warp
    )


@functools.cache
def twins(task, physics, count=16):
    ours = Episodes(jaxpar.make(task, physics), count)
    return ours, ReferenceEpisodes(task, ours.start)


def assert_fields_match(ours, theirs, summary):
    fields = CUBE_FIELDS if ours["observation"].shape[-1] == 25 else REACH_FIELDS
    error = np.abs(ours["observation"] - theirs["observation"])
    for name, (columns, tolerance) in fields.items():
        # A finger covers up to 9 mm in a substep, so it meets its end stops at another moment.
        assert (np.mean if "finger" in name else summary)(error[..., columns]) < tolerance, name
    assert error[..., fields["fingers"][0]].max() < 0.015
    achieved = fields.get("cube", fields["grip"])[0]
    np.testing.assert_array_equal(ours["achieved_goal"], ours["observation"][..., achieved])
    np.testing.assert_array_equal(ours["desired_goal"], theirs["desired_goal"])


@each_simulator(REFERENCES)
def test_every_field_follows_the_reference_in_free_space(task, physics):
    ours, theirs = (side.play(wander, 30) for side in twins(task, physics))
    np.testing.assert_allclose(
        ours["achieved_goal"][:, 0], theirs["achieved_goal"][:, 0], atol=1e-6
    )
    assert fidelity.gripper_error(ours, theirs) < 0.005
    assert_fields_match(ours, theirs, np.max)


@each_physics
def test_every_field_follows_the_reference_through_a_grasp(physics):
    ours, theirs = (side.play(pick) for side in twins("fetch-pick-and-place", physics))
    assert_fields_match(ours, theirs, lambda error: np.median(error, axis=0).max())
    # No episode may hide behind the median. As the fingers close, a cube may turn a step early.
    error = np.abs(ours["observation"] - theirs["observation"])
    for name, (columns, tolerance) in CUBE_FIELDS.items():
        if "finger" not in name:
            turning = name in ("cube angles", "cube spin")
            assert error[..., columns].max() < tolerance * (3 if turning else 1), name
            assert error[:, -1, columns].max() < tolerance, name


@each_simulator(SOLVERS)
def test_a_script_solves_the_task(task, physics):
    assert fidelity.success(twins(task, physics)[0].play(SOLVERS[task])) >= 0.9


def test_a_tumbling_cube_is_reported_as_the_reference_reports_it():
    env, reference = jaxpar.make("fetch-push"), make_reference("FetchPush-v4").unwrapped
    state, rng = env.reset(jax.random.key(0))[0], np.random.default_rng(0)
    reference.reset(seed=0)
    reference.data.qvel[:] = 0  # Its arm has not quite come to rest, and ours has.
    for rotation in Rotation.random(20, rng=rng):
        pose, motion = [1.3, 0.7, 0.8, *rotation.as_quat(scalar_first=True)], rng.normal(size=6)
        cube = reference.data.joint("object0:joint")
        cube.qpos, cube.qvel = pose, motion
        reference._step_callback()
        moved = state.physics._replace(
            qpos=state.physics.qpos.at[-7:].set(np.array(pose)),
            qvel=state.physics.qvel.at[-6:].set(motion),
        )
        ours = env._observe(state._replace(physics=moved), 0.0)["observation"]
        np.testing.assert_allclose(ours, reference._get_obs()["observation"], atol=1e-4)


@each_task
@each_physics
def test_starts_and_goals_have_the_references_distributions(task, physics):
    keys = jax.random.split(jax.random.key(0), 4000)
    ours = jax.device_get(jax.jit(jax.vmap(jaxpar.make(task, physics).reset))(keys)[1])
    theirs = reference_starts(task)

    def statistics(obs):
        start, goal = obs["achieved_goal"], obs["desired_goal"]
        apart = [
            np.linalg.norm(start - other, axis=1) for other in (obs["observation"][:, :3], goal)
        ]
        return np.round(np.float64([*start.T, *goal.T, *apart]), 3)

    for mine, reference in zip(statistics(ours), statistics(theirs), strict=True):
        assert ks_2samp(mine, reference).statistic < 0.05
    for name in ("achieved_goal", "desired_goal"):
        for extreme in (np.min, np.max):
            np.testing.assert_allclose(extreme(ours[name], 0), extreme(theirs[name], 0), atol=0.003)


@functools.cache
def reference_starts(task):
    env = make_reference(REFERENCES[task])
    return jax.tree.map(lambda *x: np.stack(x), *(env.reset(seed=n)[0] for n in range(3000)))


@each_task
@pytest.mark.parametrize("dense", [False, True])
def test_spaces_and_rewards_are_the_references(task, dense):
    env = jaxpar.make(task + "-dense" * dense)
    reference = make_reference(REFERENCES[task].replace("-v4", "Dense-v4" if dense else "-v4"))
    assert (env.action_space, env.horizon) == (reference.action_space, 50)
    for name, space in reference.observation_space.items():
        assert env.observation_space[name].shape == space.shape
    achieved, goals = np.random.default_rng(0).normal(0, 0.025, (2, 200, 3))
    verdict = jax.vmap(env.judge)(achieved, goals, None)
    expected = reference.unwrapped.compute_reward(achieved, goals, {})
    np.testing.assert_allclose(verdict.reward, expected, atol=1e-6)
    np.testing.assert_array_equal(verdict.success, reference.unwrapped._is_success(achieved, goals))


@pytest.mark.slow
@pytest.mark.parametrize("task", SOLVERS)
@each_physics
def test_contacts_behave_like_the_references(task, physics):
    measures = fidelity.compare(task, *twins(task, physics, 16 if task == "fetch-reach" else 192))
    print(measures)
    assert not fidelity.faults(measures), measures
