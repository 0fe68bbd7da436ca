import pytest

import purejaxppo as pp

ALGOS = ["ppo-clip", "ppo-penalty", "trpo"]


@pytest.mark.slow
def test_the_defaults_learn_cartpole_quickly():
    results = pp.run("CartPole-v1", ALGOS, seeds=2, steps=150_000, preset="none", progress=False)
    assert (results.aggregate().iqm >= 475).all(), results


@pytest.mark.slow
def test_nearly_every_seed_learns_acrobot_with_relu():
    settings = {"activation": "relu", "preset": "none", "progress": False}
    results = pp.run("Acrobot-v1", seeds=16, steps=200_000, **settings)
    assert (results.summary.final_return > -120).sum() >= 15, results.summary


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "score"), [("CartPole-v1", 475), ("Acrobot-v1", -100), ("Pendulum-v1", -200)]
)
def test_the_defaults_reach_their_scores_with_no_preset(env, score):
    results = pp.run(env, ALGOS, seeds=8, preset="none", progress=False)
    assert (results.aggregate().iqm >= score).all(), results
    assert (results.summary.status == "ok").all()
