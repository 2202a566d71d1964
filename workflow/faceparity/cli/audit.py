"""`faceparity audit`: the flags of `faceparity.audit`, and its outcome as an exit status."""

import logging
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

import faceparity
from faceparity.cli.options import (
    Bins,
    Clusters,
    Columns,
    Distance,
    Images,
    Impostors,
    Missing,
    Seed,
)
from faceparity.runtime import NOTICE, prepare_process

EXIT_STATUS = {"not judged": 0, "pass": 0, "fail": 1, "undecided": 3}


def audit(
    out: Annotated[Path, typer.Option(help="The folder to write to.")],
    pairs: Annotated[
        Path | None,
        typer.Argument(
            metavar="[PAIRS]",
            help="A pair file, a score file or a folder of photographs. Without it, the pairs are "
            "drawn from --images.",
        ),
    ] = None,
    images: Images = None,
    embeddings: Annotated[
        list[Path] | None, typer.Option(help="A model's embeddings. Repeat it to compare models.")
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(help="For photographs: a name, such as webface, or weights. Repeatable."),
    ] = None,
    impostors: Impostors = None,
    score: Annotated[
        list[str] | None,
        typer.Option(help="The columns of scores. By default the embeddings' cosine, or `score`."),
    ] = None,
    distance: Distance = False,
    attributes: Annotated[str | None, typer.Option(help="Such as race,gender,race+gender.")] = None,
    columns: Columns = None,
    missing: Missing = None,
    bins: Bins = None,
    quality: Annotated[
        list[str] | None, typer.Option(help="A numeric column to split the error rates by.")
    ] = None,
    mean: Annotated[str | None, typer.Option(help="What an ONNX model takes off a pixel.")] = None,
    std: Annotated[str | None, typer.Option(help="What it then divides the pixel by.")] = None,
    channels: Annotated[str | None, typer.Option(help="Its colour order: rgb or bgr.")] = None,
    methods: Annotated[
        str | None, typer.Option(help="By default all that train no network.")
    ] = None,
    protocol: str = "strict",
    clusters: Clusters = None,
    clusters_from: Annotated[
        str | None, typer.Option(help="A column of --images with given clusters.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="A deployed threshold on the raw scores.")
    ] = None,
    calibrator: Annotated[
        Path | None, typer.Option(help="A file that `fit` wrote, to judge at its saved threshold.")
    ] = None,
    fmr: Annotated[
        list[str] | None, typer.Option(help="Further FMRs to measure at, such as 0.01,0.0001.")
    ] = None,
    gallery: Annotated[
        int | None, typer.Option(min=1, help="People to enrol for searches; by default half.")
    ] = None,
    max_fmr: Annotated[
        float | None, typer.Option(help="The limit on any group's FMR, such as 0.002.")
    ] = None,
    max_ratio: Annotated[
        float | None, typer.Option(help="The limit on the highest FMR over the lowest.")
    ] = None,
    max_fnmr: Annotated[
        float | None, typer.Option(help="The limit on the FNMR, overall and in every group.")
    ] = None,
    max_excess: Annotated[
        float | None,
        typer.Option(
            help="How much worse than overall a group's FMR or FNMR may be, such as 0.25."
        ),
    ] = None,
    max_failed: Annotated[
        float | None,
        typer.Option(
            help="The limit on each group's share of failed acquisitions and comparisons."
        ),
    ] = None,
    max_unknown: Annotated[
        float | None,
        typer.Option(
            help="With a larger share of people in no group (by default 0.5), it is undecided."
        ),
    ] = None,
    standard: Annotated[
        str | None, typer.Option(help="Take the limits of a publication: nist-800-63a.")
    ] = None,
    compare_with: Annotated[
        str, typer.Option(help="The methods to measure gains against.")
    ] = "baseline",
    max_lost_share: Annotated[
        float, typer.Option(help="The share of images that may lack an embedding.")
    ] = 0.2,
    seed: Seed = 0,
) -> None:
    """Measure a model's errors by group, and how far calibration evens them out.

    With a limit, the exit status is 0 for pass, 1 for fail and 3 for undecided.
    Bad input exits with 2, and a crash with 4.
    """
    options = dict(locals())
    prepare_process()  # as in the workflow, so that both give the same numbers
    logging.basicConfig(level=NOTICE, format="%(message)s")
    try:
        result = faceparity.audit(**options)
    except (EOFError, BrokenPipeError, SystemExit) as error:
        # typer would end the first two with the status of a fail, and a plugin's exit has any.
        raise RuntimeError("The audit stopped before it had an outcome.") from error
    try:
        print(result, f"Wrote {out / 'report.html'}", sep="\n", flush=True)
    except BrokenPipeError:
        # A reader such as `head` has gone. The outcome stands, and nothing more is to be written.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    raise typer.Exit(EXIT_STATUS[result.outcome])
