"""Error rates when a face is searched for in a gallery, by the searcher's group."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints, exact_cosines, unit_length
from faceparity.metrics.audit import EVERYBODY, Record
from faceparity.metrics.pairs import GROUP, attributes_of
from faceparity.metrics.rates import Rate, SharedPeople

COUNTS = {"fpir": ("unenrolled_searches", "false_alarms"), "fnir": ("enrolled_searches", "misses")}
COLUMNS = (
    dict.fromkeys(["attribute", "group", "operating_point"], "str")
    | {"gallery": int}
    | {name + end: float for name in COUNTS for end in ("", "_low", "_high")}
    | {"threshold": float, "enrolled": int}
    | dict.fromkeys([*COUNTS["fpir"], "fpir_people", *COUNTS["fnir"], "fnir_people"], int)
)
NO_IDENTIFICATION = pd.DataFrame(columns=list(COLUMNS)).astype(COLUMNS)
USUAL_LARGEST_GALLERY = 10_000
MOST_SEARCHES = 200_000
SCORES_AT_ONCE = 2**22


def enrol(images: pd.DataFrame, size: int, seed: int) -> Ints:
    """The rows of one image each of `size` people. Each group of the main attribute has its share
    of the gallery, and so have the people who have a second image to search with."""
    shuffled = images.reset_index(drop=True).sample(frac=1, random_state=seed)
    shuffled["has_more"] = shuffled.identity.duplicated(keep=False)
    strata = [GROUP + attribute for attribute in attributes_of(images)[:1]] + ["has_more"]
    people = shuffled.drop_duplicates("identity").sort_values(strata, kind="stable")
    return people.index.to_numpy()[(2 * np.arange(size) + 1) * len(people) // (2 * size)]


def identification(
    images: pd.DataFrame,
    vectors: Floats,
    thresholds: Mapping[str, float],
    size: int | None,
    seed: int,
) -> pd.DataFrame:
    """Every image that is not in the gallery is searched for. By default half the people are
    enrolled. The intervals allow for a person's many searches, and hold for this gallery."""
    person, people = images.identity.factorize()
    gallery = enrol(images, size or min(len(people) // 2, USUAL_LARGEST_GALLERY), seed)
    searches = np.setdiff1d(np.arange(len(images)), gallery)
    if len(searches) > MOST_SEARCHES:
        searches = np.random.default_rng(seed).choice(searches, MOST_SEARCHES, replace=False)
    entry = np.full(len(people), -1)
    entry[person[gallery]] = gallery
    is_enrolled = entry[person[searches]] >= 0
    strangers, members = searches[~is_enrolled], searches[is_enrolled]
    nearest = _highest_cosines(vectors, strangers, gallery)
    own = exact_cosines(vectors, members, entry[person[members]])

    groups = [("", EVERYBODY, np.ones(len(images), bool))]
    for attribute in attributes_of(images):
        column = images[GROUP + attribute]
        groups += [(attribute, g, (column == g).to_numpy()) for g in sorted(set(column.dropna()))]
    records = []
    for attribute, group, is_in in groups:
        outside, inside = is_in[strangers], is_in[members]
        for point, threshold in thresholds.items():
            record: Record = {"attribute": attribute, "group": group, "operating_point": point}
            record |= {"gallery": len(gallery), "enrolled": is_in[gallery].sum()}
            alarms = nearest[outside] >= threshold
            record |= _record("fpir", _rate(person[strangers][outside], alarms, nearest[outside]))
            misses = own[inside] < threshold
            record |= _record("fnir", _rate(person[members][inside], misses, -own[inside]))
            records.append(record | {"threshold": threshold})
    return pd.DataFrame(records, columns=list(COLUMNS)).astype(COLUMNS)


def _highest_cosines(vectors: Floats, searches: Ints, gallery: Ints) -> Floats:
    entries = unit_length(vectors[gallery].astype(np.float64))
    highest, step = np.empty(len(searches)), max(SCORES_AT_ONCE // max(entries.shape), 1)
    for start in range(0, len(searches), step):
        part = unit_length(vectors[searches[start : start + step]].astype(np.float64))
        highest[start : start + step] = (part @ entries.T).max(axis=1)
    return highest


def _rate(searcher: Ints, wrong: Bools, difficulty: Floats) -> Rate:
    return SharedPeople(searcher, searcher).rate(wrong, difficulty)


def _record(name: str, rate: Rate) -> Record:
    searches, errors = COUNTS[name]
    low, high = rate.interval()
    counts = {searches: rate.pairs, errors: rate.errors, f"{name}_people": rate.people}
    return counts | {name: rate.value, f"{name}_low": low, f"{name}_high": high}
