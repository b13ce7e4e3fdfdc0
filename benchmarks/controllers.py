"""Scripted Fetch controllers, which act on a batch of observations and the step number."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

Obs = dict[str, np.ndarray]
Controller = Callable[[Obs, int], np.ndarray]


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


@functools.cache
def noisy(controller: Controller, scale: float) -> Controller:
    return lambda obs, step: np.clip(controller(obs, step) + scale * _noise(obs, step), -1, 1)
