"""A user's own network, optimiser and algorithm, through sweeps, resuming and saved policies."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from flax import nnx

import purejaxppo as pp
from purejaxppo.algorithms.optimizers import (
    Learner,
    checked_fingerprint,
    start_optimizer,
    take_step,
)
from purejaxppo.cli.main import main
from tests.helpers import BATCH, assert_same_results, compiled_for_a_sweep, run, start
from tests.own import LSTM, Body, Weighted
from tests.toy_envs import Constant, Picture, Sign

FLAGS = ["--num-envs=4", "--rollout-steps=16", "--minibatches=2", "--epochs=2", "--no-progress"]


def test_own_objects_sweep_resume_and_load(tmp_path):
    own = {"algo": Weighted(), "network": Body(), "optimizer": optax.rmsprop}
    sweep = {"weight": [0, 1], "anneal_lr": False, "learning_rate": 0.01, **own}
    whole = run(Sign(), updates=40, log_points=4, **sweep)
    assert whole.summary.final_return[0] < 3.5 < 4.5 < whole.summary.final_return[1]
    folder = tmp_path / "half"
    run(Sign(), updates=20, log_points=2, keep_policies=2, out=folder, **sweep)

    again = {"env": Sign(), "steps": 40 * BATCH, "progress": False, **own}
    for change, message in [
        ({"network": None}, "own network, Body; pass it again as network="),
        ({"network": Body(8)}, "width=8 where it had 16"),
        ({"optimizer": None}, "pass it again as optimizer="),
        (
            {"optimizer": functools.partial(optax.rmsprop, decay=0.5)},
            "optimizer, an optax optimiser; the one given computes something else",
        ),
    ]:
        with pytest.raises(pp.InputError, match=message):
            pp.resume(folder, **again | change)
    assert_same_results(pp.resume(folder, **again), whole)

    loaded = pp.load(folder)
    with pytest.raises(pp.InputError, match="pass it again as network="):
        loaded.policy(1)
    assert loaded.policy(1, step=20 * BATCH, network=Body()).act([0.7]) == 1
    assert loaded.evaluate(20, env=Sign(), network=Body()).equals(whole.evaluate(20))
    whole.policy(1).save(tmp_path / "policy")
    assert pp.load_policy(tmp_path / "policy", network=Body()).act([-0.7]) == 0
    _, state = start(Sign(), network=Body(), init_from=tmp_path / "policy")
    assert state.agent.act([0.7]) == 1


class Activated(nn.Module):
    function: Callable

    def __call__(self, obs):
        return self.function(obs)


def test_objects_that_look_alike_are_told_apart_by_what_they_compute(tmp_path):
    networks = [Activated(lambda x: x), Activated(lambda x: -x)]
    results = run(Sign(), updates=30, network=networks, learning_rate=0.05, out=tmp_path)
    assert [results.policy(number).act([0.7]) for number in (0, 1)] == [1, 1]
    with pytest.raises(pp.InputError, match="computes something else"):
        pp.resume(tmp_path, env=Sign(), network=networks[1])
    assert pp.resume(tmp_path, env=Sign(), network=networks[::-1]).policy(1).act([0.7]) == 1


def test_optimisers_are_known_by_their_schedules_and_decay():
    optimizers = [optax.adam(optax.cosine_decay_schedule(3e-4, n)) for n in (5_000, 50_000)]
    optimizers += [optax.adamw(3e-4, weight_decay=decay) for decay in (1e-4, 1e-5)]
    assert len({checked_fingerprint(x, [jnp.ones(2)]) for x in optimizers}) == 4
    jax.eval_shape(
        lambda rate: pp.make_setup(Sign(), optimizer=optax.lion, learning_rate=rate), 0.1
    )


def test_a_default_that_a_variant_declares_beats_the_preset():
    class Slow(pp.PPOClip):
        learning_rate: float = 1e-5
        squash: Callable[[jax.Array], jax.Array] = jnp.tanh

    algo = pp.make_setup("Acrobot-v1", Slow()).algo
    assert (algo.learning_rate, algo.gae_lambda) == pytest.approx((1e-5, 0.9))
    assert algo.squash is jnp.tanh


def test_objects_in_a_sweep_get_names_that_tell_them_apart(monkeypatch):
    monkeypatch.setattr("purejaxppo.sweep.dry_run.print_plan", lambda job: None)
    optimizers = ["adam", optax.sgd, optax.sgd(0.1), optax.sgd(0.2)]
    summary = run(network=["gru", Body(8)], optimizer=optimizers, dry_run=True).summary
    assert summary.network.unique().tolist() == ["gru", "Body(width=8)"]
    assert summary.optimizer.unique().tolist() == ["adam", "sgd", "optimizer", "optimizer #2"]


@pytest.mark.parametrize(("optimizer", "rate"), [(optax.sgd, 0.1), (optax.sgd(0.5), 0.5)])
def test_an_optimiser_steps_along_the_clipped_gradient(optimizer, rate):
    params = {"a": jnp.float32(1), "b": jnp.float32(1)}
    learner = Learner(params, start_optimizer(optimizer, params))
    found = take_step(optimizer, learner, {"a": jnp.float32(30), "b": jnp.float32(40)}, 0.1, 1.0)
    assert found.params == pytest.approx({"a": 1 - rate * 0.6, "b": 1 - rate * 0.8})


def test_an_optimiser_with_its_own_rate_resumes_from_an_algorithm_object(tmp_path):
    def algo():
        return pp.TRPO(optimizer=optax.adamw(optax.cosine_decay_schedule(1e-3, 100)))

    run(algo=algo(), updates=2, out=tmp_path, network=LSTM())
    results = pp.resume(tmp_path, steps=4 * BATCH, algo=algo(), network=LSTM(), progress=False)
    assert results.summary.steps[0] == 4 * BATCH and results.curves.step_size.isna().all()


def module(call, **methods):
    return type("Mine", (nn.Module,), {"__call__": nn.compact(call), **methods})()


def remembering(call):
    return module(call, initial_memory=lambda self: jnp.zeros(3))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": Body}, r"pass Body\(\)"),
        ({"network": nnx.Linear(1, 1, rngs=nnx.Rngs(0))}, "flax.linen.Module object"),
        ({"network": module(lambda self, x: x[:, 0])}, r"\(batch, features\).*float32\[7\]"),
        ({"network": module(lambda self, x: (x, x))}, "must return one array"),
        ({"network": module(lambda self, x: nn.BatchNorm(False)(x))}, "keeps batch_stats"),
        ({"network": module(lambda self, x: nn.Dropout(0.1, deterministic=False)(x))}, "dropout"),
        ({"network": module(lambda self, x: x if x[0, 0] else -x)}, "test_own_objects.py.*`if`"),
        ({"network": remembering(lambda self, x, memory: x)}, r"\(features, memory\)"),
        ({"network": remembering(lambda self, x, memory: (x, x))}, r"like .* float32\[7, 3\]"),
        ({"network": "gru", "hidden_sizes": []}, "needs a hidden size"),
        ({"optimizer": 3}, "must be an optax optimiser"),
        ({"optimizer": {"name": "sgd"}}, "must be an optax optimiser"),
        (
            {"optimizer": optax.inject_hyperparams(optax.adam)},
            "has no effect on this optimizer; pass the rate yourself",
        ),
        ({"critic_hidden_sizes": [None, 8]}, "must be a whole number"),
        ({"optimizer": "sgd"}, "Unknown optimizer"),
        ({"optimizer": optax.sgd(0.1), "learning_rate": 0.1}, "learning_rate would do nothing"),
        ({"log_info": "sorce"}, "info of CartPole-v1.*choices are discount"),
    ],
)
def test_what_breaks_its_contract_is_refused_before_compiling(settings, message, compilations):
    with pytest.raises(pp.InputError, match=message):
        run(**settings)
    assert not compiled_for_a_sweep(compilations)


def test_a_module_gets_each_part_in_its_shape():
    def call(self, obs):
        assert (obs["image"].shape[1:], obs["time"].shape[1:]) == ((6, 7, 2), (6,))
        return obs["time"]

    assert start(Picture(), network=module(call))[1].agent.critic["head"][0]["weight"].shape == (
        6,
        1,
    )


def test_a_variant_s_floats_are_traced_and_it_has_its_parent_s_preset():
    def shape(**fields):
        return jax.tree.structure(pp.make_setup("CartPole-v1", Weighted(**fields)))

    assert shape(weight=2) == shape(weight=0.5) != shape(squared=True)
    assert pp.make_setup("CartPole-v1", Weighted(), preset="paper").algo.rollout_steps == 2048


def test_an_objective_that_is_not_one_number_is_refused():
    class Unreduced(pp.FirstOrder):
        def objective(self, new, batch, state):
            return batch.ratio(new)

    with pytest.raises(pp.InputError, match=r"Unreduced must be one number.*\(32,\)"):
        run(algo=Unreduced())


class Reporting(Constant):
    def step_env(self, key, state, action, params):
        obs, state, *rest, _ = super().step_env(key, state, action, params)
        return obs, state, *rest, {"clock": {"time": state.time}, "odd": True, "text": "unused"}


def test_info_is_logged_over_steps_and_at_the_ends_of_episodes():
    params = {"max_steps_in_episode": 32}
    curves = run(Reporting(), updates=4, log_info=["clock/time", "odd"], env_params=params).curves
    assert curves["info.clock/time"].tolist() == [8.5, 24.5] * 2 and (curves["info.odd"] == 1).all()
    np.testing.assert_array_equal(curves["final_info.clock/time"], [np.nan, 32] * 2)


def test_the_command_line_imports_them_and_asks_for_them_again(tmp_path, capsys):
    own = ["--env=tests.toy_envs:Sign", "--network=tests.own:Body"]
    more = ["--algo=tests.own:Weighted", "--optimizer=optax:sgd"]
    assert main(["train", *own, *more, *FLAGS, "--steps=128", f"--out={tmp_path}"]) == 0
    assert main(["resume", str(tmp_path), "--steps=256", *own]) == 2
    assert main(["resume", str(tmp_path), "--steps=256", *own, *more]) == 0
    assert main(["eval", str(tmp_path), *own]) == 0
    assert pp.load(tmp_path).summary.loc[0, ["env", "algo", "steps"]].tolist() == [
        "Sign",
        "Weighted",
        256,
    ]
    assert main(["train", "--env=tests.toy_envs:Sing"]) == 2
    assert "Cannot import tests.toy_envs:Sing" in capsys.readouterr().err


def test_a_folder_cannot_name_code_to_import(tmp_path):
    run(updates=1, out=tmp_path)
    manifest = tmp_path / "run.json"
    manifest.write_text(manifest.read_text().replace("CartPole-v1", "tests.toy_envs:Sign"))
    with pytest.raises(pp.InputError, match="Unknown environment"):
        pp.resume(tmp_path)


def test_an_optimiser_may_treat_the_real_parameters_differently():
    def labels(params):
        return jax.tree.map_with_path(lambda path, _: "bias" in str(path[-1]), params)

    optimizer = optax.partition({True: optax.sgd(0.1), False: optax.set_to_zero()}, labels)
    masked = optax.masked(optax.sgd(0.1), [{"weight": True, "bias": False}] * 2)
    start(Sign(), "trpo", optimizer=masked)
    setup, before = start(Sign(), optimizer=optimizer)
    (old, *_), (new, *_) = (x.agent.critic for x in (before, pp.train(setup, before, 1)[0]))
    assert (old["weight"] == new["weight"]).all() and (old["bias"] != new["bias"]).all()


def test_settings_that_a_module_lacks_are_empty_in_its_rows(monkeypatch):
    monkeypatch.setattr("purejaxppo.sweep.dry_run.print_plan", lambda job: None)
    results = run(network=["mlp", Body()], activation=["tanh", "relu"], dry_run=True)
    assert results.summary.activation.fillna("").tolist() == ["tanh", "relu", ""]
    assert "activation" not in results.manifest["cells"][2]["settings"]
    with pytest.raises(
        pp.InputError, match="activation would do nothing, as it does not apply to a Flax module"
    ):
        run(network=Body(), activation=["tanh", "relu"])
