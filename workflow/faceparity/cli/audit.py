"""The `audit` command. The numerical libraries load only when it runs."""

import logging
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import faceparity
from faceparity.runtime import NOTICE, prepare_process

EXIT_STATUS = {"not judged": 0, "pass": 0, "fail": 1, "undecided": 3}

Images = Annotated[Path | None, Option(help="A table of attributes by image, or by identity.")]
Distance = Annotated[
    bool,
    Option(
        "--distance",
        help="A lower score means more alike; for embeddings, use the Euclidean distance.",
    ),
]
Clusters = Annotated[int | None, Option(min=1, help="K. By default 100, or fewer for a small set.")]
Seed = Annotated[int, Option(min=0)]
Columns = Annotated[
    list[str] | None,
    Option(help="Your headers for ours, such as 'id1=Subject A,score=Similarity'."),
]
FailedScore = Annotated[
    list[str] | None, Option(help="A score that stands for a failure, as in --failed-score=-1.")
]
EmptyIsRejection = Annotated[
    bool, Option("--empty-is-rejection", help="A pair with no score was compared and rejected.")
]
Reviewed = Annotated[
    Path | None, Option(help="What you found of the suspects: `identity`, `action` and `into`.")
]
Between = Annotated[
    str | None, Option(help="Compare only across a column, such as kind=document,selfie.")
]
Weight = Annotated[
    str | None, Option(help="What counts the same: pairs (the default with a pair file) or people.")
]
Mean = Annotated[str | None, Option(help="What an ONNX model takes off a pixel.")]
Std = Annotated[str | None, Option(help="What it then divides the pixel by.")]
Channels = Annotated[str | None, Option(help="Its colour order: rgb or bgr.")]
Impostors = Annotated[Path | None, Option(help="Impostor pairs, if PAIRS has the genuine ones.")]
Missing = Annotated[
    list[str] | None, Option(help="A word that means unknown, such as NA. Repeatable.")
]
Bins = Annotated[
    list[str] | None,
    Option(help="Edges that split a numeric attribute, such as age=30,60. Repeatable."),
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
    failed_score: FailedScore = None,
    empty_is_rejection: EmptyIsRejection = False,
    reviewed: Reviewed = None,
    between: Between = None,
    weight: Weight = None,
    attributes: Annotated[str | None, Option(help="Such as race,gender,race+gender.")] = None,
    columns: Columns = None,
    missing: Missing = None,
    bins: Bins = None,
    quality: Annotated[list[str] | None, Option(help="A numeric column to split rates by.")] = None,
    mean: Mean = None,
    std: Std = None,
    channels: Channels = None,
    methods: Annotated[
        str | None, Option(help="By default baseline,auto. `all` is those that train no network.")
    ] = None,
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
    independent: Annotated[
        bool, Option("--independent", help="No two pairs share a person, though none is named.")
    ] = False,
    compare_with: Annotated[str, Option(help="The methods to measure gains against.")] = "baseline",
    max_lost_share: Annotated[
        float, Option(help="The share of images that may lack an embedding.")
    ] = 0.2,
    seed: Seed = 0,
    title: Annotated[str | None, Option(help="The page's heading.")] = None,
    name: Annotated[
        list[str] | None, Option(help="A name for each model in turn. Repeatable.")
    ] = None,
    show_faces: Annotated[
        bool, Option("--show-faces", help="Put the faces behind the worst errors on the page.")
    ] = False,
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
