import dataclasses

import numpy as np
import pytest

import jaxpar
from jaxpar import Config, JaxparError, load_config
from jaxpar.agents.td3 import TD3
from jaxpar.config import toml_files
from jaxpar.config.schema import to_text
from jaxpar.training.plan import Plan
from tests.helpers import with_envpool


@pytest.fixture
def write(tmp_path):
    def write(text, name="my café.toml"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "preset", [with_envpool(p) if p.startswith("playground") else p for p in toml_files.presets()]
)
def test_every_preset_makes_a_plan(preset):
    cpu, accelerator = (Plan(load_config(preset, sizes)) for sizes in ("cpu", "accelerator"))
    assert preset.startswith(cpu.config.task.removesuffix("-dense").partition(":")[0])
    assert cpu.sizes.num_envs < accelerator.sizes.num_envs
    assert all(plan.updates_after(plan.iterations) for plan in (cpu, accelerator))
    if preset.startswith("fetch"):
        assert cpu.sizes.num_envs < 1024 <= accelerator.sizes.num_envs


def test_a_config_survives_being_written(write):
    config = Config(task="fetch-push", stop_at_success=0.9, agent=TD3(lr=3e-4, hidden=(8, 4)))
    config = dataclasses.replace(config, sweep={"agent.gamma": (0.9, 0.95)})
    assert load_config(write(to_text(config))) == config


def test_a_file_as_people_write_it(write):
    text = '\ufefftask = "fetch-push"\r\nseed = 0\r\ntotal-steps = 1e6\r\nreplay_ratio = 8\r\n'
    config = load_config(write(text + "[agent]\r\nlr = 3e-4\r\n[replay]\r\ncapacity = 500_000\r\n"))
    values = config.total_steps, config.replay_ratio, config.agent.lr, config.replay.capacity
    assert values == (1_000_000, 8, 3e-4, 500_000)
    assert [type(value) for value in values] == [int, float, float, int]


def test_none_lifts_a_setting_of_the_file_that_is_extended(write):
    write('extends = "cartpole-ppo"\nprefill = "data"\nstop_at_return = 9', "base.toml")
    text = 'extends = "base.toml"\nprefill = "none"\nstop_at_return = "none"\n'
    config = load_config(write(text + 'agent.max_grad_norm = "none"'))
    assert (config.prefill, config.stop_at_return, config.agent.max_grad_norm) == (None,) * 3
    assert load_config(write(to_text(config))) == config


def test_later_layers_win(write):
    write('extends = "fetch-push"\nnum_envs = 10\nseed = 1\n[accelerator]\nseed = 2', "base.toml")
    path = write('extends = "base.toml"\nbatch_size = 20')
    assert dataclasses.astuple(load_config(path))[:2] == ("fetch-push", 1)
    config = load_config(path, "accelerator", batch_size=np.int64(30))
    assert (config.num_envs, config.seed, config.batch_size) == (10, 2, 30)


def test_changing_the_agent_keeps_the_presets_settings():
    ddpg, td3 = (
        load_config("fetch-push", "accelerator", agent={"name": n}) for n in ("ddpg", "td3")
    )
    assert isinstance(td3.agent, TD3)
    assert td3.agent.lr == ddpg.agent.lr != TD3().lr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("num_env = 4", "unknown setting 'num_env'. Did you mean 'num_envs'"),
        ("lr = 0.1", "Did you mean 'agent.lr'"),
        ('agent = "td3"', "Did you mean 'agent.name'"),
        ("[agent]\nseed = 1", "Did you mean 'seed'"),
        ("[accelerator]\nbatchsize = 4", "Did you mean 'batch_size'"),
        ('agent.name = "ddpg"\nagent.target_noise = 0.1', "unknown setting 'agent.target_noise'"),
        ('agent.name = "td4"', "unknown agent 'td4'. Did you mean 'td3'"),
        ("agent.gamma = 1", "agent.gamma must be at least 0 and below 1, not 1"),
        ("agent.lr = nan", "agent.lr must be a number, not nan"),
        ("agent.hidden = [64, 0]", "agent.hidden must be at least 1 and at most 65,536, not 0"),
        ("num_envs = 1.5", "num_envs must be a whole number, not 1.5"),
        ("num_envs = true", "num_envs must be a whole number, not True"),
        ("devices = 0", "devices must be at least 1"),
        ('replay.her = "on"', "replay.her must be 'future' or 'final' or 'episode' or 'off'"),
        ("num_envs = 4\nnum-envs = 8", "num_envs is set twice"),
        ("sweep.seeds = [1, 2]", "seeds cannot be swept"),
        ("sweep.lr = [1, 2]", "Did you mean 'agent.lr'"),
        ("sweep.agent.gamma = [0.5, 2]", "agent.gamma must be at least 0 and below 1, not 2"),
        ("sweep.agent.lr = [1, 1]", "needs a list of different values"),
        ("num_envs: 4", r"not valid TOML.*line 2"),
        ('extends = "my café.toml"', "leads back to this file"),
        ('extends = "fetch-psh"', "Did you mean 'fetch-push'"),
    ],
)
def test_a_mistake_in_a_file_names_the_file_and_the_cause(write, text, message):
    with pytest.raises(JaxparError, match=f"my café.toml.*{message}"):
        load_config(write(f'task = "fetch-push"\n{text}'))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("fetch-pick", {}, "unknown preset 'fetch-pick'. Did you mean"),
        ("missing.toml", {}, "cannot read missing.toml"),
        ("config.yaml", {}, "configs are TOML"),
        (
            "fetch-push",
            {"task": "fetch-pus"},
            "unknown task 'fetch-pus'. Did you mean 'fetch-push'",
        ),
        ("fetch-push", {"sizes": "gpu"}, "unknown sizes 'gpu'"),
        ("fetch-push", {"devices": 3}, "num_envs 64 does not divide among 3 devices.* 66"),
        ("fetch-push", {"devices": 2, "batch_size": 33}, "batch_size 33 does not divide"),
        ("fetch-push", {"devices": 64}, "JAX has already started with 4"),
        (
            "fetch-push",
            {"platform": "gpu"},
            "JAX finds no GPU. Install jaxpar's 'cuda' or 'cuda12'",
        ),
        ("fetch-push", {"replay_ratio": 0.001}, "gives no update"),
        ("fetch-push", {"replay_ratio": 1e6}, r"need about [\d,.]+ GB .*Lower replay_ratio"),
        ("fetch-push", {"replay": {"capacity": 2e9}}, "free. Lower replay.capacity"),
        ("fetch-push", {"agent": {"hidden": [2**16] * 9}}, "free. Lower agent.hidden"),
        ("fetch-push", {"seeds": 4000}, "or train fewer agents at once"),
        ("fetch-push", {"seeds": 1e9}, "the limit is 4,096"),
        ("fetch-push", {"init_from": "nowhere"}, "nowhere is not a run folder"),
        (Config(task="fetch-push", num_envs=0), {}, "num_envs must be at least 1"),
        (Config(task="fetch-push"), {"sizes": "accelerator"}, r"has no \[accelerator\] table"),
        (Config(task="treadmill", stop_at_success=0.5), {}, "needs a goal task"),
    ],
)
def test_a_run_that_cannot_work_is_refused_and_leaves_no_folder(tmp_path, source, options, message):
    with pytest.raises(JaxparError, match=message):
        jaxpar.train(source, tmp_path / "run", **options)
    assert not list(tmp_path.iterdir())


def test_automatic_cpu_devices_fit_the_sizes():
    assert Plan(Config(task="treadmill", num_envs=7)).config.devices == 1
