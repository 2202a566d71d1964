"""What a calibration study's settings ask for: its runs, their fits, and which the paper judges.

An audit and the workflow's jobs both work from a `Plan`. Making one reads no file.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from faceparity.config.load import defaults
from faceparity.config.registry import FORMATS, METHODS, PRESETS, Protocol, method_entry
from faceparity.config.schema import Config, Study, Training

PAPER_CLUSTERS = 100
FAIRCALS = ("faircal", "faircal-gmm")
SWEPT_MODELS = 2
COMPARED = ("baseface", "debface")
"""The roles that a DebFace study compares."""

SOURCE_OF_PROTOCOL = {"reproduction": "ours", "original": "authors"}
MODELS = {"vggface2": "FaceNet (VGGFace2)", "webface": "FaceNet (Webface)", "arcface": "ArcFace"}
RUNS = (("rfw", "vggface2"), ("rfw", "webface"), ("bfw", "webface"), ("bfw", "arcface"))
PAPER_RUNS = {(dataset, model): f"{dataset.upper()}, {MODELS[model]}" for dataset, model in RUNS}
OFFICIAL_PAIRS = {"rfw": 24_000, "bfw": 923_898}
PAIR_COUNT_TOLERANCE = 0.001


@dataclass(frozen=True)
class Scoring:
    """Where a run's scores come from, and which pairs its protocol keeps."""

    max_lost_share: float
    column: str | None = None
    """Of the pair file. Without one, a score is the cosine of two embeddings, or their
    `distance`."""
    distance: bool = False
    failed_score: Sequence[float] = ()
    empty_is_rejection: bool = False
    drop_placeholders: bool = True
    """Otherwise the pairs of a vector that several people share stay in the folds, as in the
    papers. They are in no group's rate either way."""
    usual_size: tuple[int, int] | None = None
    drop_rfw_identities: bool = False
    rfw_folds: Literal["blocks", "five"] = "five"


@dataclass(frozen=True)
class Clustering:
    """How each fold's calibration images are clustered."""

    algorithm: Literal["kmeans", "gmm"]
    clusters: int | Literal["auto"]
    seed: int
    normalise_embeddings: bool
    gmm_regularisation: float = 1e-3


@dataclass(frozen=True)
class Fitting:
    """All that decides a method's predictions, beside the pairs and their clusters."""

    method: str
    calibrator: str = "beta"
    protocol: dict[str, Any] = field(default_factory=dict)
    """The protocol's settings that the method's registry entry names."""
    settings: dict[str, Any] = field(default_factory=dict)
    seed: int = 0


@dataclass(frozen=True)
class Fit:
    """One method on one run, with one K, seed and library."""

    fitting: Fitting
    clusters: int | Literal["auto"]
    seed: int
    library: str = ""
    """The paper's library that stands in for a default: `betacal` or `pycave`."""
    main: bool = True
    """Whether it has the study's own K and seed, under its first protocol."""
    clustering: Clustering | None = None
    pycave: bool = False
    given_clusters: bool = False
    """Whether the image table's clusters stand in for k-means."""

    @property
    def method(self) -> str:
        return self.fitting.method


@dataclass(frozen=True)
class Conventions:
    """The protocol's choices that FairCal's metrics depend on."""

    calibration_groups: Literal["main", "overlapping"]
    group_ddof: int
    thresholds: Literal["calibration", "test"]
    group_rates: Literal["counted", "interpolated"]
    ties: Literal["averaged", "row_order"]
    ece_bins: int


@dataclass(frozen=True)
class Measuring:
    """What is asked of each model, beside FairCal's metrics."""

    compare_with: list[str]
    threshold: float | None
    fmr: list[float]
    max_fmr: float | None
    holds_groups: bool
    """Whether that limit is also each group's."""
    weight: Literal["pairs", "people"] | None
    gallery: int | None
    seed: int


@dataclass(frozen=True)
class Run:
    """One model on one data set, under one protocol."""

    dataset: str
    model: str
    protocol: str
    model_title: str
    kind: str
    format: str
    synthetic: bool
    available: bool
    """Whether the data set is there."""
    has_embeddings: bool
    scoring: Scoring
    conventions: Conventions
    fits: list[Fit]
    paper_model: str
    """The model in FairCal's paper that it is, or stands in for."""
    official_sha256: str | None
    departures: list[str]
    """How its settings differ from the paper's."""

    @property
    def key(self) -> tuple[str, str]:
        return self.dataset, self.model

    @property
    def title(self) -> str:
        return f"{self.dataset}, {self.model_title}" + (" (synthetic)" if self.synthetic else "")


@dataclass(frozen=True)
class Plan:
    """A calibration study: its settings, and the runs that follow from them."""

    name: str
    settings: Study
    seed: int
    runs: list[Run]
    """Under the first protocol, with those whose data set is absent."""
    further_runs: list[Run]
    """The available runs under the other protocols, which get FairCal's metrics alone."""
    lacks_pycave: bool = False
    """Whether the comparison with PyCave is wanted, and has no conda to run in."""

    @property
    def available_runs(self) -> list[Run]:
        return [run for run in self.runs if run.available]

    @property
    def measuring(self) -> Measuring:
        study = self.settings
        limit = study.limits.get("max_fmr")
        asked = study.model_dump(include={"compare_with", "threshold", "fmr", "weight", "gallery"})
        holds_groups = limit == study.max_fmr
        return Measuring(**asked, max_fmr=limit, holds_groups=holds_groups, seed=self.seed)


@dataclass(frozen=True)
class DebFacePlan:
    """A DebFace study: the parts that its data allows, and the trainings behind them."""

    name: str
    attributes: list[str]
    synthetic: bool = False
    parts: list[str] = field(default_factory=list)
    lacking: dict[str, list[str]] = field(default_factory=dict)
    """For each part, what it goes without."""
    models: dict[str, str] = field(default_factory=dict)
    """The model in each compared role."""
    trainings: dict[str, Training] = field(default_factory=dict)
    compared_trainings: dict[str, str] = field(default_factory=dict)
    """By role, for the compared models that are trained here."""
    labellers: dict[str, str] = field(default_factory=dict)
    """By attribute, the training of each labeller that is trained here."""


def plan_study(
    name: str, config: Config, absent: Collection[str] = (), *, has_conda: bool = False
) -> Plan:
    """The plan of one of the config's studies, whose `absent` data sets cannot be had."""
    study = config.studies[name]
    assert isinstance(study, Study)
    listed = [(dataset, model) for dataset, models in study.runs.items() for model in models]
    on_bfw = [run for run in listed if config.datasets[run[0]].format == "bfw"]
    swept = (on_bfw or listed)[:SWEPT_MODELS]

    runs, further_runs = [], []
    for dataset, model in listed:
        for protocol in study.protocol:
            planner = _RunPlanner(config, study, dataset, model, protocol)
            fits = [planner.fit(method) for method in study.methods]
            if protocol == study.protocol[0]:
                fits += planner.further_fits((dataset, model) in swept, has_conda)
                runs.append(planner.run(fits, dataset not in absent))
            elif dataset not in absent:
                further_runs.append(planner.run(fits, True))
    wants_pycave = "pycave" in study.libraries and study.clustering == "builtin"
    lacks_pycave = study.kind == "faircal" and wants_pycave and not has_conda
    return Plan(name, study, config.seed, runs, further_runs, lacks_pycave)


def fitting_of(
    method: str, protocol: Protocol, settings: dict[str, Any], seed: int, calibrator: str = "beta"
) -> Fitting:
    """With only what the method uses, so that nothing else makes it run again."""
    entry = method_entry(method)
    checked = entry.settings(**settings).model_dump()
    seed = seed if entry.learned or entry.seeded else 0
    return Fitting(method, calibrator, protocol.pick(*entry.protocol), checked, seed)


class _RunPlanner:
    def __init__(self, config: Config, study: Study, dataset: str, model: str, protocol: str):
        self.config, self.study = config, study
        self.dataset_name, self.dataset = dataset, config.dataset(dataset)
        self.model_name, self.model = model, config.model(model)
        self.protocol_name, self.protocol = protocol, study.settings_of(protocol)
        self.format = FORMATS[self.dataset.format]
        self.has_embeddings = self.model.kind != "scores" or bool(self.model.embeddings)

    def run(self, fits: list[Fit], available: bool) -> Run:
        paper_model = self.study.stands_for.get(self.model_name, self.model_name)
        ece_bins = self.study.ece_bins or self.format.ece_bins
        return Run(
            dataset=self.dataset_name,
            model=self.model_name,
            protocol=self.protocol_name,
            model_title=self.model.title or self.model_name,
            kind=self.model.kind,
            format=self.dataset.format,
            synthetic=self.dataset.is_synthetic,
            available=available,
            has_embeddings=self.has_embeddings,
            scoring=self._scoring(),
            conventions=Conventions(**self.protocol.conventions(), ece_bins=ece_bins),
            fits=fits,
            paper_model=paper_model,
            official_sha256=defaults()["models"].get(paper_model, {}).get("sha256"),
            departures=self._departures(),
        )

    def fit(self, method: str, clusters: int = 0, seed_step: int = 0, library: str = "") -> Fit:
        """By default with the study's own K and seed."""
        study, protocol, algorithm = self.study, self.protocol, method_entry(method).clustering
        count, seed = clusters or study.clusters, self.config.seed + seed_step
        if self.dataset.format != "bfw":
            protocol = protocol.model_copy(update={"agenda_bfw_identity": "person"})
        calibrator = "betacal" if library == "betacal" else study.calibrator
        settings = study.method_settings.get(method, {})

        given_clusters = algorithm == "kmeans" and self.dataset.clusters is not None
        clustering = None
        if algorithm and self.has_embeddings and not given_clusters:
            ridge = protocol.pick("gmm_regularisation") if algorithm == "gmm" else {}
            clustering = Clustering(algorithm, count, seed, protocol.normalise_embeddings, **ridge)
        is_varied = bool(clusters or seed_step or library)
        return Fit(
            fitting_of(method, protocol, settings, seed, calibrator),
            count,
            seed,
            library,
            main=self.protocol_name == study.protocol[0] and not is_varied,
            clustering=clustering,
            pycave=clustering is not None and "pycave" in (library, study.clustering),
            given_clusters=given_clusters,
        )

    def further_fits(self, is_swept: bool, has_conda: bool) -> list[Fit]:
        """Those with other seeds and, for the paper's study, other K and other libraries."""
        study = self.study
        seeded = [m for m in study.methods if method_entry(m).clustering or m == "cohortcal"]
        fits = [self.fit(m, seed_step=step) for step in range(1, study.seeds) for m in seeded]
        faircals = [m for m in FAIRCALS if m in study.methods and study.kind == "faircal"]
        sweep = [k for k in dict.fromkeys(study.sweep) if is_swept and k != study.clusters]
        fits += [self.fit(method, clusters) for method in faircals for clusters in sweep]
        for method in faircals:
            if "betacal" in study.libraries and study.calibrator == "beta":
                fits.append(self.fit(method, library="betacal"))
            usual = self.fit(method)
            if "pycave" in study.libraries and has_conda and usual.clustering and not usual.pycave:
                fits.append(self.fit(method, library="pycave"))
        return fits

    def _scoring(self) -> Scoring:
        keys = {"column", "failed_score", "empty_is_rejection"}
        choices = self.model.model_dump(include=keys) if self.model.kind == "scores" else {}
        choices["drop_placeholders"] = self.protocol_name == "strict"
        is_real_facenet = self.model.kind == "facenet" and not self.dataset.drawn
        if self.protocol.drop_unusual_sizes and is_real_facenet:
            choices["usual_size"] = self.format.usual_size
        if self.dataset.format == "rfw":
            choices |= self.protocol.pick("drop_rfw_identities", "rfw_folds")
        return Scoring(self.config.max_lost_share, distance=self.model.distance, **choices)

    def _departures(self) -> list[str]:
        study, model, dataset = self.study, self.model, self.dataset
        has_own_groups = bool(dataset.people or dataset.rename or dataset.missing)
        departures = {
            "the protocol is overridden": self.protocol != PRESETS[self.protocol_name],
            "K is not 100": study.clusters != PAPER_CLUSTERS,
            "the ECE bins differ": study.ece_bins not in (None, self.format.ece_bins),
            "the calibrator is not beta": study.calibrator not in ("beta", "betacal"),
            "a method's settings differ": any(study.method_settings.get(name) for name in METHODS),
            "the attributes differ": dataset.attributes is not None or has_own_groups,
            "a review changes the people": bool(dataset.reviewed),
            "no faces are detected": dataset.aligned,
            "the scores are distances": model.distance,
            "the model's input differs": (model.channels, model.mean, model.std) != (None, 0, 1),
            "the model runs in bfloat16": model.precision != "float32",
        }
        return [departure for departure, applies in departures.items() if applies]


def paper_title(run: Run) -> str:
    """The data set and model of the paper's that a run stands for, or "" if there is none."""
    return PAPER_RUNS.get((run.format, run.paper_model), "")


def has_other_pairs(run: Run, pairs: int) -> bool:
    official = OFFICIAL_PAIRS[run.format]
    return abs(pairs - official) > PAIR_COUNT_TOLERANCE * official


def obstacle_to_judging(run: Run, pairs: int | None, weights_sha256: str | None) -> str:
    """The reason, or "" for a run with the real data, official weights and a paper's settings.

    `pairs` is None until the data set has been read.
    """
    if not run.available:
        return "there is no data"
    if run.synthetic:
        return "the data is synthetic"
    if not paper_title(run):
        return "the paper has no such run"
    if pairs is not None and has_other_pairs(run, pairs):
        return f"it has {pairs:,} pairs where the real data set has {OFFICIAL_PAIRS[run.format]:,}"
    if run.kind in ("precomputed", "scores"):
        return "the origin of precomputed values cannot be checked"
    if weights_sha256 != run.official_sha256:
        return "the weights are not the official file"
    if run.protocol not in SOURCE_OF_PROTOCOL:
        return f"neither paper used the {run.protocol} protocol"
    return "; ".join(run.departures)
