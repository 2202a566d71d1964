"""The commands that make a calibrator and use it. Their libraries load only when they run."""

from pathlib import Path
from typing import Annotated

import typer

from faceparity.cli.options import (
    Attribute,
    Clusters,
    Distance,
    Embeddings,
    Images,
    PairFile,
    Score,
    Seed,
)


def fit(
    pairs: PairFile,
    out: Annotated[Path, typer.Option(help="The calibrator file to write.")],
    images: Images = None,
    embeddings: Embeddings = None,
    score: Score = None,
    distance: Distance = False,
    attribute: Attribute = None,
    method: Annotated[
        str | None, typer.Option(help="By default faircal with embeddings, else baseline.")
    ] = None,
    target_fmr: float = 1e-3,
    clusters: Clusters = None,
    seed: Seed = 0,
) -> None:
    """Fit a calibrator on all the pairs, and save it with its threshold."""
    from faceparity.calibration.calibrator import Calibrator
    from faceparity.cli import deploy

    method = method or ("faircal" if embeddings else "baseline")
    calibrator = Calibrator(
        method, target_fmr=target_fmr, clusters=clusters, distance=distance, random_state=seed
    )
    deploy.fit(deploy.Files(pairs, images, embeddings, score, attribute), calibrator, out)


def apply(
    calibrator: Annotated[Path, typer.Argument(help="A file that `fit` wrote.")],
    pairs: PairFile,
    out: Annotated[Path, typer.Option(help="The CSV or Parquet file to write.")],
    images: Images = None,
    embeddings: Embeddings = None,
    score: Score = None,
    attribute: Attribute = None,
) -> None:
    """Score new pairs with a saved calibrator. They need no labels."""
    from faceparity.cli import deploy

    deploy.apply(calibrator, deploy.Files(pairs, images, embeddings, score, attribute), out)


COMMANDS = (fit, apply)
