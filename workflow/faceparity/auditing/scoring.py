"""From a data set to `ScoredPairs`, and from those to a method's `Predictions`."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints, exact_cosines
from faceparity.calibration.clustering import collapse_warnings, occupancy
from faceparity.calibration.maps import MapFitter, are_cosines
from faceparity.calibration.method import NotApplicable, Options, cross_validate
from faceparity.config.registry import method_entry
from faceparity.config.studies import Fitting, Scoring
from faceparity.data.dataset import Dataset, Embeddings
from faceparity.data.splits import images_in, with_usable_folds
from faceparity.errors import FaceparityError
from faceparity.metrics.pairs import (
    GROUP,
    NO_FOLD,
    SCORE,
    NotCounted,
    ScoredPairs,
    attributes_of,
    couple_keys,
    group_names,
    has_both_classes,
    pair_groups,
)
from faceparity.metrics.predictions import FitNotes, Predictions
from faceparity.metrics.roc import Roc
from faceparity.runtime import load_plugin, usable_cores

UNUSUAL_SIZE = "not of the usual size"
EXCLUDED = "identity excluded by the protocol"
FAILED = "failed comparison"
EXCLUDED_RFW_FOLDERS = ("African/m.0gc2xf9/", "African/m.05xpnv/", "Asian/m.0z08d8y/")
TESTED_RFW_BLOCKS = range(1, 6)


def score_pairs(dataset: Dataset, embeddings: Embeddings | None, scoring: Scoring) -> ScoredPairs:
    """The pairs that the protocol keeps, with their given scores or their embeddings' cosines.

    The embeddings are in the order of the data set's images.
    """
    images, pairs = dataset.images, dataset.pairs
    _refuse_blank_attributes(pairs)
    counted, not_counted = counted_rows(dataset, scoring.column)
    reasons, losses = _reasons_to_drop(dataset, embeddings, scoring)

    kept = pairs.drop(columns=[name for name in pairs if name.startswith(SCORE)])
    kept = kept.assign(row=np.arange(len(pairs), dtype=np.int32), counted=counted)
    if scoring.column:
        scores = pairs[SCORE + scoring.column]
        kept["score"] = -scores if scoring.distance else scores
    kept = kept[reasons == ""].reset_index(drop=True)
    _refuse_one_class(kept)
    if scoring.column:
        _refuse_wrong_direction(kept.score.to_numpy(), kept.label.to_numpy(), scoring.distance)
    else:
        assert embeddings
        first, second = kept["first"].to_numpy(), kept["second"].to_numpy()
        kept["score"] = exact_cosines(embeddings.vectors, first, second)

    warnings: list[str] = []
    if "fold" in kept:  # `fit` makes none
        kept, warnings = _with_test_folds(kept, embeddings, scoring)
    cosines = not scoring.distance and are_cosines(kept.score.to_numpy())
    return ScoredPairs(kept, images, scoring.distance, cosines, not_counted, warnings, losses)


def counted_rows(dataset: Dataset, column: str | None = None) -> tuple[Bools, NotCounted]:
    """Which rows are neither an image against itself nor a repeat of an earlier pair.

    The first row of a pair stands even if it failed, so that a retry hides no failure.
    """
    pairs = dataset.pairs
    if not dataset.has_images:
        return np.ones(len(pairs), bool), NotCounted()
    first, second = pairs["first"].to_numpy(), pairs["second"].to_numpy()
    key = couple_keys(first, second)
    order = np.argsort(key, kind="stable")
    key = key[order]
    repeats = np.flatnonzero(key[1:] == key[:-1]) + 1
    later, earliest = order[repeats], order[np.searchsorted(key, key[repeats])]
    apart = first[later] != second[later]
    later, earliest = later[apart], earliest[apart]

    counted = first != second
    self_pairs = int((~counted).sum())
    counted[later] = False
    labels, other_scores = pairs.label.to_numpy(), 0
    other_labels = int((labels[later] != labels[earliest]).sum())
    if column:
        scores = pairs[SCORE + column].to_numpy()
        both_failed = np.isnan(scores[later]) & np.isnan(scores[earliest])
        other_scores = int(((scores[later] != scores[earliest]) & ~both_failed).sum())
    return counted, NotCounted(self_pairs, len(later), other_labels, other_scores)


def given_clusters(scored: ScoredPairs) -> dict[int, Ints]:
    """The clusters in the image table, for every fold."""
    return dict.fromkeys(scored.pairs.fold.unique().tolist(), scored.images.cluster.to_numpy())


def predict(
    scored: ScoredPairs,
    embeddings: Embeddings | None,
    fitting: Fitting,
    clusters: Mapping[int, Ints],
    device: str = "auto",
    threads: int | None = None,
    finished: Path | None = None,
) -> Predictions:
    """Cross-validate one method. If the data cannot support it, the notes say why.

    Args:
        threads: How many folds may train a network side by side on a CPU. By default, one for
            each core.
        finished: Where a method that trains one keeps its finished folds, as `cross_validate` says.
    """
    entry = method_entry(fitting.method)
    method = load_plugin(entry.plugin)
    maps = MapFitter(fitting.calibrator)
    options = Options(maps, fitting.protocol, fitting.settings, seed=fitting.seed, device=device)
    vectors = embeddings.vectors if embeddings else None
    trains_on, left_out = "", ""
    if entry.learned:
        from faceparity.faces.devices import choose_device, describe  # it loads torch

        trains_on = describe(choose_device(device))
        finished = finished / quote(trains_on, safe="") if finished else None
    # The GPU that a job holds is current in its own thread alone.
    threads = (threads or usable_cores()) if trains_on == "cpu" else 1
    try:
        predictions = cross_validate(method, scored, options, vectors, clusters, threads, finished)
    except NotApplicable as reason:
        predictions, left_out = Predictions({}, {}), str(reason)
        logging.info("Left out, as %s.", reason)
    folds = occupancy(scored.pairs, clusters) if clusters else []
    notes = FitNotes(
        left_out,
        dict(maps.counts),
        folds,
        collapse_warnings(folds) if clusters else [],
        "" if left_out else options.notes.get("device", trains_on),
        options.notes.get("chosen", []),
        options.notes.get("choice", ""),
    )
    return replace(predictions, notes=notes)


def _reasons_to_drop(
    dataset: Dataset, embeddings: Embeddings | None, scoring: Scoring
) -> tuple[pd.Series, pd.DataFrame]:
    """Why each pair is dropped, or "" if it is kept; and the losses by group."""
    images, pairs = dataset.images, dataset.pairs
    problems, is_used = pd.Series("", images.index), np.zeros(len(images), bool)
    if embeddings and not scoring.column:
        problems = embeddings.images.problem
        if scoring.usual_size:
            sizes = embeddings.images[["width", "height"]]
            is_unusual = (sizes.width > 0) & (sizes != list(scoring.usual_size)).any(axis=1)
            problems = problems.mask(is_unusual, UNUSUAL_SIZE)
        is_used = images_in(pairs, len(images))
        _refuse_heavy_loss(problems[is_used], images.image, scoring.max_lost_share)

    known = list(dict.fromkeys(["", EXCLUDED, FAILED, *problems.unique()]))
    by_image = pd.Categorical(problems, categories=known).codes
    first, second = by_image[pairs["first"]], by_image[pairs["second"]]
    codes = np.where(first > 0, first, second)
    if scoring.column:
        codes[pairs[SCORE + scoring.column].isna()] = known.index(FAILED)
    if scoring.drop_rfw_identities:
        is_excluded = images.image.str.startswith(EXCLUDED_RFW_FOLDERS).to_numpy()
        codes[is_excluded[pairs["first"]]] = known.index(EXCLUDED)
    reasons = pd.Series(pd.Categorical.from_codes(codes, known), pairs.index)
    return reasons, _losses(images[is_used], problems[is_used], pairs, reasons)


def _losses(
    images: pd.DataFrame, problems: pd.Series, pairs: pd.DataFrame, reasons: pd.Series
) -> pd.DataFrame:
    """Images and pairs by group and reason. The reason "" counts those that were kept, and the
    attribute "" the whole data set."""
    parts = [("", "", problems, reasons)]
    for attribute in attributes_of(pairs):
        codes, names = pair_groups(pairs, attribute)
        for code, group in enumerate(names):
            of_images = problems[images[GROUP + attribute] == group]
            parts.append((attribute, group, of_images, reasons.take(np.flatnonzero(codes == code))))
    rows = []
    for attribute, group, of_images, of_pairs in parts:
        counts = {"images": of_images.value_counts(), "pairs": of_pairs.value_counts()}
        table = pd.DataFrame(counts).fillna(0).astype(int).sort_index()
        rows += [(attribute, group, *row) for row in table.itertuples() if row.images or row.pairs]
    losses = pd.DataFrame(rows, columns=["attribute", "group", "reason", "images", "pairs"])
    return losses.assign(failure=~losses.reason.isin(["", EXCLUDED, UNUSUAL_SIZE]))


def _with_test_folds(
    pairs: pd.DataFrame, embeddings: Embeddings | None, scoring: Scoring
) -> tuple[pd.DataFrame, list[str]]:
    """Adds `tested`. A pair with a given score but no embedding is measured, but is in no fold."""
    if scoring.rfw_folds == "blocks":
        pairs = pairs.assign(fold=pairs.block, tested=pairs.block.isin(TESTED_RFW_BLOCKS))
    else:
        pairs = pairs.assign(tested=pairs.fold != NO_FOLD)
    warnings = []
    if embeddings and scoring.column:
        sides = pairs[["first", "second"]].to_numpy()
        problems = embeddings.images.problem[images_in(pairs, len(embeddings.names))]
        _refuse_heavy_loss(problems, embeddings.names, scoring.max_lost_share)
        lacking = ~embeddings.present[sides].all(axis=1)
        if lacking.any():
            pairs.loc[lacking, ["fold", "tested"]] = NO_FOLD, False
            warnings.append(
                f"{lacking.sum():,} pairs lack an embedding, and are left out of cross-validation."
            )
    pairs, too_few = with_usable_folds(pairs)
    return pairs, warnings + too_few


def _refuse_blank_attributes(pairs: pd.DataFrame) -> None:
    for attribute in attributes_of(pairs):
        if not group_names(pairs, attribute):
            raise FaceparityError(
                f"The attribute {attribute!r} is empty for every pair. Fill it in, or name others "
                "with --attributes (`attributes` in a config)."
            )


def _refuse_one_class(pairs: pd.DataFrame) -> None:
    if not has_both_classes(pairs.label.to_numpy()):
        raise FaceparityError(
            f"Of the {len(pairs):,} pairs that could be compared, {pairs.label.sum():,} are "
            "genuine. Both genuine and impostor pairs are needed: check the labels."
        )
    if not has_both_classes(pairs.label[pairs.counted].to_numpy()):
        raise FaceparityError(
            "Without repeats and images compared with themselves, the pairs are all genuine or "
            "all impostors. Both kinds are needed: check the images' names."
        )


def _refuse_wrong_direction(scores: Floats, labels: Bools, distance: bool) -> None:
    """Refuse scores on which impostors clearly rank above genuine pairs."""
    roc = Roc.of(scores, labels)
    chance = np.sqrt((len(scores) + 1) / (12 * roc.genuine * roc.impostors))
    if roc.auroc() < max(0.5 - 2 * chance, 0.25):
        fix = "are similarities, leave out" if distance else "are distances, add"
        raise FaceparityError(
            f"The scores run the wrong way: their AUROC is {roc.auroc():.3f}. If they {fix} "
            "--distance (`distance` in a config). Otherwise check that 1 labels a genuine pair."
        )


def _refuse_heavy_loss(problems: pd.Series, names: pd.Series, max_share: float) -> None:
    lost = problems[problems != ""]
    if len(lost) > max_share * len(problems):
        reasons = "; ".join(f"{n:,} {reason}" for reason, n in lost.value_counts().items())
        raise FaceparityError(
            f"{len(lost):,} of {len(problems):,} images were lost ({reasons}), such as "
            f"{names[lost.index[0]]!r}. Check the data, or raise `max_lost_share` above "
            f"{max_share}."
        )
