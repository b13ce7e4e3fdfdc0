import json
import subprocess
import sys

import jax
import numpy as np
import onnxruntime
import pytest

import jaxpar
from jaxpar import JaxparError, numpy_policy
from jaxpar.agents import AGENTS
from jaxpar.core.types import by_path
from jaxpar.numpy_policy import NumpyPolicy
from tests.helpers import contents, slow, small_config

CASES = {
    "ddpg": ("point", {}),
    "td3": ("nested", {"layer_norm": True}),
    "sac": ("pendulum", {"layer_norm": True}),
    "tqc": ("point", {}),
    "fastsac": ("point", {}),
    "dqn": ("nestedchoices", {}),
    "ppo": ("cartpole", {}),
    "ars": ("pendulum", {"hidden": []}),
}


def trained(name, folder):
    task, settings = CASES[name]
    agent = {"name": name, "lr": 0.01, "hidden": [16, 16], **settings}
    return jaxpar.train(small_config(task, agent=agent, replay={"capacity": 8000}), folder / "run")


@pytest.mark.parametrize(
    "name", [slow(n) if n in ("ddpg", "tqc", "fastsac") else n for n in AGENTS]
)
def test_both_exports_match_the_policy_also_far_outside_training(name, tmp_path):
    run, env = trained(name, tmp_path), jaxpar.make(CASES[name][0])
    policy, random = jaxpar.load_policy(run, "latest"), np.random.default_rng(0)
    plain = NumpyPolicy(jaxpar.export(run, tmp_path / "policy.npz", policy="latest"))
    session = onnxruntime.InferenceSession(
        jaxpar.export(run, tmp_path / "policy.onnx", policy="latest")
    )
    usual = jax.device_get(jax.vmap(env.reset)(jax.random.split(jax.random.key(0), 200))[1])
    for scale in (0, 1, 1e3, 1e9):
        obs = jax.tree.map(
            lambda x, scale=scale: np.float32(
                x + np.round(scale * random.normal(size=x.shape), 2 * (x.dtype.kind == "f"))
            ),
            usual,
        )
        named = {path or "observation": part for path, part in by_path(obs).items()}
        (action,) = session.run(["action"], {x.name: named[x.name] for x in session.get_inputs()})
        wanted = policy(obs)
        assert scale != 1 or len(np.unique(wanted)) > 1
        assert action.shape == plain(obs).shape == wanted.shape
        np.testing.assert_allclose(action, wanted, atol=1e-5, rtol=0)
        np.testing.assert_allclose(plain(obs), wanted, atol=1e-5, rtol=0)
        np.testing.assert_allclose(plain(jax.tree.map(lambda x: x[0], obs)), wanted[0], atol=1e-5)
    assert "2/secret" not in [x.name for x in session.get_inputs()]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained("sac", tmp_path_factory.mktemp("export"))


def test_the_metadata_gives_inputs_range_and_period(run, tmp_path, capfd):
    session = onnxruntime.InferenceSession(jaxpar.export(run, tmp_path / "policy.onnx"))
    assert not capfd.readouterr().err
    assert {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()} == {
        "inputs": [{"name": "observation", "shape": [3], "categories": []}],
        "action": {"low": [-2], "high": [2]},
        "control_period": 0.05,
    }


def test_a_copy_of_the_loader_needs_only_numpy(run, tmp_path):
    jaxpar.export(run, tmp_path / "policy.npz")
    code = f"""
import runpy, sys
sys.modules.update(jax=None, jaxpar=None)
print(runpy.run_path({numpy_policy.__file__!r})["NumpyPolicy"]("policy.npz")([1, 0, 2])[0])"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert float(printed) == pytest.approx(jaxpar.load_policy(run)([1, 0, 2])[0], abs=1e-5)


def test_an_export_never_replaces_a_file_of_a_run(run):
    before = contents(run.path)
    with pytest.raises(JaxparError, match="exists and is not an export"):
        jaxpar.export(run, run.policy_file("best"))
    with pytest.raises(JaxparError, match=r"must end in \.onnx or \.npz"):
        jaxpar.export(run, run.path / "config.toml")
    assert contents(run.path) == before


def test_a_missing_extra_is_named_with_its_command(run, tmp_path, monkeypatch):
    for module in (
        "onnxruntime",
        "matplotlib.figure",
        "imageio_ffmpeg",
        "tensorboardX",
        "mujoco_playground",
        "mujoco_menagerie",
        "mjviser",
    ):
        monkeypatch.setitem(sys.modules, module, None)
    for extra, use in {
        "export": lambda: jaxpar.export(run, tmp_path / "a.onnx"),
        "plot": lambda: jaxpar.plot(run, tmp_path / "a.png"),
        "render": lambda: jaxpar.render(run, tmp_path / "a.mp4"),
        "tensorboard": lambda: jaxpar.train(run.config, tmp_path / "run", tensorboard=True),
        "menagerie": lambda: jaxpar.robots.menagerie_spec("unitree_go1"),
        "play": lambda: jaxpar.play(run),
        "playground": lambda: jaxpar.make("playground:CartpoleBalance"),
    }.items():
        with pytest.raises(JaxparError, match=rf"pip install 'jaxpar\[{extra}\]'"):
            use()
    assert not list(tmp_path.iterdir())
