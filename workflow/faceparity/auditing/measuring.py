"""From a run's scored pairs to its `Measures`. An audit and a study's job both call `measure`."""

import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from scipy.special import bdtr, bdtrc

from faceparity.arrays import Bools, Floats, Ints, unit_length
from faceparity.auditing import groups, measures, questions
from faceparity.auditing.folds import evaluate
from faceparity.auditing.measures import RAW, SHIPPED, Measures, MethodResult, SavedCalibrator
from faceparity.auditing.scoring import counted_rows
from faceparity.config.registry import is_plugin, method_entry
from faceparity.config.studies import Fit, Measuring, Run
from faceparity.data.dataset import Dataset, Embeddings
from faceparity.data.splits import components, images_in
from faceparity.errors import FaceparityError
from faceparity.files import sha256
from faceparity.metrics.pairs import (
    EVERYBODY,
    GROUP,
    MIXED,
    SCORE,
    SIDES,
    UNKNOWN,
    ScoredPairs,
    side_groups,
)
from faceparity.metrics.predictions import TARGETS, Predictions
from faceparity.metrics.rates import RATES, TAIL, Trials
from faceparity.metrics.roc import NAN, Roc
from faceparity.runtime import load_plugin

PAIRS_AT_ONCE = 20_000_000
"""Over all the methods in progress, each of which holds several arrays of the pairs' length."""
LOWEST_AUROC = 0.75
HIGHEST_MEAN_COSINE = 0.97
"""Sound models can share a large common direction: dlib's has a mean cosine of about 0.85."""


def measure(
    run: Run,
    measuring: Measuring | None,
    dataset: Dataset,
    embeddings: Embeddings | None,
    scored: ScoredPairs,
    *,
    predict_fit: Callable[[Fit], Predictions],
    writer: pq.ParquetWriter,
    calibrator: Path | None = None,
    detected: Mapping[str, Floats] | None = None,
    threads: int = 1,
) -> Measures:
    """Evaluate each of the run's fits, and measure the raw scores and the main fits by group.

    Args:
        measuring: None under a further protocol, where the fits are only evaluated.
        predict_fit: Makes a fit's predictions, or loads those that a job of its own made.
        writer: It takes the main fits' predictions, while they are measured.
        calibrator: A saved one, whose decisions are judged in place of the raw scores.
        detected: The pairs' `questions.detected_qualities`, if faces were detected.
        threads: How many methods may be fitted side by side.
    """
    saved, decisions = None, scored.scores
    if calibrator and measuring:
        saved, decisions = _apply_calibrator(calibrator, scored, embeddings)
    account = _account(dataset, embeddings, scored, run.scoring.column)
    roc = Roc.of(scored.scores, scored.labels)
    pooled = measures.Pooled(roc.genuine, roc.impostors, roc.auroc())
    del roc  # it is several times the size of the scores
    vectors = embeddings.vectors if embeddings and not run.scoring.column else None
    alarm = separation_alarm(pooled.auroc, vectors)
    origin = measures.Origin(dict(dataset.sha256))
    if embeddings:
        origin = measures.Origin(origin.sha256, embeddings.sha256, asdict(embeddings.devices))

    methods, predictions = _evaluate_fits(run, scored, predict_fit, threads)
    result = Measures(run, account, origin, methods, scored.losses, pooled, alarm, calibrator=saved)
    with ThreadPoolExecutor(1) as beside:
        writing = beside.submit(measures.write_predictions, writer, run, scored.pairs, predictions)
        if measuring:
            _add_rates(result, measuring, scored, predictions, decisions)
        writing.result()
    del predictions  # they are the largest thing in memory
    if measuring:
        rows = result.groups[(result.groups.method == RAW) & (result.groups.attribute == "")]
        thresholds = dict(zip(rows.operating_point, scored.sign * rows.threshold, strict=True))
        result.cross_groups, result.not_crossed = questions.cross_groups(scored, thresholds)
        result.identification, result.not_searched = questions.identification(
            scored, embeddings, thresholds, measuring.gallery, measuring.seed
        )
        result.one_threshold = questions.one_threshold(scored, account, measuring.fmr_limit)
        result.equal_error = questions.equal_error(scored)
        result.quality = questions.rates_by_quality(scored, thresholds, detected or {})
    return result


def _evaluate_fits(
    run: Run, scored: ScoredPairs, predict_fit: Callable[[Fit], Predictions], threads: int
) -> tuple[list[MethodResult], dict[str, Predictions]]:
    """Each fit's result, and the predictions of the main ones."""
    tested, main = scored.only_tested(), {}

    def result_of(fit: Fit) -> MethodResult:
        started = time.perf_counter()
        predictions = predict_fit(fit)
        if fit.main:
            main[fit.method] = predictions
        metrics = evaluate(tested, predictions, run.conventions)
        seconds = time.perf_counter() - started
        return MethodResult(fit, metrics, predictions.threshold_table(), predictions.notes, seconds)

    def variants(place: int) -> int:
        return len(load_plugin(method_entry(run.fits[place].method).plugin).varies_by)

    threads = min(threads, PAIRS_AT_ONCE // len(scored.pairs))
    # torch has one random generator for the whole process, and a user's method may have too.
    if threads < 2 or any(is_plugin(f.method) or method_entry(f.method).learned for f in run.fits):
        results = [result_of(fit) for fit in run.fits]
    else:
        slowest_first = sorted(range(len(run.fits)), key=variants, reverse=True)
        with ThreadPoolExecutor(threads) as pool:
            done = pool.map(result_of, (run.fits[place] for place in slowest_first))
            by_place = dict(zip(slowest_first, done, strict=True))
        results = [by_place[place] for place in sorted(by_place)]
    return results, {fit.method: main[fit.method] for fit in run.fits if fit.main}


def _add_rates(
    result: Measures,
    measuring: Measuring,
    scored: ScoredPairs,
    predictions: Mapping[str, Predictions],
    decisions: Floats,
) -> None:
    """`decisions` are the scores that are judged: the raw ones, or a saved calibrator's."""
    saved = result.calibrator
    targets = groups.target_points([*measuring.fmr, saved.target_fmr] if saved else measuring.fmr)
    points, deciding = list(targets), groups.target_points()[-1]
    if measuring.threshold is not None:
        deciding = groups.OperatingPoint("threshold", threshold=scored.sign * measuring.threshold)
        points.append(deciding)
    fitted = {method: made for method, made in predictions.items() if made.variants}
    methods = {method: made for method, made in fitted.items() if method != RAW}

    tested = scored.only_tested()
    if tested is scored or not methods:
        seed = measuring.seed if methods else None
        rates = paired = groups.group_rates(scored, {RAW: scored.scores, **methods}, points, seed)
        tables = [groups.groups_table(scored, rates)]
    else:
        # Raw scores are measured on every pair. Methods have only the tested pairs, so their gains
        # need the raw scores on those too.
        rates = groups.group_rates(scored, {RAW: scored.scores}, points)
        paired = groups.group_rates(
            tested, {RAW: tested.scores, **methods}, targets, measuring.seed
        )
        on_tested = groups.groups_table(tested, paired)
        result.raw_on_tested = on_tested[on_tested.method == RAW].reset_index(drop=True)
        tables = [groups.groups_table(scored, rates), on_tested[on_tested.method != RAW]]
        rates |= {key: counted for key, counted in paired.items() if key[0] != RAW}
    if saved:
        deciding = groups.OperatingPoint(SHIPPED, threshold=saved.threshold)
        at_saved = groups.group_rates(scored, {SHIPPED: decisions}, [deciding])
        tables.append(groups.groups_table(scored, at_saved))
        rates = rates | at_saved

    result.groups = pd.concat(tables, ignore_index=True)
    result.groups.loc[result.groups.method == RAW, "threshold"] *= scored.sign
    result.fairness = groups.fairness_table(rates)
    result.gains = groups.gains_table(paired, measuring.compare_with)
    result.curves = groups.curves_table(scored, fitted)
    threshold = rates[SHIPPED if saved else RAW, deciding.name, ""].threshold
    result.suspects = groups.suspects_table(scored, decisions, threshold)
    result.without = groups.without_table(scored, decisions, threshold, deciding.target)
    result.missed_targets = list(missed_targets(tested, fitted))
    for attribute in scored.attributes:
        codes = scored.groups[attribute][0][scored.behind("fmr")]
        shares = (float((codes == code).mean()) for code in (MIXED, UNKNOWN))
        result.impostor_mix[attribute] = measures.ImpostorMix(*shares)
    for point in targets:
        if nearest := _nearest_if_unreachable(scored, point):
            result.unreachable[point.name] = nearest


def separation_alarm(auroc: float, vectors: Floats | None) -> str:
    """Why a model seems unable to tell people apart, as when fed the wrong pixels; else empty."""
    signs = []
    if auroc < LOWEST_AUROC:
        signs.append(
            f"genuine and impostor scores barely separate (the AUROC is {auroc:.2f}, and chance "
            "is 0.50)"
        )
    if vectors is not None:
        centre = unit_length(vectors).sum(axis=0, dtype=np.float64) / vectors.any(axis=1).sum()
        cosine = centre @ centre  # the mean over all pairs of the images that have an embedding
        if cosine > HIGHEST_MEAN_COSINE:
            signs.append(f"all the embeddings point one way (their mean cosine is {cosine:.3f})")
    if not signs:
        return ""
    return (
        f"{' and '.join(signs)}. The model may have been given pixels on the wrong scale or in "
        "the wrong order. Check its `mean`, `std` and `channels` before you use these results."
    )


def _nearest_if_unreachable(
    scored: ScoredPairs, point: groups.OperatingPoint
) -> measures.NearestPoint | None:
    """The next threshold that exists, if the one for a target FMR rejects everybody, or if tied
    scores make the FMR jump from under half the target to far over it."""
    target = point.target
    assert target is not None
    roc = Roc.up_to(target, scored.scores[scored.counted], scored.labels[scored.counted])
    false_matches, rejected = roc.errors_at(roc.threshold_for_fpr(target))
    place = int(np.searchsorted(roc.false_accepts, false_matches, side="right"))
    following = int(roc.false_accepts[place])
    is_low = bdtr(false_matches, roc.impostors, target) < TAIL
    is_high = bdtrc(following - 1, roc.impostors, target) < TAIL
    jumps = following > false_matches + 1 and (is_low or is_high)
    if rejected < roc.genuine and not (jumps and false_matches < target * roc.impostors / 2):
        return None
    fnmr = 1 - int(roc.true_accepts[place]) / roc.genuine
    return measures.NearestPoint(
        scored.sign * float(roc.thresholds[place]), following / roc.impostors, fnmr
    )


def missed_targets(
    tested: ScoredPairs, methods: Mapping[str, Predictions]
) -> Iterator[measures.MissedTarget]:
    """The methods whose thresholds, set on each fold's calibration pairs, give the held-out pairs
    a rate whose interval does not hold the target."""
    fold, folds = pd.factorize(tested.pairs.fold.to_numpy())
    for name, point in zip(RATES, ("fpr", "fnr"), strict=True):
        trials = Trials.of(tested, name)
        for (method, predictions), target in product(methods.items(), TARGETS):
            variant = predictions.variant(None, target if name == "fmr" else None)
            cuts = np.array(
                [predictions.thresholds[variant, f][f"{point}@{target}"] for f in folds]
            )
            if not len(trials.rows) or np.isnan(cuts).any():  # one fold is not calibrated
                continue
            rate = trials.rate(predictions.variants[variant].score - cuts[fold], 0)
            low, high = rate.interval()
            # A threshold that is set on N pairs is itself only good to about 1 / N.
            if abs(target - np.clip(target, low, high)) > 1 / rate.pairs:
                yield measures.MissedTarget(method, name, target, rate.value, low, high)


def _account(
    dataset: Dataset, embeddings: Embeddings | None, scored: ScoredPairs, column: str | None
) -> measures.Account:
    census, unknown = _census(dataset, embeddings, scored, column)
    tested = scored.only_tested()
    notes = [*dataset.warnings, *(embeddings.warnings if embeddings else ()), *scored.warnings]
    return measures.Account(
        pairs=len(dataset.pairs),
        kept_pairs=len(scored.pairs),
        drawn=dataset.drawn,
        has_images=dataset.has_images,
        unit=scored.unit,
        attributes=scored.attributes,
        groups={name: len(tested.groups[name][1]) for name in scored.attributes},
        folds=int(tested.pairs.fold.nunique()),
        impostor_share=float((~tested.labels).mean()),
        not_counted=scored.not_counted,
        census=census,
        unknown=unknown,
        warnings=list(dict.fromkeys(notes)),
    )


def _census(
    dataset: Dataset, embeddings: Embeddings | None, scored: ScoredPairs, column: str | None
) -> tuple[list[measures.GroupCensus], dict[str, float]]:
    """Who was to be compared in each group of the data set, and how much of that failed; and each
    attribute's share of people who have no group."""
    images, pairs, listed = dataset.images, dataset.pairs, scored
    if len(scored.pairs) < len(pairs):
        listed = ScoredPairs(pairs.assign(counted=counted_rows(dataset)[0]), images)
    if column:
        lost, failed = np.zeros(len(images), bool), pairs[SCORE + column].isna().to_numpy()
    else:
        assert embeddings
        lost = ~embeddings.present
        failed = lost[pairs["first"]] | lost[pairs["second"]]
    (first, second), names = listed.people, listed.names
    owner = images.identity.factorize()[0] if listed.unit == "people" else np.arange(len(images))
    at_most, is_used = _people_at_most(listed), images_in(pairs, len(images))
    most_people = max(side.max() for side in at_most) + 1

    def count_people(*sides: Bools) -> int:
        seen = np.zeros(most_people, bool)
        for people, rows in zip(at_most, sides, strict=True):
            seen[people.compress(rows & listed.counted)] = True
        return int(seen.sum())

    def failed_share(rows: Bools, theirs: Bools) -> float:
        """Of comparisons or of acquisitions, whichever is larger."""
        return float(np.fmax(_share(failed, rows), _share(lost, theirs) if lost.any() else NAN))

    def of_group(attribute: str, group: str, people: int, rows: Bools) -> measures.GroupCensus:
        theirs = is_used & (images[GROUP + attribute] == group).to_numpy() if attribute else is_used
        failures, without = int((rows & failed).sum()), {}
        if failures and listed.unit != "pairs":
            for who in groups.most_influential(first[rows], second[rows], failed[rows]):
                other_rows = rows & ~groups.pairs_of(who, first, second)
                other_images = theirs & (owner != who[0]) if len(who) == 1 else theirs
                name = " and ".join(names[person] for person in who)
                without[name] = failed_share(other_rows, other_images)
        share = failed_share(rows, theirs)
        by_rate = (_share(failed, rows & listed.behind(rate)) for rate in RATES)
        return measures.GroupCensus(attribute, group, people, failures, share, without, *by_rate)

    everybody = count_people(listed.counted, listed.counted)
    census, unknown = [of_group("", EVERYBODY, everybody, listed.counted)], {}
    for attribute in scored.attributes:
        one, other, group_names = side_groups(pairs, attribute)
        unknown[attribute] = (everybody - count_people(one >= 0, other >= 0)) / everybody
        for code, group in enumerate(group_names):
            sides = one == code, other == code
            rows = listed.counted & sides[0] & sides[1]
            census.append(of_group(attribute, group, count_people(*sides), rows))
    return census, unknown


def _people_at_most(listed: ScoredPairs) -> tuple[Ints, Ints]:
    """The person on each side. Without identities, only genuine pairs show that two images are of
    one person, so there may be fewer people than this."""
    first, second = listed.people
    if listed.unit == "people":
        return first, second
    if listed.unit == "pairs":
        return first, np.where(listed.labels, first, first + len(first))
    person = components(first, second, listed.labels)
    return person[first], person[second]


def _share(part: Bools, whole: Bools) -> float:
    return int(np.count_nonzero(part & whole)) / (int(np.count_nonzero(whole)) or NAN)


def _apply_calibrator(
    path: Path, scored: ScoredPairs, embeddings: Embeddings | None
) -> tuple[SavedCalibrator, Floats]:
    """The saved calibrator, and its decision score for each pair."""
    from faceparity.calibration.calibrator import Calibrator  # it loads scikit-learn

    calibrator, pairs, identities = Calibrator.load(path), scored.pairs, scored.images.identity
    scores = scored.sign * scored.scores if calibrator.needs_scores else None
    arguments: dict[str, Any] = {"X": scores}
    if calibrator.needs_embeddings:
        if embeddings is None:
            raise FaceparityError(f"{path} was fitted on embeddings. Give them with --embeddings.")
        sides = pairs[["first", "second"]].to_numpy()
        if lacking := np.count_nonzero(~embeddings.present[sides].all(axis=1)):
            raise FaceparityError(
                f"{path} needs embeddings, which {lacking:,} scored pairs lack. Add them, "
                "or leave those scores empty to count failed comparisons."
            )
        arguments = {"X": sides, "embeddings": embeddings.vectors, "scores": scores}
        arguments["identities"] = identities if scored.unit == "people" else None
    # The attribute that it was fitted with: by name or, if it kept none, by its groups.
    fitted = set(calibrator.groups_)
    alike = (name for name in scored.attributes if fitted & set(pairs[SIDES[0] + name].unique()))
    if attribute := calibrator.attribute_ or next(alike, None):
        if attribute not in scored.attributes:
            raise FaceparityError(
                f"{path} needs the attribute {attribute}. Add it to --attributes."
            )
        arguments["groups"] = pairs[[side + attribute for side in SIDES]].to_numpy(object)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        decisions = calibrator.decision_function(**arguments)

    notes = list(dict.fromkeys(str(warning.message) for warning in caught))
    known = calibrator.fitted_among(identities[images_in(pairs, len(identities))].dropna())
    if known:
        notes.append(
            f"The calibrator was fitted on {len(known):,} of these people, such as {known[0]}, "
            "which flatters it. Leave them out, or rename them if only their names are the same."
        )
    settings = calibrator.method, calibrator.threshold_, calibrator.target_fmr
    return SavedCalibrator(*settings, path.name, sha256(path), len(known), notes), decisions
