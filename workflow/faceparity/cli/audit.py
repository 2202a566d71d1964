"""The `audit` command. The numerical libraries load only when it runs."""

import logging
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import faceparity
from faceparity.errors import EXIT_STATUS
from faceparity.runtime import NOTICE, prepare_process

PAIRS = "A pair file, a score file or a folder of photographs. By default, drawn from --images."
DISTANCE = "A lower score means more alike; for embeddings, use the Euclidean distance."
REJECTION = "A pair with no score was compared and rejected."
INDEPENDENT = "No two pairs share a person, though none is named."
SHOW_FACES = "Put the faces behind the worst errors on the page."
Texts = list[str] | None
"""Those of an option that may be repeated."""
Text = str | None
Number = float | None
File = Path | None

Pairs = Annotated[File, Argument(metavar="[PAIRS]", help=PAIRS)]
Images = Annotated[File, Option(help="A table of attributes by image, or by identity.")]
Distance = Annotated[bool, Option("--distance", help=DISTANCE)]
Clusters = Annotated[int | None, Option(min=1, help="K. By default 100, or fewer for a small set.")]
Seed = Annotated[int, Option(min=0)]
Columns = Annotated[Texts, Option(help="Your headers, such as 'id1=Subject A,score=Similarity'.")]
FailedScore = Annotated[Texts, Option(help="A score that stands for a failure: --failed-score=-1.")]
EmptyIsRejection = Annotated[bool, Option("--empty-is-rejection", help=REJECTION)]
Reviewed = Annotated[File, Option(help="What you found of the suspects: identity, action, into.")]
Between = Annotated[Text, Option(help="Compare only across a column: kind=document,selfie.")]
Weight = Annotated[Text, Option(help="What counts the same: pairs or people.")]
Mean = Annotated[Text, Option(help="What an ONNX model takes off a pixel.")]
Std = Annotated[Text, Option(help="What it then divides the pixel by.")]
Channels = Annotated[Text, Option(help="Its colour order: rgb or bgr.")]
Impostors = Annotated[File, Option(help="Impostor pairs, if PAIRS has the genuine ones.")]
Missing = Annotated[Texts, Option(help="A word that means unknown, such as NA. Repeatable.")]
Bins = Annotated[Texts, Option(help="Edges that split a number, such as age=30,60. Repeatable.")]
LostShare = Annotated[float, Option(min=0, max=1, help="The share that may lack an embedding.")]
MaxFmr = Annotated[Number, Option(help="The limit on any group's FMR, such as 0.002.")]


def audit(
    out: Annotated[Path, Option(help="The folder to write to.")],
    pairs: Pairs = None,
    images: Images = None,
    embeddings: Annotated[list[Path] | None, Option(help="A model's. Repeatable.")] = None,
    model: Annotated[Texts, Option(help="For photographs: a name or weights. Repeatable.")] = None,
    impostors: Impostors = None,
    score: Annotated[Texts, Option(help="Its columns. By default the cosine, or `score`.")] = None,
    distance: Distance = False,
    failed_score: FailedScore = None,
    empty_is_rejection: EmptyIsRejection = False,
    reviewed: Reviewed = None,
    between: Between = None,
    weight: Weight = None,
    attributes: Annotated[Text, Option(help="Such as race,gender,race+gender.")] = None,
    columns: Columns = None,
    missing: Missing = None,
    bins: Bins = None,
    quality: Annotated[Texts, Option(help="A numeric column to split rates by.")] = None,
    mean: Mean = None,
    std: Std = None,
    channels: Channels = None,
    methods: Annotated[Text, Option(help="By default baseline,auto. `all` gives ten.")] = None,
    protocol: str = "strict",
    clusters: Clusters = None,
    clusters_from: Annotated[Text, Option(help="A column of --images.")] = None,
    threshold: Annotated[Number, Option(help="A deployed threshold on the raw scores.")] = None,
    calibrator: Annotated[File, Option(help="One that `fit` wrote, to be judged.")] = None,
    fmr: Annotated[Texts, Option(help="Further FMRs to measure at, such as 0.01,0.0001.")] = None,
    gallery: Annotated[int | None, Option(min=1, help="People to enrol; by default half.")] = None,
    max_fmr: MaxFmr = None,
    max_ratio: Annotated[Number, Option(help="Of the highest FMR to the lowest.")] = None,
    max_fnmr: Annotated[Number, Option(help="The limit on any group's FNMR.")] = None,
    max_excess: Annotated[Number, Option(help="Of a group's rate over everyone's: 0.25.")] = None,
    max_failed: Annotated[Number, Option(help="Of any group's images or comparisons.")] = None,
    max_unknown: Annotated[Number, Option(help="The share in no group; by default 0.5.")] = None,
    standard: Annotated[Text, Option(help="Published limits: nist-800-63a.")] = None,
    independent: Annotated[bool, Option("--independent", help=INDEPENDENT)] = False,
    compare_with: Annotated[str, Option(help="The methods to measure gains against.")] = "baseline",
    max_lost_share: LostShare = 0.2,
    seed: Seed = 0,
    title: Annotated[Text, Option(help="The page's heading.")] = None,
    name: Annotated[Texts, Option(help="A name for each model in turn. Repeatable.")] = None,
    show_faces: Annotated[bool, Option("--show-faces", help=SHOW_FACES)] = False,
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
