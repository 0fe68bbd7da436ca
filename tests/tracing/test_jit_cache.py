import gc
import weakref

import chex
import numpy as np
import pytest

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


def test_what_is_dropped_is_freed_even_from_a_cycle():
    class Program:
        def __init__(self, key):
            self.cycle = self

    gc.disable()
    try:
        make = keep_latest(2)(Program)
        made = [weakref.ref(make(key)) for key in range(20)]
        assert sum(program() is not None for program in made) <= 5
    finally:
        gc.enable()


@pytest.mark.slow
def test_memory_maps_stop_growing_with_the_programs_of_a_sweep():
    code = """if True:
        import inspect
        from purejaxppo.sweep import job
        from purejaxppo.devices import programs
        from purejaxppo.tracing.jit_cache import keep_latest
        from tests.helpers import run
        job._MOST_GROUPS_AT_ONCE = 2
        programs._spread = keep_latest(4)(inspect.unwrap(programs._spread))
        maps = {}
        def count(row):
            maps[row["run"]] = open("/proc/self/maps").read().count("\\n")
        results = run(hidden_sizes=[[n] for n in range(1, 15)], callback=count)
        counts = list(maps.values())
        print(results.summary.final_return.count(), max(counts[:6]), max(counts[6:]))"""
    scored, early, late = map(int, python(code).split())
    assert scored == 14 and late < 1.3 * early
