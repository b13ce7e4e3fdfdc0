"""A policy as a file that runs without jaxpar. docs/deployment.md describes both formats."""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from jaxpar.agents import networks, normalizer
from jaxpar.agents.actions import Choices
from jaxpar.agents.codec import SpaceCodec
from jaxpar.agents.preprocessor import part_name
from jaxpar.core.errors import JaxparError
from jaxpar.core.precision import in_float32
from jaxpar.numpy_policy import NumpyPolicy
from jaxpar.outputs.onnx_graph import to_onnx
from jaxpar.storage import files
from jaxpar.storage.folder import Run
from jaxpar.storage.policies import Policy, load_policy

_LAYER_ARRAYS = {
    ("Dense", "kernel"): "weight",
    ("Dense", "bias"): "bias",
    ("LayerNorm", "scale"): "scale",
    ("LayerNorm", "bias"): "shift",
}


@in_float32
def export(run: str | Path | Run, out: str | Path, *, policy: str = "best") -> Path:
    """Write a run's policy to `out`, an .onnx or .npz file, with its normalisation inside."""
    out = files.output_path(out, ".onnx", ".npz")
    if zipfile.is_zipfile(out):
        with zipfile.ZipFile(out) as archive:
            if "metadata.npy" not in archive.namelist():
                raise JaxparError(f"{out} exists and is not an export. Choose another --out.")
    loaded = load_policy(run, policy)
    arrays, metadata = _describe(loaded)
    packed = io.BytesIO()
    np.savez(packed, allow_pickle=False, metadata=json.dumps(metadata), **arrays)
    _check_same(loaded, NumpyPolicy(io.BytesIO(packed.getvalue())))
    content = to_onnx(arrays, metadata) if out.suffix.lower() == ".onnx" else packed.getvalue()
    with files.replacing(out) as file:
        file.write(content)
    return out


def _describe(policy: Policy) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    encoder, _, actions = SpaceCodec.of_policy(policy.params)
    arrays = {"mean": encoder.normalizer.mean, "std": encoder.normalizer.std}
    for path, array in traverse_util.flatten_dict(policy.params["actor"]).items():
        kind, _, number = "".join(path[-2:-1]).partition("_")
        if name := _LAYER_ARRAYS.get((kind, path[-1])):
            arrays[name + number] = array
    layers = sum(name.startswith("weight") for name in arrays)
    for name in (f"weight{layers - 1}", f"bias{layers - 1}"):  # The rest are for exploring.
        arrays[name] = arrays[name][..., : actions.size]
    inputs = [
        {
            "name": path or "observation",
            "shape": policy.observation_shapes[path],
            "categories": encoder.parts[part_name(path)].tolist(),
        }
        for path in sorted(policy.observation_shapes, key=part_name)
    ]
    action = {"choices": actions.values} if isinstance(actions, Choices) else actions._asdict()
    return jax.device_get(arrays), {
        "format": 1,
        "inputs": inputs,
        "action": {name: values.tolist() for name, values in action.items()},
        "control_period": policy.period,
        "clip": normalizer.CLIP,
        "layers": layers,
        "activation": policy.agent.activation,
        "norm_epsilon": networks.NORM_EPSILON,
        "squashed": policy.agent.squashed,
    }


def _check_same(policy: Policy, exported: NumpyPolicy) -> None:
    """An agent whose policy is not the usual network must not be exported as if it were."""
    random = np.random.default_rng(0)
    obs: Any = {
        path: random.normal(size=(9, *shape)) for path, shape in policy.observation_shapes.items()
    }
    obs = obs.get("", obs)
    if (
        np.isclose(policy(obs), exported(obs), rtol=1e-3, atol=1e-3).mean() < 0.8
    ):  # Ties may differ.
        raise JaxparError(f"{type(policy.agent).__name__}'s policy is not of a form that exports")
