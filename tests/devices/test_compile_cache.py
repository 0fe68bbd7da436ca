import os
import warnings

import jax
import jax.numpy as jnp
import pytest

from purejaxppo.devices import compile_cache


@pytest.fixture
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return lambda: sorted((tmp_path / "purejaxppo").glob("*-cache"))


def compile_one(number):
    with compile_cache.persistent_cache(), warnings.catch_warnings(action="error"):
        jax.jit(lambda x: jnp.sin(x) * number).lower(1.0).compile()


@pytest.mark.parametrize("by_a_kill", [True, False])
def test_an_entry_that_was_cut_short_heals(entries, by_a_kill):
    compile_one(2)
    (entry,) = entries()
    whole, stamp = entry.read_bytes(), next(entry.parent.glob("*-atime"))
    entry.write_bytes(whole[: len(whole) // 2])
    if by_a_kill:
        stamp.unlink()
    else:
        os.utime(stamp, (0, 0))
    compile_one(2)
    assert entry.stat().st_size > 0.9 * len(whole)


def test_the_cache_keeps_to_its_size(entries, monkeypatch):
    compile_one(2)
    monkeypatch.setattr(compile_cache, "MAX_BYTES", int(2.5 * entries()[0].stat().st_size))
    for number in range(3, 7):
        compile_one(number)
    assert len(entries()) == 2
