"""Installs as users make them. The git install takes what is committed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_trains_from_another_folder(tmp_path, origin):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout

    requirement = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
        (requirement,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--quiet", requirement)
    run("venv/bin/jaxpar", "train", "fetch-reach", "--out", "run")
    scores = run("venv/bin/jaxpar", "eval", "run", "--gymnasium", "FetchReach-v4", "--json")
    assert json.loads(scores)["success"] >= 0.95
