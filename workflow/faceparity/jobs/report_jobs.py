"""The job that writes a study's files, its page and its verdict."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from faceparity.auditing import measures as stored
from faceparity.auditing.audit import Audit, Provenance
from faceparity.auditing.groups import compare_models, to_compare
from faceparity.auditing.measures import PREDICTIONS, PREDICTIONS_FILE, Measures, main_predictions
from faceparity.config.studies import DebFacePlan, Plan, Run
from faceparity.data.dataset import Dataset
from faceparity.data.image_files import read_locations
from faceparity.debface.pools import TrainingRecord
from faceparity.debface.study import StudyMeasures, StudyResult
from faceparity.files import atomic_folder
from faceparity.jobs.records import contents, read_record, records_behind
from faceparity.jobs.reruns import kept_stages
from faceparity.jobs.runner import VERDICT, Ending, Job
from faceparity.jobs.studies import FigurePlan
from faceparity.metrics.pairs import ScoredPairs
from faceparity.report import faircal_page as paper
from faceparity.report import style
from faceparity.report.audit import page, words
from faceparity.report.audit.outputs import study_summary, study_verdict, write_tables
from faceparity.report.debface_page import write_report
from faceparity.report.faircal_tables import Seconds
from faceparity.report.rendering import Fact, distinct
from faceparity.storage import read_batches, read_notes, read_table

TimedStep = tuple[tuple[str, str, str], list[Path]]
"""A data set, model and step of FairCal's Table 1, and the results whose records hold the time."""


@dataclass(frozen=True)
class _RunFiles:
    """What the earlier jobs wrote of an available run."""

    run: Run
    images: Path
    pairs: Path
    scores: Path
    measures: Path

    def tested(self) -> int:
        return int(read_table(self.scores, ["tested"]).tested.sum())


def report(
    *,
    images: list[Path],
    pairs: Sequence[Path] = (),
    scores: Sequence[Path] = (),
    measures: Sequence[Path] = (),
    clusters: Sequence[Path] = (),
    locations: Sequence[Path] = (),
    roots: Sequence[Path] = (),
    comparison: Path | None = None,
    probes: Path | None = None,
    decoded: Path | None = None,
    histories: Sequence[Path] = (),
    plan: Plan | None,
    debface: DebFacePlan | None,
    figures: Sequence[FigurePlan],
    timed: Sequence[TimedStep],
    config: dict[str, Any],
    listings: dict[str, str],
    keep: list[str],
    job: Job,
    folder: Path,
) -> None:
    """Writes all of a study's public files into the folder, and what its run ends on.

    A DebFace study has no `plan`. `images` and `pairs` follow the available data sets, `scores` and
    `measures` the available and then the further runs, and `clusters`, `locations` and `roots` the
    montages that lack nothing.
    """
    provenance = Provenance(config, listings, kept_stages(job, keep))
    with atomic_folder(folder) as scratch:
        if debface:
            assert comparison
            parts = {"probes": probes, "decoded": decoded}
            tables = {name: read_table(path) for name, path in parts.items() if path}
            records = dict(zip(debface.trainings, map(TrainingRecord.load, histories), strict=True))
            result = StudyResult(debface, StudyMeasures.load(comparison), records, **tables)
            html, summary = write_report(result, scratch, provenance, _embedders(job))
            ending = Ending(summary)
        else:
            assert plan
            runs = plan.available_runs
            datasets = distinct(run.dataset for run in runs)
            files = {}
            for run, *of_run in zip(runs, scores, measures[: len(runs)], strict=True):
                place = datasets.index(run.dataset)
                files[run.key] = _RunFiles(run, images[place], pairs[place], *of_run)
            compared = dict(_comparisons(plan, list(files.values())))
            audit = Audit.of(plan, list(map(Measures.load, measures)), compared, provenance)
            write_tables(audit, scratch)
            _join_predictions(measures[: len(runs)], scratch)
            if plan.settings.kind == "faircal":
                montages = zip(clusters, map(read_locations, locations, roots), strict=True)
                drawn = {figure.name: _draw(figure, files, montages) for figure in figures}
                tested = {key: of_run.tested() for key, of_run in files.items()}
                html = paper.write_paper(audit, drawn, _seconds(timed), tested, scratch)
            else:
                html = page.audit_page(audit)
            lines = [
                *words.alarms(audit),
                *paper.terminal_lines(audit.metrics),
                *study_summary(audit),
            ]
            fails_run = plan.settings.enforce and audit.outcome != "pass"
            ending = Ending(distinct(lines), study_verdict(audit), fails_run, audit.outcome)
        (scratch / "report.html").write_text(html, encoding="utf-8")
        (scratch / VERDICT).write_text(json.dumps(asdict(ending)), encoding="utf-8")


def _embedders(job: Job) -> Iterator[Fact]:
    """The device and the weights behind each table of embeddings, by its first shard."""
    section = "Embeddings: device, and sha256 of the weights"
    records = records_behind(contents(job.input_files, job.results), job.results)
    for name, record in sorted(records.items()):
        path = job.results / name
        if record.stage in ("embed", "project") and path.stem == "0" and path.exists():
            notes = read_notes(path)
            yield section, "/".join(path.parts[-5:-1]), f"{notes['device']}, {notes['sha256']}"


def _join_predictions(measures: Sequence[Path], folder: Path) -> None:
    with stored.open_predictions(folder / PREDICTIONS_FILE) as writer:
        for path in measures:
            for batch in read_batches(path / PREDICTIONS_FILE):
                writer.write_batch(batch.cast(PREDICTIONS))


def _comparisons(plan: Plan, files: Sequence[_RunFiles]) -> Iterator[tuple[str, pd.DataFrame]]:
    """Of the models on each data set that has several."""
    for name in distinct(of_run.run.dataset for of_run in files):
        runs = [of_run for of_run in files if of_run.run.dataset == name]
        if len(runs) > 1:
            dataset, scores = Dataset.load(runs[0].images, runs[0].pairs), {}
            for of_run in runs:
                every = of_run.measures / stored.EVERY_PAIR_FILE
                scored = ScoredPairs.load(every if dataset.drawn else of_run.scores, dataset.images)
                scores[of_run.run.model] = to_compare(scored, dataset)
            yield name, compare_models(dataset, scores, plan.measuring)


def _draw(
    plan: FigurePlan,
    files: Mapping[tuple[str, str], _RunFiles],
    montages: Iterator[tuple[Path, pd.DataFrame]],
) -> Figure:
    """One of FairCal's Figures 1 to 4. A montage takes the next clusters and images' locations."""
    if plan.lacks:
        return style.notice(plan.lacks)
    of_run = files[plan.dataset, plan.model]
    scored = ScoredPairs.load(of_run.scores, read_table(of_run.images))
    if plan.kind == "montage":
        clusters, places = next(montages)
        figure = paper.draw_montage(plan.fold, scored, read_table(clusters), places)
    else:
        methods = {m: main_predictions(of_run.measures, m, of_run.tested()) for m in plan.methods}
        plot = paper.draw_violins if plan.name == "figure_1" else paper.draw_group_curves
        figure = plot(paper.FoldScores.of(plan.fold, scored, methods))
    figure.suptitle(f"{of_run.run.title}, {figure.get_suptitle()}")
    return figure


def _seconds(timed: Sequence[TimedStep]) -> Seconds:
    """Of the steps whose jobs all left their time."""
    totals = {}
    for step, results in timed:
        seconds = [read_record(result).seconds for result in results]
        if None not in seconds:
            totals[step] = sum(filter(None, seconds))
    return totals
