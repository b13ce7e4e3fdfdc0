"""What every contestant shares. A peer's environment may have little more than NumPy."""

import itertools
import json
import sys
import time
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Report: TypeAlias = dict[str, Any]

ROLLOUT, NOISE = 50, 0.4
REPEATS, RESULT = 3, "result: "


def rates(
    work: Callable[[], int], seconds: float, clock: Callable[[], float] = time.perf_counter
) -> Report:
    """Steps/s of `work`, which returns its env steps, in some windows after a first call."""
    started = clock()
    work()
    first_call_s, found = clock() - started, []
    for _ in range(REPEATS):
        started, steps = clock(), 0
        while (taken := clock() - started) < seconds:
            steps += work()
        found.append(steps / taken)
    return {"steps_per_s": found, "first_call_s": first_call_s}


class Scores:
    """A training run's evaluations, and how long it took to reach a return of `goal`."""

    def __init__(self, goal: float):
        self.goal, self.curve = goal, list[tuple[int, float, float]]()

    def add(self, steps: int, seconds: float, score: float) -> None:
        self.curve.append((steps, round(seconds, 1), round(score, 2)))
        print(*self.curve[-1], file=sys.stderr, flush=True)

    @property
    def reached(self) -> float | None:
        return next((seconds for _, seconds, score in self.curve if score >= self.goal), None)

    def report(self) -> Report:
        return {"seconds_to_goal": self.reached, "goal": self.goal, "curve": self.curve}


def fading(settings: Report) -> dict[str, float]:
    """The starting values of a Playground preset's curriculum, by their keys in its config."""
    table = "task_options.curriculum."
    starts = {key.removeprefix(table): x for key, x in settings.items() if key.startswith(table)}
    return {key: start for key, start in starts.items() if key != "steps"}


def hidden(has_goals: bool) -> tuple[int, ...]:
    """The policy's layers: those of the Fetch presets, or else of the PPO ones."""
    return (128, 128, 128) if has_goals else (64, 64)


class Actor:
    """An untrained, exploring policy of the size that jaxpar collects with."""

    def __init__(self, obs: Any, low: np.ndarray, high: np.ndarray):
        self._random, self._middle, self._half = (
            np.random.default_rng(0),
            (high + low) / 2,
            (high - low) / 2,
        )
        sizes = [
            features(obs).shape[1],
            *hidden(isinstance(obs, dict) and "desired_goal" in obs),
            len(low),
        ]
        self._layers = [
            self._random.standard_normal((a, b), np.float32) / a**0.5
            for a, b in itertools.pairwise(sizes)
        ]
        self._layers[-1] *= 0.1

    def __call__(self, obs: Any) -> np.ndarray:
        x = np.clip(features(obs), -5, 5)
        for layer in self._layers[:-1]:
            x = np.maximum(x @ layer, 0)
        x = np.tanh(x @ self._layers[-1])
        x += NOISE * self._random.standard_normal(x.shape, np.float32)
        return self._middle + self._half * np.clip(x, -1, 1)


def features(obs: Any) -> np.ndarray:
    return np.concatenate(
        list(obs.values()) if isinstance(obs, dict) else [obs], 1, dtype=np.float32
    )


class Rollouts:
    """Acts in a vector env that resets on the next step, and stores what happens."""

    def __init__(self, envs: Any, space: Any):
        self._envs, self._obs = envs, envs.reset()[0]
        self._actor, (count, size) = (
            Actor(self._obs, space.low, space.high),
            features(self._obs).shape,
        )
        self.stored = np.zeros((ROLLOUT, count, 2 * size + space.shape[0] + 2), np.float32)
        self._resetting = np.zeros(count, bool)

    def __call__(self) -> int:
        steps = 0
        for row in self.stored:
            obs, action = self._obs, self._actor(self._obs)
            self._obs, reward, terminated, truncated, _ = self._envs.step(action)
            parts = features(obs), action, features(self._obs), reward[:, None], terminated[:, None]
            np.concatenate(parts, axis=1, out=row)
            steps += int((~self._resetting).sum())  # A reset is not a transition.
            self._resetting = terminated | truncated
        return steps


def serve(functions: dict[str, Any]) -> None:
    """Run the function that the command line names, with its JSON arguments."""
    if report := functions[sys.argv[1]](**json.loads(sys.argv[2])):
        print(RESULT + json.dumps(report), flush=True)
