"""A run never loses its history, and never mixes two tasks in it."""

import gc
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import jax
import numpy as np
import psutil
import pytest

import jaxpar
from jaxpar import JaxparError
from jaxpar.cli.main import main
from jaxpar.storage import files, fingerprint
from jaxpar.storage.checkpoints import Checkpoints
from jaxpar.storage.fingerprint import Fingerprint
from jaxpar.storage.folder import fresh_folder
from jaxpar.storage.tasks import env_of
from tests.helpers import config_file, contents, running, slow, small_config, wait_until
from tests.probes import SLIDER_XML, Point

TASK = """
from pathlib import Path
import mujoco
from own_prices import COST
from tests.probes import Slider

class Cart(Slider):
    def __init__(self, backend):
        model = mujoco.MjModel.from_xml_path(str(Path(__file__).with_name("cart.xml")))
        self.physics = backend.load(model, 2, ["xpos"])

    def judge(self, achieved, goal, info):
        verdict = super().judge(achieved, goal, info)
        return verdict._replace(reward=verdict.reward - COST)
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    home = tmp_path_factory.mktemp("cart")
    for name, text in {
        "task.py": TASK,
        "cart.xml": SLIDER_XML,
        "own_prices.py": "COST = 0",
    }.items():
        (home / name).write_text(text)
    for command in ("init -q", "add .", "-c user.name=x -c user.email=x@x commit -qm x"):
        subprocess.run(["git", *command.split()], cwd=home, check=True)
    config = small_config(f"{home}/task.py:Cart", randomize={"mass": 0.5, "variants": 4})
    jaxpar.train(config, home / "run")
    return home


@pytest.fixture
def home(original, tmp_path, monkeypatch):
    """A copy of the run and of its task, which has therefore moved."""
    home = shutil.copytree(original, tmp_path / "moved", ignore=lambda *_: ["__pycache__"])
    monkeypatch.delitem(sys.modules, "own_prices", raising=False)
    monkeypatch.syspath_prepend(home)
    return home


@pytest.fixture
def run(home):
    return jaxpar.Run(str(home / "run"))


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_the_run_records_its_command_and_commit(original):
    manifest = json.loads((original / "run/run.json").read_text())
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=original, text=True)
    assert (manifest["git"], manifest["command"]) == (commit.strip(), Path(sys.argv[0]).name)


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("task.py", "- COST", "* 2", "task.py"),
        ("own_prices.py", "0", "1", "own_prices.py"),
        ("cart.xml", 'damping="10"', 'damping="11"', "model.dof_damping"),
    ],
)
def test_a_changed_task_stops_a_resume_and_is_named(home, run, caplog, file, old, new, named):
    edit(home / file, old, new)
    before, task = contents(run.path), f"{home}/task.py:Cart"
    with pytest.raises(JaxparError, match=rf"(?s){named} changed.*--init-from.*--accept-changed"):
        jaxpar.resume(run, task=task, total_steps=480)
    assert contents(run.path) == before
    env_of(run, task)
    assert f"{named} changed" in caplog.text


def test_comments_colours_and_a_move_are_no_change_and_keep_the_randomisation(home, run):
    edit(home / "task.py", "class Cart", "# A cart.\r\n\r\nclass Cart")
    edit(home / "cart.xml", 'size="0.1"', 'size="0.1" rgba="1 0 0 1"')
    env = env_of(run, f"{home}/task.py:Cart")
    assert (fingerprint.changes(run, env), env.physics.randomize.mass) == ("", 0.5)
    assert not env_of(run, f"{home}/task.py:Cart", randomize=False).physics.randomize
    assert not env_of(run, "slider").physics.randomize


class Aiming(Point):
    def __init__(self, target=(0, 0)):
        self.target = np.array(target)


def test_another_class_or_other_attributes_are_a_change_and_a_scripts_own_file_is_not(monkeypatch):
    def changes(now, before):
        return Fingerprint.of(now).changes_since(before)

    before = Fingerprint.of(Aiming())
    assert changes(Aiming((0, 1)), before) == ["target"]
    assert changes(Point(), before) == ["its name, from Aiming to Point,"]
    with monkeypatch.context() as patch:
        patch.setattr(Aiming, "__module__", "__main__")
        in_script = Fingerprint.of(Aiming())
    assert len(in_script.sources) < len(before.sources)
    assert changes(Aiming(), in_script) == []


def test_how_a_gymnasium_env_is_registered_is_part_of_it(monkeypatch):
    name = "gymnasium:tests.gymnasium_probes:Prize-v0"
    before = Fingerprint.of(jaxpar.make(name))
    monkeypatch.setitem(gymnasium.spec("Prize-v0").kwargs, "ends", False)
    assert Fingerprint.of(jaxpar.make(name)).changes_since(before) == ["ends"]


@pytest.mark.slow
def test_an_accepted_change_chooses_the_best_policy_anew(home, run):
    edit(home / "own_prices.py", "0", "100")
    best, options = run.policy_file("best").read_bytes(), ["--task", f"{home}/task.py:Cart"]
    command = ["resume", str(run.path), *options, "--total-steps=320"]
    assert main([*command, "--accept-changed-task"]) == 0
    assert files.verify(run.policy_file("best"))["score"][1] < -1000
    assert (run.path / "superseded/from-step-240/policy-best.npz").read_bytes() == best
    assert fingerprint.changes(run, env_of(run, options[1])) == ""


@pytest.mark.parametrize("harm", [shutil.rmtree, lambda at: (at / "local-0.npz").write_text("")])
@pytest.mark.parametrize("version", [1, 2])
def test_a_finished_run_whose_checkpoint_is_lost_does_not_start_over(run, harm, version, tmp_path):
    if version == 1:  # It kept the checkpoint of step 0 too.
        run = jaxpar.Run(shutil.copytree("tests/stored/format-1/ppo", tmp_path / "old"))
        files.write_arrays(run.path / "checkpoints/step-0/shared.npz", [], {})
    harm(run.path / f"checkpoints/step-{Checkpoints(run).steps()[-1]}")
    before = contents(run.path)
    with pytest.raises(JaxparError, match="no whole checkpoint"):
        jaxpar.resume(run)
    with pytest.raises(JaxparError, match="already holds a run"):
        jaxpar.train(small_config("point"), run.path)
    assert contents(run.path) == before


@pytest.mark.parametrize("junk", [b"\0" * 50, b"[1]", b"{}", b"\xff\xfe", b'{"env_steps": "x"}'])
def test_a_damaged_line_of_metrics_is_reported_and_the_rest_are_read(run, junk, caplog):
    lines, path = run.metrics, run.path / "metrics.jsonl"
    path.write_bytes(damaged := junk + b"\n" + path.read_bytes())
    assert run.metrics == lines
    assert "Line 1 of" in caplog.text
    run.rewind(240)
    assert (run.path / "superseded/from-step-240/metrics.jsonl").read_bytes() == damaged
    assert run.metrics == lines


@pytest.mark.parametrize("kept", [0, 0.1, 0.5, 0.9])
def test_a_config_that_is_cut_short_is_named_and_the_policy_still_loads(run, kept):
    lines = (path := run.path / "config.toml").read_text().splitlines(keepends=True)
    path.write_text("".join(lines[: int(kept * len(lines))]))
    with pytest.raises(JaxparError, match=r"config\.toml"):
        jaxpar.resume(run, total_steps=480)
    assert jaxpar.load_policy(run).agent.hidden == (16,)


def test_runs_of_the_same_second_get_their_own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(fresh_folder, ["point"] * 32))) == 32


def test_the_paths_of_a_config_are_from_its_file(tmp_path):
    (tmp_path / "my.toml").write_text('extends = "fetch-push"\nprefill = "a"\ninit_from = "b/c"')
    config = jaxpar.load_config(tmp_path / "my.toml", demonstrations="d")
    paths = config.prefill, config.init_from, config.demonstrations
    assert [*map(Path, paths)] == [tmp_path / "a", tmp_path / "b/c", Path.cwd() / "d"]


@pytest.mark.parametrize("number", [signal.SIGTERM, slow(signal.SIGHUP)])
def test_a_signal_that_reaches_the_workers_too_still_saves(tmp_path, number, monkeypatch, request):
    """Its env is a module in the current folder, and JAX is in 64-bit mode."""
    inherited = signal.signal(number, signal.SIG_DFL)  # Under nohup, the run would ignore SIGHUP.
    request.addfinalizer(lambda: signal.signal(number, inherited))
    shutil.copy(Path(__file__).with_name("gymnasium_probes.py"), tmp_path / "own_envs.py")
    monkeypatch.chdir(tmp_path)
    config = small_config("gymnasium:own_envs:Walk-v0", total_steps=10**9, workers=2)
    run, env = jaxpar.Run("run"), {"JAX_ENABLE_X64": "1", "PYTHONSAFEPATH": "1"}
    with running("train", config_file(tmp_path, config), "--out", "run", env=env) as process:
        wait_until(lambda: (run.path / "metrics.jsonl").exists() and run.metrics[1:], process)
        for each in [*psutil.Process(process.pid).children(), process]:
            os.kill(each.pid, number)
        errors = process.communicate(timeout=30)[1]
    assert process.returncode == 128 + number, errors
    assert f"saved at step {Checkpoints(run).steps()[-1]:,}" in errors


@pytest.mark.slow
def test_training_and_scoring_leave_no_program_behind(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxpar.engine.devices._USERS", [])
    jax.clear_caches()
    gc.collect()
    before = len(jax.devices()[0].client.live_executables())
    for call in (
        lambda: jaxpar.train(small_config("point"), tmp_path),
        lambda: jaxpar.evaluate(tmp_path),
    ):
        call()
        assert len(jax.devices()[0].client.live_executables()) <= before
