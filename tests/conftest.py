import os
import tempfile

import pytest

# The tests share one compilation cache, with each other and with the processes they start, and
# leave the user's own alone.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="purejaxppo-tests-")
    os.environ["XDG_CACHE_HOME"] = _cache.name
os.environ.setdefault("MPLCONFIGDIR", os.path.join(os.environ["XDG_CACHE_HOME"], "matplotlib"))
# Compiling is most of these tests' time. `pp.run` sets its own level, so it is tested as it ships.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_backend_optimization_level=0"


@pytest.fixture(params=["ppo-clip", "ppo-penalty", "trpo", "pg"])
def algo(request):
    return request.param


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
