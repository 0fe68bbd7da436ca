"""Code and data that the user edits between two calls."""

import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from gymnax.wrappers import LogWrapper

import purejaxppo as pp
from purejaxppo.envs.registry import source_of
from tests.helpers import BATCH, assert_identical, contents, run, start
from tests.toy_envs import Constant, Params

NOTEBOOK = types.SimpleNamespace(pay=1.0, gain=1.0, weight=1.0, slope=1.0)


@pytest.fixture
def edit(monkeypatch):
    return lambda **values: [monkeypatch.setattr(NOTEBOOK, *item) for item in values.items()]


@dataclasses.dataclass
class Config:
    pay: float
    token: str = "not for run.json"


@jax.jit
def bonus():
    return NOTEBOOK.pay


class Configured(Constant):
    def __init__(self, config):
        self.config = config

    def reward(self, state, action, params):
        return self.config.pay * bonus()


class Scaled(nn.Module):
    def __call__(self, obs):
        return jnp.sin(obs + NOTEBOOK.slope)


class Reporting(pp.Algorithm):
    def update(self, agent, state, problem):
        agent, state = self.fit({"critic": self.critic_loss(agent)}, agent, state, problem)
        return agent, state, {"weight": jnp.float32(NOTEBOOK.weight)}


def amplified(rate):
    return optax.sgd(NOTEBOOK.gain * rate)


def first_reward(env):
    task, params, _ = source_of(env).task(env.default_params)
    keys = jax.random.split(jax.random.key(0), (1, 2))

    @jax.jit
    def step(params):
        return task.step(keys, task.reset(keys[0, :1], params)[1], jnp.zeros(1, int), params).reward

    return task, step(params)[0]


def test_an_edit_shows_through_gymnax_s_jit_and_the_user_s_own(edit):
    env = LogWrapper(Configured(config := Config(1)))
    first, paid = first_reward(env)
    config.pay = 5
    second, paid_more = first_reward(env)
    edit(pay=3.0)
    assert (paid, paid_more, first_reward(env)[1]) == (1, 5, 15) and first != second


def test_tasks_that_call_different_python_functions_differ():
    class Calling(Constant):
        def __init__(self, pay):
            self.pay = lambda: np.float32(pay)

        def reward(self, state, action, params):
            return jax.pure_callback(self.pay, jnp.float32(0), vmap_method="sequential")

    def task(env):
        return source_of(env).task(Params())[0]

    one, five = Calling(1), Calling(5)
    assert task(one) == task(one) != task(five)


def test_each_edit_is_trained_on_and_unchanged_objects_compile_nothing(edit, compilations):
    own = {"algo": Reporting(), "network": Scaled(), "optimizer": amplified}
    own |= {"center_values": False}  # so that only the optimiser moves the critic's bias
    config = Config(1)
    before = run(Configured(config), **own)
    compilations.clear()
    assert_identical(run(Configured(config), **own).policy(0).critic, before.policy(0).critic)
    assert not set(compilations) - {"jit(two_steps)"}
    value = before.policy(0).value([0.0])

    config.pay = 5
    edit(weight=7.0, gain=0.0)
    after = run(Configured(config), **own)
    assert (before.summary.final_return[0], after.summary.final_return[0]) == (5, 25)
    assert (before.curves.weight[0], after.curves.weight[0]) == (1, 7)
    assert value != 0 and not after.policy(0).critic["head"][0]["bias"].any()

    edit(slope=2.0)
    with pytest.raises(pp.InputError, match="own network, Scaled; the one given computes"):
        before.policy(0)


@pytest.mark.parametrize("name", ["pay", "weight", "gain", "slope"])
def test_one_edit_alone_changes_the_setup_that_jit_goes_by(edit, name):
    def structure():
        own = {"algo": Reporting(), "network": Scaled(), "optimizer": amplified}
        return jax.tree.structure(pp.make_setup(Configured(Config(1)), **own))

    before = structure()
    edit(**{name: 2.0})
    assert structure() != before


def test_the_pure_layer_s_policy_follows_an_edited_network(edit):
    values = []
    for slope in (1.0, np.pi):
        edit(slope=slope)
        agent = start(Constant(), network=Scaled(), normalize_obs=False, center_values=False)[
            1
        ].agent
        values.append(abs(agent.value([0.0])))
    np.testing.assert_allclose(values, [np.sin(1), 0], atol=1e-6)


def test_a_resume_on_something_else_is_refused_unless_it_is_meant(edit, tmp_path):
    run(Configured(Config(1)), out=tmp_path)
    stored, longer = contents(tmp_path), {"steps": 20 * BATCH, "progress": False}
    assert Config.token not in (tmp_path / "run.json").read_text()
    with pytest.raises(pp.InputError, match=r"env.config.pay=9 where it had 1.*code_changed=True"):
        pp.resume(tmp_path, env=Configured(Config(9)), **longer)
    edit(pay=5.0)
    with pytest.raises(pp.InputError, match="its code or data differ"):
        pp.resume(tmp_path, env=Configured(Config(1)), **longer)
    with pytest.raises(pp.InputError, match="its code or data differ"):
        pp.load(tmp_path).evaluate(env=Configured(Config(1)))
    assert contents(tmp_path) == stored

    meant = pp.resume(tmp_path, env=Configured(Config(1)), code_changed=True, **longer)
    assert meant.curves.episode_return.iloc[[0, -1]].tolist() == [5, 25]
    assert [launch["code_changed"] for launch in meant.manifest["launches"]] == [False, True]
    assert pp.resume(tmp_path, env=Configured(Config(1)), **longer).summary.finished.all()


def test_a_changed_default_is_noticed_and_then_followed(tmp_path):
    class Defaulted(Constant):
        reward_default = 1.0

        @property
        def default_params(self):
            return Params(reward=self.reward_default)

    run(Defaulted(), out=tmp_path, env_params={"max_steps_in_episode": 4})
    Defaulted.reward_default = 2.0
    longer = {"env": Defaulted(), "steps": 20 * BATCH, "progress": False}
    with pytest.raises(pp.InputError, match=r"params.reward=2.0 where it had 1.0"):
        pp.resume(tmp_path, **longer)
    assert pp.resume(tmp_path, code_changed=True, **longer).summary.final_return[0] == 8


def test_equal_algorithms_train_alike():
    def rate_and_epochs(algo):
        made = pp.make_setup("Asterix-MinAtar", algo).algo
        return round(float(made.learning_rate), 6), made.epochs

    plain, explicit = pp.PPOClip(), pp.PPOClip(learning_rate=1e-3)
    assert plain != explicit and plain == pp.PPOClip() and len({plain, pp.PPOClip()}) == 1
    assert (rate_and_epochs(plain), rate_and_epochs(explicit)) == ((3e-3, 2), (1e-3, 2))
    assert dataclasses.replace(plain, clip=0.1) == pp.PPOClip(clip=0.1) == plain.replace(clip=0.1)
    assert rate_and_epochs(dataclasses.replace(explicit, epochs=4)) == (1e-3, 4)


def test_a_variant_may_have_a_post_init():
    class Checked(pp.PPOClip):
        def __post_init__(self):
            assert self.epochs < 9

    assert Checked(epochs=2).epochs == 2
    with pytest.raises(AssertionError):
        Checked(epochs=9)
