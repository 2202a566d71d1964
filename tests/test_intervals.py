from collections import Counter

import numpy as np
import pytest
from scipy.stats import binomtest, gmean, norm

from faceparity.metrics.bootstrap import Bootstrap, OperatingPoint
from faceparity.metrics.fairness import fairness_measures
from faceparity.metrics.intervals import Rate, SharedPeople
from faceparity.metrics.release import check, ratio_interval


def test_wilson_is_scipys_and_the_variance_is_the_formulas():
    assert Rate(7, 300, 300).interval() == pytest.approx(
        binomtest(7, 300).proportion_ci(method="wilson")
    )
    random = np.random.default_rng(0)
    first = random.integers(12, size=400)
    for second in (first, (first + random.integers(1, 12, 400)) % 12):
        wrong = random.random(400) < 0.05 + 0.5 * (first == 3)
        people, couples = Counter(), Counter()
        for a, b, residual in zip(first, second, wrong - wrong.mean(), strict=True):
            people.update(dict.fromkeys({a, b}, residual))
            couples[frozenset((a, b))] += residual * (a != b)
        variance = (
            sum(v**2 for v in people.values()) - sum(v**2 for v in couples.values())
        ) / 400**2
        expected = wrong.mean() * (1 - wrong.mean()) / variance
        assert expected < 400
        assert SharedPeople(first, second).rate(wrong).effective_pairs == pytest.approx(expected)


def test_coverage_on_a_design_like_bfws():
    """100 people and 35,000 impostor pairs. Some people, and some couples, look more alike."""
    random = np.random.default_rng(0)
    first = random.integers(100, size=35_000)
    second = (first + random.integers(1, 100, 35_000)) % 100
    shared, couple = (
        SharedPeople(first, second),
        np.minimum(first, second) * 100 + np.maximum(first, second),
    )
    covered = []
    for _ in range(500):
        person = random.normal(0, 0.06**0.5, 100)
        scores = (
            person[first]
            + person[second]
            + random.normal(0, 0.3**0.5, 10_000)[couple]
            + random.normal(0, 0.58**0.5, 35_000)
        )
        rate = shared.rate(scores > norm.isf(0.01))
        covered.append(
            [
                low <= 0.01 <= high
                for low, high in (rate.interval(), Rate(rate.errors, 35_000, 35_000).interval())
            ]
        )
    adjusted, plain = np.mean(covered, axis=0)
    assert adjusted >= 0.9
    assert 0.3 < plain < 0.5


@pytest.mark.parametrize("point", [OperatingPoint("", 0.01), OperatingPoint("", threshold=1.5)])
def test_each_replicate_is_the_data_of_its_own_people(point):
    random = np.random.default_rng(0)
    first, labels = random.integers(60, size=20_000), random.random(20_000) < 0.2
    second = np.where(labels, first, (first + random.integers(1, 60, 20_000)) % 60)
    scores, groups = np.round(random.normal(3 * labels), 2), random.integers(-2, 2, 20_000)
    bootstrap = Bootstrap(first, second, labels, 0)
    rates = bootstrap.rates(scores, point, {"a": bootstrap.grouping(groups, 2)})["a"]
    members = np.unpackbits(bootstrap.people, axis=1, bitorder="little").astype(bool)
    assert members[:, 0].all()
    assert members.mean() == pytest.approx(0.5, abs=0.02)
    for replicate in (0, 1, 77, 255):
        present = members[first, replicate] & members[second, replicate]
        cut = point.threshold or min(
            t for t in np.unique(scores) if np.mean(scores[present & ~labels] >= t) <= 0.01
        )
        subsets = [present & (groups == 0), present & (groups == 1), present]
        assert rates.fmr[replicate] == pytest.approx(
            [np.mean(scores[s & ~labels] >= cut) for s in subsets]
        )
        assert rates.fnmr[replicate] == pytest.approx(
            [np.mean(scores[s & labels] < cut) for s in subsets]
        )


def test_fairness_measures_by_hand():
    fmr, fnmr = np.array([0.01, 0.02, 0.06, np.nan]), np.array([0.1, 0.1, 0.4, np.nan])
    found = fairness_measures(fmr, fnmr, np.array([0.05, 0.1, 0.2, np.nan]))
    werm = (0.06 / gmean(fmr[:3] + 1e-5) * 0.4 / gmean(fnmr[:3] + 1e-5)) ** 0.5
    garbe = (0.2 / (12 * 0.03) + 1.2 / (12 * 0.2)) / 2
    assert found == pytest.approx(
        {"fdr": 0.825, "inequity": 24**0.5, "garbe": garbe, "werm": werm, "ser": 4, "aad": 0.02}
    )
    assert fairness_measures(np.array([0, 0.1]), fnmr[:2], fnmr[:2])["inequity"] == np.inf
    assert np.isnan(list(fairness_measures(fmr[2:], fnmr[2:], fnmr[2:]).values())).all()


def test_equal_groups_are_seldom_said_to_differ():
    counts = np.random.default_rng(0).binomial(50_000, 0.002, (400, 8))
    assert (
        np.mean([ratio_interval([Rate(n, 50_000, 50_000) for n in row])[0] > 1 for row in counts])
        < 0.06
    )


def test_checks_pass_fail_or_say_how_much_more_data_they_need():
    def rates(*errors, pairs=10_000):
        return {str(n): Rate(count, pairs, pairs) for n, count in enumerate(errors)}

    assert [check(rates(5, n), 0.002, "max_fmr").outcome for n in (8, 15, 40)] == [
        "pass",
        "undecided",
        "fail",
    ]
    assert [check(rates(400, n), 2, "max_ratio").outcome for n in (420, 800, 1200)] == [
        "pass",
        "undecided",
        "fail",
    ]
    more = int(check(rates(5, 15), 0.002, "max_fmr").more_data)
    assert (
        check(rates(5 * more, 15 * more, pairs=10_000 * more), 0.002, "max_fmr").outcome == "pass"
    )
    assert check(rates(0, 3), 2, "max_ratio").outcome == "undecided"
    assert check(rates(5) | {"empty": Rate(0, 0, 0)}, 0.002, "max_fmr").outcome == "undecided"
