"""One agent's checkpoints. docs/runs.md describes their files."""

import dataclasses
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from jaxpar.core.errors import JaxparError, explained
from jaxpar.engine.metrics import MetricSums
from jaxpar.engine.snapshots import NamedArrays
from jaxpar.storage import files, migrations
from jaxpar.storage.folder import Run

_SHARED = "shared.npz"


@dataclass(frozen=True)
class Progress:
    """What the host knows at a checkpoint. The defaults are those of the start of a run."""

    env_steps: int = 0
    wall_s: float = 0.0
    counted: MetricSums = field(default_factory=dict)
    """Training metrics since the last evaluation."""
    top_success: float = 0.0
    top_return: float | None = None
    settings: dict[str, str] = field(default_factory=dict)
    agents: int = 1
    """How many trained side by side."""
    shards: int = 0
    shard_envs: int = 0
    format: int = migrations.FORMAT_VERSION


@dataclass(frozen=True)
class Checkpoint:
    """That of step 0 holds only what `init_from` gave, since the seed makes the rest."""

    progress: Progress = field(default_factory=Progress)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """The shared state. The local state stays on disk until it is asked for."""
    folder: Path = Path()

    def shared(self, name: str) -> np.ndarray | None:
        if not self.progress.env_steps or migrations.lacks_array(self.progress.format, name):
            return self.arrays.get(name)
        return self._pick(self.arrays, name)

    def local(self, name: str, envs: range) -> np.ndarray | None:
        if not self.progress.env_steps:
            return None
        size, parts = self.progress.shard_envs, []
        for shard in range(envs.start // size, (envs.stop - 1) // size + 1):
            found = self._read_local(shard, name)
            if not found and migrations.lacks_array(self.progress.format, name):
                return None
            array = self._pick(found, name)
            parts.append(array[max(0, envs.start - shard * size) : envs.stop - shard * size])
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    def has_local(self, name: str) -> bool:
        return bool(self._read_local(0, name))

    def _read_local(self, shard: int, name: str) -> dict[str, np.ndarray]:
        def is_wanted(stored: str) -> bool:
            return migrations.renamed(self.progress.format, stored) == name

        found = files.read_arrays(_shard_file(self.folder, shard), is_wanted)
        return dict(zip([name], found.values(), strict=False))

    def _pick(self, arrays: dict[str, np.ndarray], name: str) -> np.ndarray:
        if name not in arrays:
            raise JaxparError(f"{self.folder} has no {name}. Has the task or the agent changed?")
        return arrays[name]


class Checkpoints:
    """A checkpoint counts once its shared file exists, so that file is written last."""

    def __init__(self, run: Run):
        self.folder = run.path / "checkpoints"

    def steps(self) -> list[int]:
        names = (path.parent.name for path in self.folder.glob(f"step-*/{_SHARED}"))
        numbers = (name.removeprefix("step-") for name in names)
        return sorted(int(number) for number in numbers if number.isdecimal())

    def open(self, step: int, shared_only: bool = False) -> Checkpoint:
        folder = self._of(step)
        progress = Progress(**{"format": 1, **files.verify(folder / _SHARED)})
        for shard in range(0 if shared_only else progress.shards):
            files.verify(_shard_file(folder, shard))
        arrays = files.read_arrays(folder / _SHARED)
        arrays = migrations.upgraded(progress.format, arrays, progress.env_steps)
        return Checkpoint(progress, arrays, folder)

    def newest_trained(self, report: Callable[[str], None]) -> Checkpoint:
        """The newest whole shared state."""
        for step in reversed(self.steps()):
            try:
                if (found := self.open(step, shared_only=True)).arrays:
                    return found
            except files.DamagedFileError as error:
                report(f"{error}. Trying the checkpoint before it.")
        raise JaxparError(f"{self.folder.parent} has no checkpoint of a trained agent")

    def write_local(self, step: int, shard: int, arrays: NamedArrays) -> None:
        self._withdraw(self._of(step))  # A damaged checkpoint of this step may be in the way.
        files.write_arrays(_shard_file(self._of(step), shard), arrays, {})

    def commit(self, progress: Progress, arrays: NamedArrays) -> None:
        path = self._of(progress.env_steps) / _SHARED
        files.write_arrays(path, arrays, dataclasses.asdict(progress))

    def keep_only(self, steps: list[int]) -> None:
        for folder in set(self.folder.glob("step-*")) - set(map(self._of, steps)):
            if folder.name.removeprefix("step-").isdecimal():  # A user's own copy stays.
                self._withdraw(folder)
                shutil.rmtree(folder, ignore_errors=True)  # Other processes are at it too.

    def _of(self, step: int) -> Path:
        return self.folder / f"step-{step}"

    @staticmethod
    def _withdraw(folder: Path) -> None:
        with explained(f"cannot write to {folder}"):
            (folder / _SHARED).unlink(missing_ok=True)


def _shard_file(folder: Path, shard: int) -> Path:
    return folder / f"local-{shard}.npz"
