"""Whole runs, scored in the unmodified reference tasks. Add -s to see their figures."""

import chex
import jax
import pytest

import jaxpar
from scripts.reproduce import reproduce

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def default_compiler(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")


def score(preset, seed, options=""):
    result = reproduce(preset, seed, options.split())
    print(result)
    return result


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("preset", ["fetch-pick-and-place", "fetch-push"])
def test_the_preset_solves_its_task_on_two_devices(preset, seed):
    result = score(preset, seed, "--devices 2")
    assert result["reference_success"] >= 0.95
    assert result["steps"] <= 1_500_000


def test_pick_and_place_is_solved_with_overlap():
    assert score("fetch-pick-and-place", 1, "--overlap")["reference_success"] >= 0.95


def test_without_her_pick_and_place_stays_unsolved():
    result = score("fetch-pick-and-place", 1, "--replay.her off --total-steps 1.5e6")
    assert result["reference_success"] < 0.2


@pytest.mark.parametrize(
    "options",
    ["--physics mjx", "--sizes accelerator --physics native", "--agent.name td3"],
    ids=["mjx", "accelerator", "td3"],
)
def test_pick_and_place_is_solved_in_other_ways(options):
    assert score("fetch-pick-and-place", 1, options)["reference_success"] >= 0.9


def test_4096_mjx_envs_step_with_finite_results():
    env = jaxpar.make("fetch-pick-and-place", "mjx")
    state, _ = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.key(0), 4096))
    step = jax.jit(jax.vmap(env.step))
    for actions in jax.random.uniform(jax.random.key(1), (4, 4096, 4), minval=-1):
        state, outcome = step(state, actions)
        chex.assert_tree_all_finite((state, outcome))
        assert not outcome.diverged.any()
