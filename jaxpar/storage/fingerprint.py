"""What a user's task and agent were when a run began, so that a change to either is noticed."""

import ast
import contextlib
import hashlib
import importlib.util
import inspect
import itertools
import json
import math
import operator
import site
import sys
import sysconfig
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import jax
import mujoco
import numpy as np
from mujoco.batch import MODEL_FIELDS

import jaxpar
from jaxpar.core.env import BaseEnv
from jaxpar.core.errors import JaxparError, explained
from jaxpar.envs.hosted import GymnasiumTask
from jaxpar.storage import files
from jaxpar.storage.folder import Run

_SHOWN = 4
_VERSIONED = ("jaxpar", "gymnasium", "gymnasium_robotics")  # A run records their versions.
_LIBRARIES = [
    Path(folder).resolve()
    for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages(), *jaxpar.__path__)
]
_ASSETS = ("mesh_vert", "hfield_size", "hfield_data")
_FOR_DRAWING = ("tex_", "mat_", "light_", "skin_", "name", "bvh_", "oct_")
_LOOKS = ("_rgba", "_matid", "_group", "_castshadow")


@dataclass(frozen=True)
class Fingerprint:
    """Hashes are of the parsed code, which comments and layout do not change."""

    name: str
    """Of its class, or its Gymnasium ID."""
    methods: dict[str, str] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    """By file. A script or a notebook is not among them, since most of it is not the task."""
    numbers: dict[str, float] = field(default_factory=dict)
    """A weighted sum of each numeric attribute, and of each array of the model."""

    @classmethod
    def of(cls, env: BaseEnv | type) -> "Fingerprint":
        """Of a task, or of an agent's class."""
        if isinstance(env, type):
            kinds = [kind for kind in env.__mro__ if _is_the_users(kind, env)]
            sources = _sources([kind.__module__ for kind in kinds])
            return cls(env.__name__, dict(_methods(kinds)), dict(sources))
        task: Any = env
        attributes = dict(inspect.getmembers_static(env)) | {"period": None}  # It is cached late.
        name, modules, model = type(env).__name__, [], env.physics and env.physics.model
        if isinstance(env, GymnasiumTask):
            task, (module, _, name) = env.source, env.name.rpartition(":")
            modules, model = [module], getattr(task, "model", None)
            attributes = {"horizon": env.horizon, **task.spec.kwargs}
        kinds = [kind for kind in type(task).__mro__ if _is_the_users(kind, type(task))]
        values = {key: value for key, value in attributes.items() if not key.startswith("_")}
        if not (kinds or any(modules)):
            return cls(name)
        if isinstance(model, mujoco.MjModel):
            values |= _arrays(model) | ({"substeps": env.physics.substeps} if env.physics else {})
        sources = _sources([*(kind.__module__ for kind in kinds), *modules])
        numbers = _lasting_sums(env, values) if isinstance(env, GymnasiumTask) else _sums(values)
        return cls(name, dict(_methods(kinds)), dict(sources), dict(numbers))

    @classmethod
    def read(cls, path: Path) -> "Fingerprint | None":
        if not path.exists():
            return None
        with explained(f"cannot read {path}"):
            text = path.read_bytes()
        try:
            return cls(**json.loads(text))
        except (ValueError, TypeError) as error:
            raise JaxparError(f"{path} is damaged: {error}. Delete it to go on.") from error

    def changes_since(self, before: "Fingerprint") -> list[str]:
        """A file may have moved, and another machine may round a model's constants otherwise."""
        if self.name != before.name:
            return [f"its name, from {before.name} to {self.name},"]
        both = before.methods | self.methods
        methods = [name for name in both if before.methods.get(name) != self.methods.get(name)]
        some_are_gone = set(before.sources.values()) - set(self.sources.values())
        known = before.sources.values()
        edited = [
            file for file, code in self.sources.items() if some_are_gone and code not in known
        ]
        numbers = [
            name
            for name, now in self.numbers.items()
            if not math.isclose(now, before.numbers.get(name, now), rel_tol=1e-7, abs_tol=1e-9)
        ]
        return [*methods, *edited, *numbers]


def files_of(*subjects: BaseEnv | type) -> dict[str, str]:
    """The text of `task.json` for a task, and of `agent.json` for an agent's class."""
    return {
        f"{_kind(each)}.json": json.dumps(asdict(Fingerprint.of(each)), indent=1) + "\n"
        for each in subjects
    }


def record(runs: Iterable[Run], texts: dict[str, str]) -> None:
    for run, (name, text) in itertools.product(runs, texts.items()):
        files.write_text(run.path / name, text)


def changes(run: Run, subject: BaseEnv | type) -> str:
    """A sentence on how a task or an agent's class differs from the recorded one, or nothing."""
    before = Fingerprint.read(run.path / f"{_kind(subject)}.json")
    found = Fingerprint.of(subject).changes_since(before) if before else []
    shown = ", ".join(found[:_SHOWN]) + " and more" * (len(found) > _SHOWN)
    verb = "trained with" if isinstance(subject, type) else "trained on"
    return shown and (
        f"The {_kind(subject)} is not the one that {run.path} was {verb}: {shown} changed."
    )


def _kind(subject: BaseEnv | type) -> str:
    return "agent" if isinstance(subject, type) else "task"


def _is_the_users(kind: type, task: type) -> bool:
    """An installed package is a library, unless it is the one that has the task."""
    package = kind.__module__.partition(".")[0]
    if package in ("builtins", *_VERSIONED):
        return False
    return package == task.__module__.partition(".")[0] or _is_own(_file_of(kind.__module__))


def _file_of(module: str) -> Path:
    """A task's file is run under its own path as its name."""
    return Path(getattr(sys.modules.get(module), "__file__", None) or module).resolve()


def _sources(modules: list[str]) -> Iterator[tuple[str, str]]:
    """The files of these modules, and of the user's own that those import."""
    queue = list(dict.fromkeys(modules))
    for module in queue:
        if module != "__main__" and (file := _file_of(module)).suffix == ".py" and file.is_file():
            tree = ast.parse(file.read_bytes())
            yield str(file), _digest(tree)
            for name in _imports(tree, getattr(sys.modules.get(module), "__package__", None)):
                if name in sys.modules and name not in queue and _is_own(_file_of(name)):
                    queue.append(name)


def _methods(kinds: list[type]) -> Iterator[tuple[str, str]]:
    for kind in kinds:
        for name, method in vars(kind).items():
            with contextlib.suppress(OSError, TypeError, SyntaxError):  # It has no such source.
                if name.startswith("__") and name not in ("__init__", "__call__"):
                    continue  # A dataclass writes these.
                code = "if 1:\n" + textwrap.indent(inspect.getsource(method), " ")
                yield f"{kind.__name__}.{name}", _digest(ast.parse(code))


def _is_own(file: Path) -> bool:
    return not any(file.is_relative_to(home) for home in _LIBRARIES)


def _imports(tree: ast.AST, package: str | None) -> list[str]:
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names


def _digest(tree: ast.AST) -> str:
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()


def _arrays(model: mujoco.MjModel) -> dict[str, Any]:
    names = sorted({*MODEL_FIELDS, *_ASSETS})
    names = [n for n in names if not (n.startswith(_FOR_DRAWING) or n.endswith(_LOOKS))]
    return {f"model.{name}": operator.attrgetter(name)(model) for name in names}


def _lasting_sums(env: GymnasiumTask, values: dict[str, Any]) -> Iterator[tuple[str, float]]:
    """A Gymnasium env may keep an episode's goal in its model, where each reset changes it."""
    env.sample.reset(seed=0)
    first = dict(_sums(values))
    env.sample.reset(seed=1)
    return ((name, total) for name, total in _sums(values) if total == first[name])


def _sums(values: dict[str, Any]) -> Iterator[tuple[str, float]]:
    numeric = int | float | np.number | np.ndarray | jax.Array
    for name, value in values.items():
        leaves = jax.tree.leaves(value) if isinstance(value, tuple | list) else [value]
        if leaves and all(isinstance(leaf, numeric) for leaf in leaves):
            with contextlib.suppress(TypeError, ValueError):  # An array may hold keys or text.
                flat = np.concatenate([np.ravel(leaf).astype(float) for leaf in leaves])
                weights = 2 + np.sin(np.arange(flat.size))
                yield name, float(np.nan_to_num(flat, posinf=0, neginf=0) @ weights)
