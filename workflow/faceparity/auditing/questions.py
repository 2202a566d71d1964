"""The further questions about one model's raw scores. Each answer is a table."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints, exact_cosines, members_of, slices, unit_length
from faceparity.auditing import measures
from faceparity.auditing.images import QUALITIES
from faceparity.auditing.measures import Record, rate_record, rates_record, typed_table
from faceparity.auditing.options import Search
from faceparity.config.studies import Measuring
from faceparity.data.dataset import Embeddings
from faceparity.errors import FaceparityError
from faceparity.metrics import pairs as pair_tables
from faceparity.metrics.pairs import EVERYBODY, GROUP, QUALITY, ScoredPairs, attributes_of
from faceparity.metrics.rates import RATES, Rate, Trials, each_group
from faceparity.metrics.roc import NAN, Roc
from faceparity.runtime import in_order

Thresholds = Mapping[str, float]
"""On the scores, by operating point."""
MOST_GROUPS = 100
"""The table of who is mistaken for whom grows with the square of the groups."""
COUNTED, WITH_MARGIN = "counted", "with margin"
BAND_NAMES = {1: ["all"], 2: ["low", "high"], 3: ["low", "middle", "high"]}
UNKNOWN_BAND = "unknown"
SAME_SCORE = 1e-3
"""How far a given score may be from a cosine, as when it was rounded."""
USUAL_LARGEST_GALLERY = 10_000
MOST_SEARCHES = 200_000
SCORES_AT_ONCE = 2**22

GROUP_COLUMNS = {"attribute": "str", "group": "str"}
RATES_COLUMNS = {
    column: type(value)
    for column, value in rates_record(Rate(0, 1, 1.0), Rate(0, 1, 1.0)).items()
    if column not in measures.PEOPLE_COLUMNS
} | dict.fromkeys(measures.PEOPLE_COLUMNS, "Int64")
CROSS_COLUMNS = (
    dict.fromkeys(["attribute", "operating_point", "group1", "group2"], "str")
    | dict.fromkeys(["impostors", "false_matches"], int)
    | dict.fromkeys(["fmr", "fmr_low", "fmr_high"], float)
)
BASIS_COLUMNS = {"basis": "str", "limit": float, "threshold": float}
EER_COLUMNS = dict.fromkeys(["threshold", "eer", "eer_low", "eer_high"], float)
BAND_COLUMNS = {"quality": "str", "band": "str", "band_from": float, "band_to": float}
POINT_COLUMNS = GROUP_COLUMNS | {"operating_point": "str"}
SEARCH_COLUMNS = (
    {"gallery": int}
    | {name + end: float for name in ("fpir", "fnir") for end in ("", "_low", "_high")}
    | {"threshold": float, "enrolled": int}
    | dict.fromkeys([*measures.SEARCH_COUNTS["fpir"], "fpir_people"], int)
    | dict.fromkeys([*measures.SEARCH_COUNTS["fnir"], "fnir_people"], int)
)


def cross_groups(scored: ScoredPairs, thresholds: Thresholds) -> tuple[pd.DataFrame, list[str]]:
    """Who is mistaken for whom: the FMR between every two groups; and what was left out."""
    records, left_out = [], []
    for attribute in scored.attributes:
        one, other, names = pair_tables.side_groups(scored.pairs, attribute)
        if len(names) > MOST_GROUPS:
            left_out.append(f"cross_groups.csv lacks {attribute}, with its {len(names)} groups.")
            continue
        low, high = np.minimum(one, other).astype(np.int16), np.maximum(one, other)
        cells = np.where(scored.behind("fmr") & (low >= 0), low * len(names) + high, -1)
        for cell, rows in enumerate(members_of(cells, len(names) ** 2)):
            if not len(rows):
                continue
            codes = divmod(cell, len(names))
            trials = Trials.of(scored, "fmr", rows, scored.between(attribute, *codes))
            groups = {"group1": names[codes[0]], "group2": names[codes[1]]}
            for point, threshold in thresholds.items():
                rate = rate_record("fmr", trials.rate(scored.scores, threshold))
                records.append({"attribute": attribute, "operating_point": point} | groups | rate)
    return typed_table(records, CROSS_COLUMNS), left_out


def one_threshold(scored: ScoredPairs, search: Search, limit: float) -> pd.DataFrame:
    """Every group's rates at the threshold at which no FMR exceeds the limit as `counted`, and at
    the one `with margin`."""
    thresholds = {COUNTED: search.counted, WITH_MARGIN: search.with_margin}
    records = []
    for attribute, group, *both in each_group(scored):
        for basis, threshold in thresholds.items():
            if threshold is not None:
                keys = {"basis": basis, "limit": limit, "threshold": scored.sign * threshold}
                rates = rates_record(*(trials.rate(scored.scores, threshold) for trials in both))
                records.append(keys | {"attribute": attribute, "group": group} | rates)
    table = typed_table(records, BASIS_COLUMNS | GROUP_COLUMNS | RATES_COLUMNS)
    return table.sort_values("basis", kind="stable", ignore_index=True)


def equal_error(scored: ScoredPairs) -> pd.DataFrame:
    """Each group at the threshold at which its FMR and FNMR meet, if it has both kinds of pair.

    At any threshold the true EER lies between the true FMR and FNMR, so its interval is the one
    that spans both of theirs.
    """
    records = []
    for attribute, group, *both in each_group(scored):
        if all(len(trials.rows) for trials in both):
            rows, weights = np.concatenate([trials.rows for trials in both]), None
            if both[0].shared.weights is not None:
                weights = np.concatenate([np.asarray(trials.shared.weights) for trials in both])
            roc = Roc.weighted(scored.scores[rows], scored.labels[rows], weights)
            threshold, eer = _crossing(roc)
            ends = [end for t in both for end in t.rate(scored.scores, threshold).interval()]
            records.append((attribute, group, scored.sign * threshold, eer, min(ends), max(ends)))
    return typed_table(records, GROUP_COLUMNS | EER_COLUMNS)


def _crossing(roc: Roc) -> tuple[float, float]:
    """The nearest threshold, and the rate on the straight line between the two around it."""
    excess = roc.fpr + roc.tpr - 1  # the FMR less the FNMR, which rises from -1 to 1
    after = int(np.searchsorted(excess, 0))
    around = slice(after - 1, after + 1)
    nearest = after if excess[after] <= -excess[after - 1] else after - 1
    return float(roc.thresholds[nearest]), float(np.interp(0, excess[around], roc.fpr[around]))


def rates_by_quality(
    scored: ScoredPairs, thresholds: Thresholds, detections: pd.DataFrame | None
) -> pd.DataFrame:
    """Each group's rates within bands of image quality, which are the same for every group.

    The qualities of the images' `detections` stand in if the pairs have none.
    """
    pairs, records = scored.pairs, []
    listed = {c.removeprefix(QUALITY): pairs[c].to_numpy() for c in pairs if c.startswith(QUALITY)}
    if not listed and detections is not None:
        for name in QUALITIES:
            values = detections[name].reindex(scored.images.image).to_numpy()
            listed[name] = np.minimum(values[pairs["first"]], values[pairs["second"]])
    groups = [(a, *group) for a, (_, names) in scored.groups.items() for group in enumerate(names)]
    for quality, values in listed.items():
        for band, in_band in _bands(values, scored.counted, pairs.get("stands_for")):
            for attribute, code, group in groups:
                in_group = scored.groups[attribute][0] == code
                both = [Trials.of(scored, name, in_group & in_band) for name in RATES]
                keys = {"quality": quality, "attribute": attribute, "group": group} | band
                for point, threshold in thresholds.items():
                    rates = (trials.rate(scored.scores, threshold) for trials in both)
                    records.append(keys | {"operating_point": point} | rates_record(*rates))
    return typed_table(records, BAND_COLUMNS | POINT_COLUMNS | RATES_COLUMNS)


def _bands(
    values: Floats, counted: Bools, stands_for: pd.Series | None
) -> Iterator[tuple[Record, Bools]]:
    """Thirds of the pairs, as near as tied values allow. A band includes both its ends."""
    known = counted & ~np.isnan(values)
    distinct, codes = np.unique(values[known], return_inverse=True)
    counts = np.bincount(codes, None if stands_for is None else stands_for[known])
    starts = np.arange(len(distinct))
    if len(distinct) > 3:
        below = (np.cumsum(counts) - counts) / counts.sum()
        cuts = [1 + np.abs(below[1:] - share).argmin() for share in (1 / 3, 2 / 3)]
        starts = np.unique([0, *cuts])
    for place, name in enumerate(BAND_NAMES.get(len(starts), [])):
        end = starts[place + 1] if place + 1 < len(starts) else len(distinct)
        low, high = distinct[starts[place]], distinct[end - 1]
        yield {"band": name, "band_from": low, "band_to": high}, (values >= low) & (values <= high)
    if (counted & ~known).any():
        yield {"band": UNKNOWN_BAND, "band_from": NAN, "band_to": NAN}, ~known


def identification(
    scored: ScoredPairs,
    embeddings: Embeddings | None,
    used: Bools,
    thresholds: Thresholds,
    measuring: Measuring,
    threads: int,
) -> pd.DataFrame:
    """The error rates of searches among the `used` images, by the searcher's group."""
    gallery, seed, obstacle = measuring.gallery, measuring.seed, _why_no_search(scored, embeddings)
    nothing = typed_table([], POINT_COLUMNS | SEARCH_COLUMNS)
    if obstacle and gallery:
        raise FaceparityError(f"A gallery cannot be searched, as {obstacle}.")
    if obstacle or not embeddings:
        return nothing
    used = used & embeddings.present
    images = scored.images[used]
    people = images.identity.nunique()
    if gallery and gallery >= people:
        raise FaceparityError(
            f"A gallery of {gallery:,} leaves none of the {people:,} people to search it as a "
            "stranger. Choose a smaller one."
        )
    if people < 2:
        return nothing
    vectors = embeddings.vectors if used.all() else embeddings.vectors[used]
    enrolled = enrol(images, gallery or min(people // 2, USUAL_LARGEST_GALLERY), seed)
    return _search(images, vectors, enrolled, thresholds, seed, threads)


def _why_no_search(scored: ScoredPairs, embeddings: Embeddings | None) -> str:
    if embeddings is None or scored.unit != "people":
        return "that needs embeddings and identities"
    sample = scored.pairs.iloc[:: max(len(scored.pairs) // 10_000, 1)]
    first, second = sample["first"].to_numpy(), sample["second"].to_numpy()
    cosines = exact_cosines(embeddings.vectors, first, second)
    # A pair that lacks an embedding has a cosine of 0.
    if ((np.abs(cosines - sample.score) > SAME_SCORE) & (cosines != 0)).any():
        return "the scores are not the embeddings' cosines, so their thresholds do not carry over"
    return ""


def enrol(images: pd.DataFrame, size: int, seed: int) -> Ints:
    """The rows of one image each of `size` people. Each group of the main attribute has its share
    of the gallery, and so have the people who have a second image to search with."""
    shuffled = images.reset_index(drop=True).sample(frac=1, random_state=seed)
    shuffled["has_more"] = shuffled.identity.duplicated(keep=False)
    strata = [GROUP + attribute for attribute in attributes_of(images)[:1]] + ["has_more"]
    people = shuffled.drop_duplicates("identity").sort_values(strata, kind="stable")
    return people.index.to_numpy()[(2 * np.arange(size) + 1) * len(people) // (2 * size)]


def _search(
    images: pd.DataFrame,
    vectors: Floats,
    gallery: Ints,
    thresholds: Thresholds,
    seed: int,
    threads: int,
) -> pd.DataFrame:
    """Every image that is not in the gallery is searched for. The intervals allow for a person's
    many searches, and hold for this gallery."""
    person, people = images.identity.factorize()
    searches = np.setdiff1d(np.arange(len(images)), gallery)
    if len(searches) > MOST_SEARCHES:
        searches = np.random.default_rng(seed).choice(searches, MOST_SEARCHES, replace=False)
    entry = np.full(len(people), -1)
    entry[person[gallery]] = gallery
    is_enrolled = entry[person[searches]] >= 0
    strangers, members = searches[~is_enrolled], searches[is_enrolled]
    # A stranger errs with the nearest entry, and a member with their own.
    scores = np.full(len(images), NAN)
    entries = unit_length(vectors[gallery].astype(np.float64))

    def nearest(part: slice) -> Floats:
        return (unit_length(vectors[strangers[part]].astype(np.float64)) @ entries.T).max(axis=1)

    parts = list(slices(len(strangers), max(SCORES_AT_ONCE // max(entries.shape), 1)))
    for part, highest in zip(parts, in_order(nearest, parts, threads), strict=True):
        scores[strangers[part]] = highest
    scores[members] = exact_cosines(vectors, members, entry[person[members]])

    groups = [("", EVERYBODY, np.ones(len(images), bool))]
    for attribute in attributes_of(images):
        column = images[GROUP + attribute]
        for group in sorted(set(column.dropna()), key=pair_tables.in_reading_order):
            groups.append((attribute, group, (column == group).to_numpy()))
    records = []
    for attribute, group, in_group in groups:
        alarms = Trials("fmr", strangers[in_group[strangers]], person, person)
        misses = Trials("fnmr", members[in_group[members]], person, person)
        for point, threshold in thresholds.items():
            record: Record = {"attribute": attribute, "group": group, "operating_point": point}
            record |= {"gallery": len(gallery), "enrolled": in_group[gallery].sum()}
            record |= rate_record("fpir", alarms.rate(scores, threshold))
            record |= rate_record("fnir", misses.rate(scores, threshold))
            records.append(record | {"threshold": threshold})
    return typed_table(records, POINT_COLUMNS | SEARCH_COLUMNS)
