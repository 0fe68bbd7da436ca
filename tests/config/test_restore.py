"""What a stored sweep is given back. Nothing here trains."""

import dataclasses
import functools
import json

import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

import purejaxppo as pp
from purejaxppo.config.expand import expand
from purejaxppo.config.restore import Restorer
from purejaxppo.plan import OwnObject, Plan
from purejaxppo.results import tables
from purejaxppo.results.trained import Trained
from purejaxppo.settings.declarations import RecordSettings
from purejaxppo.storage import migrations
from purejaxppo.storage.checkpoint import Checkpoint
from purejaxppo.storage.folder import Folder
from purejaxppo.storage.recognition import difference
from tests.helpers import SMALL, start
from tests.own import Weighted
from tests.storage.test_folder import Odd
from tests.toy_envs import Sign


def planned(**settings):
    return Plan(expand(SMALL | settings, []), RecordSettings())


def restored(plan, folder="unused", code_changed=False, **own):
    stored = Plan.from_json(json.loads(json.dumps(plan.to_json())))
    return Restorer(stored, own, code_changed).restored(Folder(folder)).configurations


def test_a_keyword_at_its_default_still_beats_the_algorithm_object():
    own = {"env": Sign(), "algo": Weighted(weight=0.5)}
    (again,) = restored(planned(**own, weight=1), **own)
    assert again.setup.algo.weight == 1


def test_parameters_with_code_and_axes_come_back_from_the_same_arguments_or_the_code_alone():
    params = {"shape": [jnp.sin, jnp.cos], "reward": [1.0, 2.0]}
    plan = planned(env=Odd(), env_params=params)
    for given in (params, {"shape": params["shape"]}):
        again = [each.setup.env_params for each in restored(plan, env=Odd(), env_params=given)]
        assert [(x.shape, x.reward) for x in again] == [
            (f, r) for f in params["shape"] for r in (1, 2)
        ]


class Net(nn.Module):
    width: int = 4
    inner: object = jnp.tanh

    @nn.compact
    def __call__(self, obs):
        return self.inner(nn.Dense(self.width)(obs))


def test_a_changed_network_can_be_meant_also_for_a_policy_and_a_start(tmp_path):
    policy = pp.Policy.of(start(Sign(), network=Net())[1].agent)
    plan, changed = planned(env=Sign(), init_from=policy), Net(inner=jnp.sin)
    policy.save(path := tmp_path / "policies" / plan.configurations[0].init_from.file)
    with pytest.raises(pp.InputError, match="code_changed=True"):
        pp.load_policy(path, changed)
    assert pp.load_policy(path, changed, code_changed=True).architecture.network is changed
    (again,) = restored(plan, tmp_path, True, env=Sign(), network=changed)
    assert again.setup.init_from.architecture.network is changed


@pytest.mark.parametrize(
    ("stored", "same", "other"),
    [
        ({"width": 8}, Net(np.int64(8)), Net(np.int64(9))),
        (
            {"inner": ["leaky_relu", ["negative_slope", 0.9]]},
            *(Net(inner=functools.partial(nn.leaky_relu, negative_slope=x)) for x in (0.9, 0.1)),
        ),
        (
            {"inner": {"name": "Net", "width": 4, "inner": "sin"}},
            *(Net(inner=Net(inner=x)) for x in (jnp.sin, jnp.cos)),
        ),
    ],
)
def test_format_2_s_descriptions_still_tell_networks_apart(stored, same, other):
    before = OwnObject("Net", stored, None)
    found = [
        migrations.described("network", x, dataclasses.replace(before, details={}))
        for x in (same, other)
    ]
    assert [difference(before, x) is None for x in found] == [True, False]


def test_a_setting_that_is_left_to_each_task_s_preset_does_not_split_a_configuration():
    plan = planned(env=["CartPole-v1", Sign()], algo=[pp.PPOClip(), pp.PPOClip(learning_rate=1e-5)])
    checkpoint = Checkpoint(4)
    checkpoint.final_return[:] = [1, 0, 1, 0]
    assert tables.summary_table(plan, checkpoint).learning_rate.nunique() == 3
    pooled = pp.Results.of(Trained(plan, checkpoint, None), {}).aggregate(across_tasks=True)
    assert pooled[["learning_rate", "iqm", "tasks"]].values.tolist() == [
        ["preset", 1, 2],
        [1e-5, 0, 2],
    ]


def test_an_algorithm_object_may_hold_settings_that_its_network_does_not_use():
    own = {"env": Sign(), "algo": pp.PPOClip(network=Net(), activation="relu")}
    (again,) = restored(planned(**own), **own)
    assert again.setup.architecture.network is own["algo"].network
