"""What an algorithm sees, and what it can change."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purejaxppo as pp
from tests.helpers import BATCH, assert_same_results, compiled_for_a_sweep, run, start
from tests.toy_envs import Constant, Recall, Sign, Target


class Clocked(Target):
    """Observes the time, and reports it with the action that it got."""

    def get_obs(self, state, params=None, key=None):
        return jnp.array([state.time + 0.0])

    def step_env(self, key, state, action, params):
        *step, _ = super().step_env(key, state, action, params)
        return *step, {"got": {"action": action}}


class Watching(pp.Algorithm):
    def prepare(self, agent, state, rollout, key):
        extras = {"time": rollout.obs[..., 0], "advantage": self.gae(rollout)}
        return rollout.replace(extras=extras), self.log(state, prepare_key=jax.random.uniform(key))

    def update(self, agent, state, problem):
        rollout, batch = problem.rollout, problem.batch.take(problem.order[0])
        seen = {name: getattr(rollout, name) for name in ("obs", "next_obs", "actions", "rewards")}
        seen |= {name: getattr(rollout, name) for name in ("truncated", "values", "next_values")}
        seen |= {"advantages": rollout.advantages, "got": rollout.info["got/action"]}
        seen |= {
            "expected_values": jnp.stack([agent.value(rollout.obs), agent.value(rollout.next_obs)])
        }
        travelled = agent.standardize(batch.extras["time"][:, None]) - batch.inputs.obs
        more = {"key": jax.random.uniform(problem.key), "progress": problem.progress}
        return agent, state, seen | more | {"travelled": travelled}


def test_the_rollout_is_whole_in_time_order_and_in_the_environment_s_units():
    settings = {"steps": 4 * BATCH, "gamma": 0.9, "gae_lambda": 0.8, "env_params": {"reward": 100}}
    seen = jax.device_get(pp.train(*start(Clocked(), Watching, **settings), 4)[1])
    time = np.broadcast_to(np.arange(64).reshape(4, 16, 1) % 5, (4, 16, 4))
    np.testing.assert_array_equal([seen["obs"][..., 0], seen["next_obs"][..., 0] - 1], [time] * 2)
    np.testing.assert_array_equal(seen["truncated"], time == 4)
    np.testing.assert_array_equal(seen["actions"], seen["got"])
    values = np.stack([seen["values"], seen["next_values"]], 1)
    np.testing.assert_allclose(values, seen["expected_values"], rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(seen["travelled"], 0, atol=1e-6)
    assert seen["progress"].tolist() == [0, 0.25, 0.5, 0.75]
    assert len({*seen["key"], *seen["prepare_key"]}) == 8

    deltas, following = seen["rewards"] + 0.9 * seen["next_values"] - seen["values"], 0
    for t in reversed(range(16)):
        following = deltas[:, t] + 0.72 * (1 - seen["truncated"][:, t]) * following
        np.testing.assert_allclose(seen["advantages"][:, t], following, rtol=1e-3, atol=1e-2)


def test_extras_travel_with_the_sequences_of_a_recurrent_network():
    class Marking(pp.Algorithm):
        def prepare(self, agent, state, rollout, key):
            return rollout.replace(extras={"action": rollout.actions}), state

        def update(self, agent, state, problem):
            batch = problem.batch.take(problem.order[1])
            return agent, state, {"same": batch.extras["action"] == batch.actions}

    assert pp.train(*start(Recall(), Marking, network="gru"), 1)[1]["same"].all()


class Contrary(pp.PPOClip):
    through_rewards: bool = True

    def prepare(self, agent, state, rollout, key):
        if self.through_rewards:
            return rollout.replace(rewards=1000 * (1 - rollout.rewards)), state
        return rollout.replace(advantages=-self.gae(rollout)), state


@pytest.mark.parametrize(("through_rewards", "value"), [(True, 1000), (False, 0)])
def test_changed_rewards_or_advantages_are_trained_on_but_not_reported(through_rewards, value):
    algo = Contrary(through_rewards=through_rewards, gamma=0.0, learning_rate=0.01)
    state, metrics = pp.train(*start(Sign(), algo), 60)
    assert metrics["episode_return"][-5:].mean() < 0.5
    assert state.agent.value([0.8]) == pytest.approx(value, rel=0.1, abs=0.1)


def predicting(parent):
    class Predicting(parent):
        def extra_networks(self, agent, key):
            made = {"fixed": agent.new_network(key, 1, trainable=False), "level": jnp.float32(0)}
            return made | {"model": agent.new_network(jax.random.fold_in(key, 1), 1)}

        def prepare(self, agent, state, rollout, key):
            extras = {"seen": agent.standardize(rollout.obs)}
            return rollout.replace(extras=extras), self.log(state, level=state["level"])

        def auxiliary_loss(self, state, features, batch):
            seen = batch.extras["seen"]
            error = jnp.mean((state["model"](seen) - state["fixed"](seen)) ** 2)
            return error + (state["level"] - 0.5) ** 2, {"error": error, "rows": len(seen)}

    return Predicting


@pytest.mark.parametrize(
    "parent", [pp.PPOClip, pp.TRPO, pytest.param(pp.PolicyGradient, marks=pytest.mark.slow)]
)
def test_extra_networks_are_trained_in_the_minibatch_loop(parent):
    setup, before = start(Sign(), predicting(parent), learning_rate=0.01)
    after, seen = pp.train(setup, before, 60)
    assert seen["error"][-1] < seen["error"][0] / 30 and (seen["rows"] == BATCH // 2).all()
    assert (
        seen["level"][-1] == pytest.approx(0.5, abs=0.01) and seen["episode_return"][-5:].mean() > 4
    )
    assert jax.tree.all(jax.tree.map(np.array_equal, before.algo["fixed"], after.algo["fixed"]))


@pytest.mark.slow
def test_extra_networks_differ_by_seed_and_resume_bit_for_bit(tmp_path):
    sweep = {"algo": predicting(pp.PPOPenalty), "seeds": 2, "anneal_lr": False}
    run(Sign(), out=tmp_path, **sweep)
    resumed = pp.resume(tmp_path, env=Sign(), algo=sweep["algo"], steps=20 * BATCH, progress=False)
    assert_same_results(resumed, run(Sign(), updates=20, **sweep))
    assert resumed.curves.groupby("run").error.first().nunique() == 2


def test_an_auxiliary_loss_reaches_the_torso():
    class Quieting(pp.PPOClip):
        def auxiliary_loss(self, state, features, batch):
            return 100 * jnp.mean(features**2)

    _, seen = pp.train(*start(Sign(), Quieting, shared_torso=True, learning_rate=0.01), 60)
    assert seen["auxiliary_loss"][-1] < seen["auxiliary_loss"][0] / 20


def test_what_is_not_used_is_not_in_the_program():
    class Wordy(Constant):
        def step_env(self, *args):
            *step, _ = super().step_env(*args)
            return *step, {"unused": jnp.ones(777)}

    assert "x777x" not in jax.jit(pp.train, static_argnums=2).lower(*start(Wordy()), 1).as_text()


def test_fit_can_be_called_in_a_scan_as_before():
    class Twice(pp.Algorithm):
        def update(self, agent, state, problem):
            def fit(carry, _):
                return self.fit({"critic": self.critic_loss(carry[0])}, *carry, problem), None

            return *jax.lax.scan(fit, (agent, state), length=2)[0], {}

    assert pp.train(*start(Sign(), Twice), 1)[0].algo["critic"].count == 8


def mine(parent=pp.PPOClip, **hooks):
    return type("Mine", (parent,), hooks)


def preparing(change):
    return mine(prepare=lambda self, agent, state, rollout, key: change(rollout, state))


@pytest.mark.parametrize(
    ("algo", "message"),
    [
        (preparing(lambda r, s: r), r"must return \(rollout, state\), not Rollout"),
        (preparing(lambda r, s: (s, r)), r"not \(dict, Rollout\)"),
        (
            preparing(lambda r, s: (r.replace(rewards=r.rewards.ravel()), s)),
            r"give rewards the axes.*\(64,\)",
        ),
        (
            preparing(lambda r, s: (r.replace(extras={"x": r.rewards[0]}), s)),
            "give extras/x the axes",
        ),
        (preparing(lambda r, s: (r.replace(bonus=1), s)), "raises TypeError.*bonus"),
        (preparing(lambda r, s: (r, s | {"new": 1.0})), r"new goes from none to float32\[\]"),
        (preparing(lambda r, s: (r.info["cost"], s)), "line .* raises KeyError: 'cost'"),
        (mine(prepare=lambda self, rollout: rollout), "takes 2 positional arguments"),
        (mine(extra_networks=lambda self, agent, key: {"actor": 1.0}), "'actor', which is taken"),
        (
            mine(extra_networks=lambda self, agent, key: agent.new_network(key, 1)),
            "must return a dict",
        ),
        (
            mine(auxiliary_loss=lambda self, state, features, batch: features),
            "auxiliary loss of Mine must be one",
        ),
        (
            mine(objective=lambda self, new, batch, state: (0.0, {"x": batch.advantages})),
            "'x' of the objective",
        ),
        (
            mine(review=lambda self, agent, state, problem: (state, {"x": problem.order})),
            "logs 'x' with shape",
        ),
        (
            mine(update=lambda self, agent, state, problem: (agent, state)),
            r"return \(agent, state, numbers\)",
        ),
        (
            mine(update=lambda self, *args: (*self.fit({"critc": None}, *args), {})),
            "nearest is 'critic'",
        ),
        (
            mine(pp.TRPO, auxiliary_loss=lambda self, state, x, batch: x.sum()),
            "only extra networks",
        ),
    ],
)
def test_a_misused_hook_gets_one_sentence_before_compiling(algo, message, compilations):
    with pytest.raises(pp.InputError, match=message) as refusal:
        run(algo=algo)
    assert "\n" not in str(refusal.value) and not compiled_for_a_sweep(compilations)


class Decoupled(pp.PPOClip):
    """DAAC (Raileanu and Fergus, arXiv 2102.10330)."""

    def extra_networks(self, agent, key):
        inputs = agent.feature_size
        return {"head": agent.new_network(key, agent.actions.size, inputs=inputs, hidden_sizes=[])}

    def update(self, agent, state, problem):
        def loss(networks, batch):
            new = agent.replace(actor=networks["actor"]).distribution(batch.inputs)
            features, _ = agent.torso(networks["actor"], batch.inputs)
            predicted = networks["head"](features)[jnp.arange(len(features)), batch.actions]
            value, numbers = self.policy_loss(new, batch, state)
            return value + 0.25 * jnp.mean((predicted - batch.advantages) ** 2), numbers

        agent, state = self.fit({("actor", "head"): loss}, agent, state, problem.with_epochs(1))
        critic, longer = {"critic": self.critic_loss(agent)}, problem.with_epochs(9)
        agent, state = jax.lax.cond(
            problem.updates % 4 == 0,
            lambda: self.fit(critic, agent, state, longer),
            lambda: (agent, state),
        )
        return agent, *self.review(agent, state, problem)


def test_an_update_of_its_own_chooses_its_epochs_and_keeps_stop_kl():
    state, seen = pp.train(*start(Sign(), Decoupled, stop_kl=1e-6, learning_rate=0.01), 8)
    head = state.algo["extra_optimizers"]["head"]
    assert (state.algo["actor"].count, head.count, state.algo["critic"].count) == (8, 16, 36)
    assert np.isfinite(seen["policy_loss"]).all() and np.isfinite(seen["value_loss"]).sum() == 2


def test_what_an_update_would_pass_over_is_refused():
    idle = {"update": lambda self, agent, state, problem: (agent, state, {})}
    for algo, settings, message in [
        (mine(**idle), {"stop_kl": 0.1}, "ignores stop_kl"),
        (mine(**idle), {"shared_torso": True}, "never trains the shared_torso"),
        (mine(**idle, auxiliary_loss=lambda *_: 0.0), {}, "never calls auxiliary_loss"),
        (mine(coef=0.1), {"coef": 1}, "needs an annotation"),
    ]:
        with pytest.raises(pp.InputError, match=message):
            start(Sign(), algo, **settings)
    with pytest.raises(pp.InputError, match="the hook is auxiliary_loss"):
        mine(auxilary_loss=lambda *_: 0.0)
