"""An audit: the tables, checks, findings and outcome of a study, each worked out once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import IO, Any, Self

import pandas as pd

from faceparity.auditing import findings, release
from faceparity.auditing.folds import KEYS, FoldMetrics, stacked
from faceparity.auditing.groups import NO_COMPARISON
from faceparity.auditing.measures import PEOPLE_COLUMNS, SHIPPED, Measures
from faceparity.config.studies import FAIRCALS, Plan
from faceparity.metrics.pairs import EVERYBODY
from faceparity.metrics.rates import RATES, Check, overall

RUN_KEYS = ["dataset", "model"]
MEASURED_TABLES = ["fairness", "gains", "suspects", "losses", "cross_groups", "one_threshold"]
MEASURED_TABLES += ["equal_error", "identification", "quality"]
"""Those that are published as they were measured."""
EER_COLUMNS = ["eer", "eer_low", "eer_high"]


class ModelAudit:
    """One model on one data set: its measures, and what follows from them."""

    def __init__(self, plan: Plan, measures: Measures, comparison: pd.DataFrame) -> None:
        study = plan.settings
        self.plan, self.measures = plan, measures
        self.run, self.account = measures.run, measures.account
        self.raw_point = release.USUAL_POINT if study.threshold is None else "threshold"
        """The operating point that the raw scores are reported at."""
        self.point = SHIPPED if measures.calibrator else self.raw_point
        """The operating point that decisions are made at."""
        self.groups = _with_census(measures)
        self.rates = release.rates_by_attribute(measures, self.point)
        self.whole = {name: self.rates[name, ""].whole for name in RATES}
        """The rates over everyone."""
        self.release = release.ReleaseCheck(measures, study, self.point, self.rates)

        self.is_reachable = self.point not in measures.unreachable
        self.gaps = findings.gaps_of(self.rates) if self.is_reachable else {}
        self.remedies = findings.remedies_of(measures, release.USUAL_POINT)
        main = {result.fit.method: result.notes for result in measures.methods if result.fit.main}
        # The limits are on the rates at the deciding point, and say nothing of another.
        limits = study.limits if self.point == release.USUAL_POINT else {}
        self.recommendation = findings.Recommendation.of(
            main.get(findings.AUTO), self.remedies.get(findings.AUTO), limits
        )
        self.differences = findings.judged_differences(self.account, comparison)
        self.gaps_within_bands = list(findings.gaps_within_bands(measures, self.raw_point))

    @property
    def points(self) -> list[str]:
        """Every operating point, starting with the deciding one."""
        return list(dict.fromkeys([self.point, *self.groups.operating_point.unique()]))

    def title_of(self, point: str) -> str:
        return release.point_title(point, self.plan.settings.threshold)

    def groups_at(self, point: str) -> pd.DataFrame:
        """The raw scores' rows, or a saved calibrator's at its threshold. Everyone is first."""
        rows = self.groups[self.groups.operating_point == point]
        return rows[rows.method == release.method_at(point)]


@dataclass(frozen=True)
class Provenance:
    """What a study was made from, beside the files that its measures name."""

    config: dict[str, Any]
    listings: dict[str, str] = field(default_factory=dict)
    """By data set, a digest of the files that its reader uses."""
    kept: Sequence[str] = ()
    """The stages whose results were made by earlier code."""


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """An audit's results. Printed, or shown in a notebook, it gives its summary.

    Each output file is a data frame of the same name, which is empty where the audit has no
    answer to that question.
    """

    outcome: release.Verdict
    """`pass`, `fail` or `undecided`; or `not judged`, if no limit was set."""
    groups: pd.DataFrame
    checks: pd.DataFrame
    fairness: pd.DataFrame
    gains: pd.DataFrame
    suspects: pd.DataFrame
    comparison: pd.DataFrame
    cross_groups: pd.DataFrame
    one_threshold: pd.DataFrame
    equal_error: pd.DataFrame
    identification: pd.DataFrame
    quality: pd.DataFrame
    summary: pd.DataFrame
    folds: pd.DataFrame
    thresholds: pd.DataFrame
    pooled: pd.DataFrame
    losses: pd.DataFrame
    verdicts: pd.DataFrame
    seeds: pd.DataFrame
    protocols: pd.DataFrame
    sweep: pd.DataFrame
    libraries: pd.DataFrame

    plan: Plan
    models: list[ModelAudit]
    """One for each of the plan's available runs."""
    metrics: FoldMetrics
    provenance: Provenance
    predictions_file: IO[bytes] | None
    """Open, and in Parquet. A study in the workflow writes its own."""
    inputs: list[Path]
    """The user's files, which saving must never replace."""

    @classmethod
    def of(
        cls,
        plan: Plan,
        measures: Sequence[Measures],
        comparisons: Mapping[str, pd.DataFrame],
        provenance: Provenance,
        predictions_file: IO[bytes] | None = None,
        inputs: Sequence[Path] = (),
    ) -> Self:
        """The `measures` are of the plan's available and further runs, and the `comparisons` of
        models are by data set."""
        metrics = FoldMetrics.of(plan, measures)
        compared = comparisons or {"": NO_COMPARISON}
        comparison = stacked(["dataset"], (([name], table) for name, table in compared.items()))
        rows = comparison.groupby(RUN_KEYS).indices
        models = [
            ModelAudit(plan, measured, comparison.take(rows.get(key, [])))
            for key, measured in metrics.measures.items()
        ]
        tables = _model_tables(models) | _fold_tables(metrics) | {"comparison": comparison}
        notes = {run.dataset: "synthetic" if run.synthetic else "" for run in plan.runs}
        return cls(
            _outcome(plan, models),
            **{name: table.assign(note=table.dataset.map(notes)) for name, table in tables.items()},
            plan=plan,
            models=models,
            metrics=metrics,
            provenance=provenance,
            predictions_file=predictions_file,
            inputs=[path.absolute() for path in inputs],
        )

    @property
    def predictions(self) -> pd.DataFrame:
        """Each method's held-out score for each pair. It is kept on disk until it is asked for."""
        assert self.predictions_file
        self.predictions_file.seek(0)
        return pd.read_parquet(self.predictions_file)

    def save(self, folder: str | Path) -> Path:
        """Write what the command writes, in place of an earlier audit. Returns the page's path."""
        from faceparity.report.audit.outputs import save

        return save(self, Path(folder))

    def __repr__(self) -> str:
        from faceparity.report.audit.outputs import terminal_summary

        return "\n".join(terminal_summary(self))

    def _repr_html_(self) -> str:
        from faceparity.report.audit.outputs import notebook_view

        return notebook_view(self)

    def __del__(self) -> None:
        if self.predictions_file:
            self.predictions_file.close()


def _outcome(plan: Plan, models: Sequence[ModelAudit]) -> release.Verdict:
    if not plan.settings.limits:
        return "not judged"
    outcomes = [model.release.outcome for model in models]
    if len(models) < len(plan.runs):  # a study cannot pass on part of its data sets
        outcomes.append("undecided")
    return overall(outcomes)


def _model_tables(models: Sequence[ModelAudit]) -> dict[str, pd.DataFrame]:
    tables = {
        name: stacked(RUN_KEYS, ((m.run.key, getattr(m.measures, name)) for m in models))
        for name in MEASURED_TABLES
    }
    tables["groups"] = stacked(RUN_KEYS, ((model.run.key, model.groups) for model in models))

    pooled = [(model.run.key, pd.DataFrame([model.measures.pooled])) for model in models]
    equal = tables["equal_error"].query("attribute == ''")
    tables["pooled"] = stacked(RUN_KEYS, pooled).merge(equal[[*RUN_KEYS, *EER_COLUMNS]])

    columns = [*(field.name for field in fields(Check)), "rate", "hangs_on", "reason"]
    checks = [
        (*model.run.key, j.attribute, model.point, j.kind, *(getattr(j, name) for name in columns))
        for model in models
        for j in model.release.judgements
    ]
    keys = [*RUN_KEYS, "attribute", "operating_point", "check"]
    return tables | {"checks": pd.DataFrame(checks, columns=keys + columns)}


def _fold_tables(metrics: FoldMetrics) -> dict[str, pd.DataFrame]:
    main = [(run, result) for run, result in metrics.fits if result.fit.main]
    by_clusters = metrics.summary("clusters")
    return {
        "summary": metrics.summary(),
        "folds": metrics.varying()[[*KEYS, "attribute", "metric", "fold", "value", "groups"]],
        "thresholds": stacked(KEYS, (((*run.key, r.fit.method), r.thresholds) for run, r in main)),
        "verdicts": metrics.verdicts,
        "seeds": metrics.between_seeds,
        "protocols": metrics.summary("protocol"),
        "sweep": by_clusters[by_clusters.method.isin(FAIRCALS)],
        "libraries": metrics.libraries,
    }


def _with_census(measures: Measures) -> pd.DataFrame:
    """The table `groups`, with each group's images and people, and what failed."""
    keys, groups, losses = ["attribute", "group"], measures.groups, measures.losses
    counts = losses.assign(
        group=losses.group.where(losses.attribute != "", EVERYBODY),
        failures_to_acquire=losses.images * losses.failure.astype(int),
    )
    images = counts.groupby(keys)[["images", "failures_to_acquire"]].sum()
    images["fta"] = images.failures_to_acquire / images.images.where(images.images > 0)
    census = pd.DataFrame(measures.account.census).set_index(keys)[["failed_comparisons", "people"]]
    if measures.account.unit != "people":
        census["people"] = None
    joined = groups.drop(columns=PEOPLE_COLUMNS).join(images, on=keys).join(census, on=keys)
    joined[PEOPLE_COLUMNS] = groups[PEOPLE_COLUMNS]
    return joined.astype(dict.fromkeys(["people", *PEOPLE_COLUMNS], "Int64"))
