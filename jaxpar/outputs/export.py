"""A policy as a file that runs without jaxpar. docs/deployment.md describes both formats."""

import functools
import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from jaxpar.agents import ActorCritic, networks, normalizer
from jaxpar.agents.codec import SpaceCodec
from jaxpar.agents.policy import Policy
from jaxpar.agents.preprocessor import part_name
from jaxpar.core.errors import JaxparError
from jaxpar.core.precision import in_float32
from jaxpar.core.types import ACHIEVED, DESIRED, as_json
from jaxpar.envs.making import Task
from jaxpar.numpy_policy import NumpyPolicy
from jaxpar.outputs.onnx_graph import flat_step, row_by_row, run_onnx, to_onnx
from jaxpar.storage import files
from jaxpar.storage.folder import AgentSource, Run
from jaxpar.storage.policies import load_policy

_LAYER_ARRAYS = {
    ("Dense", "kernel"): "weight",
    ("Dense", "bias"): "bias",
    ("LayerNorm", "scale"): "scale",
    ("LayerNorm", "bias"): "shift",
}
_ONLY_MLPS = ".npz holds only a plain MLP, and this policy is not one. Export it as .onnx."


@in_float32
def export(
    run: str | Path | Run | Policy,
    out: str | Path,
    *,
    policy: str = "best",
    agent: AgentSource | None = None,
    task: Task | None = None,
) -> Path:
    """Write a policy, or a run's, to `out`: an .onnx or .npz file with its normalisation inside."""
    out = files.output_path(out, ".onnx", ".npz")
    if zipfile.is_zipfile(out):
        with zipfile.ZipFile(out) as archive:
            if "metadata.npy" not in archive.namelist():
                raise JaxparError(f"{out} exists and is not an export. Choose another --out.")
    loaded = run if isinstance(run, Policy) else load_policy(run, policy, agent=agent, task=task)
    content = (_as_onnx if out.suffix.lower() == ".onnx" else _as_npz)(loaded, _metadata(loaded))
    with files.replacing(out) as file:
        file.write(content)
    return out


def _metadata(policy: Policy) -> dict[str, Any]:
    parts, actions = (policy.params.get(name, {}) for name in ("parts", "actions"))
    inputs = [
        {
            "name": path or "observation",
            "shape": policy.observation_shapes[path],
            "categories": parts.get(part_name(path), []),
        }
        for path in policy.input_paths
    ]
    if "values" in actions:
        actions = {"choices": actions["values"]}
    elif "allowed" in actions:
        counts = actions["allowed"].sum(axis=-1).reshape(actions["start"].shape)
        actions = {"start": actions["start"], "nvec": counts}
    metadata = {"inputs": inputs, "action": actions, "control_period": policy.period}
    if policy.initial_memory is not None:
        name = "policy_memory" if "memory" in policy.observation_shapes else "memory"
        metadata["memory"] = {"input": name, "output": f"next_{name}"}
        metadata["memory"]["initial"] = policy.initial_memory
    return metadata | ({"task": dict(policy.metadata)} if policy.metadata else {})


def _as_onnx(policy: Policy, metadata: dict[str, Any]) -> bytes:
    for over_batch in (jax.vmap, row_by_row):
        try:
            content = to_onnx(policy, metadata, over_batch)
            if _agrees(policy, functools.partial(run_onnx, content)):
                return content
            cause = "its graph gives other actions"
        except JaxparError:
            raise
        except Exception as error:  # Neither it nor the runtime has one type of error.
            cause = str(error).strip().partition("\n")[0]
    raise JaxparError(f"jax2onnx cannot convert this policy: {cause}")


def _as_npz(policy: Policy, metadata: dict[str, Any]) -> bytes:
    agent, params = policy.agent, policy.params
    if "memory" in metadata or "goal_features" in params or "normalizer" not in params:
        raise JaxparError(_ONLY_MLPS)
    public, _, actions = SpaceCodec.of_policy(params)
    arrays = {"mean": public.normalizer.mean, "std": public.normalizer.std}
    for path, array in traverse_util.flatten_dict(params["actor"]).items():
        kind, _, number = "".join(path[-2:-1]).partition("_")
        if name := _LAYER_ARRAYS.get((kind, path[-1])):
            arrays[name + number] = array
    layers = sum(name.startswith("weight") for name in arrays)
    # Copies of the loader that read only format 1 stay in use for all that they can run.
    is_new = agent.activation not in ("relu", "tanh") or "nvec" in metadata["action"]
    metadata = metadata | {
        "format": 2 if is_new else 1,
        "clip": normalizer.CLIP,
        "layers": layers,
        "activation": agent.activation,
        "norm_epsilon": networks.NORM_EPSILON,
        "squashed": isinstance(agent, ActorCritic),
    }
    packed = io.BytesIO()
    try:
        for name in (f"weight{layers - 1}", f"bias{layers - 1}"):  # The rest are for exploring.
            arrays[name] = arrays[name][..., : actions.size]
        np.savez(packed, allow_pickle=False, metadata=as_json(metadata), **jax.device_get(arrays))
        plain = NumpyPolicy(io.BytesIO(packed.getvalue()))
        names = [part["name"] for part in metadata["inputs"]]
        same = _agrees(policy, lambda *x: [plain(dict(zip(names, x, strict=True)))])
    except (KeyError, ValueError):  # Its layers are not those of an MLP.
        same = False
    if not same:
        raise JaxparError(_ONLY_MLPS)
    return packed.getvalue()


def _agrees(policy: Policy, exported: Callable[..., list[np.ndarray]]) -> bool:
    """No file is written that acts otherwise than its policy."""
    random = np.random.default_rng(0)
    shapes = [policy.observation_shapes[path] for path in policy.input_paths]
    shapes += [np.shape(memory) for memory in jax.tree.leaves(policy.initial_memory)]
    # Whole numbers, so that categories are met too.
    drawn = [random.standard_normal((64, *shape), np.float32) for shape in shapes]
    pairs = zip(drawn, _as_in_training(policy, drawn), strict=True)
    inputs = [np.concatenate([x, x.round(), usual]) for x, usual in pairs]
    wanted = jax.jit(jax.vmap(functools.partial(flat_step, policy)))(*inputs)
    return all(  # Of two choices that all but tie, rounding may pick either.
        np.isclose(ours, theirs, rtol=1e-4, atol=1e-4, equal_nan=True).mean() >= 0.98
        for ours, theirs in zip(wanted, exported(*inputs), strict=True)
    )


def _as_in_training(policy: Policy, drawn: list[np.ndarray]) -> list[np.ndarray]:
    """Standard normal inputs, moved to where the normaliser does not clip them."""
    if "normalizer" not in policy.params or "goal_features" in policy.params:
        return drawn
    public, parts, start = SpaceCodec.of_policy(policy.params).public, {}, 0
    mean, std = np.asarray(public.normalizer.mean), np.sqrt(public.normalizer.variance)
    for path, x in zip(policy.input_paths, drawn, strict=False):
        categories = np.asarray(public.parts[part_name(path)])
        own = slice(start, start := start + x[0].size * max(1, categories.shape[-1]))
        if categories.size:
            parts[path] = (categories[..., 0] + abs(x).round()).astype(np.float32)
        else:
            parts[path] = (mean[own] + std[own] * x.reshape(len(x), -1)).reshape(x.shape)
    if ACHIEVED in parts and DESIRED in parts:
        parts[ACHIEVED] = parts[DESIRED] - parts[ACHIEVED]
    return [*parts.values(), *drawn[len(parts) :]]
