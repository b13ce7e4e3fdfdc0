import json

import chex
import jax
import numpy as np
import pytest

import jaxpar
from jaxpar.engine.devices import pmap_over_seeds
from jaxpar.training.plan import Plan
from tests.helpers import local_of, shared_of, small_config, started


@pytest.mark.parametrize(
    ("physics", "devices", "seeds"),
    [("native", 2, 1), pytest.param("mjx", 4, 2, marks=pytest.mark.slow)],
)
def test_it_equals_collecting_with_the_last_iterations_policy(physics, devices, seeds):
    config = small_config("slider", physics=physics, devices=devices, seeds=seeds, overlap=True)
    plan = Plan(config)
    overlapped = plan.runner
    overlapped.start()
    assert len({*overlapped.collectors, *overlapped.learners}) == devices

    program, learners = overlapped.program, overlapped.learners
    collect = pmap_over_seeds(program.collect, learners, ("shared", "local"), "local")
    roles = ("shared", "local", "local", "local"), ("shared", "local", "shared")
    learn = pmap_over_seeds(overlapped._learn_and_count, learners, *roles, donate=(0, 1))
    shared, (actors, replay) = jax.device_get((overlapped.shared, overlapped.local))
    waiting = jax.device_get(overlapped.pending)
    for _ in range(4):
        actors, *collected = jax.device_get(collect(shared, actors))
        shared, replay, _ = jax.device_get(learn(shared, replay, *waiting))
        waiting = collected

    overlapped.train(1)
    overlapped.train(3)
    chex.assert_trees_all_equal(jax.device_get(overlapped.shared), shared)
    chex.assert_trees_all_equal(tuple(jax.device_get(overlapped.local)), (actors, replay))
    learner = shared_of(overlapped).learner
    assert learner.critics.opt_state[0].count == plan.updates_after(4) == 30
    assert (
        learner.codec.public.normalizer.rows[1] / 2  # It also sees each step relabelled.
        == local_of(overlapped).replay.ring.size.sum()
        == 3 * 80
    )


@pytest.mark.slow
def test_one_device_gives_the_same_result_as_two():
    one, two = (started("slider", devices=devices, overlap=True) for devices in (1, 2))
    chex.assert_trees_all_equal(one.train(4), two.train(4))
    chex.assert_trees_all_equal(shared_of(one), shared_of(two))


@pytest.mark.parametrize(
    ("physics", "overlap"), [("native", True), pytest.param("mjx", False, marks=pytest.mark.slow)]
)
def test_the_time_split_covers_every_stage(tmp_path, physics, overlap):
    config = small_config("slider", devices=2, physics=physics, overlap=overlap)
    run = jaxpar.train(config, tmp_path, profile=True)
    split = json.loads((run.path / "profile.json").read_text())
    measured = ["policy", "replay and relabelling", "update", "evaluation", "host"]
    assert split.keys() == {"physics", "collectives", *measured}
    assert np.all([split[stage] > 0 for stage in measured])
    assert list(run.path.glob("trace/**/*.xplane.pb"))
