"""What an audit tells someone who must decide, against plain counts."""

import html
import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from faceparity.report.audit.remedies import before_and_after, changes_of, recommendation

import faceparity
from faceparity.report.audit.words import one_in, share
from helpers import comparisons, synthetic_people

IMAGES, VECTORS, BARE = synthetic_people()
PAIRS = BARE.assign(score=comparisons(IMAGES, BARE, VECTORS).scored.score)
SITES = IMAGES.set_index("image").site
SITE = PAIRS.image1.map(SITES).where(lambda site: site == PAIRS.image2.map(SITES))


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("faceparity.report.audit.figures.figures", lambda *_: [])


def audit(pairs=PAIRS, images=IMAGES, methods="baseline", **options):
    return faceparity.audit(pairs, images=images, methods=methods, **options)


def first_screen(found, folder):
    page = found.save(folder).read_text(encoding="utf-8")
    top = page[page.index("<main>") : page.index("<nav")]
    return " ".join(html.unescape(re.sub("<.*?>", " ", top)).split())


def rows_on_screen(found):
    return sum(math.ceil(len(line) / 100) for line in repr(found).splitlines())


def rates_by_site(scores):
    """At the threshold that lets through at most one impostor pair in 1,000."""
    impostors = np.sort(scores[PAIRS.label == 0])
    accepted = scores > impostors[-(len(impostors) // 1000) - 1]
    return (accepted != PAIRS.label).groupby([SITE, PAIRS.label]).mean()


def test_rates_as_counts():
    rates = [0, 1 / 12345, 1 / 105, 0.1, 0.186, 0.5, 0.755, 0.999, 1]
    assert ", ".join(map(one_in, rates)) == (
        "none, 1 in 12,345, 1 in 105, 1 in 10, 1 in 5.4, 1 in 2, 76 in 100, nearly all, all"
    )


def test_a_tiny_rate_has_no_exponent():
    assert [share(rate) for rate in (4.076e-7, 0.001, 0.23456)] == ["0.0000408%", "0.1%", "23.5%"]


def test_a_fail_says_who_is_harmed_and_how_sure_that_is(tmp_path):
    found = audit(threshold=0.6, max_fmr=0.02)
    impostors = PAIRS[(PAIRS.label == 0) & (SITE == "c")]
    often = f"1 in {1 / (impostors.score >= 0.6).mean():.2g}"
    for text in (repr(found), first_screen(found, tmp_path)):
        order = [
            "FAIL",
            f"Too many are wrongly accepted for c ({often})",
            "The limit is 1 in 50.",
            f"For c, {often} pairs of different people are wrongly accepted",
            "The data is enough to tell",
        ]
        places = [text.index(words) for words in order]
        assert places == sorted(places)
    assert "Not judged: how many are wrongly rejected" in text
    assert (text.count("false match rate"), text.count("false non-match rate")) == (1, 1)


def test_without_limits_nothing_looks_like_a_pass(tmp_path):
    found = audit()
    for text in (repr(found), first_screen(found, tmp_path)):
        assert "nothing is judged" in text
        assert not re.search("PASS|✓|within the limit", text)


def test_a_small_group_is_shown_but_never_judged_or_named(tmp_path):
    few = IMAGES.identity.isin([f"p{n}" for n in range(2, 120, 15)])
    images = IMAGES.assign(site=IMAGES.site.replace("c", None).mask(few, "few"))
    found = audit(images=images, threshold=0.6, max_fmr=0.2)
    rates = found.groups.query("operating_point == 'threshold'").set_index("group").fmr
    assert rates.idxmax() == "few"
    text = first_screen(found, tmp_path)
    assert "cannot pass: few" in text
    assert not re.search("few fares|[Ff]or few(?!: too few)", text + repr(found))
    assert (
        re.findall("[✓✗?†]", text.partition("site: few")[2].partition("Measured")[0]) == ["†"] * 2
    )


def test_a_group_is_not_blamed_for_one_couple(tmp_path):
    people = IMAGES.set_index("image").identity
    couple = (PAIRS.image1.map(people) == "p0") & (PAIRS.image2.map(people) == "p15")
    pairs = PAIRS.assign(score=PAIRS.score.mask(couple, 0.999))
    found = audit(pairs, threshold=0.99, max_fmr=1e-4)
    text = first_screen(found, tmp_path)
    assert "Without p0 and p15, it is none of" in text
    assert not re.search("fares worst|✗", text + repr(found))


@pytest.fixture(scope="module")
def adjusted():
    vectors = pd.DataFrame({"image": IMAGES.image, "embedding": list(VECTORS)})
    return audit(BARE, methods="faircal,auto", embeddings=vectors, max_fmr=0.002, max_fnmr=0.1)


def test_every_group_before_and_after(adjusted):
    (one,) = adjusted._found.audits
    before = rates_by_site(PAIRS.score)
    after = rates_by_site(adjusted.predictions.query("method == 'faircal'").set_index("row").score)
    rows = before_and_after(one, "faircal", changes_of(one, "faircal")).rows
    assert [row.label for row in rows] == ["Everyone", "a", "b", "c"]
    for row in rows[1:]:
        for label, cells in enumerate((row.cells[:3], row.cells[3:])):
            expected = before[row.label, label], after[row.label, label]
            for cell, rate in zip(cells[:2], expected, strict=True):
                assert (f"({100 * rate:.3g}%)" if rate else "none of") in cell.text
            assert ("worse" in cells[2].text) == (expected[1] > expected[0])
    assert rows_on_screen(adjusted) <= 23


@pytest.mark.parametrize(
    ("chosen", "method"),
    [
        (["faircal", "erase", "erase", "baseline", "erase"], "erase"),
        (["faircal", "baseline", "baseline", "baseline", "faircal"], None),
    ],
)
def test_the_recommendation_is_autos_and_says_who_pays(adjusted, chosen, method):
    results, (one,) = adjusted._found.results, adjusted._found.audits
    notes = [result | {"chosen": chosen} for result in results.about["results"]]
    results = replace(results, about=results.about | {"results": notes})
    groups = one.groups.query("method != 'auto'").replace({"method": {"faircal": "auto"}})
    recommended = recommendation(results, replace(one, groups=groups))
    assert recommended.method == method
    before = rates_by_site(PAIRS.score)
    after = rates_by_site(adjusted.predictions.query("method == 'faircal'").set_index("row").score)
    paying = [
        site for label in (0, 1) for site in "abc" if after[site, label] > before[site, label]
    ]
    assert paying
    assert sorted(re.findall(r"(\w) \(from", recommended.cost)) == sorted(paying if method else [])


@pytest.mark.parametrize("groups_over", [0, 1])
def test_the_recommendation_names_whom_it_leaves_over_a_limit(adjusted, groups_over):
    results, (one,) = adjusted._found.results, adjusted._found.audits
    notes = [result | {"chosen": ["faircal"]} for result in results.about["results"]]
    results = replace(results, about=results.about | {"results": notes})
    after = rates_by_site(adjusted.predictions.query("method == 'faircal'").set_index("row").score)
    rejected = after[:, 1]
    limit = rejected.max() + (-1e-6 if groups_over else 1e-6)
    groups = one.groups.query("method != 'auto'").replace({"method": {"faircal": "auto"}})
    one = replace(one, groups=groups, about=one.about | {"limits": {"max_fnmr": limit}})
    named = re.findall(r"a limit is exceeded for (.*)\.", recommendation(results, one).advice)
    assert named == [rejected.idxmax()] * groups_over


def test_without_auto_no_method_is_recommended_and_unlike_pairs_are_not_compared():
    found = audit(PAIRS.drop(columns="fold"), methods="gst")
    assert "No method is recommended. To get a recommendation, include auto" in repr(found)
    (one,) = found._found.audits
    groups = one.groups.assign(genuine=one.groups.genuine - (one.groups.method == "gst"))
    one = replace(one, groups=groups, run=one.run | {"raw_on_tested": []})
    table = before_and_after(one, "gst", changes_of(one, "gst"))
    assert "not on the same pairs" in " ".join(table.notes)
    assert not any(re.search("better|worse", row.cells[-1].text) for row in table.rows)


def test_the_terminal_drops_no_warning_on_the_data():
    own = PAIRS.head(7).assign(image2=PAIRS.image1, label=1)
    pairs = pd.concat([PAIRS.assign(score=PAIRS.score.mask(PAIRS.index < 9)), PAIRS.tail(30), own])
    images = IMAGES.replace({"site": {"a": "NA", "c": 200 * "c"}})
    said = repr(audit(pairs, images, methods=None, standard="nist-800-63a", threshold=0.6))
    for warning in ("9 comparisons failed", "30 rows repeat", "7 self-pairs", "--missing NA"):
        assert warning in said
    assert "The report has more warnings" in said
