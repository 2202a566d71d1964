"""The signs that a model's numbers are not what they seem."""

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import bdtr, bdtrc

from faceparity.arrays import Floats, unit_length
from faceparity.auditing import measures
from faceparity.metrics.pairs import FEWEST_PEOPLE, ScoredPairs
from faceparity.metrics.predictions import TARGETS, Predictions
from faceparity.metrics.rates import RATES, TAIL, Trials
from faceparity.metrics.roc import Roc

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
FEW_PEOPLE = 0.1


def separation_alarm(auroc: float, vectors: Floats | None, kind: str = "network") -> str:
    """Why a model of this kind seems unable to tell people apart; else empty."""
    signs = []
    if auroc < LOWEST_AUROC:
        signs.append(f"the scores barely separate (the AUROC is {auroc:.2f}, and chance is 0.50)")
    if vectors is not None:
        centre = unit_length(vectors).sum(axis=0, dtype=np.float64) / vectors.any(axis=1).sum()
        cosine = centre @ centre  # the mean over all pairs of the images that have an embedding
        if cosine > HIGHEST_MEAN_COSINE:
            signs.append(f"all the embeddings point one way (their mean cosine is {cosine:.3f})")
    cause = CAUSES.get(kind, CAUSES["network"])
    return f"{' and '.join(signs)}. {cause}, before you use these results." if signs else ""


def option_alarm(result: measures.Measures) -> str:
    """Which option the scores seem to need; else empty."""
    failed, scoring, option = result.account.census[0].failed, result.run.scoring, result.options[0]
    if scoring.column and failed.get("fmr", 0) > failed.get("fnmr", 0) + WITHHELD:
        return (
            f"{failed['fmr']:.0%} of the impostor pairs have no score, and far fewer genuine ones. "
            "If the service withholds low scores, these rates are wrong: add --empty-is-rejection."
        )
    fmr = option.rates["fmr", ""].whole.value
    if not (scoring.column or scoring.distance) and option.point == "threshold" and fmr > 0.5:
        return (
            f"the threshold accepts {fmr:.0%} of the impostors. Embeddings are compared by their "
            "cosine: if it is a Euclidean distance, as dlib's is, add --distance."
        )
    return ""


def sampling_notes(judged: ScoredPairs, thresholds: Mapping[str, float]) -> Iterator[str]:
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
            f"The false matches are too many to keep at {' and '.join(points)}, so those under "
            f"{highest:.4g} are estimated from a sample, which the intervals allow for."
        )
    if (is_sampled & judged.labels).any():
        yield "The people with most images have their false non-matches estimated from a sample."


def nearest_if_unreachable(scored: ScoredPairs, target: float) -> measures.NearestPoint | None:
    """The next threshold that exists, if the one for a target FMR rejects everybody, or if tied
    scores make the FMR jump from under half the target to far over it."""
    roc = Roc.up_to(target, scored.scores[scored.counted], scored.labels[scored.counted])
    false_matches, rejected = roc.errors_at(roc.threshold_for_fpr(target))
    place = int(np.searchsorted(roc.false_accepts, false_matches, side="right"))
    following = int(roc.false_accepts[place])
    is_low = bdtr(false_matches, roc.impostors, target) < TAIL
    is_high = bdtrc(following - 1, roc.impostors, target) < TAIL
    jumps = following > false_matches + 1 and (is_low or is_high)
    nearest, still_rejected = float(roc.thresholds[place]), roc.genuine - roc.true_accepts[place]
    # Ties cost nothing if no genuine pair has that score, or if it stands for a withheld one.
    is_costly = still_rejected < rejected and (scored.lowest is None or nearest >= scored.lowest)
    is_short = jumps and false_matches < target * roc.impostors / 2
    if not (is_costly and is_short) and not 0 < rejected == roc.genuine:
        return None
    fnmr = float(still_rejected / roc.genuine)
    return measures.NearestPoint(scored.sign * nearest, following / roc.impostors, fnmr)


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
