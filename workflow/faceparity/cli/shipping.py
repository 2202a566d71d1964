"""The commands that make a calibrator and use it. Their libraries load only when one runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from faceparity.cli.audit import (
    Between,
    Bins,
    Channels,
    Clusters,
    Columns,
    Distance,
    EmptyIsRejection,
    FailedScore,
    Images,
    Impostors,
    Mean,
    Missing,
    Reviewed,
    Seed,
    Std,
    Weight,
)
from faceparity.config.load import columns_from, names_from, numbers_from
from faceparity.errors import FaceparityError

Embeddings = Annotated[Path | None, Option(help="A table of `image` and `embedding`.")]
Score = Annotated[
    str | None, Option(help="The column of scores. By default the embeddings' cosine, or `score`.")
]
Attribute = Annotated[str | None, Option(help="The groups, for a method that uses them.")]
Saved = Annotated[Path, Argument(help="A file that `fit` wrote.")]
TableOut = Annotated[Path, Option(help="The CSV or Parquet file to write.")]
AllowMismatch = Annotated[
    bool, Option("--allow-mismatch", help="Go on even if the input looks like another model's.")
]


def fit(
    out: Annotated[Path, Option(help="The calibrator file to write.")],
    pairs: Annotated[
        Path | None,
        Argument(
            metavar="[PAIRS]",
            help="A pair file, a score file or a folder of photographs. Without it, the pairs are "
            "drawn from --images.",
        ),
    ] = None,
    images: Images = None,
    embeddings: Embeddings = None,
    score: Score = None,
    distance: Distance = False,
    failed_score: FailedScore = None,
    empty_is_rejection: EmptyIsRejection = False,
    reviewed: Reviewed = None,
    between: Between = None,
    weight: Weight = None,
    model: Annotated[
        str | None, Option(help="For photographs: a name, such as webface, or weights.")
    ] = None,
    mean: Mean = None,
    std: Std = None,
    channels: Channels = None,
    attribute: Attribute = None,
    attributes: Annotated[
        str | None, Option(help="Such as race,gender. By default all there are.")
    ] = None,
    method: Annotated[str, Option(help="auto chooses one, or none.")] = "auto",
    target_fmr: Annotated[
        float | None, Option(help="The FMR over everybody. By default 0.001, or --max-fmr.")
    ] = None,
    max_fmr: Annotated[
        float | None, Option(help="The limit on any group's FMR, such as 0.002.")
    ] = None,
    clusters: Clusters = None,
    match_covariance: Annotated[
        bool, Option("--match-covariance", help="For erase: hide more, at a cost in accuracy.")
    ] = False,
    impostors: Impostors = None,
    columns: Columns = None,
    missing: Missing = None,
    bins: Bins = None,
    max_lost_share: Annotated[
        float, Option(min=0, max=1, help="The share of images that may lack an embedding.")
    ] = 0.2,
    seed: Seed = 0,
) -> None:
    """Fit a calibrator, set its threshold on held-out people, and give their rates by group."""
    options = dict(locals())
    from faceparity.calibration.calibrator import Calibrator
    from faceparity.cli import deploy

    if weight not in (None, "pairs", "people"):
        raise FaceparityError("--weight takes pairs or people.")
    if match_covariance and method != "erase":
        raise FaceparityError("--match-covariance is a setting of --method erase.")
    if max_fmr is not None and not 0 < max_fmr < 1:
        raise FaceparityError(f"--max-fmr is {max_fmr}, but must be a share, such as 0.002.")
    named = dict.fromkeys(filter(None, [attribute, *names_from(attributes or "")]))
    options["attributes"] = list(named) or None
    calibrator = Calibrator(
        method,
        target_fmr=(max_fmr or 1e-3) if target_fmr is None else target_fmr,
        clusters=clusters,
        distance=distance,
        settings={"match_covariance": True} if match_covariance else None,
        random_state=seed,
    )
    deploy.fit(calibrator, options, max_fmr, out)


def apply(
    calibrator: Saved,
    pairs: Annotated[Path, Argument(metavar="PAIRS", help="A pair file or score file.")],
    out: TableOut,
    images: Images = None,
    embeddings: Embeddings = None,
    score: Score = None,
    distance: Annotated[
        bool, Option("--distance", help="The scores are the embeddings' Euclidean distances.")
    ] = False,
    failed_score: FailedScore = None,
    attribute: Attribute = None,
    columns: Columns = None,
    missing: Missing = None,
    bins: Bins = None,
    allow_mismatch: AllowMismatch = False,
) -> None:
    """Score new pairs with a saved calibrator. They need no labels."""
    from faceparity.cli import deploy

    source = deploy.source_of(pairs, images, embeddings, score, columns, missing, bins)
    failed = _failed_scores(failed_score)
    deploy.apply(
        calibrator, source, attribute, failed, out, distance=distance, allow_mismatch=allow_mismatch
    )


def transform(
    calibrator: Saved,
    embeddings: Annotated[Path, Argument(help="A table of `image` and `embedding`.")],
    out: TableOut,
    columns: Columns = None,
    allow_mismatch: AllowMismatch = False,
) -> None:
    """Write embeddings with the groups erased, to be compared by their plain cosine."""
    from faceparity.cli import deploy

    renamed = columns_from(columns or [])
    deploy.transform(calibrator, embeddings, renamed, out, allow_mismatch=allow_mismatch)


def export(calibrator: Saved, out: Annotated[Path, Option(help="The ONNX file to write.")]) -> None:
    """Write a calibrator as an ONNX graph, for a service that is not written in Python."""
    from faceparity.cli import deploy

    deploy.export(calibrator, out)


def _failed_scores(texts: list[str] | None) -> list[float]:
    return [score for text in texts or [] for score in numbers_from(text, "--failed-score")]


COMMANDS = (fit, apply, transform, export)
