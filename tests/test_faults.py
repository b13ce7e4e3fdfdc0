"""Signals, kills, full disks and damaged files."""

import resource
import shlex
import shutil
import signal
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxpar
from jaxpar import JaxparError
from jaxpar.cli.main import main
from jaxpar.storage import files
from jaxpar.storage.checkpoints import Checkpoints
from jaxpar.storage.policies import save_policy
from scripts.kill_and_resume import kill_and_resume, outcome
from tests.helpers import config_file, contents, running, small_config, wait_until
from tests.with_probes import PROGRAM


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    config = small_config("point", total_steps=400, eval_every=80, checkpoint_seconds=0)
    return jaxpar.train(config, tmp_path_factory.mktemp("finished"))


@pytest.fixture
def run(finished, tmp_path):
    return jaxpar.Run(shutil.copytree(finished, tmp_path / "my run"))


def test_only_the_newest_checkpoints_stay(finished):
    assert {path.name for path in finished.path.glob("checkpoints/*")} == {"step-320", "step-400"}


def test_a_damaged_checkpoint_is_reported_and_the_one_before_used(finished, run, capsys):
    damaged = run.path / "checkpoints/step-400/local-0.npz"
    damaged.write_bytes(damaged.read_bytes()[:-100])
    with (run.path / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"env_steps": 480, "upd')
    assert main(["resume", str(run.path)]) == 0
    shown = capsys.readouterr().err
    assert f"{damaged} is damaged" in shown
    assert "from step 320" in shown
    kept, latest = run.path / "superseded/from-step-320", finished.policy_file("latest")
    assert (kept / latest.name).read_bytes() == latest.read_bytes()
    assert '"env_steps": 400' in (kept / "metrics.jsonl").read_text()
    assert outcome(run) == outcome(finished)


@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7))
def test_a_flipped_bit_is_noticed_or_harmless(finished, tmp_path_factory, place, bit):
    original = finished.path / "checkpoints/step-400/shared.npz"
    altered, data = tmp_path_factory.mktemp("bit") / "shared.npz", bytearray(original.read_bytes())
    data[int(place * len(data))] ^= 1 << bit
    altered.write_bytes(data)
    try:
        about = files.verify(altered)
    except files.DamagedFileError:
        return
    assert about == files.verify(original)
    np.testing.assert_equal(files.read_arrays(altered), files.read_arrays(original))


def test_pickled_data_is_not_loaded(run, tmp_path):
    class Code:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    for path in [*run.path.glob("checkpoints/*/shared.npz"), run.policy_file("best")]:
        np.savez(path, about=np.array([Code()]))
    with pytest.raises(JaxparError, match="no whole checkpoint"):
        jaxpar.resume(run, total_steps=800)
    with pytest.raises(JaxparError, match="is damaged"):
        jaxpar.load_policy(run)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("checkpoints", None, None, "no whole checkpoint, and has been left as it is"),
        ("config.toml", "seed = 0", "seed = 1", "seed is 1, but the run was made with 0"),
        ("run.json", '"format": 2', '"format": 7', "has run format 7"),
    ],
)
def test_a_run_that_cannot_resume_is_left_as_it_is(run, name, old, new, message):
    path = run.path / name
    path.write_text(path.read_text().replace(old, new)) if old else shutil.rmtree(path)
    before = contents(run.path)
    with pytest.raises(JaxparError, match=message):
        jaxpar.resume(run, total_steps=800)
    assert contents(run.path) == before
    if name == "checkpoints":
        assert (
            jaxpar.load_policy(run).params.keys() == jaxpar.load_policy(run, "latest").params.keys()
        )


def test_a_full_disk_leaves_the_last_checkpoint_whole(run):
    class FillDisk(jaxpar.Watcher):
        def compiled(self, seconds):
            resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))

    before, limits = contents(run.path / "checkpoints"), resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with pytest.raises(JaxparError, match=r"cannot write .*local-0.npz: File too large"):
            jaxpar.resume(run, total_steps=800, watcher=FillDisk())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(run.path / "checkpoints") == before


def test_a_start_that_was_cut_short_can_be_repeated(finished, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Checkpoints, "commit", lambda *_: 1 / 0)
        jaxpar.train(finished.config, tmp_path)
    assert (tmp_path / "config.toml").exists()
    assert outcome(jaxpar.train(finished.config, tmp_path)) == outcome(finished)


def test_a_better_policy_from_after_the_checkpoint_is_not_replaced(run):
    save_policy(jaxpar.load_policy(run), run.policy_file("best"), score=(1.0, 0.0))
    before = run.policy_file("best").read_bytes()
    jaxpar.resume(run, total_steps=480)
    assert run.policy_file("best").read_bytes() == before


@pytest.mark.parametrize(
    ("number", "awaited"), [(signal.SIGTERM, "policy-best.npz"), (signal.SIGINT, "run.json")]
)
def test_a_signal_stops_the_run_in_training_or_in_compilation(tmp_path, number, awaited):
    run = jaxpar.Run(tmp_path / "my run")
    config = config_file(tmp_path, small_config("point", total_steps=10**9, eval_every=10**9))
    with running("train", config, "--out", str(run.path)) as process:
        wait_until((run.path / awaited).exists, process)
        with pytest.raises(JaxparError, match="in use by another jaxpar process"):
            jaxpar.resume(run)
        time.sleep(0.1)
        process.send_signal(number)
        out, errors = process.communicate(timeout=15)
    assert (process.returncode, out) == (128 + number, "")
    assert shlex.split(errors.splitlines()[-1]) == ["jaxpar", "resume", str(run.path)]
    assert "Traceback" not in errors
    if number == signal.SIGTERM:
        assert f"saved at step {Checkpoints(run).steps()[-1]:,}" in errors


@pytest.mark.slow
def test_a_run_killed_at_random_ends_as_a_calm_one(tmp_path):
    config = small_config("point", total_steps=16_000, eval_every=800, checkpoint_seconds=0)
    report = kill_and_resume(tmp_path, [config_file(tmp_path, config)], kills=3, program=PROGRAM)
    assert (report["kills"].total(), report["differences"]) == (3, [])
