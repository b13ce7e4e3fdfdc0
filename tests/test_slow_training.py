"""Whole runs, scored in the unmodified reference tasks. Add -s to see their figures."""

import chex
import jax
import pytest

import jaxpar
from scripts.demonstrate import demonstrate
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
    assert result["score"] >= 0.95
    assert result["steps"] <= 1_500_000


def test_pick_and_place_is_solved_with_overlap():
    assert score("fetch-pick-and-place", 1, "--overlap")["score"] >= 0.95


def test_without_her_pick_and_place_stays_unsolved():
    result = score("fetch-pick-and-place", 1, "--replay.her off --total-steps 1.5e6")
    assert result["score"] < 0.2


@pytest.mark.parametrize(
    "options",
    ["--physics mjx", "--sizes accelerator --physics native", "--agent.name td3"],
    ids=["mjx", "accelerator", "td3"],
)
def test_pick_and_place_is_solved_in_other_ways(options):
    assert score("fetch-pick-and-place", 1, options)["score"] >= 0.9


TARGETS = {
    "cartpole-dqn": 475,
    "cartpole-dqn --overlap": 475,
    "cartpole-ppo": 475,
    "pendulum-sac": -200,
    "pendulum-ppo": -200,
    "pendulum-ars": -200,
    "bitflip-dqn": 0.95,
    "fetch-push-sac": 0.95,
    "fetch-push-tqc": 0.95,
    "fetch-slide": 0.8,
    "hand-reach": 0.9,
    "halfcheetah-sac": 8000,
    "halfcheetah-ppo": 4000,
    "halfcheetah-ars": 4000,
    "humanoid-ppo": 3000,
}


UNRELIABLE = pytest.mark.xfail(reason="about one seed in three stays in a poor local optimum")


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(name, marks=[UNRELIABLE] * name.endswith(("-ars", "halfcheetah-ppo")))
        for name in TARGETS
    ],
)
def test_every_seed_of_a_preset_reaches_its_target(command):
    preset, *options = command.split()
    seeds = [1] if preset == "humanoid-ppo" else [1, 2, 3]
    results = [reproduce(preset, seed, options, episodes=100) for seed in seeds]
    print(results)
    assert min(result["score"] for result in results) >= TARGETS[command]


def test_without_her_30_bits_stay_unsolved():
    assert score("bitflip-dqn", 1, "--replay.her off")["score"] < 0.02


def test_demonstrations_halve_the_steps_that_pick_and_place_needs(tmp_path):
    demonstrate(tmp_path / "picks")
    alone, shown = (
        score("fetch-pick-and-place", 1, f"--stop-at-success 0.9 {options}")["steps_to_90"]
        for options in ("", f"--demonstrations {tmp_path / 'picks'}")
    )
    assert shown <= alone / 2


def test_4096_mjx_envs_step_with_finite_results():
    env = jaxpar.make("fetch-pick-and-place", "mjx")
    state, _ = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.key(0), 4096))
    step = jax.jit(jax.vmap(env.step))
    for actions in jax.random.uniform(jax.random.key(1), (4, 4096, 4), minval=-1):
        state, outcome = step(state, actions)
        chex.assert_tree_all_finite((state, outcome))
        assert not outcome.diverged.any()
