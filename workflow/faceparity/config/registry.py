"""Every data set format, embedder and method. Each is named, not imported, so that planning is
quick and only the chosen one's code enters a job's key."""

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
    usual_size: tuple[int, int] | None = None
    ece_bins: int = 10
    labels: tuple[str, ...] = ()
    """Which of gender, age and race it gives."""
    packed: bool = False
    """Its faces are aligned already, and lie inside one file."""
    from_names: bool = False
    """Its tables come from the names of its images."""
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


_NAMED = "faceparity.datasets.named:read_"
FORMATS = {
    "bfw": Format(
        "faceparity.datasets.bfw:read",
        "ask for it at https://github.com/visionjo/facerec-bias-bfw",
        usual_size=(108, 124),
        ece_bins=25,
        labels=("gender", "race"),
    ),
    "rfw": Format(
        "faceparity.datasets.rfw:read",
        "ask for it at http://www.whdeng.cn/RFW/",
        usual_size=(400, 400),
        labels=("race",),
    ),
    "lfw": Format("faceparity.datasets.lfw:read"),
    "table": Format("faceparity.datasets.table:read"),
    "folders": Format(_NAMED + "folders", from_names=True),
    "bupt": Format(_NAMED + "bupt", labels=("race",), from_names=True),
    "fgnet": Format(_NAMED + "fgnet", labels=("age",), from_names=True),
    "agedb": Format(_NAMED + "agedb", labels=("gender", "age"), from_names=True),
    "utkface": Format(_NAMED + "utkface", labels=("gender", "age", "race"), from_names=True),
    "cacd-vs": Format(_NAMED + "cacd_vs", from_names=True),
    "recordio": Format("faceparity.datasets.recordio:read", packed=True),
    "bin": Format("faceparity.datasets.insightface_bin:read", packed=True),
    "ijba": Format("faceparity.datasets.ijb:read_ijba", has_templates=True),
    "ijbc": Format("faceparity.datasets.ijb:read_ijbc", has_landmarks=True, has_templates=True),
}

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
}


def method_options(
    name: str, protocol: Protocol, settings: Mapping[str, Any], seed: int
) -> dict[str, Any]:
    """The fields of `method.Options` that matter to this method."""
    entry = METHODS[name]
    own = entry.settings(**settings).model_dump()
    options = {"protocol": protocol.pick(*entry.protocol), "settings": own}
    return options | {"seed": seed} if entry.learned else options
