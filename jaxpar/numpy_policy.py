"""Run a policy that `jaxpar export` wrote as .npz. This file needs only NumPy: copy it."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

_ACTIVATIONS: dict[str, Any] = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "elu": lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "gelu": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
}


class NumpyPolicy:
    """`policy(obs)` is the action for a raw observation, or for a batch of them."""

    def __init__(self, file: str | os.PathLike | Any):
        with np.load(file, allow_pickle=False) as arrays:
            self.arrays = dict(arrays)
        self.metadata = json.loads(str(self.arrays.pop("metadata")))
        if self.metadata["format"] > 2:
            raise ValueError(f"{file} has export format {self.metadata['format']}; this reads 2")

    def __call__(self, obs: Any) -> np.ndarray:
        arrays, about = self.arrays, self.metadata
        x = (self._features(obs) - arrays["mean"]) / arrays["std"]
        x = np.clip(x, -about["clip"], about["clip"])
        for n in range(about["layers"]):
            x = x @ arrays[f"weight{n}"] + arrays[f"bias{n}"]
            if f"scale{n}" in arrays:
                spread = np.sqrt(x.var(axis=-1, keepdims=True) + about["norm_epsilon"])
                x = (x - x.mean(axis=-1, keepdims=True)) / spread
                x = x * arrays[f"scale{n}"] + arrays[f"shift{n}"]
            if n < about["layers"] - 1:
                x = _ACTIVATIONS[about["activation"]](x)
        if "nvec" in about["action"]:
            start, counts = (np.array(about["action"][key]) for key in ("start", "nvec"))
            x = x.reshape(*x.shape[:-1], *counts.shape, -1)
            allowed = np.arange(x.shape[-1]) < counts[..., None]
            return start + np.where(allowed, x, -np.inf).argmax(axis=-1)
        if "choices" in about["action"]:
            return np.array(about["action"]["choices"])[x.argmax(axis=-1)]
        low, high = (np.float32(about["action"][end]) for end in ("low", "high"))
        x = np.tanh(x) if about["squashed"] else x
        return np.clip((high + low) / 2 + x * (high - low) / 2, low, high)

    def _features(self, obs: Any) -> np.ndarray:
        given, parts = _by_name(obs), {}
        for part in self.metadata["inputs"]:
            name, shape = part["name"], tuple(part["shape"])
            if name not in given:
                raise ValueError(f"the observation has {list(given)}, but no '{name}'")
            x = np.asarray(given[name], np.float32)
            batch = x.shape[: x.ndim - len(shape)]
            if x.shape != batch + shape:
                raise ValueError(f"'{name}' must have shape {shape}, not {x.shape}")
            if part["categories"]:
                x = (x[..., None] == part["categories"]).astype(np.float32)
            parts[name] = x.reshape(*batch, -1)
        if "achieved_goal" in parts and "desired_goal" in parts:
            parts["achieved_goal"] = parts["desired_goal"] - parts["achieved_goal"]
        return np.concatenate(list(parts.values()), axis=-1)


def _by_name(obs: Any, path: str = "") -> dict[str, Any]:
    if not isinstance(obs, Mapping | tuple):
        return {path.removeprefix("/") or "observation": obs}
    items = obs.items() if isinstance(obs, Mapping) else enumerate(obs)
    return {k: v for key, part in items for k, v in _by_name(part, f"{path}/{key}").items()}
