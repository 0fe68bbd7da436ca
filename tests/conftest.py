import gc
import importlib.metadata
import os
import tempfile

import pytest

# The tests share one compilation cache, with each other and with the processes they start, and
# leave the user's own alone.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="purejaxppo-tests-")
    os.environ["XDG_CACHE_HOME"] = _cache.name
os.environ.setdefault("MPLCONFIGDIR", os.path.join(os.environ["XDG_CACHE_HOME"], "matplotlib"))
# Compiling is most of these tests' time, and these flags cut it to a third. MJX is slower with
# them, so a selection that can include its tests keeps the code generator that users have.
_WITH_MJX = ("slow", "mjx", "cuda")
_QUICK_FLAGS = " --xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
if importlib.metadata.version("jax").startswith("0.10."):
    _QUICK_FLAGS += " --xla_cpu_use_fusion_emitters=false"


def pytest_configure(config):
    gc.set_threshold(50_000)  # tracing makes many objects, and collecting them often is slow
    flags = _QUICK_FLAGS.split()[0] if config.option.markexpr in _WITH_MJX else _QUICK_FLAGS
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {flags}"


@pytest.fixture(scope="module", autouse=True)
def quick_sweeps(request):
    """But not where tests train for long, or compare their bits with another process's."""
    is_exempt = request.path.stem in ("test_learning", "test_processes")
    with pytest.MonkeyPatch.context() as patch:
        if request.config.option.markexpr != "slow" and not is_exempt:
            patch.setattr("purejaxppo.devices.placement.OPTIMIZATION_LEVEL", 0)
        yield


@pytest.fixture(params=["ppo-clip", "ppo-penalty", "trpo", "pg"])
def algo(request):
    return request.param


@pytest.fixture(params=["cpu", "gpu"])
def platform(request):
    """The program that is written for each. Both run on the device at hand."""
    from purejaxppo.backend.platform import compiling_for

    with compiling_for(request.param):
        yield request.param


@pytest.fixture
def on_the_cpu():
    """For what only a CPU does, on a machine that has an accelerator too."""
    import jax

    with jax.default_device("cpu"):
        yield


@pytest.fixture
def exact_products():
    """By default, an accelerator multiplies float32 matrices to about three digits."""
    import jax

    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture
def compilations():
    """The names of the programs that are handed to the compiler, or its cache, from now on."""
    import jax

    names = []

    def note(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(note)
    yield names
    jax.monitoring.unregister_event_duration_listener(note)
