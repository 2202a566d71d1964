"""`Measures` in the form that the report still reads."""

from dataclasses import asdict, fields
from typing import Any

import pandas as pd

from faceparity.auditing.measures import Measures
from faceparity.config.registry import METHODS, method_entry
from faceparity.config.studies import Plan
from faceparity.report.summary import Evaluated, Measured, Summary


def summary_of(plan: Plan, runs: list[Measures], comparisons: dict[str, pd.DataFrame]) -> Summary:
    study = plan.settings
    unasked = [method.title for name, method in METHODS.items() if name not in study.methods]
    shown = {"clusters", "threshold", "fmr", "gallery", "standard", "enforce"}
    about = study.model_dump(include=shown) | {
        "name": plan.name,
        "limits": study.limits,
        "protocols": {name: study.settings_of(name).model_dump() for name in study.protocol},
        "seed": plan.seed,
        "unasked": unasked if study.all_methods else [],
        "lacks_pycave": False,
        "methods": {method: method_entry(method).title for method in study.methods},
        "runs": [asdict(run) for run in plan.runs],
    }
    measured, evaluated = [], []
    for run in runs:
        values = {field.name: getattr(run, field.name) for field in fields(run)}
        tables = {name: v for name, v in values.items() if isinstance(v, pd.DataFrame)}
        notes: dict[str, Any] = asdict(run)
        notes |= notes["account"] | notes["origin"] | {"distance": run.run.scoring.distance}
        notes["raw_on_tested"] = run.raw_on_tested.to_dict("records")
        notes["groups"] = run.account.groups
        measured.append(Measured(notes, tables))
        for result in run.methods:
            keys = {key: getattr(run.run, key) for key in ("dataset", "model", "protocol")}
            keys |= asdict(result.fit) | {"method": result.fit.method}
            keys |= {k: v for k, v in asdict(result.notes).items() if v or k != "device"}
            evaluated.append(Evaluated(keys, result.metrics, result.thresholds))
    return Summary.of(about, measured, evaluated, comparisons)
