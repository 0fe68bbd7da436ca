"""Compiles for H100s and lowers for a TPU, with neither at hand. It needs the cuda extra."""

import pytest
from flax import linen as nn

import purejaxppo as pp
from experiments.benchmark.workloads import SUITES
from experiments.gpu_model.h100 import compile_offline, h100s
from experiments.gpu_model.meter import update_cost
from purejaxppo.backend.platform import compiling_for
from purejaxppo.devices.lowering import trace
from purejaxppo.devices.placement import CUDA_GRAPHS
from purejaxppo.devices.programs import chunk_arguments
from purejaxppo.training import chunk
from purejaxppo.training.evaluation import Evaluation, mean_return
from tests.helpers import SMALL
from tests.toy_envs import Picture

pytestmark = pytest.mark.cuda


class Own(nn.Module):
    @nn.compact
    def __call__(self, obs):
        return nn.relu(nn.Dense(8)(obs["time"]))


@pytest.fixture(autouse=True)
def for_a_gpu():
    with compiling_for("gpu"):
        yield


def compiled(function, args, cards=1, runs=2):
    traced = trace(function, args, h100s(cards), runs, CUDA_GRAPHS)
    assert "callback" not in traced.lower(lowering_platforms=("tpu",)).as_text()
    return compile_offline(traced.lower())


def training(setup, **where):
    return compiled(chunk.advance, chunk_arguments(setup, chunk.carry_shapes(setup)), **where)


@pytest.mark.parametrize("network", ["mlp", "cnn", "gru", Own()], ids=str)
def test_each_algorithm_and_network(algo, network):
    shapes = {k: x for k, x in SMALL.items() if k != "hidden_sizes" or isinstance(network, str)}
    cost = update_cost(
        training(pp.make_setup(Picture(), algo, network=network, **shapes)).as_text()
    )
    # For the next update, the values at time limits, and TRPO's line search. None for each step.
    assert cost.host_waits == (5 if algo == "trpo" else 3)


def test_mjx():
    assert training(pp.make_setup("Hopper-v5", **SMALL)).memory_analysis().temp_size_in_bytes > 0


def test_a_sweep_on_four_cards_needs_no_communication():
    setup = pp.make_setup("Pendulum-v1", precision="bfloat16", **SMALL)
    played = Evaluation.during_training(setup, chunk.carry_shapes(setup).state, 8, greedy=True)
    for program in (
        training(setup, cards=4),
        compiled(chunk.start, (setup, setup.total_updates.astype("uint32")), cards=4),
        compiled(mean_return, (played,), cards=4),
    ):
        text = program.as_text()
        assert "num_partitions=4" in text and "all-reduce" not in text and "all-gather" not in text


def test_a_step_of_the_small_sweep_takes_few_kernels():
    work = next(x for x in SUITES["gpu"] if x.name == "sweep-small")
    setup = pp.make_setup(work.env, **{k: x for k, x in work.settings().items() if k != "seeds"})
    assert update_cost(training(setup, runs=work.seeds).as_text()).kernels < 16 * work.rollout_steps
