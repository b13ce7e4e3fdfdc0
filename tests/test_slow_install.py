"""Installs as users make them, and the examples on one. The git install takes what is committed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
WALKING = ROOT / "examples/go1_walks.py"
# The others print lines of a name and a value: the least that is allowed, or the exact text.
EXPECTED = {
    "residual_critic": {"return": -200},
    "crossq": {"return": -200},
    "curriculum": {"identical": "True", "success": 0.95},
    "memory": {"identical": "True", "return": 0.99},
    "many_seeds": {"distinct": "64", "return": -200},
    "optuna_search": {"trials": "60", "return": -200},
}


def run(folder, *command):
    """Away from the checkout, and from the flags that make the tests compile quickly."""
    env = {
        key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "XLA_FLAGS")
    }
    return subprocess.check_output(command, cwd=folder, env=env, text=True)


def install(folder, requirement):
    run(folder, sys.executable, "-m", "venv", "venv")
    run(folder, "venv/bin/pip", "install", "--quiet", requirement)
    return folder


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(folder, sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return install(folder, *folder.glob("*.whl"))


@pytest.fixture
def git(tmp_path):
    return install(tmp_path, f"git+{ROOT.as_uri()}")


@pytest.fixture(scope="module")
def with_extras(wheel):
    (file,) = wheel.glob("*.whl")
    run(wheel, "venv/bin/pip", "install", "--quiet", f"{file}[export,menagerie]", "optuna")
    return wheel


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_trains_from_another_folder(origin, request):
    folder, program = request.getfixturevalue(origin), "venv/bin/jaxpar"
    run(folder, program, "train", "fetch-reach", "--out", "run")
    scores = run(folder, program, "eval", "run", "--gymnasium", "FetchReach-v4", "--json")
    assert json.loads(scores)["success"] >= 0.95


def test_the_agent_template_learns(wheel):
    run(wheel, "venv/bin/jaxpar", "new", "mine", "--template", "agent")
    run(wheel, "venv/bin/jaxpar", "train", "mine/config.toml", "--out", "mine/run")
    assert json.loads(run(wheel, "venv/bin/jaxpar", "eval", "mine/run", "--json"))["return"] > -200


def test_the_legged_template_tracks_commands_and_its_export_walks(with_extras):
    def command(*arguments):
        return run(with_extras, "venv/bin/jaxpar", *arguments)

    command("new", "go1", "--template", "legged")
    command("train", "go1/config.toml", "--out", "go1/run")
    scores = json.loads(command("eval", "go1/run", "--json"))
    assert scores["speed_error"] < 0.15
    assert scores["length"] > 490
    command("export", "go1/run", "--out", "go1.onnx")
    assert len(WALKING.read_text().splitlines()) <= 30
    metres = run(with_extras, "venv/bin/python", WALKING, "go1.onnx").split()[1]
    assert float(metres) == pytest.approx(8, abs=1.5)


@pytest.mark.parametrize(
    "file", sorted({*ROOT.glob("examples/*.py")} - {WALKING}), ids=lambda file: file.stem
)
def test_an_example_is_short_and_works(file, with_extras):
    assert len(file.read_text().splitlines()) < 60
    shutil.copy(file, with_extras)
    lines = run(with_extras, "venv/bin/python", file.name).splitlines()
    printed = dict(line.partition(" ")[::2] for line in lines)
    for name, wanted in EXPECTED[file.stem].items():
        assert (
            printed[name] == wanted if isinstance(wanted, str) else float(printed[name]) >= wanted
        )
