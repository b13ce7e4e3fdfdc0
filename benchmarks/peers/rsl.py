"""rsl_rl's PPO on EnvPool's Go1, with the settings and the curriculum of jaxpar's preset."""

import time
from typing import Any

import envpool
import numpy as np
import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from benchmarks.peers.pool import mean_return
from benchmarks.peers.timing import Report, Scores, fading, serve


def tensors(obs: dict[str, np.ndarray]) -> TensorDict:
    parts = {name: torch.from_numpy(np.float32(part)) for name, part in obs.items()}
    return TensorDict(parts, [len(obs["state"])])


class Pool(VecEnv):
    """EnvPool's config is fixed, so the fading reward is made from the terms that it reports."""

    def __init__(self, name: str, settings: Report, threads: int):
        self.num_envs, self._settings, self.steps = settings["num_envs"], settings, 0
        self._pool = envpool.make_gymnasium(name, num_envs=self.num_envs, num_threads=threads)
        self.num_actions, self.cfg, self.device = 12, self._pool.config, "cpu"
        self._obs = self._pool.reset()[0]

    def get_observations(self) -> TensorDict:
        return tensors(self._obs)

    def step(self, actions: torch.Tensor) -> tuple[Any, ...]:
        self._obs, _, ended, cut, info = self._pool.step(actions.clamp(-1, 1).numpy())
        reward, done = self._reward(info), ended | cut
        if done.any():
            ids = np.flatnonzero(done).astype(np.int32)
            for name, part in self._pool.reset(ids)[0].items():
                self._obs[name][ids] = part
        self.steps += self.num_envs
        extras = {"time_outs": torch.from_numpy(cut & ~ended)}
        return tensors(self._obs), torch.from_numpy(reward), torch.from_numpy(done), extras

    def _reward(self, info: Report) -> np.ndarray:
        left = max(1 - self.steps / self._settings["task_options.curriculum.steps"], 0)
        starts, total = fading(self._settings), 0.0

        def now(key: str, own: float) -> float:
            return own + left * (starts.get(f"reward_config.{key}", own) - own)

        width = self.cfg["tracking_sigma"]
        for name in (key.removeprefix("reward_") for key in info if key.startswith("reward_")):
            scale = self.cfg[f"{name}_scale"]
            term = info[f"reward_{name}"] / scale
            term = term ** (width / now("tracking_sigma", width)) if "tracking" in name else term
            total += now(f"scales.{name}", scale) * term
        return np.maximum(total * self.cfg["ctrl_dt"], 0, dtype=np.float32)


def ppo(name: str, settings: Report, threads: int, goal: float) -> Report:
    started, scores = time.perf_counter(), Scores(goal)
    torch.set_num_threads(threads)
    pool, length = Pool(f"{name}-v1", settings, threads), settings["rollout_steps"]
    model = {"class_name": "MLPModel", "activation": "elu", "obs_normalization": True}
    noise = {"class_name": "GaussianDistribution", "init_std": settings["agent.initial_std"]}
    critic = settings["agent.critic_hidden"] or settings["agent.hidden"]
    config = {
        "num_steps_per_env": length,
        "obs_groups": {"actor": ["state"], "critic": ["privileged_state"]},
        "actor": model | {"hidden_dims": settings["agent.hidden"], "distribution_cfg": noise},
        "critic": model | {"hidden_dims": critic},
        "algorithm": {
            "class_name": "PPO",
            "num_learning_epochs": round(settings["replay_ratio"]),
            "num_mini_batches": pool.num_envs * length // settings["batch_size"],
            "gamma": settings["agent.gamma"],
            "lam": settings["agent.gae_lambda"],
            "entropy_coef": settings["agent.entropy_bonus"],
            "learning_rate": settings["agent.lr"],
            "desired_kl": 0.02,
        },
    }
    runner = OnPolicyRunner(pool, config)
    while pool.steps < settings["total_steps"] and not scores.reached:
        runner.learn(settings["eval_every"] // (pool.num_envs * length))
        policy = runner.get_inference_policy()
        score = mean_return(
            lambda obs, policy=policy: policy(tensors(obs)).detach().clamp(-1, 1).numpy(),  # type: ignore[misc]
            f"{name}-v1",
            settings["eval_episodes"],
        )
        scores.add(pool.steps, time.perf_counter() - started, score)
    return scores.report()


if __name__ == "__main__":
    serve(globals())
