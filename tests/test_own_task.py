"""A user's task: naming it, trusting it, and checking it."""

import re
import shutil
import sys
from pathlib import Path

import mujoco
import pytest

import jaxpar
from jaxpar import JaxparError
from jaxpar.cli.main import main
from jaxpar.core.user_code import code_of
from jaxpar.physics.mjx.backend import MjxPhysics, StockMjxPhysics
from jaxpar.physics.mjx.library import mjx
from jaxpar.training.plan import Plan
from scripts.kill_and_resume import outcome
from tests.helpers import slow
from tests.probes import SLIDER_XML, SMALL, Point, Slider, Treadmill

TINY = ["--total-steps", "1600", "--agent.hidden", "8", "--eval-episodes", "4", "--devices", "1"]


@pytest.fixture
def arm(tmp_path):
    assert main(["new", str(tmp_path / "my arm")]) == 0
    return tmp_path / "my arm"


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.slow
@pytest.mark.parametrize("physics", ["native", "mjx"])
def test_the_new_task_learns(arm, tmp_path, physics):
    run = jaxpar.train(arm / "config.toml", tmp_path / "run", physics=physics, devices=2)
    assert jaxpar.evaluate(run)["success"] >= 0.9
    assert jaxpar.load_policy(run).period == pytest.approx(0.04)


def test_new_overwrites_nothing(arm, capsys):
    (arm / "task.py").write_text("mine")
    assert main(["new", str(arm)]) == 1
    assert "already exists" in capsys.readouterr().err
    assert (arm / "task.py").read_text() == "mine"


def test_someone_elses_run_executes_no_code_until_its_task_is_named(
    arm, tmp_path, monkeypatch, capsys
):
    run, marker = str(tmp_path / "run"), tmp_path / "executed"
    edit(arm / "task.py", "MAX_TURN =", f"Path({str(marker)!r}).touch()\nMAX_TURN =")
    assert main(["train", str(arm / "config.toml"), "--out", run, *TINY]) == 0
    marker.unlink()
    monkeypatch.setattr("platformdirs.user_state_path", lambda _: tmp_path / "another user")

    assert main(["export", run, "--out", str(tmp_path / "policy.npz")]) == 0
    assert main(["plot", run, "--out", str(tmp_path / "curve.png")]) == 0
    for command in (
        ["eval", run],
        ["resume", run, "--total-steps", "3200"],
        ["render", run, "--out", str(tmp_path / "a.gif")],
        ["collect", run, "--replay", "--out", str(tmp_path / "data")],
    ):
        assert main(command) == 1
        assert f"If you trust it, add --task '{arm}/task.py:Reach'" in capsys.readouterr().err
    assert not marker.exists()

    moved = shutil.move(arm, tmp_path / "elsewhere")
    assert main(["resume", run, "--total-steps", "3200", "--task", f"{moved}/task.py:Reach"]) == 0
    assert marker.exists()
    assert jaxpar.Run.open(run).metrics[-1]["env_steps"] == 3200


@pytest.mark.parametrize("prefix", ["playground:", "object:", "gymnasium:"])
def test_a_run_cannot_pass_its_code_off_as_a_librarys(prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(
        shutil.copytree(Path(__file__).parent / "stored/format-1/ppo", tmp_path / "run")
    )
    Path("theirs.py").write_text("raise SystemExit")
    edit(Path("config.toml"), '"pendulum"', f'"{prefix}/../theirs.py:Task"')
    with pytest.raises(JaxparError, match="code that you have not run before"):
        jaxpar.evaluate(".")


@pytest.mark.parametrize("module", ["playground", "object"])
def test_a_module_that_gymnasium_would_import_is_code_whatever_its_name(module):
    assert code_of(f"gymnasium:{module}:Walk-v0") == f"{module}:Walk-v0"


def test_a_module_in_the_current_folder_is_found(arm, monkeypatch):
    monkeypatch.chdir(arm)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    (arm / "task.py").rename("arm_task.py")
    assert jaxpar.make("arm_task:Reach").horizon == 50


def test_a_module_is_trusted_by_where_it_is_found(tmp_path, monkeypatch):
    source = "from tests.probes import Point as Task\n"
    for folder in ("ours", "theirs"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "own_module.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path / "ours")
    run = jaxpar.train("own_module:Task", tmp_path / "run", **SMALL)
    assert jaxpar.evaluate(run, 2)["episodes"] == 2
    monkeypatch.delitem(sys.modules, "own_module")
    monkeypatch.syspath_prepend(tmp_path / "theirs")
    with pytest.raises(JaxparError, match="code that you have not run before"):
        jaxpar.evaluate(run, 2)


def test_an_object_trains_as_it_is_and_must_be_passed_again_in_another_process(
    tmp_path, monkeypatch
):
    run = jaxpar.train(Treadmill(ends_at=3), tmp_path / "run", **SMALL)
    assert jaxpar.evaluate(run, 2)["length"] == 3
    monkeypatch.setattr("jaxpar.core.user_code._OBJECTS", {})
    with pytest.raises(JaxparError, match="object:Treadmill, lived in another process"):
        jaxpar.resume(run, total_steps=480)
    jaxpar.resume(run, task=Treadmill(ends_at=3), total_steps=480)
    assert run.metrics[-1]["eval/length"] == 3


def test_a_class_and_its_name_are_the_same_task(tmp_path):
    by_class = jaxpar.train(Point, tmp_path / "class", **SMALL)
    by_name = jaxpar.train("tests.probes:Point", tmp_path / "name", **SMALL)
    assert by_class.config.task == "tests.probes:Point"
    assert outcome(by_class) == outcome(by_name)


def test_an_object_keeps_the_physics_that_it_was_built_with(tmp_path):
    with pytest.raises(JaxparError, match="this task was built with native"):
        jaxpar.train(Slider(jaxpar.Backend("native")), tmp_path / "run", physics="mjx", **SMALL)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.py:Reach", "there is no file"),
        ("{arm}/task.py:Raech", "Did you mean 'Reach'"),
        ("{arm}/task.py:Path", "must be a subclass of jaxpar.Env"),
        ("{arm}/task.py", "name the task's class too"),
        ("absent:Reach", "there is no module 'absent'"),
        ("jaxpar.absent:Reach", "there is no module 'jaxpar.absent'"),
        ("jaxpar.core.env:GoalEnv", "must define judge and reset and step"),
        ("gymnasium:CartPol-v1", "Did you mean 'CartPole-v1'"),
    ],
)
def test_a_task_that_cannot_be_found_is_named(arm, name, message):
    with pytest.raises(JaxparError, match=message):
        jaxpar.make(name.format(arm=arm))


STEP, OUTCOME = (
    "physics, goal = state\n",
    "self.outcome(self.observe(state, fields), diverged=diverged)",
)
UNBATCHED = "action = jax.pure_callback(lambda x: x, action, action)\n        "
PLANTED = {
    "shape": (
        "model.nv + 3",
        "model.nv",
        r"at observation is float32\[9\], but observation_space is float32\[6\]",
    ),
    "type": (
        '"achieved_goal": tip',
        '"achieved_goal": jnp.int32(tip)',
        r"achieved_goal is int32\[3\]",
    ),
    "state": (
        "state = physics, goal",
        "state = physics._replace(act=goal), goal",
        r"step's state at 0/act is float32\[3\]",
    ),
    "reward shape": (OUTCOME, f"{OUTCOME}._replace(reward=action)", "reward must be one number"),
    "jit": (
        STEP,
        f"{STEP}        if action[0] > 0: pass\n",
        r"step cannot be jitted(.|\n)*task.py:\d+: if action(.|\n)*jnp.where",
    ),
    "vmap": (STEP, UNBATCHED + STEP, "step cannot be vmapped"),
    "side effect": (STEP, f"self.last = action\n        {STEP}", "step changes self.last"),
    "start": ("jax.random.uniform(key", "jax.random.uniform(jax.random.key(0)", "same start"),
    "goal": ("0.6 * aim", "0.0 * aim", "same goal"),
    "relabelling": (
        OUTCOME,
        f"{OUTCOME}._replace(reward=-jnp.abs(action[0]))",
        "relabelling with the same goal gives -1",
    ),
    "nan": (
        "physics.qvel, tip]",
        "jnp.sqrt(physics.qvel), tip]",
        "step 1 gives NaN or infinity in observation/observation",
    ),
    "divergence": ("MAX_TURN = 0.2", "MAX_TURN = 1e9", "the simulation diverges"),
    "build": ('site("tip")', 'site("top")', r"cannot be built: KeyError(.|\n)*task.py:\d+"),
    "field": ('["site_xpos"])', '["site_pos"])', "Did you mean 'site_xpos'"),
}


@pytest.mark.parametrize("kind", PLANTED)
def test_check_catches_a_planted_mistake(arm, kind):
    old, new, message = PLANTED[kind]
    edit(arm / "task.py", old, new)
    errors = jaxpar.check(f"{arm}/task.py:Reach", mjx=False).errors
    assert any(re.search(message, error) for error in errors), errors


def test_training_refuses_a_wrong_shape_before_it_makes_a_folder(arm, tmp_path):
    edit(arm / "task.py", *PLANTED["shape"][:2])
    with pytest.raises(JaxparError, match=PLANTED["shape"][2]):
        jaxpar.train(arm / "config.toml", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_what_mjx_lacks_ignores_or_is_slow_at_is_named(arm, tmp_path, capsys):
    touching = 'contype="1" conaffinity="1"'
    edit(
        arm / "robot.xml",
        '<site name="tip"',
        f'<geom name="can" type="cylinder" size=".02 .02" {touching}/><site name="tip"',
    )
    edit(
        arm / "robot.xml",
        "<light",
        f'<geom name="table" type="box" size=".1 .1 .1" pos="2 0 0" {touching}/><light',
    )
    edit(arm / "robot.xml", 'iterations="4"', 'iterations="50" solver="PGS" noslip_iterations="3"')
    assert main(["check", str(arm / "config.toml")]) == 1
    said, pair = (
        capsys.readouterr().out,
        "no exact cylinder-box contact, which is needed for geom 'can' with geom 'table'",
    )
    for line in (
        pair,
        "error: MJX has no solver pgs",
        "error: MJX ignores noslip",
        "all 50 iterations",
    ):
        assert line in said
    with pytest.raises(JaxparError, match=pair):
        jaxpar.train(arm / "config.toml", tmp_path / "run", physics="mjx")


def test_on_an_accelerator_a_model_that_mjx_cannot_run_gets_native(arm, monkeypatch):
    choose = jaxpar.Backend.choose
    monkeypatch.setattr(jaxpar.Backend, "choose", lambda name, _, n: choose(name, "gpu", n))
    config = jaxpar.load_config(arm / "config.toml")
    assert Plan(config).summary()["physics"] == "mjx"
    edit(arm / "robot.xml", 'iterations="4"', 'noslip_iterations="3"')
    plan = Plan(config)
    assert plan.config.physics == "native"
    assert "MJX ignores noslip_iterations" in plan.summary()["physics"]


class Sensing(Slider):
    """Its sensor is late, which stock MJX ignores."""

    def __init__(self, backend):
        sensor = '<sensor><jointvel name="tacho" joint="x" delay="0.04" nsample="2"/></sensor>'
        xml = SLIDER_XML.replace("<actuator>", f"{sensor}<actuator>").replace("<motor", self.motor)
        self.physics = backend.load(mujoco.MjModel.from_xml_string(xml), 2, ["xpos", "sensordata"])

    motor = "<motor"


class Damped(Sensing):
    motor = '<motor damping="0.001"'


@pytest.mark.parametrize(("task", "named"), [(Sensing, "sensor 'tacho'"), (Damped, "observation")])
def test_check_fails_if_one_step_differs_between_the_back_ends(task, named, monkeypatch):
    monkeypatch.setattr(MjxPhysics, "_stages", StockMjxPhysics._stages)
    errors = jaxpar.check(task).errors
    assert any(f"same state gives {named}" in error for error in errors), errors
    assert len(errors) == 1 or task is Damped


def test_a_fault_of_mjx_is_not_blamed_on_the_task(monkeypatch):
    monkeypatch.setattr(mjx, "com_pos", lambda *_: [][0])
    (error,) = jaxpar.check(Slider).errors
    assert "The fault is in MJX, and not in the task: IndexError" in error
    assert "probes.py" not in error


def test_a_model_with_no_actuators_is_explained(arm, tmp_path):
    xml = (arm / "robot.xml").read_text()
    (arm / "robot.xml").write_text(re.sub(r"<position joint.*/>", "", xml))
    with pytest.raises(JaxparError, match="no actuators"):
        jaxpar.train(arm / "config.toml", tmp_path / "run")


def test_a_sound_task_passes_with_its_speeds_and_drift(arm, capsys):
    assert main(["check", f"{arm}/task.py:Reach"]) == 0
    said = capsys.readouterr().out
    assert "warning" not in said
    assert said.count("steps/s") == 2
    assert 0 < float(said.partition("after step 50")[2].split()[3]) < 1e-3


@pytest.mark.parametrize(
    "task", ["pendulum", "bitflip", "gymnasium:CartPole-v1", slow("fetch-push"), slow("humanoid")]
)
def test_the_shipped_tasks_pass(task):
    assert jaxpar.check(task, mjx=False).errors == []
