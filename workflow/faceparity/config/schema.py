"""What a config may hold."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, Discriminator, Field, Tag, field_validator, model_validator
from pydantic.types import FiniteFloat, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from faceparity.config.registry import PRESETS, Names, Protocol, Section, Sha256, as_list
from faceparity.errors import FaceparityError, suggest

Entry = TypeVar("Entry")
TWO = Field(min_length=2, max_length=2)


class Download(Section):
    url: Names
    """One address, or several to try in turn."""
    sha256: Sha256 | None = None
    """Without it, the sha256 of what arrives is only recorded."""


class Drawn(Section):
    """Synthetic faces, written in the data set's format."""

    people: PositiveInt
    """People in all."""
    images: int = Field(default=4, ge=1)
    """Images of each person."""
    shares: tuple[PositiveFloat, PositiveFloat, PositiveFloat, PositiveFloat] = (1, 1, 1, 1)
    """Relative sizes of the four groups."""
    aligned: bool = False
    """Draw them on the five-point template, so that nothing is detected."""


class DatasetEntry(Section):
    format: str
    """The layout on disk; see docs/data.md."""
    root: str = "."
    """The folder that holds it."""
    images: str | None = None
    """For `table`, the image table. For `bfw`, the image folder, where there are several."""
    pairs: str | None = None
    """The pair file, where the format does not find it by itself."""
    impostors: str | None = None
    """A file of impostor pairs. `pairs` then holds the genuine ones."""
    people: str | None = None
    """A table of attributes by `identity`."""
    reviewed: str | None = None
    """A table of `identity`, `action` (`keep`, `merge` or `drop`) and `into`: what you found by
    looking at the suspects."""
    between: dict[str, Annotated[list[str], TWO]] = Field(default={}, max_length=1)
    """A column of the image table and two of its values, such as `kind: [document, selfie]`. Only
    images of the first are compared with images of the second."""
    attributes: Names | None = None
    """The attributes to report on, the main one first. By default, all that the data has."""
    columns: dict[str, str] = {}
    """The header that your tables have for a column, such as `score: Similarity`."""
    missing: Names = []
    """Words that stand for an unknown value, such as `NA`."""
    bins: dict[str, list[FiniteFloat]] = {}
    """The edges that cut a numeric attribute into bands. An edge is in the band above it."""
    quality: Names = []
    """Numeric columns of image quality. A pair has the lower of its two images' values."""
    clusters: str | None = None
    """A column of the image table whose values FSN and FairCal use instead of k-means."""
    rename: dict[str, str] = {}
    """New names for groups, to merge them or to match another data set."""
    same_as: str | None = None
    """Another data set whose files this one reads in its own format. It takes that one's keys."""
    aligned: bool = False
    """The images are already five-point aligned faces, so nothing is detected."""
    downloads: dict[str, Download] = {}
    """Files to fetch when the root holds no images, by file name."""
    accept_terms: bool = False
    """You accept its authors' terms of use, which BFW needs before it is downloaded."""
    drawn: Drawn | None = None
    """Draw synthetic faces instead of reading the root."""
    synthetic: bool = False
    """Label every result from this data set as synthetic."""
    shards: PositiveInt | None = None
    """Jobs per image stage, instead of the top-level setting."""

    @field_validator("bins")
    @classmethod
    def _edges_rise(cls, bins: dict[str, list[float]]) -> dict[str, list[float]]:
        for name, edges in bins.items():
            if not edges or edges != sorted(set(edges)):
                raise ValueError(f"give {name} one or more edges, in rising order")
        return bins

    @property
    def is_synthetic(self) -> bool:
        return self.synthetic or self.drawn is not None


ATTRIBUTES = ["gender", "age", "race"]
Role = Literal[
    "baseface", "debface", "demoid", "debface_race", "base_gender", "base_age", "base_race"
]
Benchmark = Literal["rfw", "lfw", "ijba", "ijbc", "cacd_vs", "fgnet"]
IMPLIED: dict[str, dict[str, Any]] = {
    "debface": {"attributes": ATTRIBUTES},
    "demoid": {"epochs": 5, "learning_rate": 0.01, "rate_drops": []},
    "paper": {"weight_decay": 0.01, "margin": 0.5},
}


class Training(Section):
    """The defaults are those of DebFace's official code, with the paper's schedule."""

    objective: Literal["debface", "baseface", "classifier", "demoid"] = "debface"
    dataset: Names = Field(min_length=1)
    """The data set to train on, or several, of which those on disk are pooled."""
    backbone: Literal["debface50", "ir50", "resnet18", "resnet34", "small", "frozen"] = "debface50"
    base: str | None = None
    """The model under a `frozen` backbone, or the DebFace training that `demoid` builds on."""
    attributes: Names = []
    """For `debface`, by default gender, age and race. A `classifier` has one."""
    labellers: dict[str, str] = {}
    """By attribute, the model that labels a data set which lacks it."""
    dimensions: PositiveInt = 512
    """The size of each block."""
    preset: Literal["code", "paper"] = "code"
    """`paper` makes the default weight decay 0.01 and the default margin 0.5."""
    epochs: PositiveInt = 30
    steps: PositiveInt | None = None
    """The length of the run, instead of `epochs`."""
    batch_size: int = Field(default=256, ge=2)
    """Over all processes."""
    learning_rate: PositiveFloat = 0.1
    rate_drops: list[PositiveInt] | Literal["cosine"] = [8, 13, 15]
    """The epochs after which the learning rate is divided by ten."""
    weight_decay: NonNegativeFloat = 5e-4
    scale: PositiveFloat = 64
    margin: NonNegativeFloat = 0.35
    margin_kind: Literal["cosine", "angular"] = "cosine"
    adversarial_weight: NonNegativeFloat = 1
    factorisation_weight: NonNegativeFloat = 1
    mean_matching: NonNegativeFloat = 0
    """The weight of this project's extension, which is no part of DebFace. Try 30."""
    balanced: bool = False
    """For a `classifier`: as many of each class in every batch."""
    holdout: float = Field(default=0, ge=0, lt=1)
    """The share of people to keep out of training. A `classifier` is tested on them, and so is a
    `debface` study that names the same data set."""
    test_dataset: str | None = None
    """For a `classifier`: a data set to test on."""
    max_lost_share: float = Field(default=0.2, ge=0, le=1)
    """Its own, so that changing the top-level one retrains nothing."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` mixes in bfloat16 on a GPU that has it."""
    processes: PositiveInt = 1
    """How many GPUs to train on, through torchrun."""
    threads: PositiveInt = 1
    """CPU threads for the network itself, in each process."""

    @model_validator(mode="before")
    @classmethod
    def _implied_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        objective, preset = str(given.get("objective", "debface")), str(given.get("preset"))
        return IMPLIED.get(objective, {}) | IMPLIED.get(preset, {}) | given

    @property
    def takes_embeddings(self) -> bool:
        return self.backbone == "frozen" or self.objective == "demoid"

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        counts = {"debface": range(1, 99), "classifier": [1]}.get(self.objective, [0])
        if len(self.attributes) not in counts:
            rule = "`debface` takes one or more `attributes`, `classifier` one, and the others none"
            raise ValueError(rule)
        if self.takes_embeddings != (self.base is not None):
            raise ValueError("`base` is needed for a `frozen` backbone or `demoid`, and only there")
        if self.objective != "classifier" and (self.balanced or self.test_dataset):
            raise ValueError("`balanced` and `test_dataset` are for a `classifier`")
        if self.batch_size < 2 * self.processes:
            raise ValueError("`batch_size` must give each process two or more images")
        return self


class Decoders(Section):
    width: int = Field(default=256, ge=8)
    steps: NonNegativeInt = 20_000
    """0 leaves Figure 8 out."""
    batch_size: int = Field(default=64, ge=2)
    learning_rate: PositiveFloat = 2e-4


class DebFaceStudy(Section):
    kind: Literal["debface"]
    attributes: Names = Field(default=ATTRIBUTES, min_length=1, max_length=3)
    models: dict[Role, str]
    """The model in each of the paper's roles."""
    labellers: dict[str, str] = {}
    """By attribute, the model that labels test sets which lack it."""
    test: Names = []
    """The data sets that are pooled into the test set."""
    estimation: Names = []
    """Further data sets for Figure 5."""
    probes: Names | None = None
    """The data sets whose own labels the probes use. By default, those of `test`."""
    probe_folds: int = Field(default=1, ge=1, le=5)
    """How many fifths of the people are tested in turn, each by probes fitted on the rest."""
    erasure: Names | None = None
    """The data sets on which BaseFace's erasure, this project's extension, is fitted. By default,
    those that BaseFace was trained on. `[]` leaves it out."""
    people_limit: dict[str, PositiveInt] = {}
    """By data set, the size of a seeded subset of people to use."""
    benchmarks: dict[Benchmark, str] = {}
    """The data set for each benchmark."""
    pooling: Literal["media", "plain"] = "media"
    """How a template's images are averaged. `plain` is the official code's way."""
    decoders: Decoders = Decoders()


Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,47}$")]
PER_CHANNEL = Field(min_length=3, max_length=3)
ProtocolName = Literal["strict", "reproduction", "original"]
_OR_ONE_NAME = BeforeValidator(as_list, json_schema_input_type=ProtocolName | list[ProtocolName])
ProtocolNames = Annotated[list[ProtocolName], _OR_ONE_NAME]
_OR_ONE_NUMBER = BeforeValidator(
    lambda given: [given] if isinstance(given, int | float) else given,
    json_schema_input_type=float | list[float],
)

USUAL_METHODS = ["baseline", "fsn", "faircal", "faircal-gmm", "oracle"]
STANDARDS = {"nist-800-63a": {"max_fmr": 1e-4, "max_fnmr": 0.01, "max_excess": 0.25}}
LIMITS = ("max_fmr", "max_fnmr", "max_ratio", "max_excess", "max_failed", "max_unknown")


class Model(Section):
    kind: str
    """`facenet`, `onnx`, `debface`, `precomputed`, `scores`, or a torch network as
    `package.module:Class`."""
    weights: Names | None = None
    """A path, or addresses to try in turn."""
    sha256: Sha256 | None = None
    """The weights' hash: required with an address, checked with a path."""
    training: str | None = None
    """The entry of `trainings` that makes the weights."""
    output: str | NonNegativeInt | None = None
    """For `debface`: `identity`, or `demoid`, the default where the weights have an aggregator.
    For an `onnx` file with several outputs: the embedding's name, or its place from 0."""
    base: str | None = None
    """For `debface` weights with a `frozen` backbone: the model that they were trained on."""
    embeddings: str | dict[str, str] | None = None
    """For `precomputed`, and optionally `scores`: one table, or one per data set."""
    channels: Literal["rgb", "bgr"] | None = None
    """For `onnx`: the channel order. By default the protocol's `arcface_channels`."""
    mean: FiniteFloat | Annotated[list[FiniteFloat], PER_CHANNEL] = 0
    """For `onnx` and torch: the network is given (pixel - mean) / std, with pixels from 0 to
    255. Each is one number, or one for each channel in the order of `channels`."""
    std: PositiveFloat | Annotated[list[PositiveFloat], PER_CHANNEL] = 1
    size: PositiveInt | Annotated[list[PositiveInt], TWO] = 112
    """For a torch network: the side of the aligned face, or its height and width."""
    arguments: dict[str, Any] = {}
    """For a torch network: the keyword arguments of its class."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """For `facenet`, `debface` and torch: `bfloat16` is quicker where the hardware has it, and
    changes the embeddings slightly."""
    column: str = "score"
    """For `scores`: the column of the pair file."""
    distance: bool = False
    """For `scores`: a lower one means more alike. Embeddings are then compared by their Euclidean
    distance, and not by their cosine."""
    failed_score: Annotated[list[FiniteFloat], _OR_ONE_NUMBER] = []
    """For `scores`: the values that stand for a failed comparison, such as -1."""
    empty_is_rejection: bool = False
    """For `scores`: a pair with no score, or with a `failed_score`, was compared and rejected."""
    title: str | None = None
    """Its name in tables and figures."""

    @property
    def addresses(self) -> list[str]:
        return [w for w in self.weights or [] if w.startswith(("http://", "https://"))]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.precision != "float32" and self.kind in ("onnx", "precomputed", "scores"):
            raise ValueError(f"`precision` does not apply to a model of kind `{self.kind}`")
        is_onnx_file = self.kind == "onnx" and not self.training
        if not is_onnx_file and self.output not in (None, "identity", "demoid"):
            raise ValueError("`output` is `identity` or `demoid`, except for an ONNX file")
        if self.kind in ("precomputed", "scores"):
            if self.embeddings is None and self.kind == "precomputed":
                raise ValueError("a precomputed model needs `embeddings`")
        elif bool(self.weights) == bool(self.training):
            raise ValueError("give either `weights` or `training`")
        elif self.training and self.kind not in ("debface", "onnx"):
            raise ValueError("a model from `training` has the kind `debface` or `onnx`")
        elif self.addresses and self.sha256 is None:
            raise ValueError("weights given by address need their `sha256`")
        elif self.weights and len(self.weights) > 1 and self.addresses != self.weights:
            raise ValueError("`weights` is one path, or a list of addresses")
        return self


class Study(Section):
    kind: Literal["calibration", "faircal"] = "calibration"
    """`faircal` adds the paper's tables and figures."""
    protocol: ProtocolNames = Field(default=["strict"], min_length=1)
    """One protocol, or several to compare. The tables follow the first."""
    overrides: dict[str, Any] = {}
    """Single settings of the protocol to change."""
    runs: dict[str, Names] = Field(min_length=1)
    """The models to run on each data set."""
    methods: Names = Field(default=USUAL_METHODS, min_length=1)
    clusters: PositiveInt | Literal["auto"] = 100
    """K, the number of clusters. `auto` is 100, or fewer for a small data set."""
    ece_bins: PositiveInt | None = None
    """By default 25 for BFW and 10 otherwise."""
    seeds: PositiveInt = 1
    """How many seeds to cluster with. The tables follow the first."""
    sweep: list[PositiveInt] = []
    """For `faircal`: the values of K in Figure 5."""
    calibrator: Literal["beta", "betacal", "isotonic", "histogram"] = "beta"
    """`beta` is run to convergence; `betacal` is the library that the papers used."""
    clustering: Literal["builtin", "pycave"] = "builtin"
    """`pycave` is the reproduction's library, and needs `--sdm conda`."""
    libraries: list[Literal["betacal", "pycave"]] = ["betacal", "pycave"]
    """For `faircal`: the paper's libraries to compare the defaults with. PyCave runs only with
    `--sdm conda`."""
    method_settings: dict[str, dict[str, Any]] = {}
    """Settings of single methods, such as AGENDA's schedule."""
    stands_for: dict[str, str] = {}
    """For a paper's study: the paper's model that each of these models stands in for."""
    compare_with: Names = ["baseline"]
    """The methods that the others' gains are measured against."""
    threshold: FiniteFloat | None = None
    """A deployed threshold on the raw scores."""
    saved_calibrator: str | None = None
    """A file that `faceparity fit` wrote. It is audited at its saved threshold, and the release
    check judges it instead of the raw scores."""
    fmr: list[Annotated[float, Field(gt=0, lt=1)]] = []
    """Further targets for the overall FMR to measure at, beside 0.01 and 0.001."""
    gallery: PositiveInt | None = None
    """How many people to enrol for searches. By default half of them, up to 10,000."""
    max_fmr: float | None = Field(default=None, gt=0, lt=1)
    """For the release check: the limit on any group's FMR, as a share."""
    max_ratio: float | None = Field(default=None, ge=1, allow_inf_nan=False)
    """For the release check: the limit on the highest group FMR over the lowest."""
    max_fnmr: float | None = Field(default=None, gt=0, lt=1)
    """For the release check: the limit on the FNMR, overall and in every group, as a share."""
    max_excess: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """For the release check: how much worse than the overall rate a group's FMR or FNMR may be,
    such as 0.25."""
    max_failed: float | None = Field(default=None, ge=0, lt=1)
    """For the release check: the limit on each group's shares of failed acquisitions, genuine
    pairs and impostor pairs. Without it, failed genuine pairs also count against `max_fnmr`."""
    max_unknown: float | None = Field(default=None, ge=0, le=1)
    """For the release check: the share of people with no group, beyond which the outcome is
    undecided. By default 0.5."""
    standard: Literal["nist-800-63a"] | None = None
    """For the release check: a publication's limits. Meeting them is no claim of conformance."""
    independent: bool = False
    """For the release check: no two pairs share a person, though the data names nobody."""
    weight: Literal["pairs", "people"] | None = None
    """What counts the same in a rate. By default `pairs` with a pair file, and else `people`."""
    title: str | None = None
    """The page's heading."""
    show_faces: bool = False
    """Put the faces behind the worst errors on the page, which then holds personal data."""
    enforce: bool = False
    """Anything but a pass fails the run, after the report is written."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.clusters == "auto" and (self.kind == "faircal" or self.clustering == "pycave"):
            raise ValueError("`clusters` must be a number for the paper's study and for PyCave")
        if absent := set(self.compare_with) - {"baseline", *self.methods}:
            raise ValueError(f"`compare_with` names {min(absent)}, which is not among `methods`")
        if self.enforce and not self.limits:
            raise ValueError("`enforce` needs a limit to enforce, such as `max_fmr`")
        return self

    @property
    def limits(self) -> dict[str, float]:
        """Those that are set. Of a standard's limit and the study's own, the stricter holds."""
        limits = dict(STANDARDS[self.standard]) if self.standard else {}
        for name in LIMITS:
            if (own := getattr(self, name)) is not None:
                limits[name] = min(own, limits.get(name, own))
        return limits

    def settings_of(self, protocol: str) -> Protocol:
        return Protocol(**PRESETS[protocol].model_dump() | self.overrides)


def _study_class(study: Any) -> str:
    kind = study.get("kind") if isinstance(study, dict) else getattr(study, "kind", None)
    return "[debface]" if kind == "debface" else "[calibration]"


_Tagged = Annotated[Study, Tag("[calibration]")] | Annotated[DebFaceStudy, Tag("[debface]")]
AnyStudy = Annotated[_Tagged, Discriminator(_study_class)]


class Config(Section):
    """faceparity's settings. A user's file is laid over the packaged defaults."""

    seed: int = Field(default=0, ge=0, lt=2**30)
    """Decides every random choice."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a GPU where there is one."""
    shards: PositiveInt = 8
    """Jobs per image stage and data set. Unless it is set, a small data set gets fewer."""
    results: str = "results"
    """The folder for everything generated."""
    keep: Names = []
    """Stages whose last result is reused across a change to the code."""
    full_log: bool = False
    """Show all of Snakemake's log, with every job."""
    max_lost_share: float = Field(default=0.2, ge=0, le=1)
    """Losing a larger share of a data set's images is an error."""
    datasets: dict[Name, DatasetEntry] = {}
    models: dict[Name, Model] = {}
    trainings: dict[Name, Training] = {}
    studies: dict[Name, AnyStudy] = {}

    def dataset(self, name: str) -> DatasetEntry:
        return _entry("datasets", self.datasets, name)

    def model(self, name: str) -> Model:
        """Every training is also a model of the same name."""
        if name not in self.models and name in self.trainings:
            return Model(kind="debface", training=name)
        return _entry("models", self.models, name)

    def training(self, name: str) -> Training:
        return _entry("trainings", self.trainings, name)


def _entry(section: str, entries: dict[str, Entry], name: str) -> Entry:
    if name not in entries:
        raise FaceparityError(f"The config's {section} have no {name!r}. {suggest(name, entries)}")
    return entries[name]
