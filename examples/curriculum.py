"""A goal that moves away as the agent succeeds, in a run that is stopped and resumed."""

import jax
import jax.numpy as jnp
from gymnasium.spaces import Box

import jaxpar

FARTHEST = 3.0


class Needle(jaxpar.Env):
    """Find a small spot, with no reward until then. The state is the way to it."""

    observation_space, action_space, horizon = Box(-9, 9, (3,)), Box(-1, 1, (3,)), 40
    initial_curriculum = 0.3  # each env's distance to the spot

    def reset(self, key, distance=FARTHEST):  # Evaluation gets the default: the full task.
        direction = jax.random.normal(key, (3,))
        offset = distance * direction / jnp.linalg.norm(direction)
        return offset, offset

    def step(self, offset, action):
        offset = offset - 0.15 * action
        found = jnp.linalg.norm(offset) < 0.2
        return offset, jaxpar.Outcome(offset, 1.0 * found, found, metrics={"success": found})

    def update_curriculum(self, distance, episode):
        change = jnp.where(episode.metrics["success"], 1.1, 0.95)
        return jnp.clip(change * distance, self.initial_curriculum, FARTHEST)


def scores(run):
    return [{k: v for k, v in line.items() if not k.endswith("_s")} for line in run.metrics]


if __name__ == "__main__":
    settings = {"agent": {"name": "ppo", "anneal_steps": 204_800}, "eval_every": 20_480}
    whole = jaxpar.train(Needle, total_steps=204_800, **settings)
    halves = jaxpar.resume(
        jaxpar.train(Needle, total_steps=40_960, **settings), total_steps=204_800
    )
    print("distance", [round(line["train/curriculum"], 2) for line in whole.metrics[1:]])
    print("identical", scores(halves) == scores(whole))
    print("success", jaxpar.evaluate(halves)["success"])
