"""From a data set to `ScoredPairs`, and from those to a method's `Predictions`."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints, similarities
from faceparity.auditing import accounting
from faceparity.auditing.accounting import PLACEHOLDER, REVIEWED, Ledger, State, used_images
from faceparity.calibration.clustering import collapse_warnings, occupancy
from faceparity.calibration.maps import MapFitter, are_cosines
from faceparity.calibration.method import NotApplicable, Options, cross_validate
from faceparity.config.registry import method_entry
from faceparity.config.studies import Fitting, Scoring
from faceparity.data.dataset import SIDE, Dataset, Embeddings
from faceparity.data.splits import images_in, with_usable_folds
from faceparity.errors import FaceparityError
from faceparity.metrics import pairs as pair_tables
from faceparity.metrics.pairs import FIRST, NO_FOLD, SCORE, SECOND, SIDES, ScoredPairs, Weight
from faceparity.metrics.predictions import FitNotes, Predictions
from faceparity.metrics.roc import Roc
from faceparity.runtime import load_plugin, usable_cores

TESTED_RFW_BLOCKS = range(1, 6)
PAIRS_AT_ONCE = 20_000_000
"""Over all the fits in progress, each of which holds several arrays of the pairs' length."""


def score_pairs(dataset: Dataset, embeddings: Embeddings | None, scoring: Scoring) -> ScoredPairs:
    """The pairs that the protocol keeps, with their given scores or their embeddings' cosines.

    The embeddings are in the order of the data set's images.
    """
    pairs = by_second_image(dataset.pairs, dataset.images)
    _refuse_blank_attributes(pairs)
    ledger = Ledger.of(replace(dataset, pairs=pairs), embeddings, scoring)
    is_used = used_images(dataset) & (ledger.problems != REVIEWED)
    _refuse_heavy_loss(ledger.problems[is_used], dataset.images.image, scoring.max_lost_share)

    kept = pairs.drop(columns=[name for name in pairs if name.startswith(SCORE)])
    kept["row"] = np.arange(len(pairs), dtype=np.int32)
    kept["counted"] = ledger.rows == State.COUNTED
    is_kept = ledger.reasons.isin([""] if scoring.drop_placeholders else ["", PLACEHOLDER])
    kept = kept[is_kept].reset_index(drop=True)
    has_one_each = dataset.has_images and dataset.images.identity[is_used].is_unique
    _refuse_one_class(kept, needs_genuine=not (dataset.drawn or has_one_each))
    scored = ScoredPairs(kept, dataset.images, scoring.distance, warnings=list(ledger.warnings()))
    if ledger.given_scores is not None:
        scored = _with_given_scores(scored, ledger.given_scores[is_kept])
    else:
        assert embeddings
        first, second = kept["first"].to_numpy(), kept["second"].to_numpy()
        kept["score"] = similarities(embeddings.vectors, first, second, distance=scoring.distance)

    kept, warnings = scored.pairs, scored.warnings
    if "fold" in kept:  # `fit` makes none
        kept, on_folds = _with_test_folds(kept, embeddings, scoring)
        warnings = warnings + on_folds
    cosines = not scoring.distance and are_cosines(kept.score.to_numpy())
    scored = replace(scored, pairs=kept, cosines=cosines, warnings=warnings, losses=ledger.losses())
    if not dataset.drawn:
        return scored
    weight: Weight = "pairs" if dataset.lists_genuine else "people"
    return _as_sample(replace(scored, weight=weight, side=ledger.sides(State.COUNTED)))


def by_second_image(pairs: pd.DataFrame, images: pd.DataFrame) -> pd.DataFrame:
    """Where one kind of image meets another, a genuine pair is in the group of its second: a
    person's age is that of the selfie, and not that of the document."""
    if SIDE not in images or not images[SIDE].isin([FIRST, SECOND]).any():
        return pairs
    columns = {}
    for attribute in pair_tables.attributes_of(pairs):
        one, other, names = pair_tables.side_groups(pairs, attribute)
        codes = np.where(pairs.label, other, one)
        columns[SIDES[0] + attribute] = pd.Categorical.from_codes(codes, names)
    return pairs.assign(**columns)


def _with_given_scores(scored: ScoredPairs, given: Floats) -> ScoredPairs:
    """A pair that is NaN here was rejected without a score."""
    scores, is_empty = scored.sign * given.astype(np.float64), np.isnan(given)
    if is_empty.all():
        raise FaceparityError("No pair has a score. Check the column.")
    real, lowest, counts = scores[~is_empty], None, scored.counted & ~is_empty
    if is_empty.any():
        lowest = float(real.min())
        scores[is_empty] = lowest - (np.ptp(real) or 1) / 100
    # A service that writes float32 as text keeps its precision.
    is_single = given.dtype == np.float64 and (real.astype(np.float32) == real).all()
    precision = "float32" if is_single else given.dtype.name
    doubts = []
    if markers := accounting.likely_markers(given[counts].astype(float), scored.labels[counts]):
        options = " ".join(f"--failed-score={marker:.10g}" for marker in markers)
        doubts.append(
            f"{np.isin(given[counts], markers).sum():,} pairs have a score far from all the "
            f"others, which may stand for a failure. If so, add {options} (`failed_score` in a "
            "config), and if it means a rejection, --empty-is-rejection too"
        )
    else:
        _refuse_wrong_direction(scores, scored.labels, scored.distance)
    pairs = scored.pairs.assign(score=scores)
    return replace(scored, pairs=pairs, precision=precision, lowest=lowest, doubts=doubts)


def _as_sample(scored: ScoredPairs) -> ScoredPairs:
    """The drawn pairs, with how many of all the pairs each stands for. More are drawn within the
    groups of the main attribute than across them."""
    main, impostors = "".join(scored.attributes[:1]), scored.behind("fmr")
    (codes, names), stands_for = scored.groups[main], np.ones(len(impostors))
    across = scored.couples().pairs
    for code in range(len(names)):
        images, rows = scored.in_group(main, code), impostors & (codes == code)
        within = scored.couples(images, images).pairs
        stands_for[rows] = within / max(rows.sum(), 1)
        across -= within
    stands_for[impostors & (codes < 0)] = across / max((impostors & (codes < 0)).sum(), 1)
    return replace(scored, pairs=scored.pairs.assign(stands_for=stands_for))


def are_embedded(pairs: pd.DataFrame, embeddings: Embeddings | None) -> Bools:
    if not embeddings:
        return np.ones(len(pairs), bool)
    return embeddings.present[pairs[["first", "second"]].to_numpy()].all(axis=1)


def calibrator_arguments(
    scored: ScoredPairs, embeddings: Embeddings | None, scores: Floats | None, attributes: list[str]
) -> dict[str, Any]:
    """What a `Calibrator`'s methods take for these pairs."""
    pairs, people = scored.pairs, scored.images.identity
    sides = pairs[["first", "second"]].to_numpy()
    groups = {name: pairs[[side + name for side in SIDES]].to_numpy(object) for name in attributes}
    arguments: dict[str, Any] = {"X": scores, "groups": groups or None}
    if embeddings:
        arguments.update(X=sides, embeddings=embeddings.vectors, scores=scores)
    if people.notna().all():
        arguments["identities"] = people if embeddings else people.to_numpy(object)[sides]
    return arguments


def given_clusters(scored: ScoredPairs) -> dict[int, Ints]:
    """The clusters in the image table, for every fold."""
    return dict.fromkeys(scored.pairs.fold.unique().tolist(), scored.images.cluster.to_numpy())


def fits_at_once(scored: ScoredPairs, threads: int) -> int:
    """How many of these threads the memory allows to fit side by side."""
    return max(min(threads, PAIRS_AT_ONCE // len(scored.pairs)), 1)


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
        threads: How many folds may run side by side, of `auto` or of a network on a CPU. By
            default, one for each core.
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
    threads = threads or usable_cores()
    if fitting.method == "auto":
        threads = fits_at_once(scored, threads)
    elif trains_on != "cpu":  # the GPU that a job holds is current in its own thread alone
        threads = 1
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
        problems = embeddings.images.problem[images_in(pairs, len(embeddings.names))]
        _refuse_heavy_loss(problems, embeddings.names, scoring.max_lost_share)
        lacking = ~are_embedded(pairs, embeddings)
        if lacking.any():
            pairs.loc[lacking, ["fold", "tested"]] = NO_FOLD, False
            warnings.append(
                f"{lacking.sum():,} pairs lack an embedding, and are left out of cross-validation."
            )
    pairs, too_few = with_usable_folds(pairs)
    return pairs, warnings + too_few


def _refuse_blank_attributes(pairs: pd.DataFrame) -> None:
    for attribute in pair_tables.attributes_of(pairs):
        if not pair_tables.group_names(pairs, attribute):
            raise FaceparityError(
                f"The attribute {attribute!r} is empty for every pair. Fill it in, or name others "
                "with --attributes (`attributes` in a config)."
            )


def _refuse_one_class(pairs: pd.DataFrame, *, needs_genuine: bool) -> None:
    """All pairs are impostors where each person has one image."""
    labels = pairs.label[pairs.counted]
    if labels.all() or (needs_genuine and not labels.any()):
        raise FaceparityError(
            f"Of the {len(labels):,} pairs that could be compared, without repeats and copies, "
            f"{labels.sum():,} are genuine. Both genuine and impostor pairs are needed: check the "
            "labels and the images' names. If a service gives no score for a pair that it rejects, "
            "add --empty-is-rejection."
        )


def _refuse_wrong_direction(scores: Floats, labels: Bools, distance: bool) -> None:
    """Refuse scores on which impostors clearly rank above genuine pairs."""
    roc = Roc.of(scores, labels)
    chance = np.sqrt((len(scores) + 1) / (12 * max(roc.genuine, 1) * roc.impostors))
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
