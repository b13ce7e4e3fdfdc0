"""Finding and reading presets and config files. Nothing here imports JAX."""

import copy
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from jaxpar.core.errors import JaxparError, unknown

OPTIONS = "task_options."
_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the presets inside the package, and a checkout beside it.
_PRESETS = next(
    home / "configs" for home in (_PACKAGE, _PACKAGE.parent) if (home / "configs").is_dir()
)


def presets() -> dict[str, Path]:
    return dict(sorted((path.stem, path) for path in _PRESETS.glob("*.toml")))


def summary(preset: Path) -> str:
    """The comment that a preset opens with."""
    return preset.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")


def locate(source: str | Path, folder: Path = Path()) -> Path:
    """The file of a preset's name, or of a path from `folder`."""
    if source in presets():
        return presets()[str(source)]
    path = folder / Path(source).expanduser()
    if path.suffix in (".yaml", ".yml", ".json"):
        raise JaxparError(f"{path}: configs are TOML. See docs/configuration.md for an example.")
    if path.is_dir():
        raise JaxparError(
            f"{path} is a folder. Name a config file, such as {path / 'config.toml'}."
        )
    if path.exists() or path.suffix or len(Path(source).parts) > 1:
        return path
    raise unknown("preset", str(source), presets())


def read_chain(path: Path) -> list[tuple[Path, dict[str, Any]]]:
    """The flat settings of `path` and of each file that it extends, the most basic first."""
    chain: list[tuple[Path, dict[str, Any]]] = []
    while True:
        if any(path.resolve() == seen.resolve() for seen, _ in chain):
            raise JaxparError(f"{path}: 'extends' leads back to this file")
        chain.insert(0, (path, read(path)))
        if (parent := chain[0][1].pop("extends", None)) is None:
            return chain
        try:
            path = locate(str(parent), path.parent)
        except JaxparError as error:
            raise JaxparError(f"{path}: extends: {error}") from None


def read(path: Path) -> dict[str, Any]:
    try:
        return flat_keys(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise JaxparError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise JaxparError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise JaxparError(f"{path} is not valid TOML: {error}") from error
    except JaxparError as error:
        raise JaxparError(f"{path}: {error}") from None


def flat_keys(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as dotted keys. A dash in a key is an underscore, as on the command line."""
    flat: dict[str, Any] = {}
    for name, value in table.items():
        if not isinstance(name, str):
            raise JaxparError(f"the keys of {prefix.rstrip('.')} must be text, not {name!r}")
        key = with_underscores(prefix + name)
        is_table = isinstance(value, Mapping) and (value or OPTIONS not in key)
        entries = flat_keys(value, f"{key}.") if is_table else {key: value}
        if twice := flat.keys() & entries.keys():
            raise JaxparError(f"{twice.pop()} is set twice")
        flat |= entries
    return flat


def with_underscores(key: str) -> str:
    """The keys inside a task's option are that task's own, and stay as they are."""
    option = re.match(r"(.*?task[-_]options\.[^.]*)(.*)", key, re.S)
    ours, theirs = option.groups() if option else (key, "")
    return ours.replace("-", "_") + theirs


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `flat_keys`."""
    table: dict[str, Any] = {}
    for key, value in flat.items():
        inner, (*groups, name) = table, key.split(".")
        for group in groups:
            inner = inner.setdefault(group, {}) if isinstance(inner, dict) else inner
        if not isinstance(inner, dict) or name in inner:
            raise JaxparError(f"{key} is given both as a value and as part of a table")
        inner[name] = copy.deepcopy(value)
    return table


def as_stored(key: str, value: Any) -> Any:
    """A task's option as it comes back from a file, so that a resume builds the same task."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        return {name: as_stored(key, part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [as_stored(key, part) for part in value]
    if isinstance(value, os.PathLike):
        return str(Path(value).absolute())
    if type(value) not in (bool, int, float, str):
        raise JaxparError(
            f"{key} is stored with the run, so it must be a number, text, true or false, or a "
            f"list or table of those, not {value!r}"
        )
    return value


def to_toml(flat: Mapping[str, Any]) -> str:
    def written(value: Any) -> Any:
        if isinstance(value, tuple):
            return [written(part) for part in value]
        return "none" if value is None else value

    return tomli_w.dumps(nested({key: written(value) for key, value in flat.items()}))
