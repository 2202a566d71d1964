"""Every pair, and every person once, against plain counts."""

import numpy as np
import pandas as pd
import pytest

import faceparity
from faceparity.auditing import every_pair
from faceparity.auditing.lookalikes import find_lookalikes
from helpers import SHARED, needs_shared

pytestmark = pytest.mark.usefixtures("few_draws")


def people(count=90, most=6, seed=0):
    """Each has 1 to `most` images. `site` is a person's, and `age` an image's."""
    random = np.random.default_rng(seed)
    person = np.repeat(np.arange(count), random.integers(1, most + 1, count))
    site = np.array(["a", "b", "b", None])[person % 4]
    vectors = random.normal(size=(count, 24))[person] + random.normal(size=(len(person), 24))
    vectors[site == "a"] += 0.5
    images = pd.DataFrame({"image": [f"{n}.jpg" for n in range(len(person))], "site": site})
    images["identity"] = [f"p{p}" for p in person]
    images["age"] = random.choice(["old", "young"], len(person))
    images["kind"] = random.choice(["document", "selfie", "other"], len(person), p=[0.4, 0.5, 0.1])
    return images, vectors.astype(np.float32)


IMAGES, VECTORS = people()


def listed(images=IMAGES, vectors=VECTORS, rows=None):
    """All pairs, or those of these rows, with both sides' columns."""
    first, second = np.triu_indices(len(images), 1) if rows is None else rows
    sides = (
        images.iloc[side].add_suffix(n).reset_index(drop=True)
        for n, side in zip("12", (first, second), strict=True)
    )
    pairs = pd.concat(sides, axis=1)
    a, b = vectors[first].astype(float), vectors[second].astype(float)
    cosines = (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    couple = np.sort(pairs[["identity1", "identity2"]].to_numpy(str), axis=1)
    return pairs.assign(
        score=cosines,
        distance=np.linalg.norm(a - b, axis=1),
        genuine=pairs.identity1 == pairs.identity2,
        couple=list(map(" ".join, couple)),
    )


def plainly(pairs, threshold, weight):
    """The pairs, the errors and the rate."""
    wrong = (pairs.score >= threshold) != pairs.genuine
    rate = wrong.groupby(pairs.couple).mean().mean() if weight == "people" else wrong.mean()
    return len(pairs), wrong.sum(), rate


def assert_groups(table, pairs, weight, sign=1):
    assert len(table)
    for row in table.itertuples():
        own = pairs
        if row.attribute:
            own = pairs[
                (pairs[row.attribute + "1"] == row.group)
                & (pairs[row.attribute + "2"] == row.group)
            ]
        cut = sign * row.threshold - 1e-12
        assert (row.impostors, row.false_matches, row.fmr) == pytest.approx(
            plainly(own[~own.genuine], cut, weight)
        )
        assert (row.genuine, row.false_non_matches, row.fnmr) == pytest.approx(
            plainly(own[own.genuine], cut, weight)
        )
        assert row.fmr_low <= row.fmr < row.fmr_high


def audit(pairs=None, **options):
    usual = {"images": IMAGES, "embeddings": VECTORS, "attributes": "site,age"}
    return faceparity.audit(pairs, **usual | {"methods": "baseline", "threshold": 0.45} | options)


@pytest.fixture
def small_blocks(monkeypatch):
    """As for a large set: several blocks, and only the highest impostors kept whole."""
    sizes = {"BLOCK": 100, "ROWS": 30, "FEWEST_KEPT": 3000, "SAMPLED": 2000}
    for name, size in sizes.items():
        monkeypatch.setattr(every_pair, name, size)


@pytest.mark.parametrize("weight", [None, "pairs"])
def test_every_pair_is_counted_once_by_either_weight(small_blocks, weight):
    result, pairs = audit(weight=weight, max_fmr=0.05), listed()
    weight = weight or "people"
    assert result.models[0].account.weight == weight
    assert not result.models[0].measures.notes or weight == "pairs"
    assert_groups(result.groups, pairs, weight)
    assert_groups(result.one_threshold, pairs, weight)
    impostors = pairs[~pairs.genuine]
    at_target = result.groups.query("operating_point == 'fmr@0.01'").iloc[0]
    next_lower = impostors.score[impostors.score < at_target.threshold - 1e-12].max()
    assert at_target.fmr <= 0.01 < plainly(impostors, next_lower, weight)[2]

    across = result.cross_groups.query(
        "operating_point == 'threshold' and group1 == 'old' and group2 == 'young'"
    )
    expected = plainly(impostors[impostors.age1 != impostors.age2], 0.45, weight)
    assert list(across.iloc[0][["impostors", "false_matches", "fmr"]]) == pytest.approx(expected)
    unknown = result.ungrouped.query("rate == 'fmr' and pairs_with == 'unknown'").iloc[0]
    expected = plainly(impostors[impostors.site1.isna() & impostors.site2.isna()], 0.45, weight)
    assert list(unknown[["pairs", "errors", "value"]]) == pytest.approx(expected)
    for row in result.suspects.query("kind == 'couple'").itertuples():
        theirs = impostors[impostors.couple == " ".join(sorted([row.name, row.other_name]))]
        assert (row.pairs, row.errors) == plainly(theirs, 0.45, weight)[:2]


@pytest.mark.parametrize("weight", ["people", "pairs"])
def test_a_list_of_every_pair_gives_the_same_intervals_and_checks(small_blocks, weight):
    options = {"weight": weight, "max_fmr": 0.05, "max_excess": 0.5}
    as_list, in_blocks = audit(listed()[["image1", "image2"]], **options), audit(**options)
    for name in ("groups", "checks"):
        tables = (getattr(result, name).drop(columns="dataset") for result in (as_list, in_blocks))
        pd.testing.assert_frame_equal(*tables)


def test_the_variance_by_people_is_that_of_the_couples_shares(monkeypatch):
    monkeypatch.setattr("faceparity.metrics.rates.SKEW", 0)
    row = audit(threshold=0.3).groups.query("operating_point == 'threshold'").iloc[0]
    pairs = listed().query("not genuine")
    residuals = (pairs.score >= 0.3).groupby(pairs.couple).mean() - row.fmr
    sides = residuals.index.str.split()
    by_person = pd.concat([residuals.set_axis(sides.str[n]) for n in (0, 1)]).groupby(level=0).sum()
    variance = ((by_person**2).sum() - (residuals**2).sum()) / len(residuals) ** 2
    # The jackknife's correction and Student's t each add a few percent.
    assert 1 < row.fmr * (1 - row.fmr) / row.fmr_effective_pairs / variance < 1.15


def test_what_is_too_much_to_keep_is_estimated_and_said(small_blocks, monkeypatch):
    monkeypatch.setattr(every_pair, "MOST_KEPT", 3000)
    monkeypatch.setattr(every_pair, "MOST_GENUINE", 400)
    result, pairs = audit(threshold=0.15), listed()
    row = result.groups.query("operating_point == 'threshold'").iloc[0]
    assert (row.impostors, row.genuine) == tuple(pairs.genuine.value_counts())
    assert row.fmr == pytest.approx(plainly(pairs[~pairs.genuine], 0.15, "people")[2], rel=0.1)
    assert len(result.models[0].measures.notes) == 2


def test_past_the_limit_on_images_whole_people_are_sampled(monkeypatch):
    monkeypatch.setattr("faceparity.data.splits.MOST_IMAGES", 200)
    account = audit().models[0].account
    assert 195 <= account.states["images"]["total"] - account.states["images"]["excluded"] <= 200
    assert f"{account.census[0].people} of the 90 people" in " ".join(account.warnings)


def test_models_are_compared_on_the_images_that_both_have(small_blocks):
    other = VECTORS + np.random.default_rng(1).normal(size=VECTORS.shape).astype(np.float32)
    other[::40] = np.nan
    table = audit(embeddings={"old": other, "new": VECTORS}).comparison
    row = table.query("group == 'all' and operating_point == 'fmr@0.01' and metric == 'fnmr'").iloc[
        0
    ]
    kept = ~np.isnan(other[:, 0])
    for rate, vectors in ((row.model_rate, VECTORS), (row.against_rate, other)):
        pairs = listed(IMAGES[kept], vectors[kept])
        impostors = pairs[~pairs.genuine].sort_values("score", ascending=False)
        share = (1 / impostors.groupby("couple").score.transform("size")).cumsum()
        rejected = impostors.score[share > 0.01 * share.iloc[-1] + 1e-9].iloc[0]
        assert rate == pytest.approx(plainly(pairs[pairs.genuine], rejected + 1e-12, "people")[2])
    assert row.low < row.difference < row.high < 0


def test_methods_estimate_the_headlines_rates_from_their_drawn_pairs(monkeypatch):
    monkeypatch.setattr("faceparity.data.splits.IMPOSTORS_PER_FOLD", 8000)
    images, vectors = people(500, 8)
    vectors[images.site == "a"] += 0.7  # its pairs are drawn more often than their share
    options = {"images": images.assign(one="all"), "embeddings": vectors, "attributes": "site"}
    # The oracle of one group ranks as the raw scores do.
    groups = audit(**options | {"attributes": "site,one"}, methods="oracle", fmr=0.03).groups
    groups = groups.query("operating_point == 'fmr@0.03' and attribute == 'one'").set_index(
        "method"
    )
    assert groups.impostors.oracle < groups.impostors.baseline / 10
    assert groups.fnmr.oracle == pytest.approx(groups.fnmr.baseline, rel=0.1)


def across_kinds():
    documents, selfies = (np.flatnonzero(IMAGES.kind == kind) for kind in ("document", "selfie"))
    pairs = listed(rows=(np.repeat(documents, len(selfies)), np.tile(selfies, len(documents))))
    return pairs.assign(age1=pairs.age1.mask(pairs.genuine, pairs.age2))


def test_documents_meet_only_selfies_and_a_genuine_pair_goes_by_its_selfie(small_blocks):
    result = audit(between="kind=document,selfie", methods="gst")
    assert_groups(result.groups.query("method == 'baseline'"), across_kinds(), "people")
    assert result.groups.query("method == 'gst'").genuine.max() == across_kinds().genuine.sum()


def test_a_document_is_in_its_owners_group_where_only_selfies_have_one():
    images = IMAGES.assign(site=IMAGES.site.where(IMAGES.kind == "selfie"))
    result = audit(images=images, between="kind=document,selfie", attributes="site")
    pairs = across_kinds()
    pairs["site1"] = pairs.site1.where(pairs.identity1.isin(pairs.identity2))
    assert_groups(result.groups, pairs, "people")
    assert set(result.groups.group) == {"all", "a", "b"}


@pytest.mark.parametrize("key", ["image", "identity"])
def test_a_table_that_contradicts_the_pairs_groups_says_so(key):
    pairs = listed().rename(columns={"identity1": "id1", "identity2": "id2"})
    pairs = pairs[["image1", "image2", "id1", "id2", "site1", "site2", "score"]]
    table = IMAGES[list({key: 0, "identity": 0, "site": 0})].drop_duplicates()

    def warnings(sites):
        result = faceparity.audit(pairs, images=table.assign(site=sites), methods="baseline")
        return len(result.models[0].account.warnings)

    as_given = warnings(table.site)
    assert warnings(table.site.map({"a": "north", "b": "south"})) == as_given
    assert warnings(table.site.mask(table.identity == "p0", "b")) == as_given + 1


@pytest.mark.parametrize("columns", [["image", "identity"], ["image"]])
def test_listed_genuine_pairs_meet_every_other_persons_second_image(small_blocks, columns):
    genuine = across_kinds().query("genuine")
    result = audit(
        genuine[["image1", "image2"]].assign(label=1), images=IMAGES[[*columns, "site", "age"]]
    )
    pairs = across_kinds()
    pairs = pairs[pairs.image1.isin(genuine.image1) & pairs.image2.isin(genuine.image2)]
    assert_groups(result.groups, pairs, "pairs")


def test_with_one_image_each_the_fmr_alone_is_judged(tmp_path):
    rows = IMAGES.drop_duplicates("identity").index
    given = {"images": IMAGES.loc[rows], "embeddings": VECTORS[rows], "methods": None}
    result = audit(**given, max_fmr=0.5, out=tmp_path)
    row = result.groups.query("operating_point == 'threshold'").iloc[0]
    expected = plainly(listed(IMAGES.loc[rows], VECTORS[rows]), 0.45, "pairs")
    assert (row.impostors, row.false_matches, row.fmr) == pytest.approx(expected)
    assert (result.outcome, row.genuine) == ("pass", 0)
    assert audit(**given, max_fmr=0.5, max_fnmr=0.5).outcome == "undecided"
    assert len(
        audit(
            **given | {"embeddings": [VECTORS[rows]] * 2}, max_excess=1, fmr=0.1, out=tmp_path
        ).comparison
    )


def test_embeddings_may_be_compared_by_euclidean_distance(small_blocks):
    result, pairs = audit(distance=True, threshold=7), listed()
    assert_groups(result.groups, pairs.assign(score=-pairs.distance), "people", sign=-1)
    assert audit(embeddings=VECTORS + 2, threshold=0.6).models[0].measures.alarm


def test_without_labels_a_crowded_group_is_found_and_decides_nothing(tmp_path):
    random = np.random.default_rng(0)
    centres = random.normal(size=(400, 32))
    centres[:60] = centres[0] + 0.8 * centres[:60]
    vectors = centres.repeat(2, axis=0) + 0.3 * random.normal(size=(800, 32))
    images = pd.DataFrame({"identity": [f"p{n // 2}" for n in range(800)]}).reset_index(
        names="image"
    )
    result = audit(images=images, embeddings=vectors, attributes=None, threshold=0.6, max_fmr=0.05)
    members = result.lookalikes.query("finding")
    assert members.identity.str[1:].astype(int).lt(60).mean() > 0.8
    assert (result.outcome, list(result.checks.attribute)) == ("pass", [""])
    clustered = images.assign(
        lookalikes=images.identity.map(result.lookalikes.set_index("identity").cluster)
    )
    rows = result.groups.query("attribute == 'lookalikes' and operating_point == 'threshold'")
    assert_groups(rows.head(2), listed(clustered, vectors.astype(np.float32)), "people")
    assert rows.fmr_low.iloc[0] > 0.05
    page = result.save(tmp_path).read_text()
    assert all(f"{len(members)} people of" in text for text in (str(result), page))
    assert f'data-label="People">{len(members)}<' in page


def test_a_large_group_that_lies_far_apart_is_found():
    vectors = np.random.default_rng(0).normal(size=(400, 64))
    vectors[:100] += 2
    members = find_lookalikes(pd.DataFrame({"identity": range(400), "image": ""}), vectors, 0)
    assert members.identity[members.finding].astype(int).max() < 100


@needs_shared
def test_facenets_worst_cluster_is_the_mostly_asian_one(monkeypatch):
    monkeypatch.setattr("faceparity.auditing.lookalikes.CROWDS", 1)
    images = pd.read_csv(SHARED / "data/lfw/images.csv")
    table = pd.read_parquet(SHARED / "data/lfw/embeddings.parquet").set_index("image")
    members = find_lookalikes(images, np.stack(table.embedding[images.image]).astype("f4"), 0)
    worst = members.query("cluster == 'cluster 1' and finding").merge(images)
    assert (worst.race == "asian").mean() > 0.5


def test_an_excess_may_be_unbounded_where_people_are_in_two_groups():
    assert (
        audit(threshold=0.99, max_excess=1).checks.query("attribute == 'age'").high.max() == np.inf
    )


def test_a_crowd_with_no_groups_seldom_has_a_finding():
    random, images = np.random.default_rng(0), pd.DataFrame({"identity": range(200), "image": ""})
    crowds = (1 + random.normal(size=(200, 16)) * np.geomspace(3, 0.5, 16) for _ in range(20))
    assert sum(find_lookalikes(images, crowd, 0).finding.any() for crowd in crowds) <= 1
