"""Against the real Stable-Baselines3, Gymnasium-Robotics and MuJoCo Playground."""

import numpy as np
import pytest

import jaxpar
from jaxpar import JaxparError
from jaxpar.envs.reference import make_reference

pytestmark = pytest.mark.peers


def her(envs, **replay):
    from stable_baselines3 import SAC, HerReplayBuffer

    return SAC(
        "MultiInputPolicy",
        envs,
        learning_rate=1e-3,
        buffer_size=50_000,
        learning_starts=400,
        gamma=0.95,
        gradient_steps=2,
        policy_kwargs={"net_arch": [64, 64]},
        replay_buffer_class=HerReplayBuffer,
        replay_buffer_kwargs=replay,
        seed=0,
    )


def test_sb3_learns_fetch_reach_through_the_adapter():
    model = her(jaxpar.SB3VecEnv("fetch-reach", 4)).learn(36_000)
    assert {episode["l"] for episode in model.ep_info_buffer} == {50}
    reference, successes = make_reference("FetchReach-v4"), []
    for seed in range(50):
        obs, _ = reference.reset(seed=seed)
        for _ in range(50):
            obs, *_, info = reference.step(model.predict(obs, deterministic=True)[0])
        successes.append(info["is_success"])
    assert np.mean(successes) >= 0.9


def test_sb3_relabels_a_reward_that_needs_info_or_is_told_how():
    assert her(jaxpar.SB3VecEnv("point", 4), copy_info_dict=True).learn(440)._n_updates == 20
    with pytest.raises(JaxparError, match="copy_info_dict=True"):
        her(jaxpar.SB3VecEnv("point", 4)).learn(440)


def test_sb3_is_given_the_final_observation_and_the_kind_of_ending():
    envs = jaxpar.SB3VecEnv("treadmill", 2)
    envs.reset()
    obs, _, dones, infos = [envs.step(np.zeros((2, 1))) for _ in range(10)][-1]
    assert (obs[0], dones[0], infos[0]["terminal_observation"]) == (0, True, 10)
    assert (infos[0]["TimeLimit.truncated"], infos[0]["episode"]["r"]) == (True, -10)


def test_gymnasiums_fetch_reach_is_learned(tmp_path):
    run = jaxpar.train("fetch-reach", tmp_path / "run", task="gymnasium:FetchReach-v4", workers=2)
    assert jaxpar.evaluate(run, gymnasium="FetchReach-v4")["success"] >= 0.95


def test_playgrounds_cartpole_is_balanced_on_two_devices_through_a_resume(tmp_path):
    settings = {"task": "playground:CartpoleBalance", "devices": 2, "eval_episodes": 16}
    settings |= {"num_envs": 32, "rollout_steps": 250}
    settings |= {"agent": {"gamma": 0.995, "gae_lambda": 0.97, "lr": 3e-3}}
    run = jaxpar.train("halfcheetah-ppo", tmp_path / "run", total_steps=400_000, **settings)
    jaxpar.resume(run, total_steps=800_000)
    assert jaxpar.evaluate(run, 16)["return"] >= 950 > run.metrics[0]["eval/return"]
