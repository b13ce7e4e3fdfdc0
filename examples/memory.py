"""Recurrent PPO on two devices, on a task that needs memory, and its ONNX graph over an episode."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
from gymnasium.spaces import Box, Discrete

import jaxpar


class Recall(jaxpar.Env):
    """One of four cues shows at the first step, and must be named at the last."""

    observation_space, action_space = Box(0, 1, (5,)), Discrete(4)

    def __init__(self, delay=10):
        self.horizon = delay + 1

    def reset(self, key):
        cue = jax.random.randint(key, (), 0, 4)
        return (cue, jnp.int32(0)), jax.nn.one_hot(cue, 5)

    def step(self, state, action):
        cue, time = state[0], state[1] + 1
        asking, over = time == self.horizon - 1, time == self.horizon
        obs = asking * jax.nn.one_hot(4, 5)
        return (cue, time), jaxpar.Outcome(obs, 1.0 * (over & (action == cue)), over)


if __name__ == "__main__":
    agent = {"name": "ppo", "rnn_size": 32, "entropy_bonus": 0.01, "gamma": 0.99}
    run = jaxpar.train(Recall, agent=agent, devices=2, total_steps=200_000)
    episode = jaxpar.collect(Recall, jaxpar.load_policy(run), episodes=1)

    session = onnxruntime.InferenceSession(jaxpar.export(run, run.path / "policy.onnx"))
    memory, actions = np.zeros((1, 32), np.float32), []
    for obs in episode.obs:
        action, memory = session.run(None, {"observation": obs[None], "memory": memory})
        actions.append(action[0])
    print("identical", np.array_equal(actions, episode.action))
    print("return", jaxpar.evaluate(run)["return"])
