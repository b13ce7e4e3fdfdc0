"""Each loss against numbers worked out on paper."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxpar.agents import losses
from jaxpar.agents.distributions import Categorical, Gaussian
from jaxpar.agents.normalizer import Normalizer
from jaxpar.agents.rewards import RewardStats
from jaxpar.core.types import Sample, Transition


def test_td_target_discounts_over_its_span_and_bootstraps_unless_terminated():
    rewards = jnp.array([[1.0, 2, 4], [1, 2, 0], [1, 2, 0]])
    batch = Sample(None, None, rewards, jnp.array([3, 2, 2]), None, jnp.array([False, False, True]))
    assert losses.td_target(batch, jnp.full(3, 16.0), 0.5).tolist() == [3 + 2, 2 + 4, 2]


@pytest.mark.parametrize(("ending", "highest"), [(0.0, -2), (0.1, 0)])
def test_a_target_stays_within_the_possible_returns(ending, highest):
    moments = Normalizer.create(2)._replace(mean=jnp.array([-0.7, ending]))
    units = RewardStats(moments, jnp.array([-1.0, -0.5])).units(0.75, normalize=False)
    assert units.clip(jnp.array([-68.5, 5, -2.5])).tolist() == [-4, highest, -2.5]


def test_ddpgs_losses():
    assert losses.critic_loss(jnp.array([[1.0, 2.0], [3.0, 0.0]]), jnp.array([1.0, 0.0])) == 2
    assert losses.actor_loss(jnp.array([1.0, 3.0]), jnp.array([[1.0, 0], [1, 0]]), 0.5) == -1.75


def test_the_soft_actor_gains_from_entropy_and_cools_when_it_has_too_much():
    gradients = jax.grad(losses.soft_actor_loss, (0, 1, 2))
    value, log_prob, cooling = gradients(jnp.ones(2), jnp.array([-3.0, -1]), math.log(0.5), -1.0)
    assert (value.tolist(), log_prob.tolist(), cooling) == ([-0.5] * 2, [0.25] * 2, 3)


def test_cloning_counts_only_demonstrated_actions_that_the_critic_prefers():
    shown, advantage = jnp.array([[1.0, 1], [2, 2], [3, 3], [0, 2]]), jnp.array([1, -1, 1, 1])
    demonstrated = jnp.array([True, True, False, True])
    assert losses.cloning_loss(jnp.zeros((4, 2)), shown, advantage, demonstrated) == (2 + 4) / 4


def test_the_quantile_loss_weighs_each_side_by_its_level():
    # Levels 1/4 and 3/4. Errors of 0.5 and 4 for the first quantile, -2.5 and 1 for the second.
    loss = losses.quantile_loss(jnp.array([[[0.0, 3.0]]]), jnp.array([[0.5], [4.0]]))
    assert loss == (0.125 / 4 + 3.5 / 4 + 2 / 4 + 0.5 * 3 / 4) / 4


def test_double_q_chooses_with_one_network_and_values_with_the_other():
    value = losses.double_q_value(jnp.array([[1.0, 2], [5, 0]]), jnp.array([[9.0, 3], [4, 8]]))
    assert value.tolist() == [3, 4]


@pytest.mark.parametrize(
    ("end", "second"), [(None, 3 + 3 / 4), ("truncated", 3), ("terminated", -1), ("diverged", 0)]
)
def test_advantages_bootstrap_at_a_time_limit_only_and_never_cross_an_end(end, second):
    flags = {
        name: jnp.array([False, name == end, False])
        for name in ("terminated", "truncated", "diverged")
    }
    steps = Transition(None, None, jnp.ones(3), None, step=None, **flags)
    found = losses.advantages(steps, jnp.full(3, 2.0), jnp.full(3, 8.0), 0.5, 0.5)
    assert found.tolist() == [3 + second / 4, second, 3]


def test_the_surrogate_clips_gains_and_not_losses():
    ratio, advantage = jnp.array([2, 2, 0.5, 0.5, 1.1]), jnp.array([1.0, -1, 1, -1, 2])
    loss = losses.clipped_surrogate(jnp.log(ratio), advantage, 0.2)
    np.testing.assert_allclose(loss, [-1.2, 2, -0.5, 0.8, -2.2], rtol=1e-6)


def test_ars_steps_along_the_top_directions_in_units_of_their_spread():
    # The top two have the scores 7, 1, 1 and 7, whose deviation is 3.
    scores = jnp.array([[7.0, 1], [6, 6], [1, 7], [-50, 5]])
    np.testing.assert_allclose(losses.direction_weights(scores, 0.5), [1, 0, -1, 0])
    assert losses.direction_weights(jnp.ones((2, 2)), 0.01).tolist() == [0, 0]


def test_distributions_agree_with_scipy():
    mean, std, noise = np.array([0.5, -1]), np.array([2, 0.5]), np.array([0.25, 1])
    gaussian, theirs, x = Gaussian(mean, np.log(std)), stats.norm(mean, std), mean + std * noise
    assert gaussian.log_prob(x) == pytest.approx(theirs.logpdf(x).sum())
    assert gaussian.entropy() == pytest.approx(theirs.entropy().sum())
    action, log_prob = gaussian.squashed(noise)
    np.testing.assert_allclose(action, np.tanh(x), rtol=1e-6)
    assert log_prob == pytest.approx(np.sum(theirs.logpdf(x) - np.log(1 - np.tanh(x) ** 2)), 1e-5)
    assert np.isfinite(gaussian.squashed(100 * noise)[1])
    categorical = Categorical(jnp.log(jnp.array([1.0, 3.0])))
    assert categorical.log_prob(jnp.array(1)) == pytest.approx(math.log(0.75))
    assert categorical.entropy() == pytest.approx(stats.entropy([1, 3]))


def test_a_projection_splits_each_value_between_its_neighbours_and_clips_at_the_ends():
    support, values = jnp.array([-1.0, 0.0, 2.0, 6.0]), jnp.array([[-5.0, 0.5, 2.0, 5.0]])
    projected = losses.project(values, jnp.array([[0.1, 0.4, 0.3, 0.2]]), support)
    np.testing.assert_allclose(projected, [[0.1, 0.3, 0.1 + 0.3 + 0.05, 0.15]], atol=1e-6)
