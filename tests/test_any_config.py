"""Any config either runs or is refused with a message."""

import math
import re

import hypothesis
import pytest
from hypothesis import strategies as st

import jaxpar
from jaxpar import JaxparError
from jaxpar.agents.td3 import TD3
from jaxpar.config.schema import setting_fields
from jaxpar.training.plan import Plan
from tests.helpers import small_config

EXTREMES = [0, -1, 1, 3, 0.5, 1e-300, 2**31 - 1, 2**31, 1e18, 1e300, 10**400, math.nan, math.inf]
ODDITIES = [True, None, "", "auto", "off", [], [0], [2**40], [[1]], {}, b"x"]
anything = st.dictionaries(
    st.sampled_from(sorted(setting_fields(TD3))),
    st.sampled_from(EXTREMES + ODDITIES),
    min_size=1,
    max_size=2,
)
plausible = st.fixed_dictionaries(
    {
        "task": st.sampled_from(["point", "treadmill", "slider"]),
        "devices": st.sampled_from([1, 2]),
        "num_envs": st.sampled_from([2, 6, 1, 4]),
        "rollout_steps": st.integers(1, 25),
        "batch_size": st.sampled_from([2, 8, 1, 30]),
        "replay_ratio": st.sampled_from([4, 0.5, 16]),
        "warmup_steps": st.sampled_from([0, 1, 90]),
        "total_steps": st.integers(1, 200),
        "eval_every": st.integers(1, 300),
        "eval_episodes": st.integers(1, 5),
        "seeds": st.integers(1, 2),
        "overlap": st.booleans(),
        "checkpoints_kept": st.integers(1, 2),
        "agent.name": st.sampled_from(
            ["ddpg", "td3", "sac", "tqc", "fastsac", "dqn", "ppo", "ars"]
        ),
        "agent.hidden": st.lists(st.integers(1, 4), max_size=2),
        "replay.capacity": st.integers(100, 500),
        "replay.her": st.sampled_from(["future", "final", "episode", "off"]),
        "replay.moved_share": st.sampled_from([0, 1]),
    }
)
FAIR_REFUSALS = (
    "does not divide|is on-policy|needs discrete|must be even|is too small|gives no update"
)


def test_wild_values_give_a_plan_or_a_message_that_names_them():
    @hypothesis.settings(max_examples=150)
    @hypothesis.given(anything)
    def check(settings):
        try:
            config = jaxpar.load_config(small_config("point", agent={"name": "td3"}), **settings)
            (plan := Plan(config)).memory.check_fits()
        except JaxparError as error:
            assert any(key.rpartition(".")[2].split("_")[-1] in str(error) for key in settings)
        else:
            plans.append(plan.summary())

    plans = []
    check()
    assert len(plans) >= 5


@pytest.mark.parametrize("examples", [3, pytest.param(25, marks=pytest.mark.slow)])
def test_plausible_values_run_or_are_refused_before_a_folder_is_made(tmp_path_factory, examples):
    @hypothesis.settings(max_examples=examples, phases=["generate"])
    @hypothesis.given(plausible)
    def check(settings):
        out = tmp_path_factory.mktemp("any") / "run"
        try:
            run = jaxpar.train(small_config("point"), out, **settings)
        except JaxparError as error:
            assert not out.exists()
            # It must have been for one of the few reasons that these values can give.
            assert re.search(FAIR_REFUSALS, str(error)), error
            ran.append(False)
            return
        ran.append(True)
        for member in run.members.values():
            assert member.metrics[-1]["env_steps"] >= settings["total_steps"]
            assert math.isfinite(member.metrics[-1]["eval/return"])

    ran = []
    check()
    assert sum(ran) >= examples // 3
