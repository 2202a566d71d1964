import io
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.stats import beta, binomtest, gmean, norm, t

from faceparity.auditing.groups import (
    OperatingPoint,
    fairness_table,
    gains_table,
    group_rates,
    groups_table,
)
from faceparity.auditing.measures import recorded_rate
from faceparity.auditing.release import check
from faceparity.metrics.bootstrap import Bootstrap
from faceparity.metrics.fairness import (
    aad_gain,
    fairness_intervals,
    fairness_measures,
    gaps,
    mean_absolute_deviation,
    rate_difference,
)
from faceparity.metrics.pairs import ScoredPairs
from faceparity.metrics.rates import (
    Rate,
    SharedPeople,
    highest_interval,
    ratio,
    ratio_interval,
    worst_excess,
)


def independent(errors, pairs):
    return Rate(errors, pairs, pairs)


def exact(errors, pairs, level=0.95):
    return binomtest(errors, pairs).proportion_ci(level, method="exact")


def few_people(people):
    return (norm.ppf(0.975) / t.ppf(0.975, people - 1)) ** 2


def plain_design_effect(first, second, wrong):
    people, couples, pairs = Counter(), Counter(), Counter()
    for a, b, residual in zip(first, second, wrong - wrong.mean(), strict=True):
        people.update(dict.fromkeys({a, b}, residual))
        pairs.update({a, b})
        couples[frozenset((a, b))] += residual * (a != b)
    variance = sum((people[p] / (1 - pairs[p] / len(wrong))) ** 2 for p in people)
    variance -= sum(v**2 for v in couples.values())
    count = sum(n**2 for n in pairs.values()) ** 3 / sum(n**3 for n in pairs.values()) ** 2
    return variance / (len(wrong) * wrong.var()), count


def impostors(people, images):
    person = np.repeat(np.arange(people), images)
    first, second = (person[side] for side in np.triu_indices(len(person), 1))
    return first[first != second], second[first != second]


@pytest.mark.parametrize("errors", [0, 7, 300])
def test_independent_pairs_get_scipys_exact_interval(errors):
    assert independent(errors, 300).interval() == pytest.approx(exact(errors, 300))


@pytest.mark.parametrize("genuine", [True, False])
def test_with_many_errors_the_effective_pairs_are_the_formulas(genuine):
    random = np.random.default_rng(0)
    first = random.integers(40, size=2000)
    second = first if genuine else (first + random.integers(1, 40, 2000)) % 40
    scores = random.random(2000) + 0.5 * (first == 3)
    effect, people = plain_design_effect(first, second, scores > 0.9)
    assert effect > 2
    expected = 2000 / (1 + (effect - 1) * (1 + 2 / people**0.5) ** 2) * few_people(40)
    rate = SharedPeople(first, second).rate(scores > 0.9, scores)
    assert (rate.effective_pairs, rate.people) == (pytest.approx(expected), 40)


def test_without_errors_the_near_misses_show_the_clumps():
    first, second = impostors(20, 4)
    random = np.random.default_rng(0)
    scores = random.normal(size=(20, 20))[first, second] + random.normal(0, 0.4, len(first))
    cut = pd.Series(scores).groupby([first, second]).max().nlargest(30).min()
    effect, _ = plain_design_effect(first, second, scores >= cut)
    assert effect > 5
    shared, nothing = SharedPeople(first, second), np.zeros(len(first), bool)
    rate = shared.rate(nothing, scores)
    assert rate.effective_pairs == pytest.approx(len(first) / effect * few_people(20))
    # Rejecting everybody is no better known than rejecting nobody.
    assert shared.rate(~nothing, -scores).interval()[0] == pytest.approx(1 - rate.interval()[1])


@pytest.mark.parametrize("errors", [0, 3])
def test_scores_that_are_only_decisions_count_each_couple_once(errors):
    first, second = impostors(20, 4)
    wrong = np.arange(len(first)) < errors
    rate = SharedPeople(first, second).rate(wrong, wrong.astype(float))
    assert rate.effective_pairs == pytest.approx(20 * 19 / 2 * few_people(20))


@pytest.mark.parametrize("second", [np.zeros(500, int), np.ones(500, int), np.arange(1, 501)])
def test_one_person_in_every_pair_proves_nothing(second):
    scores = np.random.default_rng(0).normal(size=500)
    assert SharedPeople(np.zeros(500, int), second).rate(scores > 9, scores).interval()[1] > 0.95


def thirty_people(named=True):
    person = np.repeat(np.arange(30), 3)
    first, second = np.triu_indices(90, 1)
    pairs = pd.DataFrame({"first": first, "second": second})
    pairs["label"] = person[first] == person[second]
    pairs["group1:g"], pairs["group2:g"] = (np.where(s < 30, "a", "b") for s in (first, second))
    scores = np.random.default_rng(0).normal(3 * pairs.label + 0.3 * (person[first] % 2))
    images = pd.DataFrame({"identity": person if named else [None] * 90})
    return ScoredPairs(pairs.assign(counted=True), images), scores


@pytest.mark.parametrize(("named", "people"), [(True, [30, 10, 20]), (False, [None] * 3)])
def test_a_row_of_the_file_gives_back_its_rate(named, people):
    scored, scores = thirty_people(named)
    counted = group_rates(scored, {"baseline": scores}, [OperatingPoint("p", 0.01)])
    table = pd.read_csv(io.StringIO(groups_table(scored, counted).to_csv(index=False)))
    for name in ("fmr", "fnmr"):
        rates = [recorded_rate(name, row) for row in table.to_dict("records")]
        assert [rate.people for rate in rates] == people
        np.testing.assert_allclose(
            [rate.interval() for rate in rates], table[[f"{name}_low", f"{name}_high"]]
        )


def test_a_method_that_changes_nothing_is_not_known_to_be_exactly_as_good():
    scored, scores = thirty_people()
    methods = {"baseline": scores, "same": 2 * scores}
    gains = gains_table(group_rates(scored, methods, [OperatingPoint("p", 0.01)], 0), ["baseline"])
    assert gains.value.tolist() == [0, 0]
    assert gains.high[0] == -gains.low[0] > exact(0, 90).high


def test_a_gain_lies_inside_its_interval_however_biased_the_replicates():
    spread, rate = np.tile([0.01, 0.03], 100), Rate(500, 10_000, 10_000, 12)
    reach = 0.01 * t.ppf(0.975, 11)
    assert rate_difference(np.r_[0, spread], rate) == pytest.approx((0, -reach, reach))
    assert rate_difference(np.r_[0.99, spread], rate)[2] == 1


def test_a_gain_in_aad_allows_for_what_chance_adds_to_equal_groups():
    equal = [independent(1000, 10**6)] * 50
    unequal = [independent(errors, 10**6) for errors in (500, 1500)] * 25
    by_chance = np.abs(np.random.default_rng(0).binomial(10**6, 0.001, 10**5) / 1e6 - 0.001).mean()
    replicates = np.r_[0, np.tile([-1e-5, 1e-5], 100)]
    reach = 1.96e-5
    assert aad_gain(replicates, equal, unequal) == pytest.approx(
        (0, -reach, reach + by_chance), rel=0.01
    )
    assert aad_gain(replicates, unequal, equal) == pytest.approx(
        (0, -reach - by_chance, reach), rel=0.01
    )


def test_with_no_false_match_the_werm_is_that_of_the_fnmrs():
    scored, scores = thirty_people()
    counted = group_rates(scored, {"baseline": scores}, [OperatingPoint("p", threshold=4.2)])
    groups = groups_table(scored, counted)[1:]
    assert not groups.false_matches.any()
    werm = fairness_table(counted).set_index("measure").loc["werm"]
    assert werm.value == pytest.approx((groups.fnmr.max() / gmean(groups.fnmr + 1e-5)) ** 0.5)
    assert 1 <= werm.low <= werm.value < 2 < werm.high


def test_each_replicate_is_the_data_of_its_own_people():
    random = np.random.default_rng(0)
    first, labels = random.integers(60, size=20_000), random.random(20_000) < 0.2
    second = np.where(labels, first, (first + random.integers(1, 60, 20_000)) % 60)
    scores, groups = np.round(random.normal(3 * labels), 2), random.integers(-2, 2, 20_000)
    bootstrap = Bootstrap(first, second, labels, 0)
    rates = bootstrap.rates(scores, 0.01, {"a": bootstrap.grouping(groups, 2)})["a"]
    members = np.unpackbits(bootstrap.people, axis=1, bitorder="little").astype(bool)
    assert members[:, 0].all()
    assert members.mean() == pytest.approx(0.5, abs=0.02)
    for replicate in (0, 1, 77, 255):
        present = members[first, replicate] & members[second, replicate]
        cut = min(c for c in np.unique(scores) if np.mean(scores[present & ~labels] >= c) <= 0.01)
        subsets = [present & (groups == 0), present & (groups == 1), present]
        assert rates.fmr[replicate] == pytest.approx(
            [np.mean(scores[s & ~labels] >= cut) for s in subsets]
        )
        assert rates.fnmr[replicate] == pytest.approx(
            [np.mean(scores[s & labels] < cut) for s in subsets]
        )


def test_fairness_measures_by_hand():
    def measures(*rates):
        return fairness_measures(*map(gaps, rates))

    fmr, fnmr = np.array([0.02, 0.01, 0.06, np.nan]), np.array([0.1, 0.1, 0.4, np.nan])
    werm = (0.06 / gmean(fmr[:3] + 1e-5) * 0.4 / gmean(fnmr[:3] + 1e-5)) ** 0.5
    garbe = (0.2 / (12 * 0.03) + 1.2 / (12 * 0.2)) / 2
    assert measures(fmr, fnmr, np.array([0.05, 0.1, 0.2, np.nan])) == pytest.approx(
        {"fdr": 0.825, "inequity": 24**0.5, "garbe": garbe, "werm": werm, "ser": 4}
    )
    assert mean_absolute_deviation(fmr) == pytest.approx(0.02)
    assert measures(np.array([0, 0.1]), fnmr[:2], fnmr[:2])["inequity"] == np.inf
    assert np.isnan(list(measures(fmr[2:], fnmr[2:], fnmr[2:]).values())).all()


def test_the_ends_of_a_fairness_measure_by_hand():
    """The FNMRs are equal and all but exact, so only the two FMRs count."""
    fmr, fnmr = [independent(20, 1000), independent(80, 1000)], [independent(10**9, 10**10)] * 2
    _, low, high = fairness_intervals(fmr, fnmr)["inequity"]
    assert low == pytest.approx((exact(80, 1000).low / exact(20, 1000).high) ** 0.5)
    ratios = beta.rvs(80.5, 920.5, size=10**5, random_state=1)
    ratios /= beta.rvs(20.5, 980.5, size=10**5, random_state=2)
    assert high == pytest.approx(np.quantile(ratios, 0.975) ** 0.5, rel=0.02)


def test_every_estimate_lies_inside_its_interval_and_its_range():
    ranges = dict.fromkeys(("inequity", "werm", "ser"), (1, np.inf))
    ranges |= {"fdr": (0, 1), "garbe": (0, 1 + 1e-12)}
    random = np.random.default_rng(0)

    def awkward_rate():
        pairs = int(random.choice([0, 1, 3, 50, 10**6]))
        errors = min(pairs, int(random.choice([0, 0, 1, pairs // 3, pairs])))
        return Rate(errors, pairs, max(pairs / random.choice([1, 7, 10**4]), 0.02 * (pairs > 0)))

    seen = Counter()
    for _ in range(200):
        groups = random.integers(1, 5)
        fmr, fnmr = ([awkward_rate() for _ in range(groups)] for _ in range(2))
        found = fairness_intervals(fmr, fnmr)
        if rates := [rate for rate in fmr if rate.pairs]:
            parts = [*rates, fnmr[0]]
            pairs = sum(rate.pairs for rate in parts)
            whole = Rate(sum(rate.errors for rate in parts), pairs, pairs / 3)
            found["excess"] = worst_excess(fmr, whole)
            found["ratio"] = ratio(rates), *ratio_interval(rates)
            found["rate"] = rates[0].value, *rates[0].interval()
            ranges |= {"excess": (-1, pairs), "ratio": (1, np.inf), "rate": (0, 1)}
        for measure, (value, low, high) in found.items():
            if not np.isnan(value):
                assert ranges[measure][0] <= low <= value <= high <= ranges[measure][1], measure
                seen[measure] += 1
    assert min(seen[measure] for measure in ranges) > 50


def recovered_low(above, below, level=0.95):
    """Solves Donner and Zou's equation for counts (errors, pairs) by search."""
    p1, p2 = above[0] / above[1], below[0] / below[1]
    down, up = p1 - exact(*above, level).low, exact(*below, level).high - p2
    return brentq(lambda r: p1 - r * p2 - np.hypot(down, r * up), 0, 1e6)


def test_a_ratios_interval_solves_its_equation():
    best, middle, worst = (20, 1000), (45, 1000), (80, 1000)
    found = ratio_interval([independent(*counts) for counts in (middle, worst, best)])
    assert found == pytest.approx(
        (recovered_low(worst, best, 1 - 0.05 / 6), 1 / recovered_low(best, worst))
    )
    assert ratio_interval([independent(0, 1000), independent(*worst)]) == pytest.approx(
        (recovered_low(worst, (0, 1000), 1 - 0.05 / 2), np.inf)
    )


def test_the_highest_rate_allows_for_the_number_of_groups():
    found = highest_interval([independent(errors, 1000) for errors in (5, 40, 9, 7, 8)])
    assert found == pytest.approx((exact(40, 1000, 0.99).low, exact(40, 1000).high))


def test_the_excess_knows_that_a_group_is_part_of_the_whole():
    def excess(times_the_rest):
        return times_the_rest / (0.25 * times_the_rest + 0.75) - 1

    worst, rest = (80, 1000), (70, 3000)
    found = worst_excess([independent(*worst), independent(20, 1000)], independent(150, 4000))
    low, high = recovered_low(worst, rest, 0.975), 1 / recovered_low(rest, worst)
    assert found == pytest.approx((0.08 / 0.0375 - 1, excess(low), excess(high)))
    assert worst_excess([independent(*worst)], independent(*worst)) == (0, 0, 0)
    nothing = worst_excess([independent(0, 1000), independent(0, 3000)], independent(0, 4000))
    assert nothing == pytest.approx((np.nan, 0, 3), nan_ok=True)


def test_the_excess_allows_for_clumps_in_the_other_groups():
    whole, worst = Rate(440, 20_000, 15_000), independent(400, 10_000)
    highs = [worst_excess([worst, Rate(40, 10_000, n)], whole)[2] for n in (7500, 1000)]
    rests = [exact(errors, pairs) for errors, pairs in ((30, 7500), (4, 1000))]
    assert highs == pytest.approx([0.08 / (0.04 + rest.low) - 1 for rest in rests], abs=0.01)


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
