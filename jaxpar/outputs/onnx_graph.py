"""Any policy as an ONNX graph, converted from its traced operations."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util
from jax.interpreters.partial_eval import dce_jaxpr

from jaxpar.agents.policy import Policy
from jaxpar.core.errors import import_extra
from jaxpar.core.types import PyTree, as_json

OPSET, IR_VERSION = 17, 8  # for the sake of old runtimes


def to_onnx(policy: Policy, metadata: Mapping[str, Any], over_batch: Callable[..., Any]) -> bytes:
    onnx, ir, jax2onnx = (import_extra(name, "export") for name in ("onnx", "onnx_ir", "jax2onnx"))
    inputs = {part["name"]: tuple(part["shape"]) for part in metadata["inputs"]}
    outputs = ["next_action" if "action" in inputs else "action"]
    if memory := metadata.get("memory"):
        inputs[memory["input"]] = np.shape(memory["initial"])
        outputs.append(memory["output"])
    # Traced before jax2onnx puts its own Flax layers in place, any network is plain operations.
    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in inputs.values()]
    traced = jax.make_jaxpr(functools.partial(flat_step, policy))(*shapes)
    needed, _ = dce_jaxpr(traced.jaxpr, [True] * len(outputs), instantiate=True)
    step = functools.partial(jax.core.eval_jaxpr, needed, traced.consts)
    with _only_primitives():
        model = jax2onnx.to_onnx(
            over_batch(step),
            [("batch", *shape) for shape in inputs.values()],
            model_name="policy",
            opset=OPSET,
            input_names=list(inputs),
            output_names=outputs,
        )
    prune = import_extra("onnx_ir.passes.common", "export").RemoveUnusedNodesPass()
    model = ir.to_proto(prune(ir.from_proto(model)).model)  # Runtimes warn of unused weights.
    _widen_integers(onnx, model.graph)
    model.producer_name, model.ir_version = "jaxpar", IR_VERSION
    onnx.helper.set_model_props(model, {key: as_json(value) for key, value in metadata.items()})
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


@contextlib.contextmanager
def _only_primitives() -> Iterator[None]:
    """Keep jax2onnx from loading its plugins for layers, of which a traced policy has none.

    They take seconds to import, and fail wherever Flax's NNX lags behind JAX, as with JAX 0.12.2.
    """
    plugins: Any = import_extra("jax2onnx.plugins.plugin_system", "export")
    for name in ("core", "lax"):
        folder = Path(plugins.__file__).with_name("jax") / name
        plugins._import_tree(folder, f"jax2onnx.plugins.jax.{name}")
    loaded, plugins._already_imported_plugins = plugins._already_imported_plugins, True
    try:
        yield
    finally:
        plugins._already_imported_plugins = loaded


def run_onnx(content: bytes, *inputs: np.ndarray) -> list[np.ndarray]:
    runtime = import_extra("onnxruntime", "export")
    quiet = runtime.SessionOptions()
    quiet.log_severity_level = 4
    session = runtime.InferenceSession(content, quiet)
    names = [part.name for part in session.get_inputs()]
    return list(session.run(None, dict(zip(names, inputs, strict=True))))


def row_by_row(function: Callable[..., Any]) -> Callable[..., Any]:
    """For `jax.vmap`, where jax2onnx cannot give an operation, such as padding, a batch axis."""
    return lambda *batches: jax.lax.map(lambda row: function(*row), batches)


def flat_step(policy: Policy, *inputs: Any) -> list[jax.Array]:
    """`pure_step`, with an argument for each part of the observation and then any memory."""
    parts, memory = inputs[: len(policy.input_paths)], inputs[len(policy.input_paths) :]
    named = dict(zip(policy.input_paths, parts, strict=True))
    obs = named[""] if "" in named else _with_tuples(traverse_util.unflatten_dict(named, sep="/"))
    return jax.tree.leaves(policy.pure_step(obs, *memory))


def _with_tuples(tree: PyTree) -> PyTree:
    """A path does not tell a tuple's places from a dict's keys, but digits mostly mean a tuple."""
    if not isinstance(tree, dict):
        return tree
    tree = {key: _with_tuples(part) for key, part in tree.items()}
    if all(key.isdecimal() and key == str(int(key)) for key in tree):
        return tuple(tree.get(str(place)) for place in range(max(map(int, tree)) + 1))
    return tree


def _widen_integers(onnx: Any, graph: Any) -> None:
    """JAX's discrete actions are int32, and ONNX's convention is int64."""
    action = graph.output[0]
    if action.type.tensor_type.elem_type == onnx.TensorProto.INT32:
        narrow = f"jaxpar.{action.name}"
        for names in (names for node in graph.node for names in (node.input, node.output)):
            names[:] = [narrow if name == action.name else name for name in names]
        wide = action.type.tensor_type.elem_type = onnx.TensorProto.INT64
        graph.node.append(onnx.helper.make_node("Cast", [narrow], [action.name], to=wide))
