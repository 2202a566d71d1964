"""The job that writes a study's files, its page and its verdict."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from faceparity.auditing.audit import Audit, Provenance
from faceparity.auditing.groups import compare_models, to_compare
from faceparity.auditing.measures import (
    EVERY_PAIR_FILE,
    PREDICTIONS,
    PREDICTIONS_FILE,
    Measures,
    main_predictions,
    open_predictions,
)
from faceparity.config.studies import DebFacePlan, Plan, Run
from faceparity.data.dataset import Dataset
from faceparity.data.image_files import read_locations
from faceparity.debface.study import StudyResult
from faceparity.files import atomic_folder
from faceparity.jobs.records import contents, read_record, records_behind
from faceparity.jobs.reruns import kept_stages
from faceparity.jobs.runner import VERDICT, Ending, Job
from faceparity.jobs.studies import FigurePlan
from faceparity.metrics.pairs import ScoredPairs
from faceparity.report.audit import page, words
from faceparity.report.audit.outputs import study_summary, study_verdict, write_tables
from faceparity.report.debface_page import write_report
from faceparity.report.faircal_figures import FigureData, FoldClusters, FoldScores
from faceparity.report.faircal_page import Tested, terminal_lines, write_paper
from faceparity.report.faircal_tables import Seconds
from faceparity.report.rendering import Fact, distinct
from faceparity.storage import read_batches, read_notes, read_table


@dataclass(frozen=True)
class TimedStep:
    """A step of FairCal's Table 1: `embeddings`, `scores`, or a method's clustering."""

    dataset: str
    model: str
    step: str
    results: list[Path]
    """Their records hold the seconds."""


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

    A DebFace study has no `plan`. `clusters`, `locations` and `roots` follow the montages that
    lack nothing.
    """
    provenance = Provenance(config, listings, kept_stages(job, keep))
    with atomic_folder(folder) as scratch:
        if debface:
            assert comparison
            result = StudyResult.load(debface, comparison, probes, decoded, histories)
            html, summary = write_report(result, scratch, provenance, _embedders(job))
            ending = Ending(summary)
        else:
            assert plan
            study = _StudyFiles(plan, images, pairs, scores, measures)
            audit = study.write_audit(provenance, scratch)
            if plan.settings.kind == "faircal":
                montages = list(zip(clusters, locations, roots, strict=True))
                shown = study.figure_data(figures, montages)
                html = write_paper(audit, shown, _seconds(timed), study.tested(), scratch)
            else:
                html = page.audit_page(audit)
            lines = [*words.alarms(audit), *terminal_lines(audit.metrics), *study_summary(audit)]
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


@dataclass(frozen=True)
class _StudyFiles:
    """What a calibration study's earlier jobs wrote."""

    plan: Plan
    images: Sequence[Path]
    pairs: Sequence[Path]
    """These two follow the available data sets."""
    scores: Sequence[Path]
    """These follow the available runs."""
    measures: Sequence[Path]
    """These follow the available runs, and then the further ones."""

    def write_audit(self, provenance: Provenance, folder: Path) -> Audit:
        """Writes its CSV files, audit.json and predictions."""
        measures = [Measures.load(path) for path in self.measures]
        audit = Audit.of(self.plan, measures, self._comparisons(), provenance)
        write_tables(audit, folder)
        with open_predictions(folder / PREDICTIONS_FILE) as writer:
            for path in self.measures[: len(self.scores)]:
                for batch in read_batches(path / PREDICTIONS_FILE):
                    writer.write_batch(batch.cast(PREDICTIONS))
        return audit

    def figure_data(
        self, figures: Sequence[FigurePlan], montages: list[tuple[Path, Path, Path]]
    ) -> dict[str, FigureData]:
        """A montage has its clusters, its images' locations and their root."""
        runs = {run.key: run for run in self.plan.runs}
        data: dict[str, FigureData] = {}
        for figure in figures:
            run = runs[figure.dataset, figure.model]
            if figure.lacks:
                data[figure.name] = figure.lacks
                continue
            scored = self._scored(run, read_table(self.images[self._datasets.index(run.dataset)]))
            if figure.kind == "montage":
                clusters, locations, root = montages.pop(0)
                tables = read_table(clusters), read_locations(locations, root)
                data[figure.name] = FoldClusters.of(run, figure.fold, scored, *tables)
            else:
                folder = self.measures[self.plan.available_runs.index(run)]
                tested = int(scored.pairs.tested.sum())
                methods = {name: main_predictions(folder, name, tested) for name in figure.methods}
                data[figure.name] = FoldScores.of(run, figure.fold, scored, methods)
        return data

    def tested(self) -> Tested:
        runs = zip(self.plan.available_runs, self.scores, strict=True)
        return {run.key: int(read_table(path, ["tested"]).tested.sum()) for run, path in runs}

    @property
    def _datasets(self) -> list[str]:
        return list(dict.fromkeys(run.dataset for run in self.plan.available_runs))

    def _scored(self, run: Run, images: pd.DataFrame) -> ScoredPairs:
        return ScoredPairs.load(self.scores[self.plan.available_runs.index(run)], images)

    def _judged(self, run: Run, dataset: Dataset) -> ScoredPairs:
        if not dataset.drawn:
            return self._scored(run, dataset.images)
        folder = self.measures[self.plan.available_runs.index(run)]
        return ScoredPairs.load(folder / EVERY_PAIR_FILE, dataset.images)

    def _comparisons(self) -> dict[str, pd.DataFrame]:
        comparisons = {}
        for name, images, pairs in zip(self._datasets, self.images, self.pairs, strict=True):
            runs = [run for run in self.plan.runs if run.dataset == name]
            if len(runs) > 1:
                dataset = Dataset.load(images, pairs)
                scores = {
                    run.model: to_compare(self._judged(run, dataset), dataset) for run in runs
                }
                comparisons[name] = compare_models(dataset, scores, self.plan.measuring)
        return comparisons


def _seconds(timed: Sequence[TimedStep]) -> Seconds:
    """Of the steps whose jobs all left their time."""
    totals = {}
    for step in timed:
        seconds = [read_record(result).seconds for result in step.results]
        if None not in seconds:
            totals[step.dataset, step.model, step.step] = sum(filter(None, seconds))
    return totals
