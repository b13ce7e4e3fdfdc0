import json
import subprocess
import sys

import pytest

import jaxpar
from jaxpar.cli.main import main


def python(*arguments, cwd=None):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=cwd)


@pytest.fixture(scope="module")
def reach(tmp_path_factory):
    """The whole product, as a user runs it, on its main path."""
    folder = tmp_path_factory.mktemp("cli")
    options = ["--physics", "mjx", "--devices", "2", "--out", "run"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=1")
        done = python("-m", "jaxpar", "train", "fetch-reach", *options, cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder / "run", done


def test_mjx_solves_reach(reach):
    assert jaxpar.Run(reach[0]).metrics[-1]["eval/success"] >= 0.95


def test_results_go_to_stdout_and_progress_to_stderr(reach):
    assert reach[1].stdout == "run\n"
    shown = [
        "2 x cpu",
        "physics    mjx",
        "replay ratio",
        "MB replay",
        "Compiling",
        "steps/s",
        "left",
    ]
    assert [text for text in shown if text not in reach[1].stderr] == []
    assert "Warning" not in reach[1].stderr


@pytest.mark.parametrize("where", [["--physics", "native"], ["--gymnasium", "FetchReach-v4"]])
def test_the_policy_scores_elsewhere(reach, capsys, where):
    assert main(["eval", str(reach[0]), "--episodes", "40", "--json", *where]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["episodes"], scores["length"]) == (40, 50)
    assert scores["success"] >= 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--gymnasium FetchRech-v4", "Did you mean 'FetchReach-v4'"),
        (
            "--gymnasium FetchPush-v4",
            "but got achieved_goal (3,), desired_goal (3,), observation (25",
        ),
        ("--gymnasium FetchReach-v4 --physics mjx", "its own physics"),
        ("--episodes 0", "episodes must be at least 1"),
    ],
)
def test_eval_explains_mistakes(reach, capsys, options, message):
    assert main(["eval", str(reach[0]), *options.split()]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train fetch-psuh", "Did you mean 'fetch-push'"),
        ("train fetch-push --num-env 4", "Did you mean 'num_envs'"),
        ("train --agent.gama=0.9 fetch-push", "Did you mean 'agent.gamma'"),
        ("train fetch-push --seed -1", "seed must be at least 0"),
        ("train fetch-push --agent.lr fast", "agent.lr must be a number, not 'fast'"),
        ("train fetch-push seed=1", "unexpected 'seed=1'. Settings are written like"),
        ("resume nowhere", "nowhere is not a run folder"),
        ("resume nowhere --agent.lr 1", "resume does not take '--agent.lr'"),
        ("eval nowhere", "nowhere is not a run folder"),
    ],
)
def test_a_mistake_gets_one_line(capsys, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    assert main(command.split()) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), list(tmp_path.iterdir())) == ("", 1, [])
    assert message in err


def test_any_setting_is_a_flag(tmp_path, monkeypatch):
    def plan_only(config, task):
        raise jaxpar.JaxparError(configs.append(config))

    configs = []
    monkeypatch.setattr("jaxpar.training.runs.Plan", plan_only)
    flags = "--total-steps 1e6 --num_envs 1_024 --agent.name td3 --agent.hidden 32,16"
    flags += " --agent.target-noise=.1 --replay.her off --sizes accelerator"
    main(["train", *flags.split(), "fetch-push", "--out", str(tmp_path)])
    agent = {"name": "td3", "hidden": (32, 16), "target_noise": 0.1}
    settings = {"total_steps": 10**6, "num_envs": 1024, "agent": agent, "replay": {"her": "off"}}
    assert configs == [jaxpar.load_config("fetch-push", "accelerator", **settings)]


def test_list_names_everything_without_loading_jax():
    done = python("-X", "importtime", "-m", "jaxpar", "list")
    assert {"fetch-pick-and-place", "fetch-push-dense", "ddpg", "td3"} <= set(done.stdout.split())
    assert "jax" not in done.stderr.split()


def test_importing_leaves_the_devices_unchosen():
    code = "import jaxpar, jax; jaxpar.train, jaxpar.evaluate\n"
    code += "jaxpar.load_config('fetch-push', devices=3); print(jax.device_count())"
    assert python("-c", code).stdout == "3\n"


@pytest.mark.parametrize("number", ["-1e-3", "-15.", "-.5"])
def test_a_negative_number_is_a_value_however_it_is_written(number, capsys):
    assert main(["train", "pendulum-sac", "--agent.lr", number]) == 1
    assert f"agent.lr must be above 0, not {float(number)}" in capsys.readouterr().err
