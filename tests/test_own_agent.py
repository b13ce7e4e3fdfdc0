"""Users' own agents, and the settings that spare them one."""

import importlib
import json
import shutil
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxpar
from jaxpar import JaxparError, agents
from jaxpar.agents.naming import agent_class
from jaxpar.agents.schedule import Schedule
from jaxpar.cli.main import main
from jaxpar.config.loading import load_parts
from jaxpar.core import counter
from jaxpar.numpy_policy import NumpyPolicy
from jaxpar.storage.fingerprint import Fingerprint
from scripts.kill_and_resume import outcome
from tests.helpers import first_observations, onnx_actions, slow, small_config, started
from tests.own_agents import OddDDPG, RewardWeighted
from tests.probes import Nested, Point, Treadmill

BRIEFLY = "--task point --num-envs 8 --batch-size 32 --total-steps 160 --devices 1 --agent.hidden 8"


@pytest.mark.parametrize(("task", "physics"), [("point", "auto"), slow("slider", "mjx")])
def test_an_own_network_trains_on_two_devices_resumes_and_exports(task, physics, tmp_path):
    config = small_config(task, physics=physics, devices=2, agent={"name": OddDDPG, "lr": 0.01})
    whole = jaxpar.train(config, tmp_path / "whole", total_steps=480)
    halves = jaxpar.train(config, tmp_path / "halves", total_steps=160)
    assert outcome(jaxpar.resume(halves, total_steps=480)) == outcome(whole)

    statistics = jaxpar.load_agent(whole).params["actor"]["batch_stats"]["BatchNorm_0"]
    assert np.abs(statistics["var"] - 1).max() > 0.1
    obs, policy = first_observations(jaxpar.make(task)), jaxpar.load_policy(whole, "latest")
    graph = jaxpar.export(policy, tmp_path / "policy.onnx")
    assert policy(obs).std() > 0.01
    np.testing.assert_allclose(onnx_actions(graph, obs), policy(obs), atol=1e-5, rtol=0)
    with pytest.raises(JaxparError, match=r"only a plain MLP.*as \.onnx"):
        jaxpar.export(whole, tmp_path / "policy.npz")


@pytest.mark.slow
def test_running_statistics_stay_the_same_on_every_device():
    runner = started("point", devices=2, agent={"name": OddDDPG})
    runner.train(3)
    for leaf in jax.tree.leaves(runner.shared):
        np.testing.assert_array_equal(*(shard.data for shard in leaf.addressable_shards))


def test_an_agent_from_nothing_learns_and_its_own_setting_is_swept(tmp_path):
    config = small_config("nested", agent={"name": RewardWeighted, "lr": 0.01}, total_steps=3200)
    run = jaxpar.train(config, tmp_path, devices=2, sweep={"agent.noise": [0, 0.5]})
    still, exploring = run.members.values()
    assert not run.parts
    assert exploring.metrics[-1]["eval/return"] > 0.9 * Nested.horizon
    assert abs(still.metrics[-1]["eval/return"]) < 0.5 * Nested.horizon


def test_the_template_trains_and_its_code_runs_only_once_it_is_named(tmp_path, monkeypatch, capsys):
    folder, run = tmp_path / "mine", str(tmp_path / "run")
    assert main(["new", str(folder), "--template", "agent"]) == 0
    flags = [*BRIEFLY.split(), "--agent.huber-delta", "0.5", "--out", run]
    assert main(["train", str(folder / "config.toml"), *flags]) == 0
    assert jaxpar.Run(run).config.agent.huber_delta == 0.5
    assert "learn/td_error" in jaxpar.Run(run).metrics[-1]

    # Someone else gets the run, and a file that would leave a mark.
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "elsewhere"))
    file, mark = folder / "agent.py", tmp_path / "mark"
    file.write_text(file.read_text() + f"open({str(mark)!r}, 'w').close()\n")
    for use in (jaxpar.load_policy, jaxpar.load_agent, jaxpar.evaluate, jaxpar.resume):
        with pytest.raises(JaxparError, match="code that you have not run before"):
            use(run)
    assert main(["compare", run]) == main(["plot", run, "--out", str(tmp_path / "a.svg")]) == 0
    assert not mark.exists()

    moved = f"{shutil.move(folder, tmp_path / 'moved')}/agent.py:Mine"
    capsys.readouterr()
    assert main(["eval", run, "--agent", moved, "--episodes", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["episodes"] == 2
    with pytest.raises(JaxparError, match=r"(?s)agent.py changed.*--accept-changed-agent"):
        jaxpar.resume(run, agent=moved, total_steps=240)
    resumed = jaxpar.resume(run, agent=moved, accept_changed_agent=True, total_steps=240)
    assert resumed.metrics[-1]["env_steps"] == 240


def test_a_class_or_an_instance_keeps_its_own_values_over_a_presets():
    class Slow(agents.SAC):
        lr = 1e-5

    by_class = jaxpar.load_config("pendulum-sac", agent=Slow).agent
    assert (type(by_class), by_class.lr, by_class.gamma) == (Slow, 1e-5, 0.98)
    assert jaxpar.load_config("pendulum-sac", agent=Slow(tau=0.5)).agent == Slow(tau=0.5)
    assert jaxpar.load_config("pendulum-sac", agent={"name": Slow, "lr": 0.1}).agent.lr == 0.1


def test_a_classs_defaults_lie_between_a_preset_and_the_users_file(tmp_path):
    classes = (
        "class A(agents.SAC):\n lr = 0.1\n gamma = 0.5\nclass B(agents.SAC):\n lr = 0.2\n tau = 1"
    )
    (tmp_path / "mine.py").write_text(f"from jaxpar import agents\n{classes}")
    file = tmp_path / "a.toml"
    file.write_text('extends = "pendulum-sac"\n[agent]\nname = "mine.py:A"\ntau = 0.3')
    _, parts = load_parts(
        file, "cpu", {"sweep.agent.name": [f"{tmp_path}/mine.py:{c}" for c in "AB"]}
    )
    found = [(part.agent.lr, part.agent.gamma, part.agent.tau) for part in parts.values()]
    assert found == [(0.1, 0.5, 0.3), (0.2, 0.98, 0.3)]
    resolved = jaxpar.load_config(file, agent={"lr": 0.7})
    assert jaxpar.load_config(resolved) == resolved
    assert jaxpar.load_config(resolved, agent=f"{tmp_path}/mine.py:B").agent.lr == 0.2


def test_no_stale_or_foreign_module_stands_in_for_the_users(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    code = "from jaxpar import agents\nimport widths\nclass Mine(agents.SAC):\n hidden = widths.N"
    for width in (1, 2):
        (folder := tmp_path / f"v{width}").mkdir()
        (folder / "versioned.py").write_text(code)
        (folder / "widths.py").write_text(f"N = {width}")
    assert agent_class(f"{tmp_path}/v1/versioned.py:Mine")().hidden == (1,)
    with pytest.raises(JaxparError, match=r"v1/widths\.py is already imported"):
        agent_class(f"{tmp_path}/v2/versioned.py:Mine")
    before = agent_class("versioned:Mine")
    assert (
        importlib.reload(sys.modules["versioned"]).Mine
        is agent_class("versioned:Mine")
        is not before
    )


def test_an_added_method_counts_as_a_change():
    class Mine(agents.SAC):
        pass

    before, Mine.optimizer = Fingerprint.of(Mine), OddDDPG.optimizer
    assert Fingerprint.of(Mine).changes_since(before) == ["Mine.optimizer"]


class WarmedUp(agents.DDPG):
    def optimizer(self, network):
        return optax.adam(optax.warmup_cosine_decay_schedule(0, self.lr, 2, 20))


class StaticWarmedUp(WarmedUp):
    lr: float = jaxpar.setting(0.01, static=True)


def test_a_static_float_serves_a_schedule_which_starts_again_in_a_new_run(tmp_path):
    with pytest.raises(jax.errors.ConcretizationTypeError, match="static=True"):
        jaxpar.train(small_config("point"), tmp_path / "traced", agent=WarmedUp)
    config = small_config("point", agent={"name": StaticWarmedUp})
    first = jaxpar.train(config, tmp_path / "first")
    assert first.metrics[-1]["updates"] > 20
    second = jaxpar.train(config, tmp_path / "second", init_from=first.path)
    before, after = (jaxpar.load_agent(run).params["critics"][0] for run in (first, second))
    assert np.abs(after["Dense_0"]["bias"] - before["Dense_0"]["bias"]).max() > 1e-3


def test_an_export_is_checked_where_the_observations_were(tmp_path):
    class Folded(agents.DDPG):
        def mode(self, actor, codec, inputs, key=None):
            return super().mode(actor, codec, -abs(inputs), key)

    agent, env = Folded(hidden=()), Treadmill()
    policy = jaxpar.Learner(agent, agent.init(jax.random.key(0), env), env).policy
    policy.params["normalizer"]["mean"] += 100  # Inputs near 0 are all clipped, to -5.
    with pytest.raises(JaxparError, match="only a plain MLP"):
        jaxpar.export(policy, tmp_path / "a.npz")


class TwoOutputs(agents.DDPG):
    def critic_network(self, outputs):
        return nn.Dense(2)


class NoModule(agents.DDPG):
    def actor_network(self, outputs):
        return jnp.tanh


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (TwoOutputs, r"Dense must give an array of \(2, 1\)"),
        (NoModule, "must be a flax.linen.Module"),
        (jaxpar.Agent, "must define act, init, policy_params, update"),
        (Point, "a subclass of jaxpar.Agent"),
        ("playground:Mine", "is a task, and not an agent"),
        ("mine.py", "name the agent's class too"),
        ("absent.py:Mine", "there is no file"),
    ],
)
def test_a_mistake_in_an_agent_is_named_before_a_folder_is_made(agent, message, tmp_path):
    with pytest.raises(JaxparError, match=message):
        jaxpar.train(small_config("point"), tmp_path / "run", agent=agent)
    assert not (tmp_path / "run").exists()


def test_a_setting_that_no_file_could_hold_is_refused():
    with pytest.raises(JaxparError, match=r"Mine\.table is a setting"):
        type("Mine", (agents.SAC,), {"__annotations__": {"table": dict}, "table": None})


@pytest.mark.parametrize("activation", ["gelu", slow("elu"), slow("silu")])
def test_an_activation_exports_both_ways(activation, tmp_path):
    agent, env = agents.DDPG(hidden=(8,), activation=activation), Point()
    policy = jaxpar.Learner(agent, agent.init(jax.random.key(0), env), env).policy
    obs = first_observations(env)
    plain = NumpyPolicy(jaxpar.export(policy, tmp_path / "a.npz"))
    for actions in (plain(obs), onnx_actions(jaxpar.export(policy, tmp_path / "a.onnx"), obs)):
        np.testing.assert_allclose(actions, policy(obs), atol=1e-6, rtol=0)


LAYERS = {
    "pooling": lambda x: nn.avg_pool(nn.Dense(16)(x).reshape(-1, 4, 4, 1), (2, 2), (2, 2)),
    "padding": lambda x: jnp.pad(x, ((0, 0), (1, 1)), mode="edge"),
    "attention": lambda x: nn.MultiHeadDotProductAttention(2)(nn.Dense(4)(x[..., None])),
    "lstm": lambda x: nn.RNN(nn.OptimizedLSTMCell(4))(x[..., None]),
}


@pytest.mark.parametrize("layer", [name if name == "padding" else slow(name) for name in LAYERS])
def test_other_kinds_of_layer_export(layer, tmp_path):
    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(1)(LAYERS[layer](x).reshape(len(x), -1))

    agent, env = type("Mine", (agents.DDPG,), {"actor_network": lambda *_: Network()})(), Point()
    policy = jaxpar.Learner(agent, agent.init(jax.random.key(0), env), env).policy
    obs, graph = first_observations(env), jaxpar.export(policy, tmp_path / "a.onnx")
    np.testing.assert_allclose(onnx_actions(graph, obs), policy(obs), atol=1e-5, rtol=0)


def test_a_critic_has_a_size_of_its_own():
    agent = agents.PPO(hidden=(3,), critic_hidden=(5,), residual_blocks=1)
    state = jax.eval_shape(lambda key: agent.init(key, Point()), jax.random.key(0))
    for trained, width in ((state.actor, 3), (state.critic, 5)):
        layers = [v for k, v in sorted(trained.params["network"].items()) if "Dense" in k]
        assert [layer["kernel"].shape[1] for layer in layers] == [width, 4 * width, width, 1]


def stepped(agent, gradient, env_steps=0):
    """A matrix and a bias of 1, after one update."""
    params = {"kernel": jnp.ones((1, 1)), "bias": jnp.ones(1)}
    trained = agents.TrainState.create(params, agent.optimizer("critic"))
    schedule = Schedule(counter.add(counter.zero(), env_steps))
    state = agents.dqn.State(None, None, None, schedule)
    after = agent.improved(state, "critic", trained, jax.tree.map(lambda x: gradient * x, params))
    return after.params["kernel"].item(), after.params["bias"].item()


def test_weight_decay_spares_biases():
    assert stepped(agents.DQN(lr=0.1, weight_decay=0.5), 0.0) == pytest.approx((0.95, 1))


@pytest.mark.parametrize(("shape", "fallen"), [("linear", 0.25), ("cosine", 0.5 - 0.5**1.5)])
def test_the_learning_rate_falls_by_its_schedule(shape, fallen):
    agent = agents.DQN(lr=0.1, final_lr_share=0.2, lr_schedule=shape, anneal_steps=400)
    for env_steps, share in {0: 1, 100: 1 - 0.8 * fallen, 900: 0.2}.items():
        assert stepped(agent, 3.0, env_steps)[0] == pytest.approx(1 - 0.1 * share, abs=1e-5)


def test_gradients_are_clipped_to_their_global_norm():
    class Plain(agents.DQN):
        def optimizer(self, network):
            return agents.ARS(lr=1).optimizer(network)

    assert stepped(Plain(max_grad_norm=0.5), 3.0) == pytest.approx((1 - 0.5 / 2**0.5,) * 2)


def test_a_target_kl_stops_an_iterations_updates_on_every_device():
    settings = {"devices": 2, "replay_ratio": 16, "sweep": {"agent.target_kl": [1e-4, 100]}}
    runner = started("point", agent={"name": "ppo", "lr": 0.03}, **settings)
    runner.train(1)
    tight, loose = (state.actor.opt_state[0].count for state in runner.learner_states())
    assert 1 <= tight < 5 < loose == 40
    for leaf in jax.tree.leaves(runner.shared):
        np.testing.assert_array_equal(*(shard.data for shard in leaf.addressable_shards))


def test_a_desired_kl_slows_a_rate_that_is_too_high_and_speeds_one_that_is_too_low():
    settings = {"devices": 2, "replay_ratio": 16, "sweep": {"agent.lr": [1e-5, 0.1]}}
    runner = started("point", agent={"name": "ppo", "desired_kl": 0.01}, **settings)
    runner.train(3)
    too_low, too_high = (state.lr_factor for state in runner.learner_states())
    assert too_high < 0.5
    assert too_low == 10
    for leaf in jax.tree.leaves(runner.shared):
        np.testing.assert_array_equal(*(shard.data for shard in leaf.addressable_shards))
