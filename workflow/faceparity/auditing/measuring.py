"""An auditor's measures of one model, raw and after each method, with their intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from faceparity.arrays import Floats
from faceparity.auditing.census import unit_names
from faceparity.auditing.leave_out import rates_without
from faceparity.auditing.shipped import Shipped
from faceparity.auditing.suspects import suspects
from faceparity.auditing.targets import missed_targets, nearest_if_unreachable
from faceparity.metrics.audit import (
    RAW,
    SHIPPED,
    Auditor,
    Scores,
    fairness_table,
    gains_table,
    target_points,
)
from faceparity.metrics.bootstrap import OperatingPoint
from faceparity.metrics.curves import curves
from faceparity.metrics.pairs import MIXED, UNKNOWN
from faceparity.metrics.predictions import HeldOut
from faceparity.metrics.roc import Roc


def measure_model(
    scored: pd.DataFrame,
    images: pd.DataFrame,
    fitted: Mapping[str, HeldOut],
    *,
    compare_with: Sequence[str],
    threshold: float | None,
    distance: bool,
    seed: int,
    fmr: Sequence[float] = (),
    shipped: Shipped | None = None,
) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    """The tables `groups`, `fairness`, `gains`, `curves`, `suspects` and `without`, and notes for
    the report. Decisions are about the `shipped` calibrator, if there is one."""
    sign = -1 if distance else 1
    targets = target_points([*fmr, shipped.target_fmr] if shipped else fmr)
    points, decided = list(targets), target_points()[-1]
    if threshold is not None:
        decided = OperatingPoint("threshold", threshold=sign * threshold)
        points.append(decided)
    held_out = {method: result for method, result in fitted.items() if result.predictions}

    # Raw scores are measured on every pair. Methods have only the tested pairs, so their gains
    # need the raw scores on those too.
    scores = scored.score.to_numpy()
    raw = {RAW: Scores(scores)}
    methods = {method: Scores(result) for method, result in held_out.items() if method != RAW}
    auditor = Auditor(scored, images, seed)
    all_tested = scored.tested.all()
    groups = auditor.group_rates(raw | methods if all_tested else raw, points)
    replicates = paired = auditor.replicates(raw | methods if all_tested else raw, points)
    raw_on_tested = []
    if methods and not all_tested:
        tested = scored[scored.tested]
        partial = Auditor(tested, images, seed)
        groups += partial.group_rates(methods, points)
        before = {RAW: Scores(tested.score.to_numpy())}
        raw_on_tested = partial.group_rates(before, targets)
        paired = partial.replicates(before | methods, targets)
        replicates = replicates | {key: values for key, values in paired.items() if key[0] != RAW}

    judged, deciding = RAW, scores
    if shipped:
        judged, deciding = SHIPPED, shipped.scores
        decided = OperatingPoint(SHIPPED, threshold=shipped.threshold)
        saved = {SHIPPED: Scores(deciding)}
        groups += auditor.group_rates(saved, [decided])
        replicates = replicates | auditor.replicates(saved, [decided])

    rates = pd.DataFrame(groups)
    cut = float(
        rates.threshold[(rates.method == judged) & (rates.operating_point == decided.name)].iloc[0]
    )
    names = unit_names(images, auditor.unit)
    rates.loc[rates.method == RAW, "threshold"] *= sign
    tables = {
        "groups": rates,
        "fairness": fairness_table(replicates),
        "gains": gains_table(paired, compare_with),
        "curves": curves(scored, held_out),
        "suspects": suspects(auditor, deciding, names, cut),
        "without": rates_without(auditor, deciding, names, cut, decided.target),
    }
    return tables, {
        "unit": auditor.unit,
        "impostor_mix": _impostor_mix(auditor),
        "pooled": _pooled(Roc.of(scores, auditor.labels)),
        "unreachable": _unreachable(auditor, scores, targets, sign),
        "raw_on_tested": raw_on_tested,
        "calibrator": shipped and shipped.notes,
        "missed_targets": missed_targets(scored, images, held_out),
    }


def _pooled(roc: Roc) -> dict[str, float]:
    return {"genuine": roc.genuine, "impostors": roc.impostors, "auroc": roc.auroc()}


def _unreachable(
    auditor: Auditor, scores: Floats, targets: Sequence[OperatingPoint], sign: int
) -> dict[str, dict[str, float]]:
    found = {}
    for point in targets:
        assert point.target is not None
        if nearest := nearest_if_unreachable(auditor.roc(scores, point.target), point.target):
            found[point.name] = nearest | {"threshold": sign * nearest["threshold"]}
    return found


def _impostor_mix(auditor: Auditor) -> dict[str, dict[str, float]]:
    mix = {}
    for attribute, (codes, _) in auditor.groups.items():
        if attribute:
            impostors = codes[auditor.counted & ~auditor.labels]
            mix[attribute] = {
                "across": float((impostors == MIXED).mean()),
                "unknown": float((impostors == UNKNOWN).mean()),
            }
    return mix
