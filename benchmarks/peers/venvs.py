"""The peers' virtual environments. Their versions clash with each other's and with jaxpar's."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
REQUIREMENTS = {
    "mpi": [str(ROOT), "mpi4py", "mpich"],
    "envpool": ["envpool"],
    "baselines": [str(ROOT), "stable-baselines3", "sbx-rl"],
    "brax": ["brax", "jax<0.10", "playground"],
    "rsl": ["envpool", "rsl-rl-lib"],
    "warp": [f"{ROOT}[warp]"],
}
_REPORTED = (
    *("jax", "mujoco", "mujoco-core", "gymnasium", "gymnasium-robotics", "numpy", "torch", "brax"),
    *("envpool", "mpi4py", "mpich", "stable-baselines3", "sbx-rl", "warp-lang"),
    *("playground", "rsl-rl-lib"),
)
_LIST = """import importlib.metadata, json
print(json.dumps({each.name: each.version for each in importlib.metadata.distributions()}))"""


def python_of(folder: Path, name: str) -> Path:
    return folder.absolute() / name / "bin/python" if name else Path(sys.executable)


def install(folder: Path) -> None:
    """A peer that cannot be installed here will be reported as skipped."""
    for name, requirements in REQUIREMENTS.items():
        if not (python := python_of(folder, name)).exists():
            subprocess.run([sys.executable, "-m", "venv", folder / name], check=True)
            if subprocess.run(
                [python, "-m", "pip", "install", "--quiet", *requirements]
            ).returncode:
                python.unlink()


def versions(folder: Path) -> dict[str, dict[str, str]]:
    found = {}
    for name in ["", *REQUIREMENTS]:
        if (python := python_of(folder, name)).exists():
            installed = json.loads(subprocess.check_output([python, "-c", _LIST])).items()
            named = {package.lower().replace("_", "-"): version for package, version in installed}
            found[name or "jaxpar"] = {key: named[key] for key in _REPORTED if key in named}
    return found
