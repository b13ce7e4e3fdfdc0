"""Running each entry in a process of its own, and writing down what it reports."""

import contextlib
import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import psutil

from benchmarks.peers import summary, venvs
from benchmarks.peers.entries import Entry
from benchmarks.peers.timing import RESULT, Report
from jaxpar.engine.devices import find_devices
from jaxpar.engine.machine import provenance

LIMIT_SECONDS = 2400


def record(measured: Iterable[Report], folder: Path, out: Path) -> bool:
    """Write down each row as it comes, and say whether none failed."""
    out.mkdir(parents=True, exist_ok=True)
    rows: list[Report] = []
    results = {
        "hardware": provenance(find_devices())["hardware"],
        "versions": venvs.versions(folder),
        "rows": rows,
    }
    for row in measured:
        rows.append(row)
        (out / "results.json").write_text(json.dumps(results, indent=1))
        print(summary.line(row), file=sys.stderr, flush=True)
    (out / "results.md").write_text(summary.tables(rows))
    summary.chart(rows, out / "results.png")
    print(out)
    return not any("error" in row for row in rows)


def measure(entry: Entry, folder: Path, caches: Path) -> Report:
    """`folder` holds the peers' environments."""
    names = {"contest": entry.contest, "contestant": entry.contestant}
    return names | {"arguments": entry.arguments} | _run(entry, folder, caches)


def _run(entry: Entry, folder: Path, caches: Path) -> Report:
    if not (python := venvs.python_of(folder, entry.venv)).exists():
        return {"skipped": f"the environment '{entry.venv}' is missing; see --install"}
    module, function = entry.function.split(".")
    command = [python, "-m", f"benchmarks.peers.{module}", function, json.dumps(entry.arguments)]
    env = {
        "JAX_COMPILATION_CACHE_DIR": str(caches / entry.cache)
        if entry.cache
        else tempfile.mkdtemp(dir=caches)
    }
    env["OPENBLAS_NUM_THREADS"] = "1"  # Idle threads spin, on cores that the envs need.
    if entry.ranks:
        command = [
            python.with_name("mpirun"),
            "-iface",
            "lo",
            "-launcher",
            "fork",
            "-hosts",
            "127.0.0.1",
            "-n",
            str(entry.ranks),
            *command,
        ]
    with tempfile.TemporaryFile("w+") as said:
        process = psutil.Popen(
            command, cwd=venvs.ROOT, env=os.environ | env, stdout=said, stderr=said
        )
        peak = _watch(process)
        said.seek(0)
        text = said.read()
    if found := re.search(f"^{RESULT}(.*)", text, re.M):
        return {"peak_memory_gb": round(peak / 1e9, 2), **json.loads(found[1])}
    return {"error": text[-2000:] or f"not finished in {LIMIT_SECONDS} s"}


def _watch(process: psutil.Popen) -> int:
    """Wait for a process, and give the most memory that it and its children held together."""
    peak, deadline = 0, time.monotonic() + LIMIT_SECONDS
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
            for member in family if time.monotonic() > deadline else ():
                member.kill()
        time.sleep(0.25)
    return peak
