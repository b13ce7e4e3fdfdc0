"""Training as a pure function."""

import signal

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpar
from jaxpar import JaxparError
from tests.helpers import first_observations, slow, small_config


@pytest.fixture(scope="module")
def trainer():
    return jaxpar.make_trainer(small_config("point"))


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("point", {"devices": 2}),
        slow("point", {}),
        slow("slider", {"physics": "mjx", "devices": 2, "agent.name": "sac"}),
        slow("slider", {"physics": "native", "agent.name": "ppo"}),
    ],
)
def test_it_learns_what_train_learns_from_that_seed(task, settings, tmp_path):
    config = small_config(task, seed=3, **settings)
    run, trainer = jaxpar.train(config, tmp_path), jaxpar.make_trainer(config)
    state, _ = trainer.run(trainer.init(jax.random.key(3)))
    chex.assert_trees_all_close(
        trainer.learner(state).params, jaxpar.load_agent(run).params, atol=1e-5
    )
    obs = first_observations(trainer.env)
    wanted = jaxpar.load_policy(run, "latest")(obs)
    np.testing.assert_allclose(trainer.policy(state)(obs), wanted, atol=1e-5)
    score = trainer.evaluate(state, jax.random.key(3))["eval/return"]
    assert score == pytest.approx(run.metrics[-1]["eval/return"], abs=1e-4)


def test_it_leaves_no_file_handler_or_setting_and_its_input_stays_usable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = dict(jax.config.values), signal.getsignal(signal.SIGINT)
    trainer = jaxpar.make_trainer(small_config("point"))
    state = trainer.init(jax.random.key(0))
    (first, metrics), (again, _) = trainer.step(state), trainer.step(state)
    chex.assert_trees_all_equal(first, again)
    assert metrics["env_steps"] == 80
    assert (dict(jax.config.values), signal.getsignal(signal.SIGINT)) == before
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("task", "physics"), [("point", "auto"), slow("slider", "mjx"), slow("slider", "native")]
)
def test_under_vmap_each_key_and_setting_learns_as_it_does_alone(task, physics):
    trainer = jaxpar.make_trainer(small_config(task, physics=physics))

    def train(key, lr):
        state = trainer.init(key, lr=lr)
        return jax.lax.scan(lambda state, _: trainer.step(state), state, length=3)

    keys, rates = jax.random.split(jax.random.key(0), 2), jnp.array([0.001, 0.01])
    (states, metrics), (alone, _) = (
        jax.jit(jax.vmap(train))(keys, rates),
        jax.jit(train)(keys[1], rates[1]),
    )
    assert metrics["env_steps"].tolist() == [[80, 160, 240]] * 2
    second = jax.tree.map(lambda x: x[1], states)
    chex.assert_trees_all_close(
        trainer.learner(second).params, trainer.learner(alone).params, atol=1e-4
    )
    with pytest.raises(JaxparError, match="of several agents"):
        trainer.policy(states)


@pytest.mark.parametrize("name", ["ddpg", slow("dqn"), slow("ppo")])
def test_values_are_in_the_tasks_own_units(name):
    """Three steps of reward -1 are worth -1 - 0.5 - 0.25 at the first."""
    config = small_config(
        "treadmill",
        task_options={"ends_at": 3, "choices": name == "dqn"},
        agent={"name": name, "gamma": 0.5, "lr": 0.01},
        total_steps=6400,
    )
    trainer = jaxpar.make_trainer(config)
    learner = trainer.learner(trainer.run(trainer.init(jax.random.key(0)))[0])
    np.testing.assert_allclose(learner.value([[0], [1], [2]]), [-1.75, -1.5, -1], atol=0.08)
    if name != "ppo":
        action = trainer.env.action_space.sample()
        assert learner.value([2], action) == pytest.approx(-1, abs=0.08)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden": [4]}, "shapes the program"),
        ({"rate": 0.1}, "unknown setting"),
        ({"gamma": 1.5}, "agent.gamma must be at least 0 and below 1"),
    ],
)
def test_init_takes_only_settings_that_can_be_traced(trainer, settings, message):
    with pytest.raises(JaxparError, match=message):
        trainer.init(jax.random.key(0), **settings)


def test_it_is_one_agent_on_a_pure_task_and_takes_a_key(trainer):
    with pytest.raises(JaxparError, match="vmap its init"):
        jaxpar.make_trainer(trainer.config, seeds=2)
    with pytest.raises(JaxparError, match="no pure function can step it"):
        jaxpar.make_trainer(trainer.config, task="gymnasium:Pendulum-v1")
    with pytest.raises(JaxparError, match=r"jax.random.key\(7\)"):
        trainer.init(7)
