"""What an audit finds and tells someone who must decide, against plain counts."""

import cProfile
import html
import json
import math
import pstats
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import faceparity
from faceparity.auditing.measures import RAW
from faceparity.report.audit import words
from faceparity.report.audit.outputs import as_json
from faceparity.report.audit.page import audit_page
from helpers import synthetic_people

IMAGES, VECTORS, BARE = synthetic_people()
EMBEDDINGS = pd.DataFrame({"image": IMAGES.image, "embedding": list(VECTORS)})
UNIT = pd.DataFrame(VECTORS.astype(float), IMAGES.image)
UNIT = UNIT.div(np.linalg.norm(UNIT, axis=1), axis=0)
COSINES = (UNIT.loc[BARE.image1].to_numpy() * UNIT.loc[BARE.image2].to_numpy()).sum(axis=1)
PAIRS = BARE.assign(score=COSINES)
SITES = IMAGES.set_index("image").site
SITE = PAIRS.image1.map(SITES).where(lambda site: site == PAIRS.image2.map(SITES))
LABELS = {"fmr": 0, "fnmr": 1}


@pytest.fixture(autouse=True)
def pictures(monkeypatch):
    """The figures of the pages that a test writes, which are not rendered."""
    figures = []
    monkeypatch.setattr("faceparity.metrics.fairness.DRAWS", 10)
    monkeypatch.setattr("faceparity.report.style.as_png", lambda f: figures.append(f) or b"")
    return figures


def audit(pairs=PAIRS, images=IMAGES, methods="baseline", **options):
    return faceparity.audit(pairs, images=images, methods=methods, **options)


def remade(result, limits=None, **changes):
    """The audit again, with other limits or other measures."""
    plan = replace(result.plan, settings=result.plan.settings.model_copy(update=limits))
    measures = replace(result.models[0].measures, **changes)
    return faceparity.Audit.of(plan, [measures], {}, result.provenance)


def text_of(page):
    return " ".join(html.unescape(re.sub("<.*?>", " ", page)).split())


def first_screen(result):
    page = audit_page(result)
    return text_of(page[page.index("<main>") : page.index("<nav")])


def rates_by_site(scores):
    """At the threshold that lets through at most one impostor pair in 1,000."""
    impostors = np.sort(scores[PAIRS.label == 0])
    accepted = scores > impostors[-(len(impostors) // 1000) - 1]
    return (accepted != PAIRS.label).groupby([SITE, PAIRS.label]).mean()


def test_rates_as_counts():
    rates = [0, 1 / 12345, 1 / 105, 0.1, 0.186, 0.5, 0.755, 0.999, 1]
    assert ", ".join(map(words.one_in, rates)) == (
        "none, 1 in 12,345, 1 in 105, 1 in 10, 1 in 5.4, 1 in 2, 76 in 100, nearly all, all"
    )


def test_a_tiny_rate_has_no_exponent():
    assert list(map(words.share, (4.076e-7, 0.001, 0.23456))) == ["0.0000408%", "0.1%", "23.5%"]


def test_a_fail_says_who_is_harmed_and_how_sure_that_is():
    result = audit(threshold=0.6, max_fmr=0.02)
    fmr = (PAIRS.score >= 0.6)[PAIRS.label == 0].groupby(SITE).mean()
    (model,) = result.models
    (gap,) = model.gaps["fmr"]
    assert (gap.worst, gap.best, gap.singles_out_worst) == (fmr.idxmax(), fmr.idxmin(), True)
    assert 1 < gap.at_least < fmr.max() / fmr.min()
    assert model.release.standings["fmr", "site"]["c"] == "fail"

    often = f"1 in {1 / fmr['c']:.2g}"
    (findings,) = json.loads(as_json(result))["findings"]
    assert findings["outcome"] == "fail"
    assert any(f"For c, {often}" in line and line in repr(result) for line in findings["headlines"])
    for text in (repr(result), first_screen(result)):
        order = ["FAIL", f"for c ({often})", "1 in 50.", f"For c, {often}", "enough to tell"]
        places = [text.index(part) for part in order]
        assert places == sorted(places)
        assert "Not judged: how many are wrongly rejected" in text
    assert (text.count("false match rate"), text.count("false non-match rate")) == (1, 1)


def test_without_limits_nothing_looks_like_a_pass():
    result = audit()
    record = json.loads(as_json(result))
    assert record["outcome"] == record["findings"][0]["outcome"] == "not judged"
    for text in (repr(result), first_screen(result)):
        assert "nothing is judged" in text
        assert not re.search("PASS|✓|within the limit", text)


def test_a_small_group_is_shown_but_never_judged_or_named():
    few = IMAGES.identity.isin([f"p{n}" for n in range(2, 120, 15)])
    images = IMAGES.assign(site=IMAGES.site.replace("c", None).mask(few, "few"))
    result = audit(images=images, threshold=0.6, max_fmr=0.2)
    rates = result.groups.query("operating_point == 'threshold'").set_index("group").fmr
    assert rates.idxmax() == "few"
    assert result.checks.unmeasured.tolist() == ["", "few"]
    text = first_screen(result)
    assert "cannot pass: few" in text
    assert not re.search("few fares|[Ff]or few(?!: too few)", text + repr(result))
    in_chart = text.partition("site: few")[2].partition("Measured")[0]
    assert re.findall("[✓✗?†]", in_chart) == ["†"] * 2


def test_a_group_is_not_blamed_for_one_couple():
    people = IMAGES.set_index("image").identity
    couple = (PAIRS.image1.map(people) == "p0") & (PAIRS.image2.map(people) == "p15")
    result = audit(
        PAIRS.assign(score=PAIRS.score.mask(couple, 0.999)), threshold=0.99, max_fmr=1e-4
    )
    (gap,) = result.models[0].gaps["fmr"]
    assert (gap.worst, gap.singles_out_worst, gap.hangs_on.who) == ("a", False, "p0 and p15")
    assert gap.hangs_on.groups["a"].errors == 0
    text = first_screen(result)
    assert "Without p0 and p15" in text
    assert not re.search("fares worst|✗", text + repr(result))


@pytest.fixture(scope="module")
def adjusted():
    return audit(BARE, methods="faircal,auto", embeddings=EMBEDDINGS, max_fmr=0.002, max_fnmr=0.1)


@pytest.fixture(scope="module")
def after(adjusted):
    return rates_by_site(adjusted.predictions.query("method == 'faircal'").set_index("row").score)


def with_choices(result, chosen, limits=None):
    """As if `auto` had chosen these methods, and had FairCal's rates."""
    measures = result.models[0].measures
    methods = [replace(m, notes=replace(m.notes, chosen=chosen)) for m in measures.methods]
    groups = measures.groups.query("method != 'auto'").replace({"method": {"faircal": "auto"}})
    return remade(result, limits, methods=methods, groups=groups).models[0]


def test_every_group_before_and_after(adjusted, after):
    before = rates_by_site(PAIRS.score)
    changes = adjusted.models[0].remedies["faircal"].of_large_groups
    assert len(changes) == 3 * 2
    for change in changes:
        key = change.group, LABELS[change.name]
        assert (change.before.value, change.after.value) == pytest.approx((before[key], after[key]))

    table = audit_page(adjusted).partition("FairCal: every group")[2].partition("</table>")[0]
    rows = re.findall(r'scope="row">(.*?)</th>(.*?)</tr>', table, re.S)
    assert [site for site, _ in rows] == ["Everyone", "a", "b", "c"]
    for site, row in rows[1:]:
        cells = re.findall(r"<td.*?>(.*?)</td>", row)
        for label, (*rates, word) in enumerate((cells[:3], cells[3:])):
            expected = before[site, label], after[site, label]
            for cell, rate in zip(rates, expected, strict=True):
                assert (f"({100 * rate:.3g}%)" if rate else "none of") in cell
            assert ("worse" in word) == (expected[1] > expected[0])
    assert sum(math.ceil(len(line) / 100) for line in repr(adjusted).splitlines()) <= 23


@pytest.mark.parametrize(
    ("chosen", "method"),
    [
        (["faircal", "erase", "erase", "baseline", "erase"], "erase"),
        (["faircal", "baseline", "baseline", "baseline", "faircal"], None),
    ],
)
def test_the_recommendation_is_autos_and_says_who_pays(adjusted, after, chosen, method):
    model = with_choices(adjusted, chosen)
    assert model.recommendation.method == method
    paying = sorted(after.index[after > rates_by_site(PAIRS.score)])
    assert paying
    assert sorted((c.group, LABELS[c.name]) for c in model.remedies["auto"].costs) == paying
    named = sorted(re.findall(r"(\w) \(from", words.advice(model)[1]))
    assert named == ([site for site, _ in paying] if method else [])


@pytest.mark.parametrize("groups_over", [0, 1])
def test_the_recommendation_names_whom_it_leaves_over_a_limit(adjusted, after, groups_over):
    rejected = after[:, 1]
    limits = {"max_fmr": None, "max_fnmr": rejected.max() + (-1e-6 if groups_over else 1e-6)}
    model = with_choices(adjusted, ["faircal"], limits)
    over = [change.group for change in model.recommendation.over_limit]
    assert over == [rejected.idxmax()] * groups_over
    assert re.findall(r"exceeded for (.*)\.", words.advice(model)[0]) == over


def test_without_auto_no_method_is_recommended_and_unlike_pairs_are_not_compared():
    result = audit(PAIRS.drop(columns="fold"), methods="gst")
    (model,) = result.models
    assert model.recommendation.method is None
    assert "include auto" in repr(result)

    groups = model.measures.groups
    groups = groups.assign(genuine=groups.genuine - (groups.method != RAW))
    unlike = remade(result, groups=groups, raw_on_tested=pd.DataFrame())
    changes = unlike.models[0].remedies["gst"].changes
    assert not any(change.is_comparable for change in changes if change.name == "fnmr")
    assert "not on the same pairs" in audit_page(unlike)
    on_tested = groups.query("method == 'gst'").assign(method=RAW)
    assert remade(unlike, raw_on_tested=on_tested).models[0].remedies["gst"].is_on_same_pairs


def test_the_terminal_drops_no_warning_on_the_data():
    selves = PAIRS.head(7).assign(image2=PAIRS.image1, label=1)
    failed = PAIRS.assign(score=PAIRS.score.mask(PAIRS.index < 9))
    images = IMAGES.replace({"site": {"a": "NA", "c": 200 * "c"}})
    pairs = pd.concat([failed, PAIRS.tail(30), selves])
    said = repr(audit(pairs, images, methods=None, standard="nist-800-63a", threshold=0.6))
    for warning in ("9 comparisons failed", "30 rows repeat", "7 self-pairs", "--missing NA"):
        assert warning in said
    assert "The report has more warnings" in said


def calls_to_show(result):
    """The page, and how often each function ran for it, the terminal and audit.json."""
    with cProfile.Profile() as profile:
        page, _, _ = audit_page(result), repr(result), as_json(result)
    return page, {key: counts[1] for key, counts in pstats.Stats(profile).stats.items()}


def test_the_page_grows_no_faster_than_the_attributes_and_judges_nothing(pictures):
    random, person = np.random.default_rng(0), IMAGES.identity.factorize()[0]
    noise = {f"n{number}": random.choice(["x", "y"], 120)[person] for number in range(9)}
    pairs, totals, drawn = PAIRS.assign(fold=1), [], []
    for attributes in (["n0", "n1", "n2", "n3", "site"], [*noise, "site"]):
        limits = {"threshold": 0.6, "max_fmr": 0.1, "max_ratio": 2}
        page, calls = calls_to_show(
            audit(pairs, IMAGES.assign(**noise), attributes=attributes, **limits)
        )
        deciding = {name for file, _, name in calls if file.endswith(("release.py", "rates.py"))}
        assert "interval" in deciding
        assert not deciding & {"_judge", "group_rates", "outcome_of", "_standings"}
        totals.append(sum(count for (file, *_), count in calls.items() if "faceparity" in file))
        drawn.append(len(pictures))
        pictures.clear()
        assert re.search(r"are drawn: n0, .*site\.", page)
    assert totals[1] < 2 * totals[0]
    assert drawn[0] == drawn[1] > 0


def test_the_page_grows_no_faster_than_the_models(monkeypatch):
    monkeypatch.setattr("faceparity.report.audit.questions.RIVALS_SHOWN", 1)
    pairs = PAIRS.assign(fold=1, **{f"m{n}": COSINES + n * PAIRS.label / 10 for n in range(4)})
    result = audit(pairs, IMAGES[["image", "identity"]], score="m0,m1,m2,m3")
    assert len(result.comparison.groupby(["model", "against"])) == 6
    page = text_of(audit_page(result))
    assert set(re.findall(r"(m\d) less (m\d), at", page)) == {(m, "m0") for m in ("m1", "m2", "m3")}
    assert "comparison.csv has 2 more" in page
