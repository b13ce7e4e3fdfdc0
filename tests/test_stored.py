"""Runs that earlier releases stored still open, whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxpar
from jaxpar.storage import files
from jaxpar.storage.checkpoints import Checkpoints
from jaxpar.storage.folder import FORMAT_VERSION
from scripts.store_runs import probe
from tests.helpers import slow

STORED = Path(__file__).parent / "stored"
RUNS = {f"{path.parts[-3]}/{path.parts[-2]}": path.parent for path in STORED.glob("*/*/run.json")}


def test_every_format_has_stored_runs():
    formats = {json.loads(path.read_text())["format"] for path in STORED.glob("*/*/run.json")}
    assert formats == set(range(1, FORMAT_VERSION + 1))


@pytest.mark.parametrize("path", sorted(RUNS.values()), ids=sorted(RUNS))
def test_its_metrics_and_policies_open(path):
    expected = json.loads((path.parent / "actions.json").read_text())[path.name]
    members = jaxpar.Run.open(path).members
    assert members.keys() == expected.keys()
    for name, member in members.items():
        assert [line["env_steps"] for line in member.metrics] == [0, 80, 160]
        assert probe(member) == pytest.approx(expected[name], abs=1e-5)


@pytest.mark.parametrize(
    "run", [run if run == "format-1/alone" else slow(run) for run in sorted(RUNS)]
)
def test_it_resumes_with_its_replay(run, tmp_path):
    path = RUNS[run]

    def actions(run, step):
        shard = Checkpoints(run).open(step).folder / "local-0.npz"
        return files.read_arrays(shard)["local/replay/ring/data/action"][:, :60]

    run = jaxpar.resume(shutil.copytree(path, tmp_path / "run"), total_steps=200)
    for name, member in run.members.items():
        assert member.metrics[-1]["env_steps"] == 200
        if not member.config.agent.learns_from.on_policy:
            stored = actions(jaxpar.Run(path / name), 160)
            assert stored.any(axis=1).all()
            np.testing.assert_array_equal(actions(member, 200), stored)


@pytest.mark.parametrize("path", sorted(STORED.glob("*/dataset")), ids=lambda p: p.parent.name)
def test_its_dataset_loads(path):
    steps = jaxpar.load_dataset(path, jaxpar.make("fetch-reach"))
    assert steps.step.tolist() == [*range(50)] * 2
    assert (steps.action == 0.25).all()
