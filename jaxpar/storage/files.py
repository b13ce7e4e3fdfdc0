"""Files that are whole or absent, and array files that hold no code."""

import contextlib
import json
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxpar.core.errors import JaxparError, explained
from jaxpar.core.types import as_json

_ABOUT = "about"


class DamagedFileError(JaxparError):
    """A file is missing, cut short or altered."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole and on the disk."""
    partial = path.with_name(f"{path.name}.partial")
    with explained(f"cannot write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                sync(file)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        if os.name == "posix":  # There the new name is safe only once its folder is synced too.
            folder = os.open(path.parent, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)


def output_path(path: str | Path, *suffixes: str) -> Path:
    """A file that the user asked for, whose ending chooses its format."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in suffixes:
        raise JaxparError(f"{path} must end in {' or '.join(suffixes)}")
    return path


def sync(file: IO[Any]) -> None:
    file.flush()
    os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_arrays(
    path: Path, arrays: Iterable[tuple[str, np.ndarray]], about: Mapping[str, Any]
) -> None:
    """As `np.savez`, with `about` as JSON, and only one array in memory at a time."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:

        def write(name: str, array: np.ndarray) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)

        for name, array in arrays:
            write(name, array)
        write(_ABOUT, np.array(as_json(about)))


def verify(path: Path) -> dict[str, Any]:
    """Check an array file against its checksums, and give what it says about itself."""
    with _opened(path) as arrays:
        if (name := arrays.zip.testzip()) is not None:
            raise ValueError(f"{name} fails its checksum")
        return dict(json.loads(str(arrays[_ABOUT])))


def read_arrays(path: Path, wanted: Callable[[str], bool] = bool) -> dict[str, np.ndarray]:
    with _opened(path) as arrays:
        return {name: arrays[name] for name in arrays if name != _ABOUT and wanted(name)}


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with explained(f"cannot read {path}"):
        if not path.exists():
            raise DamagedFileError(f"{path} is missing")
        file = path.open("rb")
    try:
        with file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            yield arrays
    except MemoryError:
        raise
    except Exception as error:  # Altered bytes raise a dozen kinds, from zipfile and from NumPy.
        raise DamagedFileError(f"{path} is damaged: {error}") from error
