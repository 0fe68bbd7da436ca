import re

import pytest

from tests.helpers import ROOT, python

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


def iqm_of(name, text):
    return float(re.search(rf"{name} +(\S+)", text)[1])


def test_rnd_finds_the_reward_that_ppo_clip_does_not():
    text = printed_by("rnd")
    assert iqm_of("RND", text) > 0.9 and iqm_of("ppo-clip", text) < 0.1


def test_the_lagrangian_keeps_the_limit_that_ppo_clip_breaks():
    text = printed_by("lagrangian")
    ours, plain = (list(map(float, line.split()[1:])) for line in text.splitlines()[-2:])
    assert len(ours) == 4 and max(ours) <= 0.25 < min(plain) and iqm_of("Lagrangian", text) > 520


def test_the_auxiliary_loss_is_learned_beside_the_task_and_dormant_units_are_logged():
    text = printed_by("auxiliary_loss")
    (unused, _), (trained, dormant) = (map(float, x.split()[1:]) for x in text.splitlines()[-2:])
    assert trained < unused / 10 and 0 < dormant < 1 and iqm_of("Predictive +1.0", text) > 450


@pytest.mark.parametrize("name", ["rnd", "lagrangian", "auxiliary_loss"])
def test_a_research_example_is_short(name):
    assert len((ROOT / "examples" / f"{name}.py").read_text().splitlines()) < 80
