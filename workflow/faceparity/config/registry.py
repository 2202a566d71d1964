"""Every data set format, embedder and method. Each is named, not imported, so that the Snakefile
loads quickly and only the chosen one's code is in a job's digest."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from faceparity.config import method_settings
from faceparity.config.protocols import Protocol
from faceparity.config.section import Section


@dataclass(frozen=True)
class Format:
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
class Method:
    plugin: str
    title: str
    clustering: Literal["kmeans", "gmm"] | None = None
    protocol: tuple[str, ...] = ()
    settings: type[Section] = Section
    learned: bool = False
    """Whether it trains a network, which takes a seed and can use a GPU."""
    seeded: bool = False


NUMBERED = r"_\d{4}\.\w+$"
_NAMED = "faceparity.datasets.named:read_"
FORMATS = {
    "bfw": Format(
        "faceparity.datasets.bfw:read",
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
        "faceparity.datasets.rfw:read",
        "ask for it at http://www.whdeng.cn/RFW/",
        tables=(("*_pairs.txt", "*_pairs.csv"),),
        image_names=NUMBERED,
        images=40_607,
        usual_size=(400, 400),
        labels=("race",),
    ),
    "lfw": Format(
        "faceparity.datasets.lfw:read",
        tables=(("pairs.txt", "pairs.csv"), ("pairsdev*.txt", "pairsdev*.csv")),
        image_names=NUMBERED,
        images=7_701,
        images_per_person=1.8,
        files=("pairs",),
    ),
    "table": Format(
        "faceparity.datasets.table:read",
        tables=(("/images.csv", "/pairs.csv"),),
        files=("images", "pairs"),
    ),
    "scores": Format("faceparity.datasets.score_files:read", files=("images", "pairs")),
    "folders": Format(_NAMED + "folders", from_names=True, has_pairs=False),
    "bupt": Format(_NAMED + "bupt", labels=("race",), from_names=True, has_pairs=False),
    "fgnet": Format(_NAMED + "fgnet", labels=("age",), from_names=True, has_pairs=False),
    "agedb": Format(_NAMED + "agedb", labels=("gender", "age"), from_names=True, has_pairs=False),
    "utkface": Format(
        _NAMED + "utkface", labels=("gender", "age", "race"), from_names=True, has_pairs=False
    ),
    "cacd-vs": Format(_NAMED + "cacd_vs", from_names=True),
    "recordio": Format(
        "faceparity.datasets.recordio:read",
        tables=(("train.rec", "train.idx"),),
        packed=True,
        has_pairs=False,
    ),
    "bin": Format(
        "faceparity.datasets.insightface_bin:read",
        tables=(("*.bin",),),
        files=("pairs",),
        packed=True,
    ),
    "ijba": Format(
        "faceparity.datasets.ijb:read_ijba",
        tables=(("verify_metadata_*.csv", "verify_comparisons_*.csv"),),
        has_templates=True,
    ),
    "ijbc": Format(
        "faceparity.datasets.ijb:read_ijbc",
        tables=(("*_face_tid_mid.txt", "*_template_pair_label.txt", "*_name_5pts_score.txt"),),
        has_landmarks=True,
        has_templates=True,
    ),
}

TORCH_EMBEDDER = "faceparity.models.torch_model:TorchModel"
EMBEDDERS = {
    "facenet": "faceparity.models.facenet:FaceNet",
    "onnx": "faceparity.models.onnx_model:OnnxModel",
    "debface": "faceparity.models.debface:DebFace",
}

_METHODS = "faceparity.calibration.methods."
METHODS = {
    "baseline": Method(_METHODS + "baseline:Baseline", "Baseline", protocol=("baseline_score",)),
    "fsn": Method(_METHODS + "fsn:Fsn", "FSN", "kmeans", ("fsn_target", "fsn_unreachable")),
    "faircal": Method(_METHODS + "faircal:FairCal", "FairCal", "kmeans"),
    "faircal-gmm": Method(_METHODS + "faircal:FairCal", "FairCal-GMM", "gmm"),
    "oracle": Method(_METHODS + "oracle:Oracle", "Oracle", protocol=("oracle_mixed_pairs",)),
    "agenda": Method(
        _METHODS + "agenda:Agenda",
        "AGENDA",
        protocol=("normalise_embeddings", "agenda_bfw_identity"),
        settings=method_settings.Agenda,
        learned=True,
    ),
    "gst": Method(_METHODS + "gst:Gst", "GST", protocol=("fsn_target", "fsn_unreachable")),
    "ftc": Method(
        _METHODS + "ftc:Ftc",
        "FTC",
        protocol=("normalise_embeddings", "ftc_scores_with_dropout"),
        settings=method_settings.Ftc,
        learned=True,
    ),
    "pass": Method(
        _METHODS + "pass_method:Pass",
        "PASS",
        protocol=("normalise_embeddings", "agenda_bfw_identity"),
        settings=method_settings.Pass,
        learned=True,
    ),
    "asnorm": Method(_METHODS + "asnorm:AsNorm", "AS-norm"),
    "cohortcal": Method(_METHODS + "cohortcal:WhitenedCohortCal", "CohortCal", seeded=True),
    "erase": Method(_METHODS + "erase:Erase", "Erasure", settings=method_settings.Erase),
    "auto": Method(_METHODS + "auto:Auto", "Auto", seeded=True),
}


def is_plugin(name: str) -> bool:
    return re.fullmatch(r"\w+(\.\w+)*:\w+", name, re.ASCII) is not None


def method_entry(name: str) -> Method:
    """A user's own method is given k-means clusters, where there are embeddings, and a seed."""
    if is_plugin(name):
        return Method(name, name, "kmeans", settings=method_settings.Free, seeded=True)
    return METHODS[name]


def embedder_of(kind: str) -> str:
    """The class that runs a kind of model, as `module:attribute`."""
    return EMBEDDERS.get(kind, TORCH_EMBEDDER)


def method_options(
    name: str, protocol: Protocol, settings: Mapping[str, Any], seed: int
) -> dict[str, Any]:
    """The fields of `method.Options` that matter to this method."""
    entry = method_entry(name)
    own = entry.settings(**settings).model_dump()
    options = {"protocol": protocol.pick(*entry.protocol), "settings": own}
    return options | {"seed": seed} if entry.learned or entry.seeded else options
