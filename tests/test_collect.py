"""Collecting experience, storing it as a dataset, and starting a run from one."""

import json
import shutil

import chex
import jax
import jax.numpy as jnp
import minari
import numpy as np
import pytest

import jaxpar
from jaxpar import JaxparError
from jaxpar.cli.main import main
from jaxpar.envs.reference import make_reference
from jaxpar.experience.episodes import join_steps
from jaxpar.storage.checkpoints import Checkpoints
from scripts.kill_and_resume import outcome
from tests.helpers import slow, small_config
from tests.probes import Faulty, NestedChoices, Point, Treadmill


def towards_goal(obs):
    return 1 + (7 * (obs["desired_goal"] - obs["achieved_goal"])).clip(-2, 2)


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    steps = jaxpar.collect(Point(), jax.jit(towards_goal), episodes=21)
    return steps, jaxpar.save_dataset(steps, Point(), tmp_path_factory.mktemp("data") / "my café")


@pytest.mark.parametrize(
    ("policy", "num_envs"), [(towards_goal, None), (towards_goal, 4), (jax.jit(towards_goal), 8)]
)
def test_episodes_are_whole_and_in_order_however_they_were_run(shown, policy, num_envs):
    steps = jaxpar.collect(Point(), policy, episodes=21, num_envs=num_envs)
    chex.assert_trees_all_close(steps, shown[0], atol=1e-6)
    episodes = jaxpar.split_episodes(steps)
    assert len({episode.obs["desired_goal"][0, 0] for episode in episodes}) == 21
    assert len({len(episode.step) for episode in episodes}) > 3
    for episode in episodes:
        assert episode.step.tolist() == [*range(len(episode.step))]
        assert np.flatnonzero(episode.done).tolist() == [episode.step[-1]]


def test_a_python_policy_keeps_its_own_state_and_randomness():
    calls = iter(range(100))
    steps = jaxpar.collect(Treadmill(ends_at=3), lambda obs: [next(calls)], episodes=2)
    assert steps.action.ravel().tolist() == [*range(6)]


def test_steps_come_as_time_by_env_and_split_into_episodes():
    policy = jax.jit(lambda obs, key: jax.random.uniform(key, (1,)))
    steps = jaxpar.collect(Treadmill(ends_at=3), policy, steps=27, num_envs=4)
    assert steps.obs.shape == (7, 4, 1)
    assert len(np.unique(steps.action)) == 28
    episodes = jaxpar.split_episodes(steps)
    assert [each.next_obs.ravel().tolist() for each in episodes] == [[1, 2, 3], [1, 2, 3], [1]] * 4


def test_a_diverged_step_ends_its_episode_and_is_not_saved(tmp_path):
    steps = jaxpar.collect(Faulty(), jax.jit(jnp.zeros_like), episodes=9)
    loaded = jaxpar.load_dataset(jaxpar.save_dataset(steps, Faulty(), tmp_path / "d"), Faulty())
    assert steps.done.sum() == loaded.truncated.sum() == 9
    assert set(loaded.step[loaded.truncated]) == {2, 9}


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (towards_goal, {}, "either episodes or steps"),
        (towards_goal, {"episodes": 0}, "at least 1"),
        (towards_goal, {"steps": 10**13}, "Collect fewer"),
        (lambda obs: np.zeros(3), {"steps": 1}, r"float64\[3\].*Box"),
    ],
)
def test_a_bad_request_is_refused(policy, options, message):
    with pytest.raises(JaxparError, match=message):
        jaxpar.collect(Point(), policy, **options)


def test_minari_reads_a_dataset_and_so_does_jaxpar(shown):
    steps, path = shown
    dataset = minari.MinariDataset(path / "data")
    assert (dataset.spec.total_episodes, dataset.total_steps) == (21, len(steps.step))
    assert len(dataset[0].observations["observation"]) == len(dataset[0].actions) + 1
    chex.assert_trees_all_equal(jaxpar.load_dataset(path, Point()), steps)
    with pytest.raises(JaxparError, match="already exists"):
        jaxpar.save_dataset(steps, Point(), path)


def test_a_dataset_can_be_saved_under_a_relative_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = jaxpar.make("treadmill")
    jaxpar.save_dataset(jaxpar.collect(env, lambda _: [0.0], episodes=2), env, "data/few")
    assert len(jaxpar.load_dataset("data/few", env).reward) == 20


def test_nested_observations_survive_a_dataset(tmp_path):
    env = NestedChoices()
    steps = jaxpar.collect(env, lambda obs: obs[2]["cue"] - 6, episodes=3)
    loaded = jaxpar.load_dataset(jaxpar.save_dataset(steps, env, tmp_path / "nested"), env)
    chex.assert_trees_all_equal(loaded, steps)
    chex.assert_trees_all_equal_dtypes(loaded, steps)


@pytest.mark.filterwarnings("ignore")
def test_a_dataset_that_minari_recorded_from_gymnasium_loads(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(make_reference("FetchReach-v4"))
    env.reset(seed=0)
    rewards = [env.step(env.action_space.sample())[1] for _ in range(50)]
    env.create_dataset("reach-v0")
    steps = jaxpar.load_dataset(tmp_path / "reach-v0", jaxpar.make("fetch-reach"))
    assert (steps.reward.tolist(), steps.obs["observation"].dtype) == (rewards, np.float32)


def test_a_dataset_that_does_not_fit_is_refused_before_a_folder_is_made(shown, tmp_path):
    def refusal(task, dataset, **settings):
        with pytest.raises(JaxparError) as error:
            jaxpar.train(small_config(task), tmp_path / "run", demonstrations=dataset, **settings)
        assert not (tmp_path / "run").exists()
        return str(error.value)

    assert "observation (1,), and the task's are" in refusal("slider", shown[1])
    assert "observation (2,)" in refusal("slider", shown[1])
    assert "Raise replay.demo_capacity" in refusal("point", shown[1], replay={"demo_capacity": 9})
    assert "doesn't exist" in refusal("point", tmp_path / "nowhere")
    data = shutil.copytree(shown[1], tmp_path / "copy") / "data"
    (data / "main_data.hdf5").write_bytes(b"cut short")
    assert "cannot use" in refusal("point", data.parent)
    about = json.loads((data / "metadata.json").read_text())
    del about["action_space"]
    (data / "metadata.json").write_text(json.dumps(about))
    assert "does not state" in refusal("point", data.parent)


def test_prefilled_replay_comes_back_out_and_resumes_without_its_dataset(shown, tmp_path, capsys):
    dataset = shutil.copytree(shown[1], tmp_path / "dataset")
    config = small_config("point", devices=2, prefill=dataset, rollout_steps=2, eval_every=80)
    whole = jaxpar.train(config, tmp_path / "whole", total_steps=160)
    halves = jaxpar.train(config, tmp_path / "halves", total_steps=80)
    shutil.rmtree(dataset)
    assert outcome(jaxpar.resume(halves, total_steps=160)) == outcome(whole)

    assert main(["collect", str(whole.path), "--replay", "--out", str(tmp_path / "replay")]) == 0
    replay = jaxpar.load_dataset(capsys.readouterr().out.strip(), Point())
    assert len(replay.step) == len(shown[0].step) + 160
    goals = shown[0].obs["desired_goal"]
    kept = [e for e in jaxpar.split_episodes(replay) if e.obs["desired_goal"][0] in goals]
    chex.assert_trees_all_equal(join_steps(kept), shown[0])


def test_replay_that_has_wrapped_comes_out_as_unbroken_episodes(tmp_path):
    run = jaxpar.train(small_config("treadmill", replay={"capacity": 8 * 25}), tmp_path / "run")
    assert jaxpar.load_replay(run).obs.ravel().tolist() == [*range(10)] * 16


@pytest.mark.parametrize(("name", "overlap"), [("ddpg", False), slow("sac", True)])
def test_a_run_keeps_its_demonstrations_and_comes_to_act_like_them(shown, tmp_path, name, overlap):
    agent, steps = {"name": name, "lr": 0.01, "tau": 0.2}, shown[0]
    config = small_config("point", devices=2, agent=agent, overlap=overlap, total_steps=1200)
    run = jaxpar.train(config, tmp_path / "run", demonstrations=shown[1])
    kept = Checkpoints(run).open(1200).local("local/replay/demonstrations/size", range(8))
    assert kept.sum() == len(steps.step)
    error = np.abs(jaxpar.load_policy(run, "latest")(steps.obs) - steps.action).mean()
    assert error < 0.25 * np.abs(steps.action - 1).mean()


def test_the_command_collects_from_a_run_or_a_function(tmp_path, capsys):
    run = jaxpar.train(small_config("slider", physics="mjx"), tmp_path / "run")
    (tmp_path / "mine.py").write_text("def act(obs):\n    return [0.5]\n")
    env, own = jaxpar.make("slider"), f"{tmp_path / 'mine.py'}:act"
    for name, arguments, steps in [
        ("a", [str(run.path), "--episodes", "3", "--physics", "mjx"], 30),
        ("b", ["slider", "--steps", "1e1", "--policy", own], 10),
    ]:
        assert main(["collect", *arguments, "--out", str(tmp_path / name)]) == 0
        loaded = jaxpar.load_dataset(tmp_path / name, env)
        assert len(loaded.step) == steps
    assert (loaded.action == 0.5).all()
    assert (
        main(
            [
                "collect",
                "slider",
                "--steps",
                "1",
                "--policy",
                "no:such",
                "--out",
                str(tmp_path / "c"),
            ]
        )
        == 1
    )
    assert "cannot load no:such: there is no module 'no'" in capsys.readouterr().err
