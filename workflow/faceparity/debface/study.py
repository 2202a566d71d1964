"""The DebFace study: its measurements, its result, and what that says of the paper's claims."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache, cached_property
from math import hypot, isnan
from pathlib import Path
from statistics import NormalDist
from typing import Any, Self

import numpy as np
import pandas as pd
import yaml
from pydantic import ConfigDict, TypeAdapter, with_config

from faceparity.arrays import unit_length
from faceparity.auditing.findings import separation_alarm
from faceparity.calibration.erasure import Erasure
from faceparity.calibration.method import NotApplicable
from faceparity.config.studies import COMPARED, DebFacePlan
from faceparity.data.benchmarks import given_labels
from faceparity.data.dataset import Dataset
from faceparity.debface import measures, pools
from faceparity.debface.pools import ERASED, Pool, Shards, TrainingRecord, comparable_names
from faceparity.errors import FaceparityError
from faceparity.files import atomic_folder
from faceparity.metrics.rates import TAIL
from faceparity.metrics.roc import NAN
from faceparity.storage import read_notes, read_table, write_table

COLLAPSED_RANK_SHARE = 0.5
IF_LOST = "Check the data, or raise `max_lost_share`."
SCORE_COLUMNS = [*measures.BenchmarkScore._fields, "model", "images", "lost_images", "benchmark"]
NO_SCORES = "benchmark,model,metric,group,value,sd,images,lost_images"
NO_PROBES = "model,attribute,probe,accuracy,balanced,majority,chance,balanced_se"
NO_ACCEPTS = "model,attribute,group1,group2,share"
BENCHMARK_COLUMNS = {
    "lfw": ("lfw", "accuracy"),
    "ijba": ("ijba", "tar@0.001"),
    **{f"ijbc_{fmr:g}": ("ijbc", f"tar@{fmr:g}") for fmr in measures.TEMPLATE_FMRS},
    "fgnet": ("fgnet", "rank1"),
    "cacd_vs": ("cacd_vs", "accuracy"),
}
"""The benchmark and the metric behind each column of Tables 4 and S5."""


def _empty(header: str) -> Callable[[], pd.DataFrame]:
    """What makes the table of a part that the study lacks, so that its CSV file has a header."""
    return lambda: pd.DataFrame(columns=header.split(","))


@dataclass(frozen=True)
class ErasureSummary:
    """What BaseFace's erasure was fitted on. Without `attributes` there is none."""

    problem: str = ""
    """Why one that was asked for is left out."""
    attributes: Sequence[str] = ()
    datasets: Sequence[str] = ()
    images: int = 0
    people: int = 0


@dataclass(frozen=True)
class StudyData:
    """The files that a study is measured from."""

    attributes: Sequence[str]
    seed: int
    images: Mapping[str, Path]
    """Each data set's image table."""
    parts: Mapping[str, Mapping[str, Shards]]
    """By part of the study and by role, the model's outputs."""
    logits: Mapping[str, Shards] = field(default_factory=dict)
    """By data set, its labellers' logits."""
    benchmarks: Mapping[str, Path] = field(default_factory=dict)
    """The pair table of each part that is a benchmark."""
    people_limit: Mapping[str, int] = field(default_factory=dict)
    trained_on: Sequence[str] = ()
    """The compared models' training sets."""
    split: Sequence[str] = ()
    """The data sets of which only the people held out of training are tested."""
    histories: Sequence[Path] = ()
    """Those of the compared models, which say who was held out."""
    pooling: str = "media"
    max_lost_share: float = 0.2

    def datasets(self, part: str) -> list[str]:
        return list(next(iter(self.parts[part].values())))

    @cached_property
    def held_out(self) -> set[str]:
        """The people of the split data sets whom no compared model was trained on."""
        records = [TrainingRecord.load(path) for path in self.histories]
        people = set()
        for dataset in self.split:
            each = [set(record.held_out) for record in records if dataset in record.datasets]
            unseen = {p for p in set.intersection(*each or [set()]) if p.startswith(f"{dataset}/")}
            if len(unseen) < 2:
                problem = f"Fewer than two people of {dataset} are held out of every training"
                raise FaceparityError(f"{problem}. Raise `holdout`.")
            people |= unseen
        return people

    def _labelled(self, part: str, dataset: str) -> pd.DataFrame:
        logits = {} if part == "probes" else self.logits.get(dataset, {})
        images = read_table(self.images[dataset])
        return pools.label_images(dataset, images, self.attributes, logits)

    @cached_property
    def pooled(self) -> dict[str, Pool]:
        """The images of each part that pools its data sets. Probes get no model's labels."""
        return {p: self._pool(p) for p in ("test", "probes", "estimation") if p in self.parts}

    def _pool(self, part: str) -> Pool:
        tables = {dataset: self._labelled(part, dataset) for dataset in self.datasets(part)}
        for dataset in tables.keys() & self.split:
            tables[dataset] = tables[dataset][tables[dataset].person.isin(self.held_out)]
        images, repeated = pools.pool_datasets(tables, self.people_limit, self.seed)
        return Pool(images, self.parts[part], repeated)

    def identities(self, dataset: str) -> pd.Series:
        return read_table(self.images[dataset], ["identity"]).identity.astype("str")

    def _untested(self) -> pd.DataFrame:
        """The erasure's images, without anybody who is held out, or tested in any data set."""
        tables = [self._labelled("erasure", dataset) for dataset in self.datasets("erasure")]
        images = pd.concat(tables, ignore_index=True)
        tested = pd.concat(self.pooled[p].images for p in ("test", "probes") if p in self.parts)
        benchmarks = [self.datasets(name)[0] for name in self.benchmarks]
        names = comparable_names(pd.concat([tested.identity, *map(self.identities, benchmarks)]))
        is_tested = _people(images).isin([*_people(tested), *self.held_out])
        return images[~is_tested & ~comparable_names(images.identity).isin(names.dropna())]

    @cached_property
    def erasure(self) -> tuple[Erasure | None, ErasureSummary]:
        """BaseFace's erasure. Where none can be fitted, the study goes on without it."""
        if "erasure" not in self.parts:
            return None, ErasureSummary()
        try:
            return self._fit_erasure()
        except NotApplicable as reason:
            logging.warning("BaseFace with erasure is left out: %s.", reason)
            return None, ErasureSummary(str(reason))

    def _fit_erasure(self) -> tuple[Erasure, ErasureSummary]:
        images = self._untested()
        if images.empty:
            raise NotApplicable("all the people of its data sets are tested")
        images = images.sample(min(len(images), pools.ERASURE_IMAGES), random_state=self.seed)
        images = images.sort_index()
        vectors = Pool(images, self.parts["erasure"]).vectors("baseface")
        usable = vectors.any(axis=1)
        images = images[usable]
        attributes = [name for name in self.attributes if images[name].nunique() > 1]
        person, people = _people(images).factorize()
        groups = [images[name].factorize()[0] for name in attributes]
        summary = ErasureSummary("", attributes, self.datasets("erasure"), len(images), len(people))
        return Erasure.fit(vectors[usable], groups, person), summary


def _people(images: pd.DataFrame) -> pd.Series:
    """Each image's person. An image of nobody known is its own."""
    return images.person.fillna(images.dataset + "/" + images.image)


@dataclass(frozen=True)
class PoolSummary:
    """Who is in the test set."""

    datasets: list[str]
    images: int
    people: int
    repeated_people: int
    lost_images: int
    in_training: int | None
    """People whose names are also in the training set; None if either has no names."""
    model_labelled: list[str]
    unknown: dict[str, int]
    """By attribute, the images without a label."""


@with_config(ConfigDict(arbitrary_types_allowed=True))
@dataclass(frozen=True)
class StudyMeasures:
    """What a study's embeddings show. A table is empty if the study lacks its part."""

    datasets: pd.DataFrame
    erasure: ErasureSummary
    benchmarks: pd.DataFrame = field(default_factory=_empty(NO_SCORES))
    estimation: pd.DataFrame = field(default_factory=_empty("model,target,accuracy"))
    cohorts: pd.DataFrame = field(default_factory=_empty("model,scope,auc"))
    false_accepts: pd.DataFrame = field(default_factory=_empty(NO_ACCEPTS))
    impostors: pd.DataFrame = field(default_factory=pd.DataFrame)
    projection: pd.DataFrame = field(default_factory=pd.DataFrame)
    test_set: PoolSummary | None = None
    ranks: dict[str, float] = field(default_factory=dict)
    """Each model's effective rank."""
    alarms: dict[str, str] = field(default_factory=dict)
    """By model, why it seems unable to tell people apart."""
    biasness_errors: dict[str, float] = field(default_factory=dict)

    def save(self, folder: Path) -> None:
        tables = {name: t for name, t in vars(self).items() if isinstance(t, pd.DataFrame)}
        notes = TypeAdapter(StudyMeasures).dump_python(self, exclude=set(tables))
        with atomic_folder(folder) as scratch:
            for name, table in tables.items():
                write_table(scratch / f"{name}.parquet", table, **notes)

    @classmethod
    def load(cls, folder: Path) -> Self:
        tables = {path.stem: read_table(path) for path in folder.glob("*.parquet")}
        return TypeAdapter(cls).validate_python(read_notes(folder / "cohorts.parquet") | tables)


def measure_study(data: StudyData) -> StudyMeasures:
    """Everything of a study but its probes and decoders."""
    erasure, erasure_summary = data.erasure
    counts = pd.DataFrame(_count_datasets(data), columns=["dataset", "images", "people", "labels"])
    comparison = StudyMeasures(counts, erasure_summary)
    if data.benchmarks:
        scores = pd.DataFrame(_run_benchmarks(data, erasure), columns=SCORE_COLUMNS)
        comparison = replace(comparison, benchmarks=scores)
    if "estimation" in data.parts:
        comparison = replace(comparison, estimation=_estimate(data))
    if "test" not in data.parts:
        return comparison

    pool, attributes = data.pooled["test"], data.attributes
    models = {role: unit_length(vectors) for role, vectors in pool.features(erasure)}
    usable = np.all([vectors.any(axis=1) for vectors in models.values()], axis=0)
    lost, nameless = int((~usable).sum()), pool.images.person.isna().sum()
    if 1 - usable.mean() > data.max_lost_share or nameless:
        problem = f"{lost:,} have no embedding and {nameless:,} no identity"
        raise FaceparityError(f"Of the {len(usable):,} test images, {problem}. {IF_LOST}")
    images = pool.images[usable].reset_index(drop=True)
    models = {role: vectors[usable] for role, vectors in models.items()}
    cohorts, replicates = measures.cohort_measures(images, attributes, models, data.seed)
    false_accepts, impostors = measures.impostor_analysis(images, attributes, models, data.seed)
    of_the_paper = {role: models[role] for role in pool.shards}
    aucs = select(cohorts, scope="everybody").set_index("model").auc
    alarms = {role: separation_alarm(aucs[role] / 100, unit) for role, unit in models.items()}
    return replace(
        comparison,
        cohorts=cohorts,
        false_accepts=false_accepts,
        impostors=impostors,
        projection=measures.projection(images, attributes, of_the_paper, data.seed),
        test_set=_summarise(data, lost),
        ranks={role: measures.effective_rank(vectors) for role, vectors in models.items()},
        alarms={role: message for role, message in alarms.items() if message},
        biasness_errors=measures.biasness_errors(cohorts, replicates),
    )


def _summarise(data: StudyData, lost: int) -> PoolSummary:
    pool, datasets = data.pooled["test"], data.datasets("test")
    images = pool.images
    trained: set[str] = set()
    for dataset in data.trained_on:
        identity = data.identities(dataset).drop_duplicates()
        is_held_out = (f"{dataset}/" + identity).isin(data.held_out)
        trained.update(comparable_names(identity[~is_held_out]).dropna())
    tested = set(comparable_names(images.identity).dropna())
    is_one_split = len({*datasets, *data.trained_on}) == 1 and data.split
    return PoolSummary(
        [f"the held-out people of {name}" if name in data.split else name for name in datasets],
        images=len(images),
        people=images.person.nunique(),
        repeated_people=pool.repeated_people,
        lost_images=lost,
        in_training=len(tested & trained) if is_one_split or (tested and trained) else None,
        model_labelled=pools.model_labelled(images, data.attributes),
        unknown={name: int(images[name].isna().sum()) for name in data.attributes},
    )


def _count_datasets(data: StudyData) -> Iterator[tuple[str, int, int | None, str]]:
    for dataset, path in data.images.items():
        images = read_table(path)
        labels = [a for a in data.attributes if given_labels(images, a).notna().any()]
        people = images.identity.nunique()
        if people:
            labels.append("identity")
        yield dataset, images.image.nunique(), people or None, ", ".join(labels)


def _estimate(data: StudyData) -> pd.DataFrame:
    """DebFace's estimates of every attribute, and as BaseFace's those of the plain classifiers."""
    pool, attributes = data.pooled["estimation"], data.attributes
    tables = []
    for role in pool.shards:
        for target in attributes if role == "debface" else [role.removeprefix("base_")]:
            estimates = pool.estimates(role, target)
            cells = measures.estimation_cells(pool.images, attributes, target, estimates)
            tables.append(cells.assign(model="debface" if role == "debface" else "baseface"))
    columns = ["model", "target", *attributes, "images", "accuracy"]
    return pd.concat(tables, ignore_index=True).reindex(columns=columns)


def _run_benchmarks(data: StudyData, erasure: Erasure | None) -> Iterator[tuple[object, ...]]:
    by_medium = data.pooling == "media"
    for name, pair_table in data.benchmarks.items():
        (dataset,) = data.datasets(name)
        tables = Dataset.load(data.images[dataset], pair_table)
        # Drawn pairs are for a calibration study, and no part of the benchmark.
        pairs = tables.pairs[:0] if tables.drawn else tables.pairs
        uses, names = tables.images.image.factorize()
        pool = Pool(pd.DataFrame({"dataset": dataset, "image": names}), data.parts[name])
        for role, vectors in pool.features(erasure):
            lost = int((~vectors.any(axis=1)).sum())
            if lost > data.max_lost_share * len(names):
                problem = f"{lost:,} of {dataset}'s {len(names):,} images have no embedding"
                raise FaceparityError(f"{problem}. {IF_LOST}")
            unit, images = unit_length(vectors)[uses], tables.images
            for score in measures.benchmark_scores(name, images, pairs, unit, by_medium=by_medium):
                yield *score, role, len(names), lost, name


def select(table: pd.DataFrame, **equal: str) -> pd.DataFrame:
    """The rows that have these values."""
    for column, value in equal.items():
        table = table[table[column] == value]
    return table


def first(table: pd.DataFrame, column: str, **equal: str) -> float:
    """The column's value in the first row that has these values, or NaN."""
    return next(iter(select(table, **equal)[column]), NAN)


@cache
def published(table: str) -> dict[str, dict[str, Any]]:
    """The values that the paper prints, by row and column."""
    rows = yaml.safe_load(Path(__file__).with_name("published.yaml").read_bytes())[table]
    columns = rows.pop("columns")
    return {row: dict(zip(columns, values, strict=True)) for row, values in rows.items()}


class ClaimOutcome(StrEnum):
    HELD = "Held"
    WEAKER = "Held, but weaker"
    FAILED = "Did not hold"
    UNCLEAR = "Too little data"
    SAME = "Same direction"
    OPPOSITE = "Not that direction"
    NOT_TESTED = "Not tested"


@dataclass(frozen=True)
class PaperClaim:
    """That a measure falls, or rises, from BaseFace to one of the paper's models."""

    text: str
    subject: str
    """The attribute or benchmark."""
    evidence: str
    """The name of a table or figure."""
    printed: tuple[float, ...]
    measured: tuple[float, ...]
    margin: float = NAN
    """Half the width of the measured change's interval."""
    rises: bool = False

    @property
    def change(self) -> float:
        return self.measured[1] - self.measured[0]

    def judge(self) -> ClaimOutcome:
        gain = self.change if self.rises else -self.change
        if isnan(gain):
            return ClaimOutcome.NOT_TESTED
        if isnan(self.margin):
            return ClaimOutcome.SAME if gain > 0 else ClaimOutcome.OPPOSITE
        before, after = self.printed
        papers_gain = 0 if isnan(before) else abs(after / before - 1) * self.measured[0]
        is_smaller = gain + self.margin < papers_gain
        if gain > self.margin:
            return ClaimOutcome.WEAKER if is_smaller else ClaimOutcome.HELD
        return ClaimOutcome.FAILED if is_smaller else ClaimOutcome.UNCLEAR


@dataclass(frozen=True)
class StudyResult:
    """All that a study found, which its report only shows."""

    plan: DebFacePlan
    comparison: StudyMeasures
    records: Mapping[str, TrainingRecord]
    """By training."""
    probes: pd.DataFrame = field(default_factory=_empty(NO_PROBES))
    decoded: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def labellers(self) -> dict[str, pd.DataFrame]:
        """By attribute, the counts of each class for the labellers that were trained here."""
        return {a: self.records[name].classes for a, name in self.plan.labellers.items()}

    @property
    def models(self) -> tuple[str, ...]:
        """The compared roles, with this project's extension if it was fitted."""
        return (*COMPARED, ERASED) if self.comparison.erasure.attributes else COMPARED

    def measured(self, models: Iterable[str]) -> dict[str, dict[str, float]]:
        """By model, its values under the names of the columns of Tables 1, 4 and S5."""
        return {model: dict(self._values(model)) for model in models}

    def _values(self, model: str) -> Iterator[tuple[str, float]]:
        cohorts = select(self.comparison.cohorts, model=model)
        yield "auc", first(cohorts, "auc", scope="everybody")
        yield "effective_rank", self.comparison.ranks.get(model, NAN)
        yield "all", measures.biasness(select(cohorts, scope="cell").auc)
        for attribute in self.plan.attributes:
            yield attribute, measures.biasness(select(cohorts, scope=attribute).auc)
            cells = select(self.comparison.estimation, model=model, target=attribute)
            yield f"estimation_{attribute}", measures.biasness(cells.accuracy)
        for column, (name, metric) in BENCHMARK_COLUMNS.items():
            scores = select(self.comparison.benchmarks, model=model, benchmark=name)
            yield column, first(scores, "value", metric=metric)
            yield f"{column}_sd", first(scores, "sd", metric=metric)

    def crossing(self, model: str, attribute: str) -> float:
        """The percentage of false accepts that are between two different groups."""
        cells = select(self.comparison.false_accepts, model=model, attribute=attribute)
        return 100 - cells.share[cells.group1 == cells.group2].sum(min_count=1)

    @cached_property
    def alarms(self) -> list[tuple[str, str]]:
        """Each model that seems broken, and why."""
        alarms = list(self.comparison.alarms.items())
        before, after = (self.comparison.ranks.get(model, NAN) for model in COMPARED)
        if after < COLLAPSED_RANK_SHARE * before:
            ranks = f"Its effective rank is {after:.1f} against BaseFace's {before:.1f}"
            why = f"the model may have collapsed. {ranks}, so weak probes are no sign of success."
            alarms.append(("debface", why))
        return alarms

    def outcome(self, claim: PaperClaim) -> ClaimOutcome:
        """Synthetic faces or a broken model test no claim."""
        return ClaimOutcome.NOT_TESTED if self.plan.synthetic or self.alarms else claim.judge()

    @cached_property
    def claims(self) -> list[PaperClaim]:
        return list(_claims(self))


def _claims(result: StudyResult) -> Iterator[PaperClaim]:
    measured = result.measured([*COMPARED, "demoid"])

    def claim(text: str, subject: str, table: str, key: str, rival: str = "debface") -> PaperClaim:
        rows = published(table), measured
        printed, ours = ((by["baseface"].get(key, NAN), by[rival].get(key, NAN)) for by in rows)
        return PaperClaim(text, subject, table, printed, ours, rises=key in BENCHMARK_COLUMNS)

    attributes = result.plan.attributes
    with_intervals = 2 * len(attributes) + 1
    z = NormalDist().inv_cdf(1 - TAIL / with_intervals)  # or one of many would hold by luck
    # What either probe finds is there, so the better one counts.
    probes = result.probes.sort_values("balanced", ascending=False, kind="stable")
    for attribute in attributes:
        of_models = [select(probes, model=model, attribute=attribute) for model in COMPARED]
        accuracies = tuple(first(rows, "balanced") for rows in of_models)
        error = hypot(*(first(rows, "balanced_se") for rows in of_models))
        hides = claim("DebFace hides an attribute from a probe", attribute, "table_2", attribute)
        yield replace(hides, measured=accuracies, margin=z * error)
    lowers, errors = "DebFace lowers the biasness of", result.comparison.biasness_errors
    for scope, subject, key in [("cell", "all cohorts", "all"), *((a, a, a) for a in attributes)]:
        margin = z * errors.get(scope, NAN)
        yield replace(claim(f"{lowers} verification", subject, "table_1", key), margin=margin)
    for attribute in attributes:
        yield claim(f"{lowers} estimates", attribute, "table_1", f"estimation_{attribute}")
    for attribute in (a for a in attributes if a in ("race", "age")):
        shares = tuple(result.crossing(model, attribute) for model in COMPARED)
        text = "More of DebFace's false accepts cross groups"
        yield PaperClaim(text, attribute, "figure_7", (NAN, NAN), shares, rises=True)
    yield claim("DemoID beats BaseFace", "LFW", "table_4", "lfw", "demoid")
    yield claim("DemoID beats BaseFace", "IJB-A", "table_4", "ijba", "demoid")
    yield claim("DebFace beats BaseFace across ages", "FG-NET", "table_s5", "fgnet")
    yield claim("DebFace beats BaseFace across ages", "CACD-VS", "table_s5", "cacd_vs")
