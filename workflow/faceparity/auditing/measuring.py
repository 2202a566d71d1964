"""From a run's scored pairs to its `Measures`. An audit and a study's job both call `measure`."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from scipy.special import bdtr, bdtrc

from faceparity.arrays import Bools, Floats, unit_length
from faceparity.auditing import groups, images, measures, questions
from faceparity.auditing.accounting import Ledger, State
from faceparity.auditing.census import Account, Census
from faceparity.auditing.every_pair import every_pair, genuine_pairs
from faceparity.auditing.folds import evaluate
from faceparity.auditing.images import Photographs
from faceparity.auditing.lookalikes import LOOKALIKES, find_lookalikes
from faceparity.auditing.measures import AUTO, RAW, SHIPPED, Measures, MethodResult, SavedCalibrator
from faceparity.auditing.options import SEARCH, Evidence, Option
from faceparity.auditing.scoring import fits_at_once
from faceparity.auditing.suspects import suspects_table
from faceparity.auditing.thresholds import Search, threshold_for
from faceparity.config.registry import is_plugin, method_entry
from faceparity.config.studies import Fit, Measuring, Run
from faceparity.data.dataset import Dataset, Embeddings
from faceparity.errors import FaceparityError
from faceparity.files import sha256
from faceparity.metrics.pairs import (
    FEWEST_PEOPLE,
    GROUP,
    MIXED,
    SIDES,
    UNKNOWN,
    ScoredPairs,
)
from faceparity.metrics.predictions import TARGETS, FitNotes, Predictions
from faceparity.metrics.rates import RATES, TAIL, Trials, row_weights
from faceparity.metrics.roc import Roc
from faceparity.runtime import load_plugin

LOWEST_AUROC = 0.75
HIGHEST_MEAN_COSINE = 0.97
"""Sound models can share a large common direction: dlib's has a mean cosine of about 0.85."""
CAUSES = {
    "scores": "Check that this is the column of scores, and that each row has its own label",
    "precomputed": "Check that each embedding is its image's, and how the faces were prepared",
    "network": "The model may have been given pixels on the wrong scale or in the wrong order. "
    "Check its `mean`, `std` and `channels`",
}
WITHHELD = 0.3
"""So much more of the impostors than of the genuine pairs fail if low scores are withheld."""
USUAL_FMR = 0.001
FEW_PEOPLE = 0.1
MOST_IMPOSTORS = 0.5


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
    photographs: Photographs,
    threads: int = 1,
) -> tuple[Measures, ScoredPairs]:
    """Evaluate each of the run's fits, and measure the raw scores and the main fits by group.

    It also returns the pairs that the raw scores were measured on: the listed ones, or every pair.

    Args:
        measuring: None under a further protocol, where the fits are only evaluated.
        predict_fit: Makes a fit's predictions, or loads those that a job of its own made.
        writer: It takes the main fits' predictions, while they are measured.
        calibrator: A saved one, whose decisions are judged in place of the raw scores.
        threads: How many methods may be fitted side by side.
    """
    ledger, judged = Ledger.of(dataset, embeddings, run.scoring), scored
    if measuring and measuring.weight:
        if measuring.weight == "people" and scored.unit != "people":
            raise FaceparityError("--weight people needs identities, and the data names none.")
        judged = scored = replace(scored, weight=measuring.weight)
    if dataset.drawn:
        ledger = ledger.with_pairs(genuine_pairs(dataset, measuring.seed if measuring else 0))
    if dataset.drawn and measuring:
        assert embeddings
        genuine = ledger.dataset.pairs[ledger.rows == State.COUNTED]
        judged = every_pair(
            scored, genuine, embeddings.vectors, measuring.threshold, measuring.seed, threads
        )
    census = Census(ledger, is_every=dataset.drawn)
    account = census.account(scored, embeddings, len(dataset.pairs))
    pooled = _pooled(judged)
    vectors = embeddings.vectors if embeddings and not run.scoring.column else None
    alarm = separation_alarm(pooled.auroc, vectors, run.kind) or _withheld_alarm(account, run)
    origin = measures.Origin(dict(dataset.sha256))
    if embeddings:
        origin = measures.Origin(origin.sha256, embeddings.sha256, asdict(embeddings.devices))
    saved, decisions = None, judged.scores
    if calibrator and measuring:
        saved, decisions = _apply_calibrator(
            calibrator, judged, embeddings, ledger.images <= State.COPY
        )

    methods, predictions = _evaluate_fits(run, scored, predict_fit, threads)
    result = Measures(run, account, origin, methods, scored.losses, pooled, alarm, calibrator=saved)
    with ThreadPoolExecutor(1) as beside:
        writing = beside.submit(measures.write_predictions, writer, run, scored.pairs, predictions)
        if measuring:
            evidence = Evidence(judged, decisions, account, census.failed_genuine)
            thresholds = _add_rates(result, measuring, evidence, scored, predictions)
        writing.result()
    del predictions  # they are the largest thing in memory
    if not measuring:
        return result, judged
    is_used = ledger.images == State.COUNTED
    result.cross_groups, result.not_crossed = questions.cross_groups(judged, thresholds)
    result.identification, result.not_searched = questions.identification(
        scored, embeddings, is_used, thresholds, measuring.gallery, measuring.seed, threads
    )
    result.equal_error = questions.equal_error(judged)
    result.quality = questions.rates_by_quality(
        judged, thresholds, photographs.qualities(judged.images.image)
    )
    result.alarm = result.alarm or _threshold_alarm(
        result, vectors is not None and not judged.distance
    )
    result.notes = list(_sampling_notes(judged, thresholds))
    if vectors is not None and judged.unit == "people" and not judged.attributes:
        result.lookalikes = find_lookalikes(
            judged.images[is_used], vectors[is_used], measuring.seed
        )
        result.groups = pd.concat(
            [result.groups, _by_lookalikes(judged, result.lookalikes, thresholds)],
            ignore_index=True,
        )
    raw = result.groups.method == RAW
    result.groups.loc[raw, "threshold"] *= judged.sign
    if measuring.threshold is not None:  # as it was given, and not in the scores' precision
        result.groups.loc[result.groups.operating_point == "threshold", "threshold"] = (
            measuring.threshold
        )
    if dataset.has_images:
        option, sign = result.options[0], 1 if saved else judged.sign
        cut = thresholds.get(option.point, option.threshold)
        result.worst_pairs = images.worst_pairs(judged, decisions, cut, sign)
        result.image_problems = images.image_problems(ledger, judged, photographs)
    if photographs.locations is not None:
        result.thumbnails = images.thumbnails(_faces_to_show(result), photographs)
    return result, judged


def _faces_to_show(result: Measures) -> list[str]:
    pairs, members = images.shown_pairs(result.worst_pairs), images.shown_members(result.lookalikes)
    return [
        *pairs.image1,
        *pairs.image2,
        *images.shown_problems(result.image_problems).image,
        *members.image,
    ]


def _pooled(scored: ScoredPairs) -> measures.Pooled:
    """Of every listed row; or of every pair, as it weighs in the rates."""
    if not scored.is_every:
        roc = Roc.of(scored.scores, scored.labels)
        return measures.Pooled(roc.genuine, roc.impostors, roc.auroc())
    couples, genuine = scored.couples(), round(scored.pairs.stands_for[scored.labels].sum())
    assert couples
    roc = Roc.weighted(scored.scores, scored.labels, row_weights(scored))
    return measures.Pooled(genuine, couples.pairs, roc.auroc())


def _sampling_notes(judged: ScoredPairs, thresholds: Mapping[str, float]) -> Iterator[str]:
    if judged.weight == "pairs" and judged.unit == "people":
        pairs = np.sort(np.bincount(judged.people[0][judged.behind("fnmr")]))[::-1]
        few = max(round(FEW_PEOPLE * np.count_nonzero(pairs)), 1)
        if np.count_nonzero(pairs) >= FEWEST_PEOPLE and pairs[:few].sum() > pairs.sum() / 2:
            yield (
                f"{few:,} of the people hold {pairs[:few].sum() / pairs.sum():.0%} of the genuine "
                "pairs. To let each person count the same, add --weight people."
            )
    if not judged.is_every:
        return
    is_sampled = judged.pairs.stands_for.to_numpy() > 1
    highest = judged.scores[is_sampled & ~judged.labels].max(initial=-np.inf)
    if points := [point for point, threshold in thresholds.items() if threshold <= highest]:
        yield (
            f"The false matches are too many to keep at {' and '.join(points)}, so those that "
            "score "
            f"under {highest:.4g} are estimated from a sample, which the intervals allow for."
        )
    if (is_sampled & judged.labels).any():
        yield "The people with most images have their false non-matches estimated from a sample."


def _by_lookalikes(
    judged: ScoredPairs, members: pd.DataFrame, thresholds: Mapping[str, float]
) -> pd.DataFrame:
    """The rows of `groups` for the clusters. No method and no check sees them."""
    if members.empty:
        return pd.DataFrame()
    cluster = pd.Categorical(judged.images.identity.map(members.set_index("identity").cluster))
    sides = (cluster[judged.pairs[side].to_numpy()] for side in ("first", "second"))
    pairs = judged.pairs.assign(
        **{prefix + LOOKALIKES: side for prefix, side in zip(SIDES, sides, strict=True)}
    )
    clustered = replace(
        judged, pairs=pairs, images=judged.images.assign(**{GROUP + LOOKALIKES: cluster})
    )
    points = [groups.OperatingPoint(name, threshold=cut) for name, cut in thresholds.items()]
    table = groups.groups_table(
        clustered, groups.group_rates(clustered, {RAW: judged.scores}, points)
    )
    return table[table.attribute == LOOKALIKES]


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

    def runs_alone(fit: Fit) -> bool:
        """`auto` has its folds side by side. torch has one random generator for the whole process,
        and a user's method may have too."""
        return fit.method == AUTO or is_plugin(fit.method) or method_entry(fit.method).learned

    threads, fits = fits_at_once(scored, threads), dict(enumerate(run.fits))
    done = {place: result_of(fit) for place, fit in fits.items() if threads < 2 or runs_alone(fit)}
    slowest_first = sorted(fits.keys() - done.keys(), key=variants, reverse=True)
    with ThreadPoolExecutor(threads) as pool:
        rest = pool.map(result_of, (fits[place] for place in slowest_first))
        done.update(zip(slowest_first, rest, strict=True))
    results = [done[place] for place in fits]
    return results, {fit.method: main[fit.method] for fit in run.fits if fit.main}


def _add_rates(
    result: Measures,
    measuring: Measuring,
    evidence: Evidence,
    scored: ScoredPairs,
    predictions: Mapping[str, Predictions],
) -> dict[str, float]:
    """Returns the thresholds on the raw scores, by operating point.

    The `evidence` has the scores that are judged: the raw ones, or a saved calibrator's. The
    methods' `predictions` are for the `scored` pairs.
    """
    judged, saved = evidence.scored, result.calibrator
    targets = groups.target_points([*measuring.fmr, saved.target_fmr] if saved else measuring.fmr)
    search = _search(judged, judged.scores, measuring)
    result.one_threshold = questions.one_threshold(judged, search, measuring.max_fmr or USUAL_FMR)
    points = list(targets)
    if measuring.threshold is not None:
        points.append(groups.OperatingPoint("threshold", threshold=judged.cut(measuring.threshold)))
    elif measuring.max_fmr:
        points.append(groups.OperatingPoint(SEARCH, threshold=search.threshold))
    fitted = {method: made for method, made in predictions.items() if made.variants}
    methods = {method: made for method, made in fitted.items() if method != RAW}

    tested = scored.only_tested()
    if tested is judged or not methods:
        seed = measuring.seed if methods else None
        rates = paired = groups.group_rates(judged, {RAW: judged.scores, **methods}, points, seed)
        tables = [groups.groups_table(judged, rates)]
    else:
        # Methods have only the tested pairs, so their gains need the raw scores on those too.
        rates = groups.group_rates(judged, {RAW: judged.scores}, points)
        paired = groups.group_rates(
            tested, {RAW: tested.scores, **methods}, targets, measuring.seed
        )
        on_tested = groups.groups_table(tested, paired)
        if not judged.is_every:  # drawn pairs are weighed to stand for every pair
            result.raw_on_tested = on_tested[on_tested.method == RAW].reset_index(drop=True)
        tables = [groups.groups_table(judged, rates), on_tested[on_tested.method != RAW]]
        rates |= {key: counted for key, counted in paired.items() if key[0] != RAW}
    thresholds = {point.name: rates[RAW, point.name, ""].threshold for point in points}

    if saved:
        point = groups.OperatingPoint(SHIPPED, threshold=saved.threshold)
        at_saved = groups.group_rates(judged, {SHIPPED: evidence.scores}, [point])
        tables.append(groups.groups_table(judged, at_saved))
        rates, cut = rates | at_saved, saved.threshold
        result.options = [Option(SHIPPED, SHIPPED, cut, evidence.at(cut))]
    else:
        option = _option(RAW, evidence, measuring, search if measuring.threshold is None else None)
        result.options, cut = [option], thresholds[option.point]
        if measuring.max_fmr and measuring.threshold is not None:
            result.searched = _option(RAW, evidence, measuring, search)
    del search
    if not saved and AUTO in methods and (method := recommended_method(methods[AUTO].notes)):
        fixed = replace(evidence, scored=tested, scores=methods[AUTO].of().score)
        result.options.append(
            _option(method, fixed, measuring, _search(tested, fixed.scores, measuring))
        )

    result.groups = pd.concat(tables, ignore_index=True)
    result.fairness = groups.fairness_table(rates)
    result.gains = groups.gains_table(paired, measuring.compare_with)
    result.curves = groups.curves_table(judged, scored, fitted)
    result.suspects = suspects_table(judged, evidence.scores, cut, evidence.account.confirmed)
    result.missed_targets = list(missed_targets(tested, fitted))
    impostors = judged.behind("fmr")
    weights = judged.pairs.stands_for[impostors] if judged.is_every else None
    for attribute in judged.attributes:
        codes = judged.groups[attribute][0][impostors]
        shares = (float(np.average(codes == code, weights=weights)) for code in (MIXED, UNKNOWN))
        result.impostor_mix[attribute] = measures.ImpostorMix(*shares)
    for point in targets if not judged.is_every else ():
        if nearest := _nearest_if_unreachable(judged, point):
            result.unreachable[point.name] = nearest
    return thresholds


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


def separation_alarm(auroc: float, vectors: Floats | None, kind: str = "network") -> str:
    """Why a model of this kind seems unable to tell people apart; else empty."""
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
    cause = CAUSES.get(kind, CAUSES["network"])
    return f"{' and '.join(signs)}. {cause}, before you use these results." if signs else ""


def _threshold_alarm(result: Measures, has_cosines: bool) -> str:
    option = result.options[0]
    fmr = option.rates["fmr", ""].whole.value
    if not (has_cosines and option.point == "threshold" and fmr > MOST_IMPOSTORS):
        return ""
    return (
        f"the threshold accepts {fmr:.0%} of the impostors. Embeddings are compared by their "
        "cosine: if it is a Euclidean distance, as dlib's is, add --distance."
    )


def _withheld_alarm(account: Account, run: Run) -> str:
    failed = account.census[0].failed
    if not run.scoring.column or failed.get("fmr", 0) < failed.get("fnmr", 0) + WITHHELD:
        return ""
    return (
        f"{failed['fmr']:.0%} of the impostor pairs have no score, and far fewer genuine ones. If "
        "the service withholds low scores, these rates are wrong: add --empty-is-rejection "
        "(`empty_is_rejection` in a config)."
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
        trials = Trials(name, np.flatnonzero(tested.behind(name)), *tested.people)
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


def _apply_calibrator(
    path: Path, scored: ScoredPairs, embeddings: Embeddings | None, is_used: Bools
) -> tuple[SavedCalibrator, Floats]:
    """The saved calibrator, and its decision score for each pair."""
    from faceparity.calibration.calibrator import Calibrator  # it loads scikit-learn
    from faceparity.calibration.inputs import vector_names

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
            "would "
            "flatter it: fit it again, with their identities."
        )
    if known:
        notes.append(
            f"The calibrator was fitted on {len(known):,} of these people, such as {known[0]}, "
            "which flatters it. Leave them out, or rename them if only their names are the same."
        )
    settings = calibrator.method, calibrator.threshold_, calibrator.target_fmr
    return SavedCalibrator(*settings, path.name, sha256(path), len(known), notes), decisions
