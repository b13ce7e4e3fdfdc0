"""Training from Python, and what it leaves on disk."""

import json
import shutil

import chex
import numpy as np
import pytest

import jaxpar
from jaxpar import JaxparError
from jaxpar.core.types import ACHIEVED, DESIRED, OBSERVATION
from jaxpar.engine.runner import Runner
from jaxpar.engine.seeds import unstack
from jaxpar.storage.checkpoints import Checkpoints
from tests.helpers import contents, small_config, without_times
from tests.probes import Point


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    config = small_config(
        "point", devices=2, total_steps=11_990, eval_every=1600, agent={"lr": 3e-3}
    )
    return jaxpar.train(config, tmp_path_factory.mktemp("runs") / "my café")


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "copy")


def test_it_learns_a_task_that_terminates(run):
    assert run.metrics[0]["eval/success"] < 0.5
    assert jaxpar.evaluate(run, 200)["success"] >= 0.95


def test_the_folder_records_the_run(run):
    assert [line["env_steps"] for line in run.metrics] == [*range(0, 12_000, 1600), 12_000]
    assert all(line["updates"] == line["env_steps"] / 8 for line in run.metrics)
    assert np.all(np.diff([line["wall_s"] for line in run.metrics]) >= 0)
    assert (run.config.physics, run.config.devices) == ("native", 2)
    manifest = json.loads((run.path / "run.json").read_text())
    assert (manifest["format"], manifest["hardware"]["devices"]) == (2, "2 x cpu")
    assert manifest["versions"]["numpy"] == np.__version__


def test_its_config_repeats_the_run_and_another_seed_does_not(run, tmp_path):
    again = jaxpar.train(run.path / "config.toml", tmp_path / "again")
    assert without_times(again) == without_times(run)
    chex.assert_trees_all_equal(jaxpar.load_policy(again).params, jaxpar.load_policy(run).params)
    assert (
        without_times(jaxpar.train(run.config, tmp_path / "other", seed=1))[1:]
        != without_times(run)[1:]
    )


def test_stop_at_success_stops_at_the_first_such_evaluation(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stopped = jaxpar.train(run.config, stop_at_success=0.8)
    first = next(n for n, line in enumerate(run.metrics) if line["eval/success"] >= 0.8)
    assert without_times(stopped) == without_times(run)[: first + 1] != without_times(run)
    assert stopped.path.parent.resolve() == tmp_path / "runs"


def test_the_best_policy_is_kept_when_later_ones_are_worse(run, tmp_path, monkeypatch):
    results, seen = iter([0.1, 0.9, 0.4]), []

    def evaluate(trainer):
        seen.extend(unstack(trainer.policy_params()))
        return [{"eval/success": next(results), "eval/return": 0.0}]

    monkeypatch.setattr(Runner, "evaluate", evaluate)
    short = jaxpar.train(run.config, tmp_path, total_steps=3200)
    chex.assert_trees_all_equal(jaxpar.load_policy(short).params, seen[1])
    chex.assert_trees_all_equal(jaxpar.load_policy(short, "latest").params, seen[2])


def test_a_policy_takes_raw_observations_single_or_batched(run):
    policy = jaxpar.load_policy(str(run.path))
    positions = np.array([[-0.8], [0.8]])
    actions = policy({OBSERVATION: positions, ACHIEVED: positions, DESIRED: -positions})
    assert (type(actions), actions.shape, actions.dtype) == (np.ndarray, (2, 1), np.float32)
    assert 3 >= actions[0, 0] > 1 > actions[1, 0] >= -1
    single = policy({DESIRED: [0.8], OBSERVATION: [-0.8], ACHIEVED: [-0.8]})
    np.testing.assert_allclose(single, actions[0], rtol=1e-5)
    with pytest.raises(JaxparError, match=r"observation \(1,\).* but got \(3,\)"):
        policy(np.zeros(3))


def test_nothing_is_overwritten(run, tmp_path):
    before = contents(run.path)
    with pytest.raises(JaxparError, match="already holds a run"):
        jaxpar.train(run.config, run.path)
    assert contents(run.path) == before
    (tmp_path / "config.toml").write_text("mine")
    with pytest.raises(JaxparError, match="not an empty folder"):
        jaxpar.train(run.config, tmp_path)
    with pytest.raises(JaxparError, match="cannot write to"):
        jaxpar.train(run.config, tmp_path / "config.toml" / "run")
    assert (tmp_path / "config.toml").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.json", '{"format": 3}', "run format 3.*Upgrade jaxpar"),
        ("run.json", "{", "run.json is damaged"),
        ("run.json", None, "not a run folder"),
        ("policy-best.npz", "PK\x03\x04 cut short", "policy-best.npz is damaged"),
        ("policy-best.npz", None, "no policy yet"),
    ],
)
def test_a_broken_folder_is_explained(copy, name, content, message):
    (copy / name).unlink()
    if content:
        (copy / name).write_text(content)
    with pytest.raises(JaxparError, match=message):
        jaxpar.load_policy(copy)


def test_a_high_divergence_rate_stops_the_run(tmp_path):
    with pytest.raises(JaxparError, match=r"% of env steps diverged by step 160"):
        jaxpar.train(small_config("faulty", devices=2, eval_episodes=2), tmp_path)


def test_a_diverged_learner_stops_the_run_and_spoils_no_policy(run, tmp_path):
    with pytest.raises(JaxparError, match=r"learning diverged.*agent\.lr"):
        jaxpar.train(run.config, tmp_path, agent={"lr": 1e30}, checkpoint_seconds=0)
    obs = Point.observation_space.sample()
    assert np.isfinite(jaxpar.load_policy(tmp_path, "latest")(obs)).all()
    assert Checkpoints(jaxpar.Run(tmp_path)).steps() == [0]
