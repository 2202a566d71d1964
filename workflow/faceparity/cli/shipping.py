"""The commands that make a calibrator and use it. Their libraries load only when one runs."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from faceparity.cli import audit

SCORE = "The column of scores. By default the embeddings' cosine, or `score`."
MODEL = "For photographs: a name, such as webface, or weights."
ATTRIBUTES = "Such as race,gender. By default all there are."
TARGET_FMR = "The FMR over everybody. By default 0.001, or --max-fmr."
COVARIANCE = "For erase: hide more, at a cost in accuracy."
DISTANCE = "The scores are the embeddings' Euclidean distances."
MISMATCH = "Go on even if the input looks like another model's."

Embeddings = Annotated[Path | None, Option(help="A table of `image` and `embedding`.")]
Attribute = Annotated[str | None, Option(help="The groups, for a method that uses them.")]
Saved = Annotated[Path, Argument(help="A file that `fit` wrote.")]
TableOut = Annotated[Path, Option(help="The CSV or Parquet file to write.")]
AllowMismatch = Annotated[bool, Option("--allow-mismatch", help=MISMATCH)]


def fit(
    out: Annotated[Path, Option(help="The calibrator file to write.")],
    pairs: audit.Pairs = None,
    images: audit.Images = None,
    embeddings: Embeddings = None,
    score: Annotated[str | None, Option(help=SCORE)] = None,
    distance: audit.Distance = False,
    failed_score: audit.FailedScore = None,
    empty_is_rejection: audit.EmptyIsRejection = False,
    reviewed: audit.Reviewed = None,
    between: audit.Between = None,
    weight: audit.Weight = None,
    model: Annotated[str | None, Option(help=MODEL)] = None,
    mean: audit.Mean = None,
    std: audit.Std = None,
    channels: audit.Channels = None,
    attribute: Attribute = None,
    attributes: Annotated[str | None, Option(help=ATTRIBUTES)] = None,
    method: Annotated[str, Option(help="auto chooses one, or none.")] = "auto",
    target_fmr: Annotated[float | None, Option(help=TARGET_FMR)] = None,
    max_fmr: audit.MaxFmr = None,
    clusters: audit.Clusters = None,
    match_covariance: Annotated[bool, Option("--match-covariance", help=COVARIANCE)] = False,
    impostors: audit.Impostors = None,
    columns: audit.Columns = None,
    missing: audit.Missing = None,
    bins: audit.Bins = None,
    max_lost_share: audit.LostShare = 0.2,
    seed: audit.Seed = 0,
) -> None:
    """Fit a calibrator, set its threshold on held-out people, and give their rates by group."""
    _deploy().fit(locals())


def apply(
    calibrator: Saved,
    pairs: Annotated[Path, Argument(metavar="PAIRS", dir_okay=False, help="Pairs or scores.")],
    out: TableOut,
    images: audit.Images = None,
    embeddings: Embeddings = None,
    score: Annotated[str | None, Option(help=SCORE)] = None,
    distance: Annotated[bool, Option("--distance", help=DISTANCE)] = False,
    failed_score: audit.FailedScore = None,
    attribute: Attribute = None,
    columns: audit.Columns = None,
    missing: audit.Missing = None,
    bins: audit.Bins = None,
    allow_mismatch: AllowMismatch = False,
) -> None:
    """Score new pairs with a saved calibrator. They need no labels."""
    _deploy().apply(locals())


def transform(
    calibrator: Saved,
    embeddings: Annotated[Path, Argument(help="A table of `image` and `embedding`.")],
    out: TableOut,
    columns: audit.Columns = None,
    allow_mismatch: AllowMismatch = False,
) -> None:
    """Write embeddings with the groups erased, to be compared by their plain cosine."""
    _deploy().transform(locals())


def export(calibrator: Saved, out: Annotated[Path, Option(help="The ONNX file to write.")]) -> None:
    """Write a calibrator as an ONNX graph, for a service that is not written in Python."""
    _deploy().export(locals())


def _deploy() -> Any:
    return import_module("faceparity.cli.deploy")
