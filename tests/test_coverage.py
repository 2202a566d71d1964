"""A small part of `make bench ONLY=coverage`."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.coverage import BEHIND, TIE, within
from benchmarks.coverage_groups import synthetic_gains, synthetic_groups, unequal_groups
from benchmarks.coverage_people import SHARING, THRESHOLDS, Design, equal_groups
from benchmarks.coverage_rates import GOOD_PASSES, searches, synthetic_rates
from benchmarks.coverage_verdicts import verdict_shares


@pytest.fixture
def random():
    return np.random.default_rng(1)


def test_the_simulated_people_have_the_rates_that_are_called_true(random):
    pairs, model = Design(300, None, 2000, groups=2).pairs(random), unequal_groups(2)
    scores = np.array(
        [model.scores(pairs, pairs.noise(SHARING["strong"], random)) for _ in range(300)]
    )
    wrong = ((scores >= THRESHOLDS[0.01]) != pairs.labels).mean(axis=0)
    counted = pd.Series(wrong).groupby([pairs.labels, pairs.group]).mean()
    true = [*model.fmr(THRESHOLDS[0.01]), *model.fnmr(THRESHOLDS[0.01])]
    assert counted.tolist() == pytest.approx(true, rel=0.15)


def test_the_benchmark_fails_only_beyond_chance():
    assert within("", pd.Series([0.01, 0.06]), 400, 0.05).holds
    assert not within("", pd.Series([0.01, 0.1]), 400, 0.05).holds


@pytest.mark.parametrize("design", [Design(12, 10), Design(30, None)], ids=str)
def test_with_few_people_rates_are_covered_where_wilsons_interval_fails(design, random):
    found = synthetic_rates(design, "strong", 200, random)
    assert found.too_low.max() <= 0.08
    assert found.missed.max() <= 0.1
    assert found.wilson_too_low.max() > 0.2


def test_with_many_people_the_upper_end_is_near_wilsons(random):
    found = synthetic_rates(Design(100, 3), "mild", 60, random)
    assert found.width["fmr"].between(1, 1.15).all()


def test_no_gap_is_claimed_among_four_equal_groups_of_twelve(random):
    found = synthetic_groups(Design(12, 6, groups=4), "strong", equal_groups(4), 60, random)
    assert found.too_bad.max() <= 0.05
    assert not found.outside.any()


def test_a_real_gap_is_found_and_seldom_understated(random):
    found = synthetic_groups(
        Design(100, 8, 10_000, groups=2), "strong", unequal_groups(2), 60, random
    )
    assert found.too_good.max() <= 0.05
    assert found.low["ratio of fmr", "1.0%"] > 1.5
    assert found.low["excess of fmr", "1.0%"] > 0.1


def test_a_method_that_gains_nothing_is_not_said_to(random):
    found = synthetic_gains(Design(12, 6, groups=2), "strong", equal_groups(2), 40, random)
    assert found.missed.max() <= 0.05


def test_true_claims_are_seldom_contradicted_and_false_ones_seldom_supported(random):
    assert verdict_shares(TIE, 0, 120, random).contradicted.max() <= 0.05
    assert verdict_shares(BEHIND, 0, 30, random).supported.drop("equal_fpr").max() == 0


def test_by_people_the_rates_are_covered_too(random):
    found = synthetic_rates(Design(30, None, weight="people"), "strong", 150, random)
    assert found.too_low.max() <= 0.08


def test_the_search_passes_a_good_system_and_seldom_errs(random):
    shares = searches(Design(60, 4), "strong", 40, random)
    assert shares.pop(GOOD_PASSES) > 0.5
    assert max(shares.values()) <= 0.05
