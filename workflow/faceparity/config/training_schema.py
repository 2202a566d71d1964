"""The settings of trainings, and of the study that regenerates DebFace's results."""

from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from faceparity.config.section import Names, Section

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
            raise ValueError(
                "`debface` takes one or more `attributes`, `classifier` one, and the others none"
            )
        if self.takes_embeddings != (self.base is not None):
            raise ValueError(
                "`base` is needed for a `frozen` backbone and for `demoid`, and only there"
            )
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
