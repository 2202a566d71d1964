"""Every protocol, data set format, embedder and method, by its stable name.

Their code is named, not imported, so that the Snakefile loads quickly.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, StringConstraints

from faceparity.runtime import load_plugin


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Names = Annotated[list[str], BeforeValidator(as_list, json_schema_input_type=str | list[str])]
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{64}$", to_lower=True)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        defer_build=True,  # most jobs check none of these
    )


Face = Literal["largest", "centre", "confident"]


class Protocol(Section):
    """The choices on which the two FairCal papers and sound practice differ.

    The defaults are the `strict` preset. docs/protocols.md explains each setting.
    """

    rfw_folds: Literal["blocks", "five"] = "five"
    drop_unusual_sizes: bool = False
    drop_rfw_identities: bool = False
    facenet_margin: int = Field(default=14, ge=0, lt=160)
    facenet_face: Face = "centre"
    facenet_pixels: Literal["standardised", "unit"] = "standardised"
    aligned_face: Face = "centre"
    arcface_channels: Literal["rgb", "bgr"] = "rgb"
    normalise_embeddings: bool = True
    gmm_regularisation: float = Field(default=1e-3, gt=0)
    baseline_score: Literal["raw", "probability"] = "raw"
    oracle_mixed_pairs: Literal["global", "zero"] = "global"
    agenda_bfw_identity: Literal["person", "image"] = "person"
    fsn_target: Literal["column", "fixed"] = "column"
    fsn_unreachable: Literal["global", "sentinel"] = "global"
    ftc_scores_with_dropout: bool = False
    calibration_groups: Literal["main", "overlapping"] = "main"
    group_ddof: Literal[0, 1] = 0
    fold_ddof: Literal[0, 1] = 1
    thresholds: Literal["calibration", "test"] = "calibration"
    group_rates: Literal["counted", "interpolated"] = "counted"
    ties: Literal["averaged", "row_order"] = "averaged"

    def pick(self, *names: str) -> dict[str, Any]:
        """Only the settings that a stage uses, so that the others stay out of its key."""
        return {name: getattr(self, name) for name in names}

    def conventions(self) -> dict[str, Any]:
        """The settings that the metrics use."""
        return self.pick("calibration_groups", "group_ddof", "thresholds", "group_rates", "ties")


_BOTH_PAPERS: dict[str, Any] = {
    "aligned_face": "confident",
    "normalise_embeddings": False,
    "gmm_regularisation": 1e-6,
    "oracle_mixed_pairs": "zero",
    "fsn_target": "fixed",
    "fsn_unreachable": "sentinel",
    "ftc_scores_with_dropout": True,
    "thresholds": "test",
    "group_rates": "interpolated",
    "ties": "row_order",
}

PRESETS = {
    "strict": Protocol(),
    "original": Protocol(**_BOTH_PAPERS, facenet_pixels="unit", fold_ddof=0),
    "reproduction": Protocol(
        **_BOTH_PAPERS,
        rfw_folds="blocks",
        drop_unusual_sizes=True,
        drop_rfw_identities=True,
        facenet_margin=0,
        facenet_face="largest",
        arcface_channels="bgr",
        baseline_score="probability",
        agenda_bfw_identity="image",
        calibration_groups="overlapping",
        group_ddof=1,
    ),
}


class AgendaSettings(Section):
    """What `method_settings` may hold. The defaults here and below are the papers'."""

    episodes: PositiveInt = 100
    identity_epochs: PositiveInt = 50
    """Before the first episode."""
    discriminator_epochs: PositiveInt = 25
    """For the new discriminators of every tenth episode."""
    episode_epochs: PositiveInt = 5
    """For each side, in every episode."""


class PassSettings(AgendaSettings):
    identity_epochs: PositiveInt = 100
    discriminator_epochs: PositiveInt = 100


class FtcSettings(Section):
    epochs: PositiveInt = 50


class EraseSettings(Section):
    match_covariance: bool = False
    """Also give the groups the same covariance. It hides more, and costs accuracy."""


class FreeSettings(Section):
    """A user's own method takes whatever it is given."""

    model_config = ConfigDict(extra="allow")


@dataclass(frozen=True)
class Format:
    """All that is known of a data set's layout, without its code."""

    reader: str
    source: str = ""
    """How to get the data."""
    terms: str = ""
    """What its authors ask of those who download it."""
    tables: tuple[tuple[str, ...], ...] = ()
    """Patterns of the tables that its reader looks for. The first set that matches is used."""
    image_names: str = ""
    """A pattern that tells its images from stray ones."""
    images: int = 0
    images_per_person: float = 4
    """The size of the real data set, for estimates of time."""
    usual_size: tuple[int, int] | None = None
    ece_bins: int = 10
    labels: tuple[str, ...] = ()
    """Which of gender, age and race it gives."""
    packed: bool = False
    """Its faces are aligned already, and lie inside one file."""
    from_names: bool = False
    """Its tables come from the names of its images."""
    has_pairs: bool = True
    files: tuple[str, ...] = ()
    """Which of `images` and `pairs` a data set may name."""
    has_landmarks: bool = False
    has_templates: bool = False


@dataclass(frozen=True)
class MethodEntry:
    """All that is known of a calibration method, without its code."""

    code: str
    """`module:Class`. The module of a built-in method is in `faceparity.calibration`."""
    known_as: str
    """Empty for a user's own method."""
    clustering: Literal["kmeans", "gmm"] | None = None
    protocol: tuple[str, ...] = ()
    settings: type[Section] = Section
    learned: bool = False
    """Whether it trains a network, which takes a seed and can use a GPU."""
    seeded: bool = False

    @property
    def plugin(self) -> str:
        return f"faceparity.calibration.{self.code}" if self.known_as else self.code

    @property
    def title(self) -> str:
        """A user's own method is imported for its `title`, so planning never asks for one."""
        if self.known_as:
            return self.known_as
        module, _, name = self.plugin.partition(":")
        return str(vars(load_plugin(self.plugin)).get("title") or f"{name} ({module})")


NUMBERED = r"_\d{4}\.\w+$"
_READ = "faceparity.data.benchmarks:read_"
_unpaired = partial(Format, from_names=True, has_pairs=False)
_packed = partial(Format, packed=True)
FORMATS = {
    "bfw": Format(
        _READ + "bfw",
        terms="It is for non-commercial research only, on the terms at "
        "https://github.com/visionjo/facerec-bias-bfw.",
        tables=(("bfw.csv", "bfw*datatable*.csv", "datatable*.csv"),),
        image_names=r"[^/]+/[^/]+/\d+_\d+\.\w+$",
        images=20_000,
        images_per_person=25,
        usual_size=(108, 124),
        ece_bins=25,
        files=("images", "pairs"),
        labels=("gender", "race"),
    ),
    "rfw": Format(
        _READ + "rfw",
        "ask for it at http://www.whdeng.cn/RFW/",
        tables=(("*_pairs.txt", "*_pairs.csv"),),
        image_names=NUMBERED,
        images=40_607,
        usual_size=(400, 400),
        labels=("race",),
    ),
    "lfw": Format(
        _READ + "lfw",
        tables=(("pairs.txt", "pairs.csv"), ("pairsdev*.txt", "pairsdev*.csv")),
        image_names=NUMBERED,
        images=7_701,
        images_per_person=1.8,
        files=("pairs",),
    ),
    "table": Format(
        "faceparity.data.tables:read_tables",
        tables=(("/images.csv", "/pairs.csv"),),
        files=("images", "pairs"),
    ),
    "scores": Format("faceparity.data.tables:read_scores", files=("images", "pairs")),
    "folders": _unpaired(_READ + "folders"),
    "bupt": _unpaired(_READ + "bupt", labels=("race",)),
    "fgnet": _unpaired(_READ + "fgnet", labels=("age",)),
    "agedb": _unpaired(_READ + "agedb", labels=("gender", "age")),
    "utkface": _unpaired(_READ + "utkface", labels=("gender", "age", "race")),
    "cacd-vs": Format(_READ + "cacd_vs", from_names=True),
    "recordio": _packed(_READ + "recordio", tables=(("train.rec", "train.idx"),), has_pairs=False),
    "bin": _packed(_READ + "bin", tables=(("*.bin",),), files=("pairs",)),
    "ijba": Format(
        _READ + "ijba",
        tables=(("verify_metadata_*.csv", "verify_comparisons_*.csv"),),
        has_templates=True,
    ),
    "ijbc": Format(
        _READ + "ijbc",
        tables=(("*_face_tid_mid.txt", "*_template_pair_label.txt", "*_name_5pts_score.txt"),),
        has_landmarks=True,
        has_templates=True,
    ),
}

EMBEDDERS = {
    "facenet": "faceparity.faces.torch_models:FaceNet",
    "onnx": "faceparity.faces.embedders:OnnxModel",
    "debface": "faceparity.debface.networks:DebFace",
}

_SHIFTING = ("fsn_target", "fsn_unreachable")
_PROJECTING = ("normalise_embeddings", "agenda_bfw_identity")
_COMPARING = ("normalise_embeddings", "ftc_scores_with_dropout")
_learned = partial(MethodEntry, learned=True)
METHODS = {
    "baseline": MethodEntry("methods:Baseline", "Baseline", protocol=("baseline_score",)),
    "fsn": MethodEntry("methods:Fsn", "FSN", "kmeans", protocol=_SHIFTING),
    "faircal": MethodEntry("methods:FairCal", "FairCal", "kmeans"),
    "faircal-gmm": MethodEntry("methods:FairCal", "FairCal-GMM", "gmm"),
    "oracle": MethodEntry("methods:Oracle", "Oracle", protocol=("oracle_mixed_pairs",)),
    "agenda": _learned("learned:Agenda", "AGENDA", protocol=_PROJECTING, settings=AgendaSettings),
    "gst": MethodEntry("methods:Gst", "GST", protocol=_SHIFTING),
    "ftc": _learned("learned:Ftc", "FTC", protocol=_COMPARING, settings=FtcSettings),
    "pass": _learned("learned:Pass", "PASS", protocol=_PROJECTING, settings=PassSettings),
    "asnorm": MethodEntry("cohort:AsNorm", "AS-norm"),
    "cohortcal": MethodEntry("cohort:WhitenedCohortCal", "CohortCal", seeded=True),
    "erase": MethodEntry("erasure:Erase", "Erasure", settings=EraseSettings),
    "auto": MethodEntry("methods:Auto", "Auto", seeded=True),
}


def is_plugin(name: str) -> bool:
    return re.fullmatch(r"\w+(\.\w+)*:\w+", name, re.ASCII) is not None


def method_entry(name: str) -> MethodEntry:
    """A user's own method is given k-means clusters, where there are embeddings, and a seed."""
    if is_plugin(name):
        return MethodEntry(name, "", "kmeans", settings=FreeSettings, seeded=True)
    return METHODS[name]


def method_titles(names: Iterable[str]) -> dict[str, str]:
    """By method. A user's own that shares its title is told apart by its name."""
    titles = {name: method_entry(name).title for name in names}
    taken = [entry.title for entry in METHODS.values()]
    taken += [title for name, title in titles.items() if is_plugin(name)]
    return {
        name: f"{title} ({name})" if taken.count(title) > 1 and is_plugin(name) else title
        for name, title in titles.items()
    }


def embedder_of(kind: str) -> str:
    """The class that runs a kind of model, as `module:attribute`."""
    return EMBEDDERS.get(kind, "faceparity.faces.torch_models:TorchModel")
