"""What an audit finds and tells someone who must decide, against plain counts."""

import cProfile
import hashlib
import html
import json
import pstats
import re
import shlex
from datetime import date
from unittest.mock import ANY

import numpy as np
import pandas as pd
import pytest

import faceparity
from faceparity.auditing.measuring import recommended_method
from faceparity.metrics.predictions import FitNotes
from faceparity.report.audit import words
from faceparity.report.audit.chart import chart
from faceparity.report.audit.outputs import as_json
from faceparity.report.audit.page import audit_page
from faceparity.report.audit.questions import next_steps
from helpers import command_here, synthetic_people

pytestmark = pytest.mark.usefixtures("few_draws")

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
    monkeypatch.setattr("faceparity.report.style.as_png", lambda f: figures.append(f) or b"")
    return figures


def audit(pairs=PAIRS, images=IMAGES, methods="baseline", **options):
    return faceparity.audit(pairs, images=images, methods=methods, **options)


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

    (findings,) = json.loads(as_json(result))["findings"]
    assert findings["outcome"] == "fail"
    assert all(line in repr(result) for line in findings["headlines"])
    headline = words.headline(model.release)
    for part in ("FAIL", "c (site)", f"{100 * fmr['c']:.3g}%", "2%"):
        assert part in headline
    assert headline in repr(result)
    assert headline in first_screen(result)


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
    assert "few" not in {*result.options.fmr_group, *result.options.fnmr_group}
    assert "few" not in {gap.worst for gaps in result.models[0].gaps.values() for gap in gaps}
    in_chart = text_of(audit_page(result)).partition("site: few")[2].partition("Further right")[0]
    assert re.findall("[✓✗?†]", in_chart) == ["†"] * 2


def test_a_group_is_not_blamed_for_one_couple():
    people = IMAGES.set_index("image").identity
    couple = (PAIRS.image1.map(people) == "p0") & (PAIRS.image2.map(people) == "p15")
    result = audit(
        PAIRS.assign(score=PAIRS.score.mask(couple, 0.999)), threshold=0.99, max_fmr=1e-4
    )
    (gap,) = result.models[0].gaps["fmr"]
    assert (gap.worst, gap.singles_out_worst, gap.hangs_on.who) == ("a", False, "p0 and p15")
    assert gap.hangs_on.groups["a"] == 0
    assert not re.search("fares worst|✗|p15", first_screen(result))
    assert "p0 and p15" in " ".join(next_steps(result))


@pytest.fixture(scope="module")
def adjusted():
    return audit(BARE, methods="faircal,auto", embeddings=EMBEDDINGS, max_fmr=0.002, max_fnmr=0.1)


@pytest.fixture(scope="module")
def after(adjusted):
    return rates_by_site(adjusted.predictions.query("method == 'faircal'").set_index("row").score)


def test_every_group_before_and_after(adjusted, after):
    before = rates_by_site(PAIRS.score)
    changes = adjusted.models[0].remedies["faircal"].of_large_groups
    assert len(changes) == 3 * 2
    for change in changes:
        key = change.group, LABELS[change.name]
        assert (change.before.value, change.after.value) == pytest.approx((before[key], after[key]))

    table = audit_page(adjusted).partition("Every group before")[2].partition("</table>")[0]
    rows = re.findall(r'scope="row">(.*?)</th>(.*?)</tr>', table, re.S)[:4]
    assert [label for label, _ in rows] == ["Everyone", "site: a", "site: b", "site: c"]
    for site, (_, row) in zip("abc", rows[1:], strict=True):
        cells = re.findall(r"<td.*?>(.*?)</td>", row)
        for label, (*rates, word) in enumerate((cells[:3], cells[3:])):
            expected = before[site, label], after[site, label]
            assert rates == [f"{100 * rate:.3g}%" for rate in expected]
            assert ("worse" in word) == (expected[1] > expected[0])
    paying = sorted(after.index[after > before])
    costs = adjusted.models[0].remedies["faircal"].costs
    assert sorted((cost.group, LABELS[cost.name]) for cost in costs) == paying != []


@pytest.mark.parametrize(
    ("chosen", "method"),
    [
        (["faircal", "erase", "erase", "baseline", "erase"], "erase"),
        (["faircal", "baseline", "baseline", "baseline", "faircal"], None),
    ],
)
def test_the_fix_is_what_auto_chose_in_most_folds(chosen, method):
    assert recommended_method(FitNotes(chosen=chosen)) == method


def test_before_and_after_are_on_the_same_pairs_where_folds_lose_some():
    across = PAIRS.query("label == 0").assign(image2=lambda p: np.roll(p.image2, 5000), label=0)
    across = across[across.image1.str.partition("/")[0] != across.image2.str.partition("/")[0]]
    result = audit(pd.concat([PAIRS, across]).drop(columns="fold"), methods="gst")
    (model,) = result.models
    changes = model.remedies["gst"].changes
    assert all(change.before.pairs == change.after.pairs for change in changes)
    assert changes[0].after.pairs < model.whole["fmr"].pairs


def test_the_terminal_drops_no_warning_on_the_data():
    selves = PAIRS.head(7).assign(image2=PAIRS.image1, label=1)
    failed = PAIRS.assign(score=PAIRS.score.mask(PAIRS.index < 9))
    images = IMAGES.replace({"site": {"a": "NA", "c": 200 * "c"}})
    pairs = pd.concat([failed, PAIRS.tail(30), selves])
    result = audit(pairs, images, standard="nist-800-63a", threshold=0.6)
    for text in (repr(result), text_of(audit_page(result)), as_json(result)):
        for warning in ("9 comparisons failed", "30 rows repeat", "7 self-pairs", "--missing NA"):
            assert warning in text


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
        limits = {"threshold": 0.6, "max_fmr": 0.1, "max_ratio": 2, "fmr": 0.05}
        _, calls = calls_to_show(
            audit(pairs, IMAGES.assign(**noise), attributes=attributes, **limits)
        )
        deciding = {name for file, _, name in calls if file.endswith(("release.py", "rates.py"))}
        assert "interval" in deciding
        assert not deciding & {"_judge", "group_rates", "outcome_of", "_standings"}
        totals.append(sum(count for (file, *_), count in calls.items() if "faceparity" in file))
        drawn.append(len(pictures))
        pictures.clear()
    assert totals[1] < 2 * totals[0]
    assert drawn[0] == drawn[1] > 0


def test_three_models_open_with_their_options_and_fit_on_a_short_page():
    noise = np.random.default_rng(0).normal(size=VECTORS.shape)
    faces = pd.DataFrame(VECTORS).groupby(IMAGES.identity).transform("mean").to_numpy()
    models = {name: faces + n * noise for n, name in zip((20, 0.1, 1), "abc", strict=True)}
    limits = {"max_fmr": 0.2, "max_fnmr": 0.3, "title": "<Which>", "name": ["A", "B", "C"]}
    result = audit(BARE, embeddings=models, methods=None, **limits)
    page, record = audit_page(result), json.loads(as_json(result))
    assert page.count("<h2") <= 8
    assert page.count("<table") <= 20
    assert "<h1>&lt;Which&gt;</h1>" in page
    assert record["date"] == date.today().isoformat()
    assert record["date"] in page

    options = result.options.set_index(["model", "method"])
    assert options.xs("baseline", level=1).outcome.to_dict() == {"a": "fail", "b": "pass", "c": ANY}
    best = {"model": "b", "method": "baseline", "threshold": options.threshold["b", "baseline"]}
    assert record["recommendation"] == best | {"outcome": "pass"}
    assert record["outcome"] == "fail"
    unit = pd.DataFrame(models["b"] / np.linalg.norm(models["b"], axis=1)[:, None], IMAGES.image)
    cosines = (unit.loc[BARE.image1].to_numpy() * unit.loc[BARE.image2].to_numpy()).sum(axis=1)
    wrong = (cosines >= best["threshold"]) != PAIRS.label
    worst = wrong.groupby([PAIRS.label, SITE]).mean().groupby("label").max()
    assert list(options.loc["b", "baseline"][["fmr", "fnmr"]]) == pytest.approx(list(worst))
    rows = re.findall(r"^(\w)  ", repr(result), re.MULTILINE)
    assert rows == [model.upper() for model, _ in options.index]


def test_the_next_steps_command_fits_the_fix(tmp_path):
    images, vectors, _ = synthetic_people(people=240, shots=3)
    vectors[images.site == "c"] += 1.5  # so that one group has far more false matches
    images.rename(columns={"site": "Place"}).to_csv(tmp_path / "my images.csv", index=False)
    np.save(tmp_path / "vectors.npy", vectors)
    options = ["--images=my images.csv", "--embeddings=vectors.npy", "--columns=site=Place"]
    said = command_here(tmp_path, "audit", *options, "--max-fmr=0.02", "--out=a", status=3)
    raw, fix = pd.read_csv(tmp_path / "a/options.csv").itertuples()
    assert fix.overall_fnmr < raw.overall_fnmr
    (command,) = re.findall("faceparity (fit .*)", said)
    command_here(tmp_path, *shlex.split(command))
    assert faceparity.Calibrator.load(tmp_path / "calibrator.safetensors").chosen_ == fix.method
    judged = [*options, "--calibrator=calibrator.safetensors", "--methods=baseline", "--out=b"]
    command_here(tmp_path, "audit", *judged, "--max-fmr=0.02", status=3, page=True)
    assert (pd.read_csv(tmp_path / "b/checks.csv").high <= 0.02).all()
    digest = hashlib.sha256((tmp_path / "calibrator.safetensors").read_bytes()).hexdigest()
    assert digest in (tmp_path / "b/report.html").read_text("utf-8")


def test_a_fix_is_fitted_for_the_fmr_that_it_was_judged_at():
    images, vectors, pairs = synthetic_people(people=240, shots=3)
    vectors[images.site == "c"] += 1.5
    result = audit(pairs, images, None, embeddings=vectors, threshold=0.5, max_fnmr=0.1)
    (target,) = re.findall(r"--target-fmr (\S+)", " ".join(next_steps(result)))
    assert float(target) == pytest.approx(result.options.overall_fmr[1], rel=0.01)


def test_the_worst_pairs_and_a_misfiled_image_are_named():
    random = np.random.default_rng(0)
    vectors = random.normal(size=(120, 64)).repeat(5, axis=0) + random.normal(size=(600, 64)) / 2
    vectors[7] = vectors[300] + random.normal(size=64) / 2
    result = audit(None, embeddings=vectors, threshold=0.5)
    assert result.image_problems.image.tolist() == [IMAGES.image[7]]
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    worst = result.worst_pairs.groupby("error").first()
    assert worst.image1["false match"] == IMAGES.image[7]
    assert worst.score["false match"] == pytest.approx((units[300:305] @ units[7]).max())
    assert worst.score["false non-match"] == pytest.approx((units[5:10] @ units[7]).min(), abs=1e-6)


def test_numeric_groups_sort_as_numbers():
    images = IMAGES.replace({"site": {"a": "10", "b": "9", "c": "-1.5"}})
    assert list(audit(images=images).groups.group.unique()) == ["all", "-1.5", "9", "10"]


def test_the_page_names_the_group_with_most_false_alarms_only_if_it_has_any():
    result = audit(BARE, embeddings=EMBEDDINGS, threshold=0.8, gallery=30)
    rows = result.identification.query("operating_point == 'threshold'").set_index("group")
    assert rows.fpir.idxmax() == "c"
    page = text_of(audit_page(result))
    assert f"For c (site), {words.ranged_in(rows.loc['c'], 'fpir')}" in page
    assert all(f"site: {site} {rows.enrolled[site]} " in page for site in "abc")
    strict = audit(BARE, embeddings=EMBEDDINGS, threshold=0.999, gallery=30)
    assert "(site)" not in next(line for line in repr(strict).splitlines() if "gallery" in line)


def test_two_halves_of_a_crowded_group_are_mistaken_for_each_other():
    is_half = (IMAGES.site == "c") & (IMAGES.identity.str[1:].astype(int) > 60)
    result = audit(images=IMAGES.assign(site=IMAGES.site.mask(is_half, "d")), threshold=0.6)
    sides = IMAGES.set_index("image").assign(half=is_half.to_numpy()).half
    across = PAIRS[(SITE == "c") & (PAIRS.image1.map(sides) != PAIRS.image2.map(sides))]
    counts = f"site: c and d {(across.score >= 0.6).sum():,} of {len(across):,}"
    assert counts in text_of(audit_page(result))


def test_among_many_groups_the_chart_starts_with_one_that_fails():
    small = "small " + (IMAGES.identity.str[1:].astype(int) % 27).astype(str)
    images = IMAGES.assign(site=small.mask(IMAGES.site == "c", "the crowded"))
    result = audit(images=images, threshold=0.6, max_fmr=0.01)
    shown = text_of(chart(result.models[0]))
    assert result.outcome == "fail"
    assert shown.index("the crowded") < shown.index("small 0")


def test_models_without_genuine_pairs_are_compared_by_no_fnmr():
    rows = IMAGES.drop_duplicates("identity").index
    result = audit(None, IMAGES.loc[rows], embeddings=[VECTORS[rows], VECTORS[rows, :8]])
    assert result.comparison.query("metric == 'fnmr'").difference.isna().all()
    assert "unknown" not in repr(result)


def test_a_given_score_without_an_embedding_is_measured_but_fits_no_method():
    result = audit(embeddings=EMBEDDINGS[3:], score="score", methods="erase", threshold=0.6)
    has_both = ~PAIRS[["image1", "image2"]].isin(IMAGES.image[:3].tolist()).any(axis=1)
    overall = result.groups.query("group == 'all' and operating_point == 'fmr@0.01'")
    pairs = overall.set_index("method").eval("impostors + genuine")
    assert pairs.to_dict() == {"baseline": len(PAIRS), "erase": has_both.sum()}
