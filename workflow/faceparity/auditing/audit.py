"""An audit: the tables, checks, findings and outcome of a study, each worked out once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Self

import pandas as pd

from faceparity.auditing import findings, release
from faceparity.auditing.folds import COLUMNS, KEYS, FoldMetrics, stacked
from faceparity.auditing.groups import NO_COMPARISON
from faceparity.auditing.lookalikes import LOOKALIKES
from faceparity.auditing.measures import AUTO, PEOPLE_COLUMNS, RAW, SHIPPED, Measures, rate_record
from faceparity.config.studies import Plan
from faceparity.metrics.pairs import EVERYBODY
from faceparity.metrics.rates import RATES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RUN_KEYS = ["dataset", "model"]
EER_COLUMNS = ["eer", "eer_low", "eer_high"]
BEST_FIRST = ("pass", "not judged", "undecided", "fail")
UNGROUPED_COLUMNS = ["attribute", "pairs_with", "rate", "errors", "pairs", "value", "low", "high"]


class ModelAudit:
    """One model on one data set: its measures, and what follows from them."""

    def __init__(self, plan: Plan, measures: Measures, comparison: pd.DataFrame) -> None:
        study = plan.settings
        self.plan, self.measures = plan, measures
        self.run, self.account = measures.run, measures.account
        self.checks = [release.ReleaseCheck(option, measures, study) for option in measures.options]
        """Of the model as it is, or its saved calibrator; and then of the recommended method."""
        self.release, self.fix = self.checks[0], next(iter(self.checks[1:]), None)
        searched = measures.searched
        self.searched = release.ReleaseCheck(searched, measures, study) if searched else None
        self.rates, self.point = self.release.option.rates, self.release.option.point
        self.groups = _with_census(measures)
        self.raw_point = self.point
        """The operating point that the raw scores are reported at."""
        if measures.calibrator:
            is_fixed = study.threshold is not None
            self.raw_point = "threshold" if is_fixed else f"fmr@{measures.calibrator.target_fmr}"
        self.whole = {name: self.rates[name, ""].whole for name in RATES}
        """The rates over everyone."""

        self.is_reachable = self.point not in measures.unreachable
        self.gaps = findings.gaps_of(self.release.option) if self.is_reachable else {}
        self.remedies = findings.remedies_of(measures, release.USUAL_POINT)
        notes = (r.notes for r in measures.methods if r.fit.main and r.fit.method == AUTO)
        self.auto = next(notes, None)
        """None if the study does not run it."""
        rows = comparison[comparison.operating_point == release.USUAL_POINT]
        rows = rows[rows.against.isin(rows.against[:1])]
        self.differences = findings.judged_differences(self.account, rows)
        """From the first model alone, as all of them grow with the square of the models."""
        self.gaps_within_bands = list(findings.gaps_within_bands(measures, self.raw_point))
        self.confused = findings.confused_groups(measures, self.raw_point)
        self.harmed_clusters = findings.harmed_clusters(measures, self.groups_at(self.raw_point))

    def options(self) -> pd.DataFrame:
        rows = []
        for check in self.checks:
            option = check.option
            row = {"method": option.method, "threshold": option.threshold, "outcome": check.outcome}
            row["operating_point"] = option.point
            for name, (attribute, group, rate) in check.worst.items():
                record = rate_record(name, rate)
                row |= {key: record[key] for key in (name, f"{name}_low", f"{name}_high")}
                row |= {f"{name}_attribute": attribute, f"{name}_group": group}
            rows.append(row | {f"overall_{n}": option.rates[n, ""].whole.value for n in RATES})
        return pd.DataFrame(rows)

    def ungrouped(self) -> pd.DataFrame:
        rows = [
            (attribute, kind, name, rate.errors, rate.pairs, rate.value, *rate.interval())
            for (name, attribute), rates in self.rates.items()
            for kind, rate in rates.ungrouped.items()
        ]
        return pd.DataFrame(rows, columns=UNGROUPED_COLUMNS)

    def judgements(self) -> pd.DataFrame:
        columns = [field.name for field in fields(release.Judgement)]
        table = pd.DataFrame(self.release.judgements, columns=columns)
        table.insert(1, "operating_point", self.point)
        return table.rename(columns={"kind": "check"})

    def pooled(self) -> pd.DataFrame:
        equal = self.measures.equal_error.query("attribute == ''")[EER_COLUMNS]
        return pd.DataFrame([self.measures.pooled]).join(equal.reset_index(drop=True))

    def at_raw_point(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[rows.operating_point == self.raw_point]

    @property
    def at_targets(self) -> pd.DataFrame:
        """The raw scores' overall rates at each `target` FMR."""
        rows = self.groups[(self.groups.method == RAW) & (self.groups.attribute == "")]
        rows = rows.assign(target=rows.operating_point.map(release.target_of))
        return rows.dropna(subset="target")

    def groups_at(self, point: str) -> pd.DataFrame:
        """The raw scores' rows, or a saved calibrator's at its threshold. Everyone is first."""
        rows = self.groups[self.groups.operating_point == point]
        return rows[rows.method == (SHIPPED if point == SHIPPED else RAW)]


class Choice(NamedTuple):
    """A model, and one of its options."""

    model: ModelAudit
    check: release.ReleaseCheck


@dataclass(frozen=True)
class Provenance:
    """What a study was made from, beside the files that its measures name."""

    config: dict[str, Any]
    listings: dict[str, str] = field(default_factory=dict)
    """By data set, a digest of the files that its reader uses."""
    kept: Sequence[str] = ()
    """The stages whose results were made by earlier code."""
    fit_inputs: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By model, the arguments that give `faceparity fit` the audit's files."""
    date: str = field(default_factory=lambda: datetime.now().astimezone().date().isoformat())


def _table(make: Callable[["Audit"], pd.DataFrame]) -> cached_property[pd.DataFrame]:
    """One of an audit's tables, which is made when it is first asked for."""

    def noted(audit: "Audit") -> pd.DataFrame:
        notes = {run.dataset: "synthetic" if run.synthetic else "" for run in audit.plan.runs}
        return make(audit).assign(note=lambda table: table.dataset.map(notes))

    return cached_property(noted)


def _by_model(part: Callable[[ModelAudit], pd.DataFrame]) -> cached_property[pd.DataFrame]:
    return _table(lambda audit: stacked(RUN_KEYS, ((m.run.key, part(m)) for m in audit.models)))


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """An audit's results. Printed, or shown in a notebook, it gives its summary.

    Each output file is a data frame of the same name, which is empty where the audit has no
    answer to that question.
    """

    outcome: release.Verdict
    """`pass`, `fail` or `undecided`; or `not judged`, if no limit was set."""
    plan: Plan
    models: list[ModelAudit]
    """One for each of the plan's available runs."""
    best: Choice | None
    """The option to take, unless the study has several data sets."""
    metrics: FoldMetrics
    differences: pd.DataFrame
    provenance: Provenance
    predictions_file: IO[bytes] | None
    """Open, and in Parquet. A study in the workflow writes its own."""
    inputs: list[Path]
    """The user's files, which saving must never replace."""

    options = _by_model(ModelAudit.options)
    groups = _by_model(lambda model: model.groups)
    ungrouped = _by_model(ModelAudit.ungrouped)
    checks = _by_model(ModelAudit.judgements)
    pooled = _by_model(ModelAudit.pooled)
    fairness = _by_model(lambda model: model.measures.fairness)
    gains = _by_model(lambda model: model.measures.gains)
    suspects = _by_model(lambda model: model.measures.suspects)
    losses = _by_model(lambda model: model.measures.losses)
    cross_groups = _by_model(lambda model: model.measures.cross_groups)
    one_threshold = _by_model(lambda model: model.measures.one_threshold)
    equal_error = _by_model(lambda model: model.measures.equal_error)
    identification = _by_model(lambda model: model.measures.identification)
    quality = _by_model(lambda model: model.measures.quality)
    lookalikes = _by_model(lambda model: model.measures.lookalikes)
    worst_pairs = _by_model(lambda model: model.measures.worst_pairs)
    image_problems = _by_model(lambda model: model.measures.image_problems)
    comparison = _table(lambda audit: audit.differences)
    summary = _table(lambda audit: audit.metrics.summary())
    folds = _table(lambda audit: audit.metrics.varying()[[*KEYS, *COLUMNS]])
    thresholds = _table(lambda audit: audit.metrics.thresholds())
    verdicts = _table(lambda audit: audit.metrics.verdicts)
    seeds = _table(lambda audit: audit.metrics.between_seeds)
    protocols = _table(lambda audit: audit.metrics.summary("protocol"))
    sweep = _table(lambda audit: audit.metrics.sweep())
    libraries = _table(lambda audit: audit.metrics.libraries)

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
        best = _best(models) if len(plan.settings.runs) == 1 else None
        files = predictions_file, [path.absolute() for path in inputs]
        outcome = _outcome(plan, models)
        return cls(outcome, plan, models, best, metrics, comparison, provenance, *files)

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

    def plot(self) -> "Figure":
        """Each group's two error rates with their intervals, and the limits."""
        from faceparity.report.audit.chart import plot

        return plot(self)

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
    return release.overall(outcomes)


def _best(models: Sequence[ModelAudit]) -> Choice:
    """By outcome. A model that passes needs no fix. Then by how far the worst groups are over the
    limits, and last by the overall rates: one threshold can give two models very different FMRs."""

    def rank(choice: Choice) -> tuple[float, ...]:
        check = choice.check
        over = [
            worst.rate.value / check.limits.get(f"max_{name}", 1)
            for name, worst in check.worst.items()
            if worst.rate.pairs
        ]
        accepted, rejected = (check.option.rates[name, ""].whole for name in RATES)
        is_needless = check.outcome == "pass" and check is choice.model.fix
        return (
            BEST_FIRST.index(check.outcome),
            is_needless,
            max(1, *over),
            accepted.value + rejected.value if rejected.pairs else max(over),
        )

    return min((Choice(model, check) for model in models for check in model.checks), key=rank)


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
    for cluster, people in measures.lookalikes.cluster.value_counts().items():
        census.loc[(LOOKALIKES, cluster), :] = 0, people
    if measures.account.unit != "people":
        census["people"] = None
    joined = groups.drop(columns=PEOPLE_COLUMNS).join(images, on=keys).join(census, on=keys)
    joined[PEOPLE_COLUMNS] = groups[PEOPLE_COLUMNS]
    types = dict.fromkeys(["people", *PEOPLE_COLUMNS], "Int64")
    return joined.astype(types | {"failed_comparisons": int})
