import gc

import chex
import numpy as np
import pytest

from purejaxppo.tracing import jit_cache
from purejaxppo.tracing.jit_cache import bounded_jit, keep_latest
from tests.helpers import python


def test_a_shape_is_traced_once_while_it_is_among_the_latest():
    chex.clear_trace_counter()

    @bounded_jit("power", programs=2)
    @chex.assert_max_traces(3)
    def total(x, power):
        return (x**power).sum()

    assert [total(np.full(size, 2.0), 3) for size in (1, 2, 1, 3, 1)] == [8, 16, 8, 24, 8]
    with pytest.raises(AssertionError, match="traced"):
        total(np.ones(2), 3)


def test_dropped_programs_are_collected_once_memory_maps_are_scarce(monkeypatch):
    collections, make = [], keep_latest(2)(str)
    monkeypatch.setattr(gc, "collect", lambda: collections.append(1))
    for key, scarce in enumerate([False, False, True]):
        monkeypatch.setattr(jit_cache, "memory_maps_are_scarce", lambda scarce=scarce: scarce)
        make(key)
    assert len(collections) == 1 and make.cache_info().currsize == 2


@pytest.mark.slow
def test_memory_maps_stop_growing_with_the_programs_of_a_sweep():
    code = """if True:
        import inspect
        from purejaxppo.tracing import jit_cache
        jit_cache.memory_maps_are_scarce = lambda: True
        from purejaxppo.sweep import job
        from purejaxppo.devices import lowering, placement
        placement.OPTIMIZATION_LEVEL = 0
        from tests.helpers import run
        job._MOST_GROUPS_AT_ONCE = 2
        lowering._spread = jit_cache.keep_latest(4)(inspect.unwrap(lowering._spread))
        maps = {}
        def count(row):
            maps[row["run"]] = open("/proc/self/maps").read().count("\\n")
        results = run(hidden_sizes=[[n] for n in range(1, 15)], callback=count)
        counts = list(maps.values())
        print(results.summary.final_return.count(), max(counts[:6]), max(counts[6:]))"""
    scored, early, late = map(int, python(code).split())
    assert scored == 14 and late < 1.3 * early
