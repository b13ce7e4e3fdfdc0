"""The run folder. docs/runs.md describes its files."""

import contextlib
import itertools
import json
import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

import filelock

from jaxpar.agents import AGENTS
from jaxpar.agents.base import Agent
from jaxpar.agents.naming import agent_name
from jaxpar.config import sweeps
from jaxpar.config.schema import AGENT_NAME, SWEEP, Config, as_list, build, to_text
from jaxpar.config.stored import read_manifest, stored_settings
from jaxpar.core.errors import JaxparError, explained, unknown
from jaxpar.core.trust import if_trusted, trusted
from jaxpar.core.user_code import short_name
from jaxpar.storage import files
from jaxpar.storage.migrations import FORMAT_VERSION

AgentSource: TypeAlias = str | Agent | type[Agent]

POLICIES = ("best", "latest")
FAILURE = "failure.txt"
_LOCK, _UNFINISHED, _METRICS = ".lock", ".creating", "metrics.jsonl"
_PART = re.compile(r"(\w[\w.,+=-]*/)*\w[\w.,+=-]*")
# What a run may have written by its first step.
_DESCRIPTIONS = ("run.json", "config.toml", "task.json", "agent.json")
_FIRST_OUTPUTS = (_METRICS, FAILURE, "policy-*.npz", "checkpoints/step-0/*", "tensorboard/jaxpar.*")


@dataclass(frozen=True)
class Run:
    """A run folder on disk."""

    path: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path).expanduser())

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. The system lets go of the lock however this one ends."""
        lock = filelock.FileLock(self.path / _LOCK, timeout=0.5)
        with explained(f"cannot write to {self.path}"):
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
            if (self.path / "run.json").exists():
                self._clear()
            yield

    def _check_vacant(self) -> None:
        path = self.path
        with explained(f"cannot write to {path}"):
            if (path / "run.json").exists():
                if self._never_stepped():
                    return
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

    def _never_stepped(self) -> bool:
        """Then it holds nothing that its command would not make again."""
        try:
            return all(
                [path.name for path in member.path.glob("checkpoints/*")] == ["step-0"]
                and not any(line["env_steps"] for line in member.metrics)
                for member in self.members.values()
            )
        except JaxparError:
            return False

    def _clear(self) -> None:
        with explained(f"cannot write to {self.path}"):
            for run in dict.fromkeys([self, *self.parts.values(), *self.members.values()]):
                for pattern in (*_DESCRIPTIONS, *_FIRST_OUTPUTS):
                    for path in run.path.glob(pattern):
                        path.unlink()
            for folder in sorted(self.path.glob("**/"), reverse=True):
                with contextlib.suppress(OSError):  # One that holds a file of the user's stays.
                    folder.rmdir()

    def write_config(self, config: Config) -> None:
        """Write this run's config, and that of each agent that trains side by side in it."""
        members = {} if sweeps.in_turn(config) else sweeps.members(config)
        for name, each in (members | {".": config}).items():
            files.write_text(self.path / name / "config.toml", to_text(each))

    def write_manifest(self, provenance: Mapping[str, Any]) -> None:
        """This makes the folder a run, so it comes after all else that resuming needs."""
        manifest = json.dumps({**provenance, "format": FORMAT_VERSION}, indent=2)
        files.write_text(self.path / "run.json", manifest + "\n")
        (self.path / _UNFINISHED).unlink(missing_ok=True)

    def note_resume(self, provenance: Mapping[str, Any]) -> None:
        manifest = self.manifest
        self.write_manifest(manifest | {"resumes": [*manifest.get("resumes", []), provenance]})

    @classmethod
    def open(cls, path: "str | Path | Run") -> "Run":
        run = cls(Path(path))
        if (version := run.manifest["format"]) > FORMAT_VERSION:
            raise JaxparError(
                f"{run.path} has run format {version}, and this jaxpar reads up to "
                f"{FORMAT_VERSION}. Upgrade jaxpar."
            )
        return run

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def manifest(self) -> dict[str, Any]:
        return read_manifest(self.path)

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting by its flat key, such as `agent.lr`. Reading them runs nobody's code."""
        return stored_settings(self.path)

    @property
    def config(self) -> Config:
        return self.config_with(None)

    def config_with(self, agent: AgentSource | None) -> Config:
        """`agent` says where an agent of the user's own is now."""
        settings = self.settings
        settings[AGENT_NAME] = self.loadable_agent(str(settings.get(AGENT_NAME)), agent)
        for name in as_list(settings.get(SWEEP + AGENT_NAME, ())):
            self.loadable_agent(str(name), None)
        return build(settings, dict.fromkeys(settings, str(self.path / "config.toml")))

    def loadable_agent(self, stored: str, named: AgentSource | None) -> str:
        """The agent that the user has `named` or else, if it is safe to load, the `stored` one."""
        if named is None:
            return if_trusted("agent", stored, self.path)
        if (name := agent_name(named)) != stored and AGENTS.keys() & {name, stored}:
            raise JaxparError(f"the agent of {self.path} is {stored}, and not {name}")
        return trusted(name)

    @property
    def parts(self) -> dict[str, "Run"]:
        """The runs that this one's sweep trains in turn, by their folders within it."""
        names = self.manifest.get("parts", [])
        if not all(isinstance(name, str) and _PART.fullmatch(name) for name in names):
            raise JaxparError(f"{self.path / 'run.json'} is damaged: its parts are not its folders")
        return {name: Run(self.path / name) for name in names}

    @property
    def members(self) -> dict[str, "Run"]:
        """The run of each agent, by its folder within this one. A lone agent's is `.`."""
        if parts := self.parts:
            return {
                str(PurePosixPath(folder, name)): member
                for folder, part in parts.items()
                for name, member in part.members.items()
            }
        settings = self.settings
        sweep = {
            k.removeprefix(SWEEP): as_list(v) for k, v in settings.items() if k.startswith(SWEEP)
        }
        names = sweeps.side_by_side(settings["seed"], settings["seeds"], sweep)
        return {name: Run(self.path / name) for name in names}

    def alone(self) -> "Run":
        """This run, which must be that of a single agent."""
        if (self.path / _METRICS).exists():  # A group has none, and the config may be damaged.
            return self
        if (first := next(iter(self.members.values()))) != self:
            raise JaxparError(f"{self.path} holds several runs. Name one, such as {first.path}.")
        return self

    @property
    def metrics(self) -> list[dict[str, float]]:
        """One dict for each evaluation so far. A damaged line is reported, and left out."""
        lines = self.alone()._logged()
        # The last one may have been torn by a kill, or may be being written.
        if damaged := [number for number, line in list(lines.items())[:-1] if line is None]:
            logging.getLogger("jaxpar").warning(
                "Line %d of %s is damaged, and is left out.", damaged[0], self.path / _METRICS
            )
        return [line for line in lines.values() if line]

    def _logged(self) -> dict[int, dict[str, float] | None]:
        """By line number, with None for a line that is not an evaluation."""
        path = self.path / _METRICS
        with explained(f"cannot read {path}"):
            text = path.read_text("utf-8-sig", errors="replace") if path.exists() else ""
        lines = enumerate(text.splitlines(), start=1)
        return {number: _evaluation(line) for number, line in lines if line.strip()}

    def log(self, metrics: Mapping[str, float]) -> None:
        path = self.path / _METRICS
        with explained(f"cannot write {path}"), path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics) + "\n")
            files.sync(file)

    def rewind(self, env_steps: int) -> None:
        """Take out the lines that a run which goes on from `env_steps` will write again."""
        lines = self._logged().values()
        if any(line is None or line["env_steps"] > env_steps for line in lines):
            self.keep_copy(env_steps)
        kept = [line for line in lines if line and env_steps and line["env_steps"] <= env_steps]
        files.write_text(self.path / _METRICS, "".join(f"{json.dumps(x)}\n" for x in kept))

    def keep_copy(self, env_steps: int) -> None:
        """Of the metrics and the policies, before a resume from `env_steps` replaces some."""
        with explained(f"cannot write to {self.path}"):
            folder = _claim(self.path / "superseded" / f"from-step-{env_steps}")
            for path in (*self.path.glob(_METRICS), *self.path.glob("policy-*.npz")):
                with files.replacing(folder / path.name) as copy:
                    copy.write(path.read_bytes())

    def policy_file(self, which: str) -> Path:
        if which not in POLICIES:
            raise unknown("policy", which, POLICIES)
        return self.path / f"policy-{which}.npz"


def _evaluation(line: str) -> dict[str, float] | None:
    try:
        values = json.loads(line)
    except ValueError:
        return None
    whole = isinstance(values, dict) and {"env_steps", "wall_s"} <= values.keys()
    return values if whole and all(isinstance(x, int | float) for x in values.values()) else None


def fresh_folder(task: str) -> Path:
    name = re.sub(r"[^\w.-]", "-", short_name(task))
    with explained("cannot write to runs"):
        return _claim(Path(f"runs/{name}-{datetime.now():%Y%m%d-%H%M%S}"))


def _claim(stem: Path) -> Path:
    """A new folder of that name, or else with a number. Making it keeps other processes out."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    path, numbers = stem, itertools.count(2)
    while True:
        try:
            path.mkdir()
            return path
        except FileExistsError:
            path = stem.with_name(f"{stem.name}-{next(numbers)}")
