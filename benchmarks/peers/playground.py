"""MuJoCo Playground as it comes: its envs' own step on MJX, and Brax's PPO."""

import copy
import functools
import math
import os
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from brax.training.agents.ppo import networks, train
from mujoco_playground import registry, wrapper
from mujoco_playground._src import mjx_env

from benchmarks.peers.timing import NOISE, ROLLOUT, Report, Scores, fading, rates, serve


def load(name: str) -> Any:
    mjx_env.MENAGERIE_PATH = Path(os.environ.get("MENAGERIE_ROOT", mjx_env.MENAGERIE_PATH))
    return registry.load(name, config_overrides={"impl": "jax"})


def collect(name: str, envs: int, devices: int, seconds: float) -> Report:
    """With its cheap resets to a stored state, random actions, and nothing stored."""
    jax.config.update("jax_num_cpu_devices", devices)
    plain = load(name)
    env = wrapper.wrap_for_brax_training(plain, plain._config.episode_length)
    shape = (devices, ROLLOUT, envs // devices, env.action_size)
    actions = jnp.clip(NOISE * jax.random.normal(jax.random.PRNGKey(0), shape), -1, 1)
    state = jax.pmap(env.reset)(jax.random.split(jax.random.PRNGKey(1), (devices, shape[2])))
    state = jax.tree.map(lambda x: x.astype(x.dtype), state)  # or it would compile twice
    scan = jax.pmap(functools.partial(jax.lax.scan, lambda s, a: (env.step(s, a), None)))

    def rollout() -> int:
        nonlocal state
        state, _ = jax.block_until_ready(scan(state, actions))
        return ROLLOUT * envs

    return rates(rollout, seconds)


class Fading(wrapper.Wrapper):
    """The preset's curriculum. Brax never resets `info`, so an env can count its steps there."""

    def __init__(self, env: Any, settings: Report):
        super().__init__(env)
        self._settings = settings

    def reset(self, rng: jax.Array) -> Any:
        state = self.env.reset(rng)
        return state.replace(info=state.info | {"env_steps": jnp.zeros(())})

    def step(self, state: Any, action: jax.Array) -> Any:
        env, steps = copy.copy(self.env), state.info["env_steps"]
        config = env._config = copy.deepcopy(env._config)
        left = jnp.maximum(1 - steps / self._settings["task_options.curriculum.steps"], 0)
        with config.ignore_type():
            for key, start in fading(self._settings).items():
                config.update_from_flattened_dict({key: config[key] + left * (start - config[key])})
        state = env.step(state, action)
        return state.replace(info=state.info | {"env_steps": steps + self._settings["num_envs"]})


def ppo(name: str, settings: Report, devices: int, goal: float) -> Report:
    """With the settings of jaxpar's preset. Its own are for a GPU, and need 100M steps."""
    jax.config.update("jax_num_cpu_devices", devices)
    scores, count, length = Scores(goal), settings["num_envs"], settings["rollout_steps"]
    # Its minibatches are whole envs, so their number must divide the envs'.
    minibatches = 2 ** round(math.log2(count * length / settings["batch_size"]))
    started = time.perf_counter()

    def progress(steps: int, metrics: Report) -> None:
        seconds = time.perf_counter() - started
        scores.add(int(steps), seconds, float(metrics["eval/episode_reward"]))

    train.train(
        Fading(load(name), settings),
        eval_env=load(name),
        wrap_env_fn=wrapper.wrap_for_brax_training,
        num_timesteps=settings["total_steps"],
        num_evals=1 + settings["total_steps"] // settings["eval_every"],
        num_eval_envs=settings["eval_episodes"],
        deterministic_eval=True,
        episode_length=1000,
        num_envs=count,
        unroll_length=length,
        batch_size=count // minibatches,
        num_minibatches=minibatches,
        num_updates_per_batch=round(settings["replay_ratio"]),
        normalize_observations=True,
        discounting=settings["agent.gamma"],
        gae_lambda=settings["agent.gae_lambda"],
        entropy_cost=settings["agent.entropy_bonus"],
        clipping_epsilon=settings["agent.clip"],
        learning_rate=settings["agent.lr"],
        learning_rate_schedule="ADAPTIVE_KL",
        desired_kl=0.02,
        max_grad_norm=1.0,
        network_factory=functools.partial(
            networks.make_ppo_networks,
            policy_hidden_layer_sizes=settings["agent.hidden"],
            value_hidden_layer_sizes=settings["agent.critic_hidden"] or settings["agent.hidden"],
            value_obs_key="privileged_state",
            activation=jax.nn.elu,
            distribution_type="normal",
            init_noise_std=settings["agent.initial_std"],
            mean_kernel_init_fn=jax.nn.initializers.normal,
            mean_kernel_init_kwargs={"stddev": 0.01},
        ),
        progress_fn=progress,
    )
    return scores.report()


if __name__ == "__main__":
    serve(globals())
