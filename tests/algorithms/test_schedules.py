import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import purejaxppo as pp
from purejaxppo.cli import flags
from tests.helpers import BATCH, compiled_for_a_sweep, run, start
from tests.toy_envs import Constant


class Showing(pp.PPOPenalty):
    weight: float = 1.0

    def review(self, agent, state, problem):
        state, numbers = super().review(agent, state, problem)
        return state, numbers | {"weight": self.weight, "gamma": self.gamma}


def test_any_real_setting_follows_its_schedule():
    schedules = {
        "weight": lambda progress: jnp.where(progress < 0.5, 3, 7),
        "gamma": pp.Linear(0.2, 1),
        "kl_coef": "linear:4:0",
        "learning_rate": optax.linear_schedule(0.4, 0.8, 1),
    }
    _, seen = pp.train(*start(Constant(), Showing, steps=4 * BATCH, adapt_kl=False, **schedules), 4)
    expected = [[3, 3, 7, 7], [0.2, 0.4, 0.6, 0.8], [4, 3, 2, 1], [0.4, 0.5, 0.6, 0.7]]
    found = [seen[name] for name in ("weight", "gamma", "kl_coef", "step_size")]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_linear_ones_share_a_program_and_are_stored(tmp_path, compilations):
    given = flags.parse(["train", "--learning-rate", "linear:0.01:0", "linear:1e-3:3e-3"])[1]
    run(out=tmp_path, **given)
    assert len(compiled_for_a_sweep(compilations)) == 2
    results = pp.resume(tmp_path, steps=20 * BATCH, progress=False)
    assert results.summary.learning_rate.tolist() == ["linear:0.01:0.0", "linear:0.001:0.003"]
    np.testing.assert_allclose(results.curves.groupby("run").step_size.last(), [5e-4, 2.9e-3], 1e-5)


def test_an_edited_function_is_another_schedule():
    scale = [0.1]

    def clip(progress):
        return scale[0] + 0 * progress

    def structure():
        return jax.tree.structure(pp.make_setup("CartPole-v1", clip=clip))

    before = structure()
    assert structure() == before
    scale[0] = 0.3
    assert structure() != before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gamma": pp.Linear(0.9, 1.1)}, "gamma must be at least 0 and at most 1, not 1.1"),
        ({"gamma": lambda progress: 2 * progress}, "gamma must be at least 0 and at most 1"),
        (
            {"gamma": lambda progress: 0.9 if progress < 0.5 else 1},
            "schedule of gamma.*has an `if`",
        ),
        ({"gamma": lambda progress: jnp.ones(2)}, "must give one number"),
        ({"gamma": "cosine:1:0"}, "is linear:START:END"),
        ({"learning_rate": optax.linear_schedule(1e-3, 0, 10_000)}, "counts steps"),
        ({"learning_rate": "linear:1:0", "anneal_lr": True}, "as learning_rate has a schedule"),
        ({"algo": "ppo-penalty", "kl_coef": "linear:1:0"}, "adapt_kl adapts kl_coef"),
        ({"algo": "trpo", "fisher_fraction": "linear:1:0.1"}, "cannot have a schedule"),
        ({"epochs": pp.Linear(4, 1)}, "must be a whole number"),
    ],
)
def test_a_schedule_that_cannot_work_is_refused(settings, message):
    with pytest.raises(pp.InputError, match=message):
        run(**settings)
