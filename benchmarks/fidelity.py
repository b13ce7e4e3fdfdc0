"""Measure how far jaxpar's Fetch tasks are from Gymnasium-Robotics' own.

    python -m benchmarks.fidelity [--physics mjx]

Both sides start each episode from the same cube position and goal. The parity tests call these
same measurements.
"""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jaxpar
from jaxpar.envs.reference import make_reference

REFERENCES = {
    "fetch-reach": "FetchReach-v4",
    "fetch-push": "FetchPush-v4",
    "fetch-pick-and-place": "FetchPickAndPlace-v4",
}
Obs = dict[str, np.ndarray]
Controller = Callable[[Obs, int], np.ndarray]
"""From a batch of observations and the step number to a batch of actions."""


def _stack(trees: list[Any], axis: int = 0) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves, axis), *trees)


class Twins:
    """A batch of episodes that can be played in jaxpar's task and in the reference."""

    def __init__(self, task: str, physics: str, episodes: int = 64):
        self.task, self.episodes = task, episodes
        env = jaxpar.make(task, physics)
        keys = jax.random.split(jax.random.key(0), episodes)
        self._state, self._obs = jax.jit(jax.vmap(env.reset))(keys)
        self._step = jax.jit(jax.vmap(env.step))

    def play(self, controller: Controller, steps: int = 50) -> Obs:
        """Observations of jaxpar's task, as `[episode, time]`."""
        state, history = self._state, [jax.device_get(self._obs)]
        for step in range(steps):
            state, outcome = self._step(state, controller(history[-1], step).astype(np.float32))
            history.append(jax.device_get(outcome.obs))
        return _stack(history, axis=1)

    def play_reference(self, controller: Controller, steps: int = 50) -> Obs:
        """The same for the reference task."""
        import mujoco

        env = _reference(self.task)
        worlds = []
        for cube, goal in zip(
            *map(np.array, (self._obs["achieved_goal"], self._obs["desired_goal"])), strict=True
        ):
            env.reset(seed=0)
            if env.has_object:
                env.data.joint("object0:joint").qpos[:2] = cube[:2]
                mujoco.mj_forward(env.model, env.data)
            worlds.append((mujoco.MjData(env.model), goal))
            mujoco.mj_copyData(worlds[-1][0], env.model, env.data)

        def observe(index: int, action: np.ndarray | None = None) -> Obs:
            env.data, env.goal = worlds[index]
            return env._get_obs() if action is None else env.step(action)[0]

        history = [_stack([observe(index) for index in range(self.episodes)])]
        for step in range(steps):
            history.append(
                _stack([observe(*row) for row in enumerate(controller(history[-1], step))])
            )
        return _stack(history, axis=1)

    def both(self, controller: Controller, steps: int = 50) -> tuple[Obs, Obs]:
        return self.play(controller, steps), self.play_reference(controller, steps)


@functools.cache
def _reference(task: str) -> Any:
    return make_reference(REFERENCES[task]).unwrapped


def _noise(obs: Obs, step: int) -> np.ndarray:
    return np.random.default_rng(step).normal(size=(len(obs["observation"]), 4))


def _towards(obs: Obs, target: np.ndarray, fingers: Any = 0.0, gain: float = 12.0) -> np.ndarray:
    move = gain * (target - obs["observation"][:, :3])
    move /= np.maximum(1, np.abs(move).max(axis=1, keepdims=True))
    return np.column_stack([move, np.broadcast_to(fingers, len(move))])


def wander(obs: Obs, step: int) -> np.ndarray:
    """Random actions that do not depend on the state, after rising clear of the cube."""
    action = np.random.default_rng(step).uniform(-1, 1, (len(obs["observation"]), 4))
    if step < 4:
        action[:, :3] = (0, 0, 1)
    elif step % 2:  # Undo the last step's change of height, to stay in free space.
        action[:, 2] = -np.random.default_rng(step - 1).uniform(-1, 1, action.shape)[:, 2]
    return action


def reach(obs: Obs, step: int) -> np.ndarray:
    return _towards(obs, obs["desired_goal"])


def push(obs: Obs, step: int) -> np.ndarray:
    """Get behind the cube, over it if need be, and push it towards the goal."""
    grip, cube, goal = obs["observation"][:, :3], obs["achieved_goal"], obs["desired_goal"]
    distance = np.linalg.norm(goal - cube, axis=1, keepdims=True)
    heading = (goal - cube) * (1, 1, 0) / distance
    offset = (grip - cube) * (1, 1, 0)
    along = (offset * heading).sum(axis=1, keepdims=True)
    aside = np.linalg.norm(offset - along * heading, axis=1, keepdims=True)
    behind, low = (along < -0.025) & (aside < 0.025), grip[:, 2:] < cube[:, 2:] + 0.025
    stand = cube - 0.065 * heading
    hover = np.where(low, grip * (1, 1, 0) + cube * (0, 0, 1), stand) + np.array([0, 0, 0.07])
    shove = cube + (np.minimum(distance / 2, 0.035) - 0.04) * heading
    target = np.where(behind, np.where(low, shove, stand), hover)
    return _towards(obs, np.where(distance < 0.025, grip, target), gain=20)


def pick(obs: Obs, step: int) -> np.ndarray:
    """Open above the cube, come down, close, and carry it to the goal."""
    grip, cube = obs["observation"][:, :3], obs["achieved_goal"]
    if step < 10:
        return _towards(obs, cube + np.array([0, 0, 0.07]), fingers=1)
    if step < 22:
        return _towards(obs, cube, fingers=1 if step < 18 else -1)
    return _towards(obs, obs["desired_goal"] + grip - cube, fingers=-1)


def bump(obs: Obs, step: int) -> np.ndarray:
    """Come down beside the cube, strike it at full speed along y, and stop."""
    side = np.sign(obs["achieved_goal"][:, 1:2] - 0.75) * (0, 1, 0)
    if step < 18:
        height = np.array([0, 0, 0.09 if step < 12 else 0.005])
        target = obs["achieved_goal"] + 0.08 * side + height
        return _towards(obs, target + (step < 3) * np.array([0, 0, 1]), fingers=-1)
    swing = (step < 23) * np.sign(obs["observation"][:, 7:8]) * (0, 1, 0)
    return np.column_stack([swing, -np.ones(len(swing))])


SOLVERS = {"fetch-reach": reach, "fetch-push": push, "fetch-pick-and-place": pick}


def noisy(controller: Controller, scale: float) -> Controller:
    return lambda obs, step: np.clip(controller(obs, step) + scale * _noise(obs, step), -1, 1)


def success(history: Obs) -> float:
    miss = history["achieved_goal"][:, -1] - history["desired_goal"][:, -1]
    return float(np.mean(np.linalg.norm(miss, axis=1) < 0.05))


def travel(history: Obs) -> float:
    """The cube's mean distance from its start, along the table."""
    moved = history["achieved_goal"][:, -1, :2] - history["achieved_goal"][:, 0, :2]
    return float(np.linalg.norm(moved, axis=1).mean())


def gripper_error(ours: Obs, theirs: Obs) -> float:
    """The worst distance between the two grippers, at any step of any episode."""
    apart = ours["observation"][..., :3] - theirs["observation"][..., :3]
    return float(np.linalg.norm(apart, axis=-1).max())


NOISE = 0.4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--physics", default="native")
    parser.add_argument("--episodes", type=int, default=128)
    args = parser.parse_args()
    for task, solver in SOLVERS.items():
        twins = Twins(task, args.physics, args.episodes)
        print(f"{task} on {args.physics} (reference in brackets)")
        print(f"  worst gripper error    {1e3 * gripper_error(*twins.both(wander, 30)):.1f} mm")
        rows = {
            "scripted success": (success, solver),
            "with action noise": (success, noisy(solver, NOISE)),
        }
        if task != "fetch-reach":
            rows["bumped cube travel, m"] = (travel, bump)
        for label, (measure, controller) in rows.items():
            ours, theirs = map(measure, twins.both(controller))
            print(f"  {label:22} {ours:.3f} ({theirs:.3f})", flush=True)


if __name__ == "__main__":
    main()
