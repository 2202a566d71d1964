"""From a run's scored pairs to its `Measures`. An audit and a study's job both call `measure`."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from faceparity.arrays import Bools, Floats
from faceparity.auditing import findings, groups, images, measures, questions
from faceparity.auditing.accounting import Census, Ledger, State
from faceparity.auditing.every_pair import every_pair, genuine_pairs, with_groups
from faceparity.auditing.folds import evaluate
from faceparity.auditing.groups import OperatingPoint
from faceparity.auditing.lookalikes import LOOKALIKES, find_lookalikes
from faceparity.auditing.measures import AUTO, RAW, SHIPPED, Measures, MethodResult, SavedCalibrator
from faceparity.auditing.options import SEARCH, Evidence, Option, Search, threshold_for
from faceparity.auditing.scoring import are_embedded, calibrator_arguments, fits_at_once
from faceparity.auditing.suspects import suspects_table
from faceparity.config.registry import is_plugin, method_entry
from faceparity.config.studies import Fit, Measuring, Run
from faceparity.data.dataset import Dataset, Embeddings
from faceparity.errors import FaceparityError
from faceparity.files import sha256
from faceparity.metrics.pairs import GROUP, SIDES, ScoredPairs
from faceparity.metrics.predictions import FitNotes, Predictions
from faceparity.metrics.rates import Trials, row_weights
from faceparity.metrics.roc import Roc
from faceparity.runtime import load_plugin

USUAL_FMR = 0.001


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
    photographs: images.Photographs,
    threads: int = 1,
) -> tuple[Measures, ScoredPairs]:
    """Evaluate each of the run's fits, and measure the raw scores and the main fits by group.

    It also returns the pairs that the raw scores were measured on: the listed ones, or every pair.

    Args:
        measuring: None under a further protocol, where the fits are only evaluated.
        predict_fit: Makes a fit's predictions, or loads those that a job of its own made.
        writer: It takes the main fits' predictions, while they are measured.
        calibrator: A saved one, whose decisions are judged in place of the raw scores.
    """
    ledger, seed = Ledger.of(dataset, embeddings, run.scoring), measuring.seed if measuring else 0
    vectors = embeddings.vectors if embeddings and not run.scoring.column else None
    judged = scored = scored.weighted(measuring.weight if measuring else None)
    if dataset.drawn:
        ledger = replace(ledger, dataset=replace(dataset, pairs=genuine_pairs(dataset, seed)))
    if dataset.drawn and measuring and vectors is not None:
        genuine = ledger.dataset.pairs[ledger.rows == State.COUNTED]
        judged = every_pair(scored, genuine, vectors, measuring, threads)
    census, pooled = Census(ledger), _pooled(judged)
    account = census.account(scored, embeddings, len(dataset.pairs))
    alarm = findings.separation_alarm(pooled.auroc, vectors, run.kind)
    origin = measures.Origin(dict(dataset.sha256))
    if embeddings:
        origin = measures.Origin(origin.sha256, embeddings.sha256, asdict(embeddings.devices))
    saved, decisions, is_used = None, judged.scores, ledger.images == State.COUNTED
    if calibrator and measuring:
        saved, decisions = _apply_calibrator(calibrator, judged, embeddings, is_used)

    methods, predictions = _evaluate_fits(run, scored, predict_fit, threads)
    result = Measures(run, account, origin, methods, scored.losses, pooled, alarm, calibrator=saved)
    with ThreadPoolExecutor(1) as beside:
        writing = beside.submit(measures.write_predictions, writer, run, scored.pairs, predictions)
        if measuring:
            evidence = Evidence(judged, decisions, account, census.failed_genuine)
            fitted = {method: made for method, made in predictions.items() if made.variants}
            points = _add_options(result, measuring, evidence, scored.only_tested(), fitted)
            cuts = _add_rates(result, measuring, evidence, scored, fitted, points)
            del fitted
        writing.result()
    del predictions  # they are the largest thing in memory
    if not measuring:
        return result, judged

    result.cross_groups, result.notes = questions.cross_groups(judged, cuts)
    result.notes += findings.sampling_notes(judged, cuts)
    result.alarm = alarm or findings.option_alarm(result)
    result.equal_error = questions.equal_error(judged)
    result.quality = questions.rates_by_quality(judged, cuts, photographs.detections)
    searched = scored, embeddings, is_used
    result.identification = questions.identification(*searched, cuts, measuring, threads)
    if vectors is not None and judged.unit == "people" and not judged.attributes:
        result.lookalikes = find_lookalikes(judged.images[is_used], vectors[is_used], seed)
        _add_clusters(result, judged, cuts)
    table, option = result.groups, result.options[0]
    table.loc[table.method == RAW, "threshold"] *= judged.sign
    # As it was given, and not in the scores' precision.
    table.loc[table.operating_point == "threshold", "threshold"] = measuring.threshold

    cut = cuts.get(option.point, option.threshold)
    result.suspects = suspects_table(judged, decisions, cut, account.confirmed)
    if dataset.has_images:
        result.worst_pairs = images.worst_pairs(judged, decisions, cut, 1 if saved else judged.sign)
        result.image_problems = images.image_problems(ledger, judged, photographs)
    if photographs.locations is not None:
        result.thumbnails = images.thumbnails(result, photographs)
    return result, judged


def _pooled(scored: ScoredPairs) -> measures.Pooled:
    """Of every listed row; or of every pair, as it weighs in the rates."""
    if not scored.is_every:
        roc = Roc.of(scored.scores, scored.labels)
        return measures.Pooled(roc.genuine, roc.impostors, roc.auroc())
    genuine = round(scored.pairs.stands_for[scored.labels].sum())
    roc = Roc.weighted(scored.scores, scored.labels, row_weights(scored))
    return measures.Pooled(genuine, scored.couples().pairs, roc.auroc())


def _add_clusters(result: Measures, judged: ScoredPairs, cuts: Mapping[str, float]) -> None:
    """To `groups`. No method and no check sees them."""
    if result.lookalikes.empty:
        return
    by_person = result.lookalikes.set_index("identity").cluster
    cluster = pd.Categorical(judged.images.identity.map(by_person))
    clustered = judged.images.assign(**{GROUP + LOOKALIKES: cluster})
    judged = replace(judged, pairs=with_groups(judged.pairs, clustered), images=clustered)
    points = [OperatingPoint(name, threshold=cut) for name, cut in cuts.items()]
    table = groups.groups_table(judged, groups.group_rates(judged, {RAW: judged.scores}, points))
    result.groups = pd.concat([result.groups, table[table.attribute != ""]], ignore_index=True)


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

    def effort(place: int) -> int:
        """A fit is repeated for each variant, and has a map for each cluster."""
        entry = method_entry(run.fits[place].method)
        return 2 * len(load_plugin(entry.plugin).varies_by) + bool(entry.clustering)

    def runs_alone(fit: Fit) -> bool:
        """These have their folds side by side, and a user's method may not be safe in a thread."""
        return fit.method == AUTO or is_plugin(fit.method) or method_entry(fit.method).learned

    threads, fits = fits_at_once(scored, threads), dict(enumerate(run.fits))
    done = {place: result_of(fit) for place, fit in fits.items() if threads < 2 or runs_alone(fit)}
    slowest_first = sorted(fits.keys() - done.keys(), key=effort, reverse=True)
    with ThreadPoolExecutor(threads) as pool:
        rest = pool.map(result_of, (fits[place] for place in slowest_first))
        done.update(zip(slowest_first, rest, strict=True))
    results = [done[place] for place in fits]
    return results, {fit.method: main[fit.method] for fit in run.fits if fit.main}


def _add_options(
    result: Measures,
    measuring: Measuring,
    evidence: Evidence,
    tested: ScoredPairs,
    fitted: Mapping[str, Predictions],
) -> list[OperatingPoint]:
    """Returns the operating point of the raw scores that is for no target FMR, if there is one.

    The `evidence` has the scores that are judged: the raw ones, or a saved calibrator's.
    """
    judged, saved = evidence.scored, result.calibrator
    search, points = _search(judged, judged.scores, measuring), []
    result.one_threshold = questions.one_threshold(judged, search, measuring.max_fmr or USUAL_FMR)
    if measuring.threshold is not None:
        points.append(OperatingPoint("threshold", threshold=judged.cut(measuring.threshold)))
    elif measuring.max_fmr:
        points.append(OperatingPoint(SEARCH, threshold=search.threshold))
    if saved:
        result.options = [Option(SHIPPED, SHIPPED, saved.threshold, evidence.at(saved.threshold))]
        return points

    is_fixed = measuring.threshold is not None
    result.options = [_option(RAW, evidence, measuring, None if is_fixed else search)]
    if is_fixed and measuring.max_fmr:
        result.searched = _option(RAW, evidence, measuring, search)
    if AUTO in fitted and (method := recommended_method(fitted[AUTO].notes)):
        evidence = replace(evidence, scored=tested, scores=fitted[AUTO].of().score)
        search = _search(tested, evidence.scores, measuring)
        result.options.append(_option(method, evidence, measuring, search))
    return points


def _add_rates(
    result: Measures,
    measuring: Measuring,
    evidence: Evidence,
    scored: ScoredPairs,
    fitted: Mapping[str, Predictions],
    points: Sequence[OperatingPoint],
) -> dict[str, float]:
    """At the targets and these points. Returns the thresholds on the raw scores, by point.

    The methods' predictions are for the `scored` pairs.
    """
    judged, saved, tested = evidence.scored, result.calibrator, scored.only_tested()
    targets = groups.target_points([*measuring.fmr, saved.target_fmr] if saved else measuring.fmr)
    methods = {method: made for method, made in fitted.items() if method != RAW}
    points, seed = [*targets, *points], measuring.seed if methods else None
    if tested is judged or not methods:
        rates = paired = groups.group_rates(judged, {RAW: judged.scores, **methods}, points, seed)
        tables = [groups.groups_table(judged, rates)]
    else:
        # Methods have only the tested pairs, so their gains need the raw scores on those too.
        rates = groups.group_rates(judged, {RAW: judged.scores}, points)
        paired = groups.group_rates(tested, {RAW: tested.scores, **methods}, targets, seed)
        on_tested = groups.groups_table(tested, paired)
        if not judged.is_every:  # drawn pairs are weighed to stand for every pair
            result.raw_on_tested = on_tested[on_tested.method == RAW].reset_index(drop=True)
        tables = [groups.groups_table(judged, rates), on_tested[on_tested.method != RAW]]
        rates |= {key: counted for key, counted in paired.items() if key[0] != RAW}
    if saved:
        point = OperatingPoint(SHIPPED, threshold=saved.threshold)
        at_saved = groups.group_rates(judged, {SHIPPED: evidence.scores}, [point])
        tables.append(groups.groups_table(judged, at_saved))
        rates = rates | at_saved

    result.groups = pd.concat(tables, ignore_index=True)
    result.fairness = groups.fairness_table(rates)
    result.gains = groups.gains_table(paired, measuring.compare_with)
    result.curves = groups.curves_table(judged, scored, fitted)
    result.missed_targets = list(findings.missed_targets(tested, fitted))
    for attribute in judged.attributes:
        within, everyone = (rates[RAW, targets[0].name, a].fmr for a in (attribute, ""))
        result.within_groups[attribute] = sum(rate.pairs for rate in within) / everyone[0].pairs
    for point in targets:
        if point.target and (nearest := findings.nearest_if_unreachable(judged, point.target)):
            result.unreachable[point.name] = nearest
    return {point.name: rates[RAW, point.name, ""].threshold for point in points}


def _search(scored: ScoredPairs, scores: Floats, measuring: Measuring) -> Search:
    attributes = scored.attributes if measuring.holds_groups else []
    return Search(scored, scores, measuring.max_fmr or USUAL_FMR, attributes)


def _option(method: str, evidence: Evidence, measuring: Measuring, search: Search | None) -> Option:
    """At the threshold that a search finds for the limit on the FMR; or else at the user's; or else
    at that for the usual FMR. `auto` keeps the scale of the raw scores."""
    scored = evidence.scored
    sign = scored.sign if method == RAW else 1
    if search and measuring.max_fmr:
        rates = evidence.at(search.threshold, at_best=search.at_best())
        return Option(method, SEARCH, sign * search.threshold, rates)
    if measuring.threshold is not None:
        shown = sign * scored.sign * measuring.threshold
        return Option(method, "threshold", shown, evidence.at(scored.cut(measuring.threshold)))
    cut = threshold_for(USUAL_FMR, Trials.of(scored, "fmr"), scored, evidence.scores)
    return Option(method, f"fmr@{USUAL_FMR}", sign * cut, evidence.at(cut, target=USUAL_FMR))


def recommended_method(auto: FitNotes) -> str | None:
    """The one that `auto` chose in most folds, without seeing the test folds. Picking the one that
    did best on those would flatter it."""
    chosen = Counter(method for method in auto.chosen if method != RAW)
    return chosen.most_common(1)[0][0] if 2 * chosen.total() > len(auto.chosen) else None


def _apply_calibrator(
    path: Path, scored: ScoredPairs, embeddings: Embeddings | None, is_used: Bools
) -> tuple[SavedCalibrator, Floats]:
    """The saved calibrator, and its decision score for each pair."""
    from faceparity.calibration.calibrator import Calibrator  # it loads scikit-learn
    from faceparity.calibration.inputs import vector_names

    calibrator, pairs, identities = Calibrator.load(path), scored.pairs, scored.images.identity
    scores = scored.sign * scored.scores if calibrator.needs_scores else None
    needed = embeddings if calibrator.needs_embeddings else None
    if calibrator.needs_embeddings and not embeddings:
        raise FaceparityError(f"{path} was fitted on embeddings. Give them with --embeddings.")
    if lacking := np.count_nonzero(~are_embedded(pairs, needed)):
        raise FaceparityError(
            f"{path} needs embeddings, which {lacking:,} scored pairs lack. Add them, or leave "
            "those scores empty to count failed comparisons."
        )
    # The attribute that it was fitted with: by name or, if it kept none, by its groups.
    fitted = set(calibrator.groups_)
    alike = (name for name in scored.attributes if fitted & set(pairs[SIDES[0] + name].unique()))
    attribute = calibrator.attribute_ or next(alike, None)
    if attribute and attribute not in scored.attributes:
        raise FaceparityError(f"{path} needs the attribute {attribute}. Add it to --attributes.")
    arguments = calibrator_arguments(scored, needed, scores, [attribute] if attribute else [])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        decisions = calibrator.decision_function(**arguments)

    if scored.lowest is not None:
        decisions = np.where(scored.scores < scored.lowest, -np.inf, decisions)
    notes = list(dict.fromkeys(str(warning.message) for warning in caught))
    names = scored.images.image
    aliases = [identities.fillna(names), names.mask(names.str.isdigit() & identities.notna())]
    if embeddings:
        aliases.append(pd.Series(vector_names(embeddings.vectors)))
    is_known = np.any([alias.isin(calibrator.fitted_among(alias.dropna())) for alias in aliases], 0)
    known = sorted(set(aliases[0][is_known & is_used]))
    if not len(calibrator.roster_.hashes):
        notes.append(
            f"{path.name} has no record of the people that it was fitted on. Any of them here "
            "would flatter it: fit it again, with their identities."
        )
    if known:
        notes.append(
            f"The calibrator was fitted on {len(known):,} of these people, such as {known[0]}, "
            "which flatters it. Leave them out, or rename them if only their names are the same."
        )
    settings = calibrator.method, calibrator.threshold_, calibrator.target_fmr
    return SavedCalibrator(*settings, path.name, sha256(path), len(known), notes), decisions
