"""A private copy of Playground's modules, whose imports lead to jaxpar's physics.

Playground itself is neither imported nor patched, so a program's own use of it is unaffected.
"""

import builtins
import importlib.machinery
import importlib.util
import types
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxpar.core.errors import missing_extra
from jaxpar.envs.menagerie import menagerie_folder
from jaxpar.envs.playground import stand_ins

_PACKAGE = "mujoco_playground"
_modules: dict[str, Any] = {}


class _Overlay(types.SimpleNamespace):
    """A module, with some of its names replaced."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.beneath, name)


class _Menagerie:
    """Playground's `MENAGERIE_PATH`, which fetches one robot where Playground would clone all."""

    def __truediv__(self, robot: str) -> Path:
        return menagerie_folder(robot)


def registry() -> Any:
    if not (spec := importlib.util.find_spec(_PACKAGE)):
        raise missing_extra(_PACKAGE, "playground")
    # The package's own `__init__` is not run: it imports Brax, which takes seconds.
    _modules.setdefault(_PACKAGE, importlib.util.module_from_spec(spec))
    return _module(f"{_PACKAGE}._src.registry")


def _module(name: str) -> Any:
    if name in _modules:
        return _modules[name]
    folders = list(_module(name.rpartition(".")[0]).__path__)
    if name in _modules:  # Its package has just imported it.
        return _modules[name]
    spec = importlib.machinery.PathFinder.find_spec(name, folders)
    assert spec is not None, name
    module = _modules.setdefault(name, importlib.util.module_from_spec(spec))
    module.__builtins__ = vars(builtins) | {"__import__": _import}
    module.__loader__.exec_module(module)
    if name.endswith(".mjx_env"):
        module.step, module.MENAGERIE_PATH = stand_ins.step, _Menagerie()
        module.ensure_menagerie_exists = lambda: None
    return module


def _import(name: str, scope: Any = None, _: Any = None, wanted: Any = (), level: int = 0) -> Any:
    if name.partition(".")[0] == _PACKAGE:
        module = _module(name)
        for part in set(wanted) - vars(module).keys():
            setattr(module, part, _module(f"{name}.{part}"))
        return module
    if name == "mujoco" and wanted == ("mjx",):
        mjx = importlib.import_module("jaxpar.physics.mjx.library").mjx
        own = {each: getattr(stand_ins, each) for each in ("put_model", "make_data", "forward")}
        return types.SimpleNamespace(mjx=_Overlay(beneath=mjx, **own))
    if name == "jax.numpy" and not wanted:
        return _Overlay(beneath=jax, numpy=_Overlay(beneath=jnp, clip=_clip))
    return builtins.__import__(name, scope, None, wanted, level)


def _clip(*arguments: Any, **limits: Any) -> jax.Array:
    """Two envs still say `a_max`, which JAX has renamed."""
    return jnp.clip(*arguments, **{k.removeprefix("a_"): v for k, v in limits.items()})
