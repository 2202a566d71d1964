"""The commands that make a calibrator and use it. Their libraries load only when they run."""

from pathlib import Path
from typing import Annotated

import typer

from faceparity.cli.options import (
    Attribute,
    Bins,
    Clusters,
    Columns,
    Distance,
    Embeddings,
    Images,
    Impostors,
    Missing,
    PairFile,
    Score,
    Seed,
    reading_options,
)
from faceparity.config.load import columns_from, names_from
from faceparity.errors import FaceparityError

WITH_EVERY_ATTRIBUTE = ("erase", "auto")
Saved = Annotated[Path, typer.Argument(help="A file that `fit` wrote.")]
Table = Annotated[Path, typer.Option(help="The CSV or Parquet file to write.")]
AllowMismatch = Annotated[
    bool,
    typer.Option("--allow-mismatch", help="Go on even if the input looks like another model's."),
]


def fit(
    pairs: PairFile,
    out: Annotated[Path, typer.Option(help="The calibrator file to write.")],
    images: Images = None,
    embeddings: Embeddings = None,
    score: Score = None,
    distance: Distance = False,
    attribute: Attribute = None,
    attributes: Annotated[
        str | None,
        typer.Option(help="For erase and auto, such as race,gender. By default all there are."),
    ] = None,
    method: Annotated[
        str | None,
        typer.Option(help="auto chooses one. By default faircal with embeddings, else baseline."),
    ] = None,
    target_fmr: float = 1e-3,
    clusters: Clusters = None,
    match_covariance: Annotated[
        bool,
        typer.Option("--match-covariance", help="For erase: hide more, at a cost in accuracy."),
    ] = False,
    impostors: Impostors = None,
    columns: Columns = None,
    missing: Missing = None,
    bins: Bins = None,
    seed: Seed = 0,
) -> None:
    """Fit a calibrator on all the pairs, save it, and say how it does on held-out people."""
    from faceparity.calibration.calibrator import Calibrator
    from faceparity.cli import deploy
    from faceparity.cli.deploy_files import Files

    method = method or ("faircal" if embeddings else "baseline")
    named = list(dict.fromkeys([*filter(None, [attribute]), *names_from(attributes or "")]))
    if len(named) > 1 and method not in WITH_EVERY_ATTRIBUTE:
        raise FaceparityError(
            f"Only erase and auto take several attributes, and {method} does not."
        )
    if match_covariance and method != "erase":
        raise FaceparityError("--match-covariance is a setting of --method erase.")
    calibrator = Calibrator(
        method,
        target_fmr=target_fmr,
        clusters=clusters,
        distance=distance,
        settings={"match_covariance": True} if match_covariance else None,
        random_state=seed,
    )
    wanted = None if not named and method in WITH_EVERY_ATTRIBUTE else named
    reading = reading_options(columns, missing, bins)
    files = Files(pairs, images, embeddings, score, wanted, reading, impostors)
    deploy.fit(files, calibrator, out)


def apply(
    calibrator: Saved,
    pairs: PairFile,
    out: Table,
    images: Images = None,
    embeddings: Embeddings = None,
    score: Score = None,
    attribute: Attribute = None,
    columns: Columns = None,
    missing: Missing = None,
    bins: Bins = None,
    allow_mismatch: AllowMismatch = False,
) -> None:
    """Score new pairs with a saved calibrator. They need no labels."""
    from faceparity.cli import deploy
    from faceparity.cli.deploy_files import Files

    reading = reading_options(columns, missing, bins)
    files = Files(pairs, images, embeddings, score, [attribute] if attribute else [], reading)
    deploy.apply(calibrator, files, out, allow_mismatch=allow_mismatch)


def transform(
    calibrator: Saved,
    embeddings: Annotated[Path, typer.Argument(help="A table of `image` and `embedding`.")],
    out: Table,
    columns: Columns = None,
    allow_mismatch: AllowMismatch = False,
) -> None:
    """Write embeddings with the groups erased, to be compared by their plain cosine."""
    from faceparity.cli import deploy

    renamed = columns_from(columns or [])
    deploy.transform(calibrator, embeddings, renamed, out, allow_mismatch=allow_mismatch)


def export(
    calibrator: Saved, out: Annotated[Path, typer.Option(help="The ONNX file to write.")]
) -> None:
    """Write a calibrator as an ONNX graph, for a service that is not written in Python."""
    from faceparity.cli import deploy

    deploy.export(calibrator, out)


COMMANDS = (fit, apply, transform, export)
