"""Videos, plots, tables and TensorBoard logs."""

import json
import shutil
import struct
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import jaxpar
from jaxpar import JaxparError
from jaxpar.cli.main import main
from jaxpar.outputs.camera import gl_context
from jaxpar.outputs.plots import curves
from tests.helpers import running, slow, small_config

PICK = Path(__file__).parent / "stored/format-1/alone"


@pytest.fixture
def opengl():
    try:
        gl_context(2, 2).free()
    except JaxparError as error:
        pytest.skip(str(error))


def frames_of(file):
    with imageio.get_reader(file) as video:
        return np.array([frame[..., :3] for frame in video.iter_data()], int)


@pytest.mark.parametrize(("suffix", "physics"), [("mp4", "native"), slow("gif", "mjx")])
def test_a_video_shows_the_real_robot_and_each_goal(opengl, tmp_path, suffix, physics):
    out = jaxpar.render(
        PICK, tmp_path / f"a b.{suffix}", episodes=2, width=160, height=120, physics=physics
    )
    frames = frames_of(out)
    red, green, blue = np.moveaxis(frames, -1, 0)
    assert frames.shape == (100, 120, 160, 3)
    goals = [np.argwhere(spot).mean(axis=0) for spot in (red > green + 50)[[0, 1, 50]]]
    assert np.linalg.norm(goals[0] - goals[1]) < 1 < np.linalg.norm(goals[0] - goals[2])
    assert (blue > red + 40).sum(axis=(1, 2)).min() > 50  # Only the meshes have blue in them.


def test_a_task_without_a_model_is_drawn_by_gymnasium(tmp_path):
    frames = frames_of(jaxpar.render(PICK.with_name("ppo"), tmp_path / "a.gif", episodes=1))
    assert len(frames) > 100
    with pytest.raises(JaxparError, match="bitflip has nothing to draw"):
        jaxpar.render(PICK.with_name("dqn"), tmp_path / "b.gif")


def test_without_opengl_it_says_what_to_install(tmp_path):
    with running(
        "render", PICK, "--out", tmp_path / "a.mp4", env={"MUJOCO_GL": "disable"}
    ) as process:
        said = process.communicate()[1]
    assert "apt install libegl1" in said
    assert "Traceback" not in said
    assert not list(tmp_path.iterdir())


def logged(folder, seed, successes, lr=0.001):
    """A run folder with only what a plot reads."""
    folder.mkdir()
    shutil.copy(PICK / "run.json", folder)
    jaxpar.Run(folder).write_config(jaxpar.load_config("fetch-push", seed=seed, agent={"lr": lr}))
    lines = (
        {"env_steps": 10 * n, "wall_s": seed + n, "eval/success": s}
        for n, s in enumerate(successes)
    )
    (folder / "metrics.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return folder


def test_seeds_of_one_setting_make_one_curve_with_its_quartiles(tmp_path):
    runs = [
        logged(tmp_path / "a", 0, [0, 0.2, 0.4]),
        logged(tmp_path / "b", 1, [0, 0.4, 0.8]),
        logged(tmp_path / "c", 2, [0, 1.0]),
        logged(tmp_path / "_costs $5 or $\\x", 0, [0, 0.5], lr=0.01),
        logged(tmp_path / "again", 0, [0, 0.1]),
    ]
    seeds, other, again = curves(runs, None, "env_steps")["eval/success"].values()
    assert (seeds.label, again.label) == ("a and others (3 seeds)", "again")
    np.testing.assert_allclose(seeds.quartiles.T, [[0, 0, 0], [0.3, 0.4, 0.7], [0.5, 0.6, 0.7]])
    assert f"<!-- {other.label} -->" in jaxpar.plot(runs, tmp_path / "a.svg", x="time").read_text()
    with pytest.raises(JaxparError, match="Did you mean 'eval/success'"):
        jaxpar.plot(runs, tmp_path / "a.png", metric="success")


def test_a_sweep_has_a_curve_for_each_setting():
    (found,) = curves([PICK.with_name("sweep")], None, "wall_s").values()
    labels = [curve.label for curve in found.values()]
    assert labels == ["sweep/agent.lr=0.001/seed-0", "sweep/agent.lr=0.01/seed-0"]


def test_a_pattern_gives_a_panel_for_each_metric_with_the_runs_that_have_it(tmp_path):
    runs, metrics = [PICK.with_name("tqc"), PICK.with_name("ppo")], ["eval/return", "learn/[kt]*"]
    panels = {name: list(found) for name, found in curves(runs, metrics, "env_steps").items()}
    assert panels == {"eval/return": [0, 1], "learn/kl": [1], "learn/temperature": [0]}
    drawn = jaxpar.plot(runs, tmp_path / "a.svg", metric=metrics).read_text()
    assert all(f"<!-- {name} -->" in drawn for name in panels)


def test_compare_gives_quartiles_over_seeds_and_the_settings_that_differ(tmp_path, capsys):
    runs = [logged(tmp_path / f"a{n}", n, [0, score]) for n, score in enumerate([0.2, 0.4, 1.0])]
    runs.append(logged(tmp_path / "b\x1b[2J", 0, [0, 0.1, 0.5], lr=0.01))
    seeds, other = jaxpar.compare(runs)
    assert (seeds["seeds"], seeds["settings"]) == (3, {"agent.lr": 0.001})
    assert seeds["metrics"]["eval/success"] == pytest.approx((0.3, 0.4, 0.7))
    assert (other["metrics"]["env_steps"].median, other["settings"]) == (20, {"agent.lr": 0.01})
    assert main(["compare", *map(str, runs)]) == 0
    table = capsys.readouterr().out
    assert "0.4 [0.3, 0.7]" in table
    assert "\x1b" not in table


def test_tensorboard_holds_each_line_once_through_a_resume(tmp_path):
    run = jaxpar.train(small_config("point", tensorboard=True), tmp_path / "run")
    jaxpar.resume(run, total_steps=480)
    ((data,), found) = [path.read_bytes() for path in (run.path / "tensorboard").iterdir()], []
    while data:  # A record is its length, a checksum, an event and another checksum.
        (size,) = struct.unpack("<Q", data[:8])
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        found += [
            (event.step, v.simple_value) for v in event.summary.value if v.tag == "eval/return"
        ]
    np.testing.assert_allclose(
        found, [(m["env_steps"], m["eval/return"]) for m in run.metrics], 1e-6
    )
