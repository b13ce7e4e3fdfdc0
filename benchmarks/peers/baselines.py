"""DDPG with HER in Stable-Baselines3 and in SBX, with the settings of jaxpar's preset."""

import functools
import importlib

import numpy as np
import torch
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from benchmarks.peers.timing import ROLLOUT, Report, rates, serve
from benchmarks.peers.workers import make_env


def her(
    library: str,
    task: str,
    envs: int,
    processes: bool,
    lean: bool,
    settings: Report,
    seconds: float,
) -> Report:
    """Their TD3 with one critic and no target noise is DDPG with a delayed actor, like ours."""
    made = (SubprocVecEnv if processes else DummyVecEnv)(
        [functools.partial(make_env, task, lean)] * envs
    )
    if processes or library == "sbx":  # There more threads would only spin.
        torch.set_num_threads(1)
    # As few calls to the learner as keep the replay ratio exact.
    steps = 64
    model = importlib.import_module(library).TD3(
        "MultiInputPolicy",
        made,
        learning_starts=ROLLOUT * envs,
        batch_size=settings["batch_size"],
        train_freq=steps,
        gradient_steps=round(settings["replay_ratio"] * steps * envs / settings["batch_size"]),
        action_noise=NormalActionNoise(np.zeros(4), np.full(4, settings["agent.noise"])),
        policy_delay=settings["agent.actor_every"],
        target_policy_noise=0.0,
        policy_kwargs={"net_arch": settings["agent.hidden"], "n_critics": 1},
        replay_buffer_class=HerReplayBuffer,
        buffer_size=100_000,
    )

    def work() -> int:
        model.learn(steps * envs, reset_num_timesteps=False)
        return steps * envs

    return rates(work, seconds)


if __name__ == "__main__":
    serve(globals())
