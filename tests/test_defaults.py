"""A task with no preset learns, whatever its units, and divergence never pays."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box

import jaxpar
from jaxpar import JaxparError, Outcome, Verdict
from jaxpar.agents.ars import ARS
from jaxpar.agents.ddpg import DDPG
from jaxpar.agents.rewards import RewardStats
from jaxpar.config.schema import flatten
from jaxpar.core.types import ACHIEVED, DESIRED, OBSERVATION, Transition
from jaxpar.engine.evaluation import Evaluator
from jaxpar.engine.metrics import means
from jaxpar.engine.seeds import stack_agents
from jaxpar.training.plan import Plan
from tests.helpers import on_devices, shared_of, slow, small_config, started
from tests.probes import Point, Treadmill, box


class Homing(jaxpar.Env):
    """Walk to the origin. A good policy ends within 0.05 of it."""

    observation_space, action_space, horizon = box(2), Box(-1, 1, (2,)), 20

    def __init__(self, reward_scale=1.0, reward_offset=0.0, obs_scale=1.0, obs_offset=0.0):
        self.reward = lambda distance: reward_offset - reward_scale * distance
        self.observe = lambda position: obs_offset + obs_scale * position

    def reset(self, key):
        position = jax.random.normal(key, (2,))
        return position, self.observe(position)

    def step(self, position, action):
        position = position + 0.2 * action[:2]
        distance = jnp.abs(position).sum()
        # It is NaN in episodes that end far away.
        metrics = {"distance": distance, "nearness": jnp.sqrt(1 - distance)}
        return position, Outcome(self.observe(position), self.reward(distance), metrics=metrics)


class WithFixedAction(Homing):
    action_space = Box(np.float32([-1, -1, 0]), np.float32([1, 1, 0]))


class Bandit(jaxpar.Env):
    observation_space, action_space, horizon = box(1), Box(-1, 1, (1,)), 1

    def reset(self, key):
        return (obs := jax.random.uniform(key, (1,))), obs

    def step(self, obs, action):
        return obs, Outcome(obs, -((action[0] - 0.8) ** 2), True, metrics={"action": action[0]})


class Bonus(jaxpar.ReachingEnv):
    """Its rewards are 0 and 1, where its parent's are -1 and 0."""

    horizon, tolerance, reward_range = 20, 0.1, (-1.0, 0.0)

    def __init__(self):
        super().__init__(observed=2, goal=2, actions=2)

    def reset(self, key):
        position, goal = jax.random.uniform(key, (2, 2), minval=-1)
        return (obs := {OBSERVATION: position, ACHIEVED: position, DESIRED: goal}), obs

    def step(self, obs, action):
        obs = obs | dict.fromkeys((OBSERVATION, ACHIEVED), obs[ACHIEVED] + 0.2 * action)
        return obs, self.outcome(obs)

    def judge(self, achieved, goal, info):
        success = super().judge(achieved, goal, info).success
        return Verdict(jnp.float32(success), jnp.array(False), success)


UNITS = [
    {"reward_scale": 1e-4, "obs_scale": 1e4},
    {"reward_scale": 1e4, "obs_scale": 1e-5},
    {"reward_offset": 1e3, "obs_offset": 1e3},
]
NEAR = ("distance", 0, 0.05)


@pytest.mark.parametrize(
    ("task", "score"),
    [
        (WithFixedAction(1e-4, 0.1, 1e-5, 1e-3), NEAR),
        *(slow(Homing(**units), NEAR) for units in UNITS),
        slow(Bandit, ("action", 0.78, 0.82)),
        slow(Bonus, ("success", 0.99, 1)),
    ],
)
def test_a_task_learns_with_no_setting_but_its_length(task, score, tmp_path):
    name, least, most = score
    run = jaxpar.train(task, tmp_path, total_steps=32_000)
    assert least <= jaxpar.evaluate(run)[name] <= most
    assert all(np.isfinite(list(line.values())).all() for line in run.metrics)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "steps", "least"), [("Acrobot-v1", 100_000, -100), ("Hopper-v5", 300_000, 2000)]
)
def test_a_gymnasium_task_learns_with_no_setting_but_its_length(name, steps, least, tmp_path):
    run = jaxpar.train(f"gymnasium:{name}", tmp_path, total_steps=steps)
    assert jaxpar.evaluate(run, 20)["return"] > least


@pytest.mark.parametrize("name", ["sac", slow("ppo"), slow("ddpg"), slow("ars")])
def test_what_is_learned_does_not_depend_on_units(name):
    def actor(**units):
        trainer = started(Homing(**units), agent={"name": name}, rollout_steps=20)
        # The first rollout comes before any statistics.
        learner = trainer.shared.learner
        unit = learner.codec.public.normalizer._replace(
            mean=learner.codec.public.normalizer.mean + units.get("obs_offset", 0),
            variance=learner.codec.public.normalizer.variance * units.get("obs_scale", 1) ** 2,
        )
        codec = learner.codec._replace(public=learner.codec.public._replace(normalizer=unit))
        trainer.shared = trainer.shared._replace(learner=learner._replace(codec=codec))
        trainer.train(3)
        return trainer.policy_params()["actor"]

    odd = {"reward_scale": 1e-4, "reward_offset": 1e-2, "obs_scale": 1e-5, "obs_offset": 1e-4}
    chex.assert_trees_all_close(actor(**odd), actor(), atol=2e-4)


def test_normalised_rewards_give_the_same_values_also_after_a_termination():
    reward, ended = np.float32([[3, 5, 4, 9]]), np.arange(4)[None] == 3
    steps = Transition(None, None, reward, None, ended, None, ended & False, None)
    stats = on_devices(RewardStats.observe, 1, RewardStats.create(), steps)
    units = jax.tree.map(lambda x: x[0], stats).units(0.5, normalize=True)
    value = units.reward(reward, ended) @ 0.5 ** np.arange(4)
    assert units.to_task(value) == pytest.approx(3 + 5 / 2 + 4 / 4 + 9 / 8)
    assert units.to_task(units.clip(np.array([-1e9, 1e9]))) == pytest.approx([0, 18], abs=1e-5)


@pytest.mark.parametrize(
    ("task", "sizes", "expected"),
    [
        (Homing, "cpu", {"agent.name": "sac", "agent.gamma": 0.9, "num_envs": 16}),
        (Homing, "accelerator", {"num_envs": 2048, "batch_size": 2048}),
        (Point, "cpu", {"agent.name": "ddpg", "agent.gamma": 0.8}),
        ("jaxpar.envs.classic:CartPole", "cpu", {"agent.name": "dqn", "agent.gamma": 0.99}),
        ("jaxpar.envs.locomotion:HalfCheetah", "accelerator", {"num_envs": 2048}),
        ("gymnasium:Pendulum-v1", "accelerator", {"num_envs": 16}),
    ],
)
def test_the_recipe_follows_the_task_and_the_hardware(task, sizes, expected):
    config = jaxpar.load_config(task, sizes)
    assert flatten(config).items() >= expected.items()
    assert f"gamma {config.agent.gamma}" in Plan(config).summary()["agent"]


def test_given_settings_win_and_choose_an_agent_that_has_them():
    config = jaxpar.load_config(Homing, num_envs=4, agent={"action_penalty": 0.5})
    assert (type(config.agent), config.agent.action_penalty, config.num_envs) == (DDPG, 0.5, 4)


def test_another_kind_of_agent_takes_nothing_that_means_something_else_to_it():
    config = jaxpar.load_config("pendulum-ars", agent={"name": "ppo"})
    assert (config.agent.lr, config.agent.hidden, config.rollout_steps) == (1e-3, (64, 64), 32)
    config = jaxpar.load_config("pendulum-ppo", agent={"name": "sac"})
    assert (config.agent.gamma, config.agent.lr, config.replay_ratio) == (0.97, 1e-3, 16)
    with pytest.raises(JaxparError, match=r"unknown setting 'agent\.tau'"):
        jaxpar.load_config("cartpole-dqn", agent={"name": "ppo", "tau": 0.1})


def test_only_a_parameter_named_backend_gets_the_back_end():
    class Flagged(Homing):
        def __init__(self, hard=False, *, backend):
            self.given = hard, backend.name

    class Child(Flagged):
        def __init__(self, **options):
            super().__init__(**options)

    class Needy(Homing):
        def __init__(self, physics): ...

    assert jaxpar.make(Flagged).given == jaxpar.make(Child).given == (False, "native")
    assert jaxpar.make(Homing).reward(1.0) == -1
    with pytest.raises(JaxparError, match=r"'physics'.*name it `backend`"):
        jaxpar.make(Needy)


class OneGoal(Point):
    def reset(self, key):
        return (obs := super().reset(key)[1] | {DESIRED: jnp.array([9.0])}), obs


def test_the_normalizer_covers_relabelled_goals():
    trainer = started(OneGoal())
    trainer.train(2)
    here = dict.fromkeys((OBSERVATION, ACHIEVED, DESIRED), np.full(1, 0.5))
    assert np.abs(shared_of(trainer).learner.codec.public(here)).max() < 2


class Brittle(Treadmill):
    """It diverges at a step, if its action is positive."""

    def __init__(self, at=3, reward=-1.0, horizon=10, always=False):
        self.at, self.reward, self.horizon, self.always = at, reward, horizon, always

    def step(self, state, action):
        failed = (state[0] == self.at) & (self.always | (action[0] > 0))
        metrics = {"distance": 5.0, "success": True}
        return state + 1, Outcome(state + 1, self.reward, diverged=failed, metrics=metrics)


@pytest.mark.parametrize(("reward", "expected"), [(-1.0, -10), (1.0, 3)])
def test_a_diverged_episode_scores_no_better_than_a_whole_one(reward, expected):
    env, agent, key = Brittle(reward=reward, always=True), DDPG(hidden=()), jax.random.PRNGKey(0)
    params = jax.tree.map(lambda x: x[None], agent.policy_params(agent.init(key, env)))
    (scores,) = Evaluator(env, jax.devices()[:2], 4)(stack_agents([agent]), params, key[None])
    wanted = {"return": expected, "success": 0, "length": 4, "diverged": 1}
    assert scores == {f"eval/{name}": value for name, value in wanted.items()}


def test_ars_does_not_learn_to_diverge():
    class Costly(Brittle):
        def step(self, state, action):
            state, outcome = super().step(state, action)
            return state, outcome._replace(reward=-1 - 0.1 * (action[0] + 0.5) ** 2)

    trainer = started(Costly(), agent={"name": "ars", "hidden": [], "top_share": 1}, devices=2)
    trainer.train(30)
    assert means(*trainer.train(1))["train/diverged"] == 0
    assert isinstance(shared_of(trainer).agent, ARS)


def test_a_run_whose_long_episodes_all_diverge_stops_and_frees_its_folder(tmp_path):
    train = functools.partial(jaxpar.train, out=tmp_path, total_steps=160, devices=1)
    with pytest.raises(JaxparError, match="20 of 20 evaluation episodes diverged"):
        train(Brittle(at=150, horizon=1000, always=True))
    (tmp_path / "notes.txt").write_text("mine")
    assert train(small_config("treadmill")).metrics[-1]["env_steps"] == 160
    assert not (tmp_path / "failure.txt").exists()
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.slow
def test_a_run_stops_if_most_training_episodes_diverge(tmp_path):
    env, sizes = (
        Brittle(at=150, horizon=200, always=True),
        {"total_steps": 1600, "eval_every": 1600},
    )
    with pytest.raises(JaxparError, match="8 of 8 training episodes diverged"):
        jaxpar.train(env, tmp_path, num_envs=8, eval_episodes=1, devices=1, **sizes)


def test_actions_are_computed_at_full_precision(tmp_path):
    trainer = Plan(small_config("treadmill")).runner
    trainer.start()
    policy = jaxpar.load_policy("tests/stored/format-1/ppo")
    shared, actors = shared_of(trainer), jax.tree.map(lambda x: x[0, 0], trainer.local.actors)
    for lowered in (
        jax.jit(trainer.program.act).lower(shared, actors[1:], actors.env_state),
        trainer._evaluator.lower(*trainer._evaluated()),
        jax.jit(policy.pure).lower(np.zeros(3)),
    ):
        text = lowered.as_text()
        assert text.count("dot_general") == text.count("precision = [HIGHEST, HIGHEST]") > 0
