"""An auditor's measures of one model, raw and after each method, with their intervals."""

import pandas as pd

from faceparity.metrics.audit import (
    RAW,
    TARGET_POINTS,
    Auditor,
    Scores,
    fairness_table,
    gains_table,
)
from faceparity.metrics.bootstrap import OperatingPoint
from faceparity.metrics.curves import curves
from faceparity.metrics.predictions import HeldOut
from faceparity.metrics.roc import Roc
from faceparity.store.columns import MIXED, UNKNOWN
from faceparity.store.job import Job
from faceparity.store.tables import read_notes, read_table, write_output


def run(job: Job) -> None:
    settings, scored, images = (
        job.settings,
        read_table(job.input("scores")),
        read_table(job.input("images")),
    )
    sign = -1 if read_notes(job.input("scores"))["distance"] else 1
    points = list(TARGET_POINTS)
    if settings["threshold"] is not None:
        points.append(OperatingPoint("threshold", threshold=sign * settings["threshold"]))
    results = map(HeldOut.read, job.inputs["predictions"], job.inputs["thresholds"])
    loaded = dict(zip(settings["methods"], results, strict=True))
    held_out = {method: result for method, result in loaded.items() if result.predictions}

    # Raw scores are measured on every pair. Methods have only the tested pairs, so their gains
    # need the raw scores on those too.
    raw = {RAW: Scores(scored.score.to_numpy())}
    methods = {method: Scores(result) for method, result in held_out.items() if method != RAW}
    auditor = Auditor(scored, images, settings["seed"])
    all_tested = scored.tested.all()
    groups = auditor.group_rates(raw | methods if all_tested else raw, points)
    replicates = paired = auditor.replicates(raw | methods if all_tested else raw, points)
    if methods and not all_tested:
        tested = scored[scored.tested]
        partial = Auditor(tested, images, settings["seed"])
        groups += partial.group_rates(methods, points)
        paired = partial.replicates({RAW: Scores(tested.score.to_numpy())} | methods, TARGET_POINTS)
        replicates = replicates | {key: values for key, values in paired.items() if key[0] != RAW}

    rates = pd.DataFrame(groups)
    rates.loc[rates.method == RAW, "threshold"] *= sign
    roc, impostors = Roc.of(scored.score.to_numpy(), auditor.labels), ~auditor.labels
    mix = {
        attribute: {
            "across": float((c[impostors] == MIXED).mean()),
            "unknown": float((c[impostors] == UNKNOWN).mean()),
        }
        for attribute, (c, _) in auditor.groups.items()
        if attribute
    }
    pooled = {"genuine": roc.genuine, "impostors": roc.impostors, "auroc": roc.auroc()}
    write_output(job, "fairness", fairness_table(replicates))
    write_output(job, "gains", gains_table(paired, settings["compare_with"]))
    write_output(job, "curves", curves(scored, held_out))
    write_output(
        job, "groups", rates, unit=auditor.unit, impostor_mix=mix, pooled=pooled, distance=sign < 0
    )
