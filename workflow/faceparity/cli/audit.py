"""The commands for a user's own model: `audit`, and those that make a calibrator and use it.

The numerical libraries load only when one of them runs.
"""

import logging
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import faceparity
from faceparity.config.load import columns_from, names_from
from faceparity.runtime import NOTICE, prepare_process

EXIT_STATUS = {"not judged": 0, "pass": 0, "fail": 1, "undecided": 3}

PairFile = Annotated[Path, Argument(metavar="PAIRS", help="A pair file or score file.")]
Images = Annotated[Path | None, Option(help="A table of attributes by image, or by identity.")]
Embeddings = Annotated[Path | None, Option(help="A table of `image` and `embedding`.")]
Score = Annotated[
    str | None, Option(help="The column of scores. By default the embeddings' cosine, or `score`.")
]
Distance = Annotated[bool, Option("--distance", help="A lower score means more alike.")]
Attribute = Annotated[str | None, Option(help="The groups, for a method that uses them.")]
Clusters = Annotated[int | None, Option(min=1, help="K. By default 100, or fewer for a small set.")]
Seed = Annotated[int, Option(min=0)]
Columns = Annotated[
    list[str] | None,
    Option(help="Your headers for ours, such as 'id1=Subject A,score=Similarity'."),
]
Impostors = Annotated[Path | None, Option(help="Impostor pairs, if PAIRS has the genuine ones.")]
Missing = Annotated[
    list[str] | None, Option(help="A word that means unknown, such as NA. Repeatable.")
]
Bins = Annotated[
    list[str] | None,
    Option(help="Edges that split a numeric attribute, such as age=30,60. Repeatable."),
]
Saved = Annotated[Path, Argument(help="A file that `fit` wrote.")]
TableOut = Annotated[Path, Option(help="The CSV or Parquet file to write.")]
AllowMismatch = Annotated[
    bool, Option("--allow-mismatch", help="Go on even if the input looks like another model's.")
]


def audit(
    out: Annotated[Path, Option(help="The folder to write to.")],
    pairs: Annotated[
        Path | None,
        Argument(
            metavar="[PAIRS]",
            help="A pair file, a score file or a folder of photographs. Without it, the pairs are "
            "drawn from --images.",
        ),
    ] = None,
    images: Images = None,
    embeddings: Annotated[
        list[Path] | None, Option(help="A model's embeddings. Repeat it to compare models.")
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(help="For photographs: a name, such as webface, or weights. Repeatable."),
    ] = None,
    impostors: Impostors = None,
    score: Annotated[
        list[str] | None,
        Option(help="The columns of scores. By default the embeddings' cosine, or `score`."),
    ] = None,
    distance: Distance = False,
    attributes: Annotated[str | None, Option(help="Such as race,gender,race+gender.")] = None,
    columns: Columns = None,
    missing: Missing = None,
    bins: Bins = None,
    quality: Annotated[list[str] | None, Option(help="A numeric column to split rates by.")] = None,
    mean: Annotated[str | None, Option(help="What an ONNX model takes off a pixel.")] = None,
    std: Annotated[str | None, Option(help="What it then divides the pixel by.")] = None,
    channels: Annotated[str | None, Option(help="Its colour order: rgb or bgr.")] = None,
    methods: Annotated[str | None, Option(help="By default all that train no network.")] = None,
    protocol: str = "strict",
    clusters: Clusters = None,
    clusters_from: Annotated[str | None, Option(help="A column of --images.")] = None,
    threshold: Annotated[
        float | None, Option(help="A deployed threshold on the raw scores.")
    ] = None,
    calibrator: Annotated[
        Path | None, Option(help="A file that `fit` wrote, to judge at its saved threshold.")
    ] = None,
    fmr: Annotated[
        list[str] | None, Option(help="Further FMRs to measure at, such as 0.01,0.0001.")
    ] = None,
    gallery: Annotated[
        int | None, Option(min=1, help="People to enrol for searches; by default half.")
    ] = None,
    max_fmr: Annotated[
        float | None, Option(help="The limit on any group's FMR, such as 0.002.")
    ] = None,
    max_ratio: Annotated[
        float | None, Option(help="The limit on the highest FMR over the lowest.")
    ] = None,
    max_fnmr: Annotated[
        float | None, Option(help="The limit on the FNMR, overall and in every group.")
    ] = None,
    max_excess: Annotated[
        float | None,
        Option(help="How much worse than overall a group's FMR or FNMR may be, such as 0.25."),
    ] = None,
    max_failed: Annotated[
        float | None,
        Option(help="The limit on each group's share of failed acquisitions and comparisons."),
    ] = None,
    max_unknown: Annotated[
        float | None,
        Option(help="With a larger share of people in no group (by default 0.5), it is undecided."),
    ] = None,
    standard: Annotated[str | None, Option(help="Published limits: nist-800-63a.")] = None,
    compare_with: Annotated[str, Option(help="The methods to measure gains against.")] = "baseline",
    max_lost_share: Annotated[
        float, Option(help="The share of images that may lack an embedding.")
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


def fit(
    pairs: PairFile,
    out: Annotated[Path, Option(help="The calibrator file to write.")],
    images: Images = None,
    embeddings: Embeddings = None,
    score: Score = None,
    distance: Distance = False,
    attribute: Attribute = None,
    attributes: Annotated[
        str | None,
        Option(help="For erase and auto, such as race,gender. By default all there are."),
    ] = None,
    method: Annotated[
        str | None,
        Option(help="auto chooses one. By default faircal with embeddings, else baseline."),
    ] = None,
    target_fmr: float = 1e-3,
    clusters: Clusters = None,
    match_covariance: Annotated[
        bool, Option("--match-covariance", help="For erase: hide more, at a cost in accuracy.")
    ] = False,
    impostors: Impostors = None,
    columns: Columns = None,
    missing: Missing = None,
    bins: Bins = None,
    seed: Seed = 0,
) -> None:
    """Fit a calibrator on all the pairs, save it, and say how it does on held-out people."""
    from faceparity.cli import deploy

    deploy.fit(
        deploy.source_of(pairs, images, embeddings, score, columns, missing, bins, impostors),
        out,
        method=method or ("faircal" if embeddings else "baseline"),
        attributes=list(dict.fromkeys(filter(None, [attribute, *names_from(attributes or "")]))),
        match_covariance=match_covariance,
        target_fmr=target_fmr,
        clusters=clusters,
        distance=distance,
        random_state=seed,
    )


def apply(
    calibrator: Saved,
    pairs: PairFile,
    out: TableOut,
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

    source = deploy.source_of(pairs, images, embeddings, score, columns, missing, bins)
    deploy.apply(calibrator, source, attribute, out, allow_mismatch=allow_mismatch)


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


COMMANDS = (audit, fit, apply, transform, export)
