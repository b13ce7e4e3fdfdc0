"""The run folder. docs/runs.md describes its files."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import filelock

from jaxpar.core.errors import JaxparError, unknown
from jaxpar.runs import config_files, files, group
from jaxpar.runs.config import Config, build, flatten

FORMAT_VERSION = 1
POLICIES = ("best", "latest")
_LOCK, _UNFINISHED = ".lock", ".creating"


@dataclass(frozen=True)
class Run:
    """A run folder on disk."""

    path: Path

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. The system lets go of the lock however this one ends."""
        lock = filelock.FileLock(self.path / _LOCK, timeout=0.5)
        with files.explained(f"cannot write to {self.path}"):
            try:
                lock.acquire()
            except filelock.Timeout:
                raise JaxparError(f"{self.path} is in use by another jaxpar process") from None
        try:
            yield
        finally:
            lock.release()

    @contextlib.contextmanager
    def creating(self) -> Iterator[None]:
        """Hold a vacant folder, and mark it so that a start which is cut short can be repeated."""
        self._check_vacant()
        with self.locked():
            self._check_vacant()  # Another process may have come and gone meanwhile.
            files.write_text(self.path / _UNFINISHED, "")
            yield

    def _check_vacant(self) -> None:
        path = self.path
        with files.explained(f"cannot write to {path}"):
            if (path / "run.json").exists():
                raise JaxparError(
                    f"{path} already holds a run. Continue it with `jaxpar resume`, or choose "
                    "another --out."
                )
            if (path / _UNFINISHED).exists():
                return
            if path.exists() and (path.is_file() or {p.name for p in path.iterdir()} - {_LOCK}):
                raise JaxparError(
                    f"{path} exists and is not an empty folder. Choose another --out."
                )

    def write_config(self, config: Config) -> None:
        """Write this run's config and, for several seeds or a sweep, that of each member."""
        for name, each in (group.members(config) | {".": config}).items():
            files.write_text(self.path / name / "config.toml", config_files.to_toml(flatten(each)))

    def write_manifest(self, provenance: Mapping[str, Any]) -> None:
        """This makes the folder a run, so it comes after all else that resuming needs."""
        manifest = json.dumps({"format": FORMAT_VERSION, **provenance}, indent=2)
        files.write_text(self.path / "run.json", manifest + "\n")
        (self.path / _UNFINISHED).unlink(missing_ok=True)

    def note_resume(self, provenance: Mapping[str, Any]) -> None:
        manifest = json.loads((self.path / "run.json").read_bytes())
        self.write_manifest(manifest | {"resumes": [*manifest.get("resumes", []), provenance]})

    @classmethod
    def open(cls, path: "str | Path | Run") -> "Run":
        path = path.path if isinstance(path, Run) else Path(path).expanduser()
        manifest = path / "run.json"
        with files.explained(f"cannot read {manifest}"):
            if not manifest.is_file():
                raise JaxparError(f"{path} is not a run folder: it has no run.json")
            text = manifest.read_bytes()
        try:
            version = int(json.loads(text)["format"])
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
        path = self.alone().path / "metrics.jsonl"
        try:
            with files.explained(f"cannot read {path}"):
                text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
            lines = text.splitlines()
            if lines and not lines[-1].rstrip().endswith("}"):  # It was torn by a kill.
                lines.pop()
            return [json.loads(line) for line in lines if line.strip()]
        except ValueError as error:
            raise JaxparError(f"{path} is damaged: {error}") from error

    def log(self, metrics: Mapping[str, float]) -> None:
        path = self.path / "metrics.jsonl"
        with files.explained(f"cannot write {path}"), path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics) + "\n")
            files.sync(file)

    def rewind_metrics(self, env_steps: int) -> None:
        """Drop the lines that a run which goes on from `env_steps` will write again."""
        kept = [line for line in self.metrics if env_steps and line["env_steps"] <= env_steps]
        files.write_text(self.path / "metrics.jsonl", "".join(f"{json.dumps(x)}\n" for x in kept))

    def policy_file(self, which: str) -> Path:
        if which not in POLICIES:
            raise unknown("policy", which, POLICIES)
        return self.path / f"policy-{which}.npz"


def fresh_path(task: str) -> Path:
    name = re.sub(r"[^\w.-]", "-", task.rpartition(":")[2].partition("#")[0])
    stem = f"runs/{name}-{datetime.now():%Y%m%d-%H%M%S}"
    paths = (Path(stem if n == 1 else f"{stem}-{n}") for n in itertools.count(1))
    return next(path for path in paths if not path.exists())
