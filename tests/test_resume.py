"""Resuming is exact, on any layout."""

import json
import shutil

import chex
import jax
import numpy as np
import pytest

import jaxpar
from jaxpar import JaxparError
from jaxpar.engine.program import Program
from jaxpar.storage import files
from jaxpar.storage.checkpoints import Checkpoints
from jaxpar.training import loop
from jaxpar.training.plan import Plan
from scripts.kill_and_resume import outcome
from tests.helpers import contents, local_of, running, shared_of, slow, small_config, without_times

# 32 steps an iteration, so that a save finds episodes under way, and a ring that wraps.
SIZES = {"rollout_steps": 4, "eval_every": 128, "replay": {"capacity": 200}}
HALF = 256


@pytest.mark.parametrize(("devices", "physics"), [slow(1, "native"), (2, "mjx")])
def test_two_halves_in_two_processes_equal_the_whole(tmp_path, devices, physics):
    config = small_config("slider", devices=devices, physics=physics, **SIZES)
    whole = jaxpar.train(config, tmp_path / "whole", total_steps=2 * HALF)
    halves = jaxpar.train(config, tmp_path / "my café", total_steps=HALF)
    with running("resume", str(halves.path), "--total-steps", str(2 * HALF)) as process:
        out, errors = process.communicate()
    assert (process.returncode, out) == (0, f"{halves.path}\n"), errors
    assert outcome(halves) == outcome(whole)
    assert halves.config == whole.config
    assert np.all(np.diff([line["wall_s"] for line in halves.metrics]) >= 0)
    assert json.loads((halves.path / "run.json").read_text())["resumes"][0]["env_steps"] == HALF


class StopAfterSave(jaxpar.Watcher):
    def __init__(self, env_steps):
        self.env_steps = env_steps

    def saved(self, env_steps, seconds):
        if env_steps >= self.env_steps:
            raise InterruptedError


@pytest.fixture(scope="module")
def group(tmp_path_factory):
    """Two seeds with overlap, whole, and stopped between two evaluations."""
    folder = tmp_path_factory.mktemp("group")
    config = small_config("point", devices=2, seeds=2, overlap=True, total_steps=2 * HALF, **SIZES)
    whole = jaxpar.train(config, folder / "whole")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(loop, "EPOCH_SECONDS", 0)
        jaxpar.train(config, folder / "cut", checkpoint_seconds=0, watcher=StopAfterSave(HALF + 64))
    return whole, folder / "cut"


def test_seeds_and_overlap_resume_between_evaluations_with_one_trace(group, tmp_path, monkeypatch):
    traces, learn = [], Program.learn
    monkeypatch.setattr(Program, "learn", lambda *args: traces.append(1) or learn(*args))
    cut = shutil.copytree(group[1], tmp_path / "cut")
    # As if killed between the commits of two members.
    (cut / f"seed-1/checkpoints/step-{HALF + 64}/shared.npz").unlink()
    resumed = jaxpar.resume(cut)
    assert len(traces) == 1
    for name, member in resumed.members.items():
        assert outcome(member) == outcome(group[0].members[name])


def test_a_member_can_go_on_alone_and_its_group_then_leaves_it_be(group, tmp_path):
    cut = shutil.copytree(group[1], tmp_path / "cut")
    with jaxpar.Run(cut).locked(), pytest.raises(JaxparError, match="in use"):
        jaxpar.resume(cut / "seed-1")
    alone, expected = jaxpar.resume(cut / "seed-1"), group[0].members["seed-1"]
    assert without_times(alone)[-1] == pytest.approx(without_times(expected)[-1], abs=1e-3)
    before = contents(cut)
    with pytest.raises(JaxparError, match="seed-1 has gone on by itself"):
        jaxpar.resume(cut)
    assert contents(cut) == before


@pytest.fixture(scope="module")
def half(tmp_path_factory):
    config = small_config("point", devices=2, total_steps=HALF, **SIZES)
    return jaxpar.train(config, tmp_path_factory.mktemp("half"))


def restored(run, devices):
    trainer = Plan(jaxpar.load_config(run.config, devices=devices)).runner
    trainer.start()
    trainer.restore([Checkpoints(run).open(HALF)])
    return trainer


def test_another_device_count_gets_the_same_envs_and_replay(half):
    one, four = restored(half, 1), restored(half, 4)
    chex.assert_trees_all_equal(shared_of(one), shared_of(four))
    chex.assert_trees_all_equal(local_of(one), local_of(four))
    stored = files.read_arrays(Checkpoints(half).open(HALF).folder / "local-0.npz")
    actions = local_of(four).replay.ring.data.action
    np.testing.assert_array_equal(actions, stored["local/replay/ring/data/action"])
    assert len(np.unique(actions)) > 150

    compilations = []
    jax.monitoring.register_event_duration_secs_listener(
        listen := lambda event, *_, **__: compilations.append(event)
    )
    four.train(2)
    jax.monitoring.unregister_event_duration_listener(listen)
    assert compilations == []
    assert shared_of(four).learner.codec.public.normalizer.rows[1] == 2 * (HALF + 64)


def test_step_counts_stay_right_past_two_to_the_31(half, tmp_path):
    run, late = jaxpar.Run(shutil.copytree(half, tmp_path / "run")), 2**31 - 64
    folder = (run.path / f"checkpoints/step-{HALF}").rename(run.path / f"checkpoints/step-{late}")
    arrays, about = files.read_arrays(folder / "shared.npz"), files.verify(folder / "shared.npz")
    arrays["learner/codec/public/normalizer/rows"] = np.uint32([0, late])
    arrays["learner/critics/opt_state/0/count"] = np.int32(2**31 - 2)
    files.write_arrays(folder / "shared.npz", arrays.items(), about | {"env_steps": late})
    jaxpar.resume(run, total_steps=2**31 + 128, devices=1)
    assert [line["env_steps"] for line in run.metrics[-2:]] == [2**31, 2**31 + 128]
    assert run.metrics[-1]["updates"] == (2**31 + 128 - 64) // 8
    arrays = Checkpoints(run).open(2**31 + 128).arrays
    assert arrays["learner/codec/public/normalizer/rows"].tolist() == [0, 2**31 - 64 + 2 * 192]
    assert arrays["learner/critics/opt_state/0/count"] == 2**31 - 1  # Adam's saturates.


def test_a_new_run_starts_from_a_trained_agent_even_if_killed_at_once(half, tmp_path):
    class Kill(jaxpar.Watcher):
        def planned(self, *_):
            raise InterruptedError

    source = shutil.copytree(half, tmp_path / "source")
    config = small_config("wide", num_envs=4, seed=1, init_from=source, total_steps=80)
    with pytest.raises(InterruptedError):
        jaxpar.train(config, tmp_path / "new", watcher=Kill())
    shutil.rmtree(source)

    class First(jaxpar.Watcher):
        def logged(self, lines):
            policies.append(jaxpar.load_policy(tmp_path / "new", "latest").params)

    policies, trained = [], jaxpar.load_policy(half, "latest").params
    run = jaxpar.resume(tmp_path / "new", watcher=First())
    assert [line["env_steps"] for line in run.metrics] == [0, 80]
    assert [bound.tolist() for bound in policies[0].pop("actions").values()] == [[5], [-3]]
    assert [bound.tolist() for bound in trained.pop("actions").values()] == [[3], [-1]]
    chex.assert_trees_all_equal(policies[0], trained)
    # The new task's rewards may be in other units. Each step counts once more in hindsight.
    assert Checkpoints(run).open(80).arrays["learner/rewards/moments/rows"][1] == 2 * 80


@pytest.mark.parametrize(
    ("task", "agent", "message"),
    [
        ("slider", {}, r"kernel is \(3, 16\) there and \(4, 16\) here"),
        ("point", {"name": "td3"}, "critics/params/1/Dense_0/bias is absent there"),
        ("point", {"hidden": []}, "does not fit"),
    ],
)
def test_an_agent_that_does_not_fit_is_refused(half, tmp_path, task, agent, message):
    with pytest.raises(JaxparError, match=message):
        jaxpar.train(small_config(task, agent=agent), tmp_path / "new", init_from=half)
    assert not list(tmp_path.iterdir())


def test_a_finished_run_is_left_alone(half, caplog):
    before = contents(half.path)
    jaxpar.resume(half)
    jaxpar.resume(half, total_steps=10)
    assert caplog.text.count(f"has finished, at step {HALF}") == 2
    with pytest.raises(JaxparError, match="resume cannot change num_envs"):
        jaxpar.resume(half, num_envs=4)
    assert contents(half.path) == before
