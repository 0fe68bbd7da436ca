"""How settings become runs. Nothing here compiles."""

import gymnax
import numpy as np
import pytest

import purejaxppo as pp
from purejaxppo.config.expand import expand
from purejaxppo.devices.machine import Machine
from purejaxppo.plan import Plan
from purejaxppo.settings.declarations import RecordSettings
from purejaxppo.sweep.groups import make_groups
from tests.helpers import compiled_for_a_sweep
from tests.toy_envs import Params, Sign


def cells(**settings):
    return expand({"env": "CartPole-v1", **settings}, [])


def column(name, **settings):
    return [cell.columns.get(name) for cell in cells(**settings)]


def test_lists_are_axes_and_only_shapes_and_switches_split_the_groups():
    found = cells(
        env=["CartPole-v1", "Acrobot-v1"],
        gamma=np.array([0.9, 1]),
        steps=[1000, "1e6"],
        anneal_lr=[True, False],
        env_params={"max_steps_in_episode": [10, 20]},
        seeds=3,
    )
    assert len({tuple(cell.columns.items()) for cell in found}) == 32
    assert {cell.columns["budget"] for cell in found} == {1000, 10**6}
    groups = make_groups(Plan(found, RecordSettings()), Machine.local(None, 1))
    assert [len(group.runs) for group in groups] == [24] * 4
    assert sorted(np.concatenate([group.runs for group in groups])) == list(range(96))


def test_a_setting_applies_to_the_algorithms_that_have_it():
    assert column("clip", algo=["ppo-clip", "trpo"], clip=[0.1, None]) == [0.1, "none", None]


def test_seeds_are_counted_or_named():
    assert cells(seeds=3, first_seed=10)[0].seeds == [10, 11, 12]
    assert cells(seeds=[7, 2])[0].seeds == [7, 2]
    assert cells(seeds=[5])[0].seeds == [5]


def test_a_flat_list_of_sizes_is_one_network():
    assert [cell.setup.algo.hidden_sizes for cell in cells(hidden_sizes=[8, 4])] == [(8, 4)]
    assert column("hidden_sizes", hidden_sizes=[[8], [8, 4], []]) == ["[8]", "[8,4]", "[]"]


def test_configs_are_not_a_grid():
    entries = [{"gamma": 0.5}, {"algo": "trpo", "max_kl": [0.1, 0.2], "seeds": 1}]
    found = cells(configs=entries, gamma=0.9, seeds=2)
    assert [(c.columns["algo"], c.columns["gamma"], len(c.seeds)) for c in found] == [
        ("ppo-clip", 0.5, 2),
        ("trpo", 0.9, 1),
        ("trpo", 0.9, 1),
    ]


def test_objects_get_the_columns_that_tell_them_apart():
    assert column("clip", algo=[pp.PPOClip(clip=0.1), pp.PPOClip()]) == [0.1, 0.2]
    assert column("env_params.reward", env=Sign(), env_params=[Params(reward=2.0), {}]) == [2, 1]
    other = Sign()
    other.size = 3
    assert column("env", env=[Sign(), other]) == ["Sign", "Sign #2"]


def test_an_environment_parameter_applies_to_the_environments_that_have_it():
    both = ["CartPole-v1", "Pendulum-v1"]
    assert column("env_params.g", env=both, env_params={"g": [1, 2]}) == [None, 1, 2]


def test_an_array_parameter_is_one_value_unless_nested():
    torques = [-2.0, 0.0, 2.0]
    (cell,) = cells(env="Acrobot-v1", env_params={"available_torque": torques})
    assert cell.setup.env_params.available_torque.tolist() == torques
    assert len(cells(env="Acrobot-v1", env_params={"available_torque": [torques, [0, 1, 2]]})) == 2
    assert cells(env="Acrobot-v1", env_params=gymnax.make("Acrobot-v1")[1])[0].setup


def test_a_keyword_beats_an_object_which_beats_the_preset_which_beats_the_default():
    def chosen(*args, **settings):
        return pp.make_setup("Freeway-MinAtar", *args, **settings).algo

    assert not chosen().bootstrap_timeouts and not chosen(pp.TRPO()).bootstrap_timeouts
    assert (chosen().epochs, chosen(preset="none").epochs) == (2, 4)
    assert chosen(pp.TRPO(bootstrap_timeouts=True)).bootstrap_timeouts
    assert chosen(pp.TRPO(epochs=2), epochs=3).epochs == 3
    paper = chosen(pp.PPOClip(epochs=4).replace(clip=0.1), preset="paper")
    assert (paper.rollout_steps, paper.epochs, paper.bootstrap_timeouts) == (2048, 4, False)
    assert not pp.make_setup(gymnax.make("PointRobot-misc")[0]).algo.bootstrap_timeouts
    with pytest.raises(pp.InputError, match="by name"):
        pp.PPOClip(0.1)


@pytest.mark.parametrize(
    ("steps", "updates"),
    [(1, 1), (2048, 1), (2049, 2), (1e6, 489), ("1e6", 489), ("1_000_000", 489), (2**40, 2**29)],
)
def test_a_budget_is_rounded_up_to_a_whole_update(steps, updates):
    assert pp.make_setup("CartPole-v1", steps=steps).total_updates == updates


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "cartpole"}, "environment 'cartpole'; the nearest is 'CartPole-v1'"),
        ({"env": None}, "No environment"),
        ({"algo": "ppo"}, "algorithm 'ppo'; the nearest is 'ppo-clip'"),
        ({"gama": 0.9}, "setting 'gama'; the nearest is 'gamma'"),
        ({"ENT_COEF": 0.1}, "see entropy_coef"),
        ({"log_point": 3}, "the nearest is 'log_points'"),
        ({"max_kl": 0.1}, "max_kl is a setting of trpo, not of ppo-clip"),
        ({"gamma": [0.9, 1.5]}, "gamma must be at least 0 and at most 1, not 1.5"),
        ({"gamma": float("nan")}, "finite number"),
        ({"gamma": "0,9"}, "finite number, not '0,9'"),
        ({"gamma": True}, "finite number"),
        ({"gamma": []}, "empty list"),
        ({"gamma": [0.9, 0.9]}, "gamma=0.9 twice"),
        ({"algo": pp.PPOClip(clip=-1)}, "clip must be above 0"),
        ({"steps": 1.5}, "whole number"),
        ({"steps": 1e18}, "steps must be at most"),
        ({"steps": "1e999999999"}, "whole number"),
        ({"minibatches": 7}, "does not divide the batch .* the nearest that does is 8"),
        ({"num_envs": 10**7}, "at most 16,777,216"),
        ({"anneal_lr": "maybe"}, "true or false"),
        ({"activation": "tan"}, "the nearest is 'tanh'"),
        ({"hidden_sizes": [64, 0]}, "hidden_sizes must be at least 1"),
        ({"seeds": 0}, "seeds must be at least 1"),
        ({"seeds": [1, 1]}, "seed twice"),
        ({"seeds": [-1]}, "from 0 to"),
        ({"seeds": [1], "first_seed": 2}, "first_seed goes with a count"),
        ({"seeds": range(10**12)}, "at most 100,000 runs"),
        (
            {"gamma": [0.9] * 10**4, "clip": [0.1] * 10**4},
            "100,000,000 runs, and the limit is 100,000",
        ),
        ({"env_params": {"gravty": 1}}, "the nearest is 'gravity'"),
        ({"env_params": {"gravity": "low"}}, "env_params.gravity must be a number"),
        ({"env_params": {"max_steps_in_episode": 0}}, "at least 1"),
        ({"env": "Acrobot-v1", "env_params": {"available_torque": 1}}, "must be an array"),
        ({"env_params": 3}, "a dict or an EnvParams"),
        ({"configs": {"gamma": 0.9}}, "list of dicts"),
        ({"configs": [{"algo": "trpo", "clip": 0.1}]}, "not of trpo"),
        ({"configs": [{"log_points": 3}]}, "holds for the whole sweep"),
        ({"init_from": "nowhere.safetensors"}, "no policy file"),
        ({"callback": 3}, "must be a function"),
        ({"log_points": [1, 2]}, "log_points must be a whole number"),
    ],
)
def test_bad_input_is_refused_in_one_sentence_before_compiling(
    settings, message, tmp_path, compilations
):
    with pytest.raises(pp.InputError, match=message) as refusal:
        pp.run(**{"env": "CartPole-v1", "out": tmp_path / "out", **settings})
    assert "\n" not in str(refusal.value) and ". " not in str(refusal.value)
    assert not compiled_for_a_sweep(compilations)
    assert not (tmp_path / "out").exists()
