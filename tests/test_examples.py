import re

import pytest

from tests.helpers import python

pytestmark = pytest.mark.slow


def printed_by(name):
    return python(f"import runpy; runpy.run_path('examples/{name}.py', run_name='__main__')")


def test_the_shop_misses_more_sales_where_storage_is_dear():
    text = printed_by("custom_environment")
    cheap, dear = map(float, re.findall(r"^\d\.\d +([\d.]+)$", text, re.MULTILINE))
    assert "Problems: []" in text and cheap < dear / 2


def test_the_variant_learns_and_is_compared():
    text = printed_by("new_variant")
    assert float(re.search(r"Quadratic +(\S+)", text)[1]) > -150 and "'runs': 32" in text


def test_the_population_finds_a_better_learning_rate():
    (first, _), *_, (last, rate) = re.findall(r"return (\d+).* (\S+)\n", printed_by("population"))
    assert int(last) > 5 * int(first) and float(rate) > 1e-4
