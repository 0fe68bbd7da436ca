import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import purejaxppo as pp
from purejaxppo.maths import objectives
from purejaxppo.maths.distributions import Categorical


@pytest.mark.parametrize(
    ("ratio", "advantage", "value", "slope"),
    [(1.5, 2, 2.4, 0), (0.5, 2, 1, 2), (1.1, 2, 2.2, 2), (1.5, -2, -3, -2), (0.5, -2, -1.6, 0)],
)
def test_clipping_removes_only_the_gain_of_going_further(ratio, advantage, value, slope):
    found = jax.value_and_grad(objectives.clipped_surrogate)(jnp.float32(ratio), advantage, 0.2)
    assert found == pytest.approx((value, slope))


def test_the_surrogate_is_the_new_policy_s_expected_advantage():
    # Ten samples in exactly the old policy's proportions.
    old, new, advantage = (
        np.array([0.5, 0.3, 0.2]),
        np.array([0.2, 0.2, 0.6]),
        np.array([1, -2, 4.0]),
    )
    actions = np.repeat([0, 1, 2], [5, 3, 2])
    ratio = objectives.importance_ratio(np.log(new[actions]), np.log(old[actions]))
    assert objectives.surrogate(ratio, advantage[actions]) == pytest.approx(new @ advantage)
    penalized = objectives.penalized_surrogate(ratio, advantage[actions], np.array([0.1, 0.3]), 5.0)
    assert penalized == pytest.approx(new @ advantage - 1)


def test_at_the_old_policy_every_objective_has_the_policy_gradient():
    rng = np.random.default_rng(0)
    logits, advantages = rng.normal(size=4).astype("f4"), rng.normal(size=9).astype("f4")
    actions, old = rng.integers(4, size=9), Categorical(logits)
    expected = (advantages[:, None] * (np.eye(4)[actions] - special.softmax(logits))).mean(0)

    def all_four(logits):
        new = Categorical(logits)
        ratio = objectives.importance_ratio(new.log_prob(actions), old.log_prob(actions))
        return [
            objectives.policy_gradient(new.log_prob(actions), advantages),
            objectives.surrogate(ratio, advantages),
            objectives.clipped_surrogate(ratio, advantages, 0.2),
            objectives.penalized_surrogate(ratio, advantages, old.kl(new), 3.0),
        ]

    np.testing.assert_allclose(jax.jacobian(all_four)(logits), [expected] * 4, atol=1e-6)


@pytest.mark.parametrize(
    ("value", "clip", "loss"),
    [(0.9, None, 0.005), (0.9, 0.2, 0.32), (-1.0, 0.2, 2), (0.1, 0.2, 0.405)],
)
def test_value_loss(value, clip, loss):
    assert objectives.value_loss(jnp.float32(value), 1.0, 0.0, clip) == pytest.approx(
        loss, rel=1e-5
    )


def test_shapes_that_would_broadcast_by_mistake_are_refused():
    column, row = np.ones((3, 1)), np.ones(3)
    for function in (objectives.surrogate, objectives.policy_gradient, objectives.importance_ratio):
        with pytest.raises(AssertionError, match="different shapes"):
            function(column, row)
    with pytest.raises(AssertionError, match="different shapes"):
        pp.advantages.gae(row, column, row, False, row, 0.9, 0.9)
