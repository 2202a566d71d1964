"""Gather a study's results into its CSV files and its table of predictions."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from faceparity.report.audit import view
from faceparity.report.outputs import describe_scores, write_predictions, write_summaries
from faceparity.report.results import KEYS, Results
from faceparity.report.verdicts import verdicts
from faceparity.store.atomic import atomic_folder
from faceparity.store.job import Job
from faceparity.store.tables import read_notes, read_table, write_table


def run(job: Job) -> None:
    about = dict(job.settings)
    entries: list[dict[str, Any]] = about["results"]
    main = {
        "protocol": next(iter(about["protocols"])),
        "clusters": about["clusters"],
        "seed": about["seed"],
    }
    main_places = [place for place, entry in enumerate(entries) if main.items() <= entry.items()]
    run_places = {(entries[p]["dataset"], entries[p]["model"]): p for p in main_places}

    def tables(name: str, places: Any, keys: Any) -> Iterator[pd.DataFrame]:
        for place in places:
            table = read_table(job.inputs[name][place])
            yield table.assign(**{key: entries[place][key] for key in keys})[[*keys, *table]]

    available = [run for run in about["runs"] if run["available"]]
    for run, groups in zip(available, job.inputs["groups"], strict=True):
        scores = job.inputs["scores"][run_places[run["dataset"], run["model"]]]
        run |= read_notes(scores)["run"] | describe_scores(read_table(scores)) | read_notes(groups)

    def measured(name: str) -> pd.DataFrame:
        parts = {
            (run["dataset"], run["model"]): read_table(path)
            for run, path in zip(available, job.inputs[name], strict=True)
        }
        return pd.concat(parts, names=KEYS[:2]).reset_index(KEYS[:2]).reset_index(drop=True)

    about["results"] = [
        entry | read_notes(path) | {"main": place in main_places}
        for place, (entry, path) in enumerate(zip(entries, job.inputs["metrics"], strict=True))
    ]
    folds = pd.concat(tables("metrics", range(len(entries)), [*KEYS, *main]), ignore_index=True)
    losses = pd.concat(tables("losses", run_places.values(), KEYS[:2]), ignore_index=True)
    results = Results(about, folds, losses)
    audit = {name: measured(name) for name in view.TABLES}
    audit["groups"] = view.with_failures(audit["groups"], losses)
    with atomic_folder(job.outputs["folder"]) as folder:
        for name, table in audit.items():
            write_table(folder / f"{name}.parquet", table, job.settings)
        write_table(folder / "all_folds.parquet", folds, job.settings, **about)
        write_table(folder / "losses.parquet", losses, job.settings)
        write_predictions(folder, ((entries[p], job.inputs["predictions"][p]) for p in main_places))
        others = {name: audit[name] for name in ("groups", "fairness", "gains")} | {
            "pooled": pd.DataFrame(
                {"dataset": r["dataset"], "model": r["model"], **r["pooled"]} for r in available
            ),
            "checks": view.checks_table(view.audits_of(results, audit)),
            "thresholds": pd.concat(tables("thresholds", main_places, KEYS)),
            "verdicts": verdicts(results),
            "seeds": results.between_seeds(),
            "protocols": results.summary("protocol"),
            "sweep": results.summary("clusters").query("method in ['faircal', 'faircal-gmm']"),
        }
        write_summaries(folder, results, others)
