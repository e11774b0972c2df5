import random
from fractions import Fraction
from math import comb

import pytest

from lab.reporting.statistics import Rate, adjust_holm, compute_fisher_p_value

RATES = [Rate(count, total) for total in range(1, 61) for count in range(total + 1)]


# Newcombe (1998), Statistics in Medicine 17, table II.
@pytest.mark.parametrize(
    ("count", "total", "low", "high"),
    [(81, 263, 0.2553, 0.3662), (15, 148, 0.0624, 0.1605), (0, 20, 0, 0.1611), (1, 29, 0.0061, 0.1718)],
)
def test_wilson_intervals_match_published_values(count, total, low, high):
    assert Rate(count, total).interval == pytest.approx((low, high), abs=5e-5)


def test_empty_rate_has_no_value_and_full_interval():
    assert (Rate(0, 0).value, Rate(0, 0).interval) == (None, (0, 1))


def test_interval_contains_rate_and_stays_in_range():
    for rate in RATES:
        low, high = rate.interval
        assert 0 <= low <= rate.value <= high <= 1


def test_fisher_matches_tea_tasting_result():
    assert compute_fisher_p_value(Rate(4, 4), Rate(0, 4)) == pytest.approx(2 / 70)


@pytest.mark.parametrize("seed", range(50))
def test_fisher_matches_exact_fractions(seed):
    one, other = random.Random(seed).sample(RATES, 2)
    hits = one.count + other.count
    ways = [comb(one.total, count) * comb(other.total, hits - count) for count in range(hits + 1)]
    exact = Fraction(sum(way for way in ways if way <= ways[one.count]), sum(ways))
    assert compute_fisher_p_value(one, other) == pytest.approx(float(exact), rel=1e-9)


def test_fisher_accepts_largest_campaign():
    assert compute_fisher_p_value(Rate(50_000, 100_000), Rate(25_000, 50_000)) == pytest.approx(1)
    assert compute_fisher_p_value(Rate(50_000, 100_000), Rate(0, 50_000)) == 0


def test_holm_steps_down_and_keeps_order():
    assert adjust_holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
    assert adjust_holm([0.6, 0.7]) == [1, 1]
    assert adjust_holm([]) == []
