"""The run folder. docs/runs.md describes its files."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from jaxpar.core.errors import JaxparError, unknown
from jaxpar.runs import config_files, group
from jaxpar.runs.config import Config, build, flatten

FORMAT_VERSION = 1
POLICIES = ("best", "latest")


@dataclass(frozen=True)
class Run:
    """A run folder on disk."""

    path: Path

    def create(self, config: Config, provenance: Mapping[str, Any]) -> None:
        """Make the folder and, for several seeds or a sweep, an ordinary run inside for each."""
        path, inside = self.path, group.members(config)
        with _explained(f"cannot write to {path}"):
            _refuse_occupied(path)
            path.mkdir(parents=True, exist_ok=True)
            # Exclusive, so that only one of two runs started together gets the folder.
            with (path / "run.json").open("x", encoding="utf-8") as file:
                json.dump({"format": FORMAT_VERSION, **provenance}, file, indent=2)
        with self.replacing(path / "config.toml") as toml:
            toml.write(config_files.to_toml(flatten(config)).encode())
        for name, member in inside.items():
            if name == ".":
                (path / "metrics.jsonl").touch()
            else:
                Run(path / name).create(member, provenance)

    @classmethod
    def open(cls, path: "str | Path | Run") -> "Run":
        path = path.path if isinstance(path, Run) else Path(path).expanduser()
        manifest = path / "run.json"
        if not manifest.is_file():
            raise JaxparError(f"{path} is not a run folder: it has no run.json")
        try:
            version = int(json.loads(manifest.read_text(encoding="utf-8-sig"))["format"])
        except (ValueError, KeyError, TypeError) as error:
            raise JaxparError(f"{manifest} is damaged: {error}") from error
        if version > FORMAT_VERSION:
            raise JaxparError(
                f"{path} has run format {version}, and this jaxpar reads up to {FORMAT_VERSION}. "
                "Upgrade jaxpar."
            )
        return cls(path)

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def config(self) -> Config:
        file = self.path / "config.toml"
        flat = config_files.read(file)
        return build(flat, dict.fromkeys(flat, str(file)))

    @property
    def members(self) -> dict[str, "Run"]:
        """The run of each agent, by its folder within this one. A lone agent's is `.`."""
        return {name: Run(self.path / name) for name in group.members(self.config)}

    def alone(self) -> "Run":
        """This run, which must be that of a single agent."""
        first = next(iter(self.members.values()))
        if first != self:
            raise JaxparError(f"{self.path} holds several runs. Name one, such as {first.path}.")
        return self

    @property
    def metrics(self) -> list[dict[str, float]]:
        """One dict for each evaluation so far."""
        lines = (self.alone().path / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
        return [json.loads(line) for line in lines]

    def log(self, metrics: Mapping[str, float]) -> None:
        path = self.path / "metrics.jsonl"
        with _explained(f"cannot write {path}"), path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics) + "\n")

    def policy_file(self, which: str) -> Path:
        if which not in POLICIES:
            raise unknown("policy", which, POLICIES)
        return self.path / f"policy-{which}.npz"

    @contextlib.contextmanager
    def replacing(self, path: Path) -> Iterator[IO[bytes]]:
        """A file that takes the place of `path` only once it is whole."""
        partial = path.with_suffix(".partial")
        with _explained(f"cannot write {path}"):
            try:
                with partial.open("wb") as file:
                    yield file
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)


def _refuse_occupied(path: Path) -> None:
    if (path / "run.json").exists():
        raise JaxparError(f"{path} already holds a run. Choose another --out, or delete it.")
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise JaxparError(f"{path} exists and is not an empty folder. Choose another --out.")


def fresh_path(task: str) -> Path:
    stem = f"runs/{task}-{datetime.now():%Y%m%d-%H%M%S}"
    paths = (Path(stem if n == 1 else f"{stem}-{n}") for n in itertools.count(1))
    return next(path for path in paths if not path.exists())


@contextlib.contextmanager
def _explained(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise JaxparError(f"{doing}: {error.strerror}") from error
