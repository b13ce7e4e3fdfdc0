"""Measure how far jaxpar's Fetch tasks are from Gymnasium-Robotics' own.

Both sides start each episode from the same cube position and goal. The parity tests make these
same measurements.
"""

import argparse
import copy
import functools
from typing import Any

import jax
import mujoco
import numpy as np

import jaxpar
from benchmarks.controllers import SOLVERS, Controller, Obs, bump, noisy, wander
from jaxpar.core.env import Env
from jaxpar.envs import TASKS
from jaxpar.envs.reference import make_reference

REFERENCES = {name: str(TASKS[name].reference) for name in (*SOLVERS, "fetch-slide")}
NOISE = 0.4


class Episodes:
    """A batch of jaxpar's episodes, which controllers can play again and again."""

    def __init__(self, env: Env, count: int):
        keys = jax.random.split(jax.random.key(0), count)
        self._state, self.start = jax.jit(jax.vmap(env.reset))(keys)
        self._step = jax.jit(jax.vmap(env.step))

    def play(self, controller: Controller, steps: int = 50) -> Obs:
        """The observations, as `[episode, time]`."""
        state, history = self._state, [jax.device_get(self.start)]
        for step in range(steps):
            state, outcome = self._step(state, controller(history[-1], step).astype(np.float32))
            history.append(jax.device_get(outcome.obs))
        return _stack(history, axis=1)


class ReferenceEpisodes:
    """The reference task's episodes with the cubes and goals of `start`."""

    def __init__(self, task: str, start: Obs):
        self._env: Any = make_reference(REFERENCES[task]).unwrapped
        self._start = jax.device_get(start)
        self.play = functools.cache(self._play)  # The reference is slow.

    def _play(self, controller: Controller, steps: int = 50) -> Obs:
        env, worlds = self._env, []
        for cube in self._start["achieved_goal"]:
            env.reset(seed=0)
            if env.has_object:
                env.data.joint("object0:joint").qpos[:2] = cube[:2]
                mujoco.mj_forward(env.model, env.data)
            worlds.append(copy.copy(env.data))

        def observe(index: int, action: np.ndarray | None = None) -> Obs:
            env.data, env.goal = worlds[index], self._start["desired_goal"][index]
            return env._get_obs() if action is None else env.step(action)[0]

        history = [_stack([observe(index) for index in range(len(worlds))])]
        for step in range(steps):
            actions = controller(history[-1], step)
            history.append(_stack([observe(*row) for row in enumerate(actions)]))
        return _stack(history, axis=1)


def _stack(trees: list[Obs], axis: int = 0) -> Obs:
    return jax.tree.map(lambda *leaves: np.stack(leaves, axis), *trees)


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


def compare(task: str, ours: Episodes, theirs: Episodes | ReferenceEpisodes) -> dict[str, Any]:
    """Each measure of `ours`, beside that of `theirs`."""
    sides, solver = (ours, theirs), SOLVERS[task]
    measures = {
        "gripper_error_m": gripper_error(*(side.play(wander, 30) for side in sides)),
        "scripted_success": [success(side.play(solver)) for side in sides],
        "noisy_success": [success(side.play(noisy(solver, NOISE))) for side in sides],
    }
    if task != "fetch-reach":
        measures["bump_travel_m"] = [travel(side.play(bump, 35)) for side in sides]
    return measures


def faults(measures: dict[str, Any]) -> list[str]:
    """The measures that are outside what jaxpar promises."""
    ours, theirs = measures.get("bump_travel_m", (1, 1))
    within = {
        "gripper_error_m": measures["gripper_error_m"] < 0.005,
        "scripted_success": min(measures["scripted_success"]) >= 0.95,
        "noisy_success": np.ptp(measures["noisy_success"]) <= 0.1,
        "bump_travel_m": abs(ours / theirs - 1) <= 0.2,
    }
    return [name for name, good in within.items() if not good]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--physics", default="auto")
    parser.add_argument("--episodes", type=int, default=192)
    args = parser.parse_args()
    for task in SOLVERS:
        ours = Episodes(jaxpar.make(task, args.physics), args.episodes)
        print(f"{task}: jaxpar, then the reference")
        for name, value in compare(task, ours, ReferenceEpisodes(task, ours.start)).items():
            print(f"  {name:18} {np.round(value, 4)}", flush=True)


if __name__ == "__main__":
    main()
