"""What a user's task was when a run began, so that a change to it is noticed."""

import ast
import contextlib
import hashlib
import importlib.util
import inspect
import json
import math
import site
import sys
import sysconfig
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

import mujoco
import numpy as np
from mujoco.batch import MODEL_FIELDS

import jaxpar
from jaxpar.core.env import Env
from jaxpar.core.errors import JaxparError
from jaxpar.core.hosted import HostedEnv
from jaxpar.runs import files
from jaxpar.runs.folder import Run

FILE, _SHOWN = "task.json", 4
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
    sources: dict[str, str] = field(default_factory=dict)
    """By file, a hash of its code, which comments and layout do not change."""
    numbers: dict[str, float] = field(default_factory=dict)
    """The task's own numbers, and a weighted sum of each array of its model."""

    @classmethod
    def of(cls, env: Env) -> "Fingerprint":
        kind = env.source if isinstance(env, HostedEnv) else type(env)
        if kind.__module__.partition(".")[0] in _VERSIONED:
            return cls()
        sources, own = dict(_sources(kind)), dict(inspect.getmembers_static(env))
        numbers = {
            f"self.{name}": float(value)
            for name, value in own.items()
            if isinstance(value, int | float) and not name.startswith("_") and name != "period"
        }
        if env.physics:
            numbers |= {"substeps": float(env.physics.substeps), **_sums(env.physics.model)}
        return cls(sources, {name: x for name, x in numbers.items() if math.isfinite(x)})

    @classmethod
    def read(cls, run: Run) -> "Fingerprint | None":
        if not (path := run.path / FILE).exists():
            return None
        with files.explained(f"cannot read {path}"):
            text = path.read_bytes()
        try:
            return cls(**json.loads(text))
        except (ValueError, TypeError) as error:
            raise JaxparError(f"{path} is damaged: {error}. Delete it to go on.") from error

    def changes_since(self, before: "Fingerprint") -> list[str]:
        """A file may have moved, and another machine may round a model's constants otherwise."""
        edited = [
            name for name, code in self.sources.items() if code not in before.sources.values()
        ]
        return edited + [
            name
            for name, now in self.numbers.items()
            if not math.isclose(now, before.numbers.get(name, now), rel_tol=1e-7, abs_tol=1e-9)
        ]


def record(runs: Iterable[Run], env: Env) -> None:
    text = json.dumps(asdict(Fingerprint.of(env)), indent=1) + "\n"
    for run in runs:
        files.write_text(run.path / FILE, text)


def changes(run: Run, env: Env) -> str:
    """A sentence on how `env` differs from the task that the run recorded, or else nothing."""
    before = Fingerprint.read(run)
    found = Fingerprint.of(env).changes_since(before) if before else []
    shown = ", ".join(found[:_SHOWN]) + " and more" * (len(found) > _SHOWN)
    return shown and f"The task is not the one that {run.path} was trained on: {shown} changed."


def _sources(task: type) -> Iterator[tuple[str, str]]:
    """The files of the task's classes, and the user's own modules that those import."""
    queue: list[tuple[Path, str | None]] = []
    for kind in task.__mro__:
        module, package = sys.modules.get(kind.__module__), kind.__module__.partition(".")[0]
        file = Path(getattr(module, "__file__", None) or kind.__module__).resolve()
        if package == "__main__":  # The rest of a script or a notebook is not the task.
            yield from _methods(kind)
        elif package not in _VERSIONED and (task.__module__.startswith(package) or _is_own(file)):
            queue.append((file, getattr(module, "__package__", None)))
    seen = set()
    for file, parent in queue:
        if file.suffix == ".py" and file.is_file() and file not in seen:
            seen.add(file)
            tree = ast.parse(file.read_bytes())
            yield str(file), _digest(tree)
            queue.extend(found for found in _imports(tree, parent) if _is_own(found[0]))


def _methods(kind: type) -> Iterator[tuple[str, str]]:
    for name, method in vars(kind).items():
        with contextlib.suppress(OSError, TypeError):  # It is no function, or has no source.
            code = "if 1:\n" + textwrap.indent(inspect.getsource(method), " ")
            yield f"{kind.__name__}.{name}", _digest(ast.parse(code))


def _is_own(file: Path) -> bool:
    return not any(file.is_relative_to(home) for home in _LIBRARIES)


def _imports(tree: ast.AST, package: str | None) -> list[tuple[Path, str | None]]:
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    modules = (sys.modules[name] for name in names if name in sys.modules)
    found = ((getattr(module, "__file__", None), module.__package__) for module in modules)
    return [(Path(file).resolve(), parent) for file, parent in found if file]


def _digest(tree: ast.AST) -> str:
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()


def _sums(model: mujoco.MjModel) -> dict[str, float]:
    sums = {}
    for name in sorted({*MODEL_FIELDS, *_ASSETS}):
        owner, _, own_name = name.rpartition(".")
        if not (name.startswith(_FOR_DRAWING) or name.endswith(_LOOKS)):
            values = np.ravel(getattr(model.opt if owner else model, own_name))
            sums[f"model.{name}"] = float(values @ (2 + np.sin(np.arange(values.size))))
    return sums
