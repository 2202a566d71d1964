"""Gather a study's results into its CSV files and its table of predictions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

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

    def described(run: dict[str, Any]) -> dict[str, Any]:
        place = run_places.get((run["dataset"], run["model"]))
        if place is None:
            return run
        scores: Path = job.inputs["scores"][place]
        return run | read_notes(scores)["run"] | describe_scores(read_table(scores))

    about["runs"] = [described(run) for run in about["runs"]]
    about["results"] = [
        entry | read_notes(path) | {"main": place in main_places}
        for place, (entry, path) in enumerate(zip(entries, job.inputs["metrics"], strict=True))
    ]
    folds = pd.concat(tables("metrics", range(len(entries)), [*KEYS, *main]), ignore_index=True)
    losses = pd.concat(tables("losses", run_places.values(), KEYS[:2]), ignore_index=True)
    results = Results(about, folds, losses)
    with atomic_folder(job.outputs["folder"]) as folder:
        write_table(folder / "all_folds.parquet", folds, job.settings, **about)
        write_table(folder / "losses.parquet", losses, job.settings)
        write_predictions(folder, tables("predictions", main_places, KEYS))
        others = {
            "thresholds": pd.concat(tables("thresholds", main_places, KEYS)),
            "verdicts": verdicts(results),
            "seeds": results.between_seeds(),
            "protocols": results.summary("protocol"),
            "sweep": results.summary("clusters").query("method in ['faircal', 'faircal-gmm']"),
        }
        write_summaries(folder, results, others)
