"""That the comparison with peers is fair and reports what it could not run. No time is asserted."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks.peers.timing import ROLLOUT, Rollouts
from benchmarks.peers.workers import make_env


def test_a_step_that_only_resets_is_not_counted():
    envs = gymnasium.make_vec("Pendulum-v1", 3, "sync", max_episode_steps=9)
    assert Rollouts(envs, envs.single_action_space)() == 3 * ROLLOUT * 9 // 10


def test_workers_on_the_lean_model_play_the_reference_task():
    stock, lean = (make_env("fetch-pick-and-place", lean) for lean in (False, True))
    assert lean.unwrapped.model.nv < stock.unwrapped.model.nv
    ends = []
    for env in (stock, lean):
        env.reset(seed=0)
        ends.append([env.step(np.float32([0.3, -0.2, 0.1, 1]))[0] for _ in range(10)][-1])
    np.testing.assert_allclose(*(end["observation"] for end in ends), atol=0.005)


def test_a_missing_peer_is_reported_as_skipped(tmp_path):
    command = [sys.executable, "-m", "benchmarks.peers", "--quick", "--venvs", tmp_path]
    command += ["--out", tmp_path, "--only", "pendulum.*(EnvPool|make_vec)"]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
    pool, ours = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert "skipped" in pool
    assert len(ours["steps_per_s"]) == 3
    assert "| EnvPool | 256 | skipped |" in (tmp_path / "results.md").read_text()
    assert (tmp_path / "results.png").exists()
