"""The commands that people type, with their options. Each loads its libraries only when it runs."""

import logging
import os
import sys
from importlib import import_module, metadata
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import faceparity
from faceparity.config.load import CONFIG, HOME
from faceparity.errors import EXIT_STATUS, FaceparityError
from faceparity.runtime import NOTICE, prepare_process

MAX_BUDGET = 2_000_000

PAIRS = "A pair file, a score file or a folder of photographs. By default, drawn from --images."
DISTANCE = "A lower score means more alike; for embeddings, use the Euclidean distance."
REJECTION = "A pair with no score was compared and rejected."
INDEPENDENT = "No two pairs share a person, though none is named."
SHOW_FACES = "Put the faces behind the worst errors on the page."
SCORE = "The column of scores. By default the embeddings' cosine, or `score`."
MODEL = "For photographs: a name, such as webface, or weights."
ATTRIBUTES = "Such as race,gender. By default all there are."
TARGET_FMR = "The FMR over everybody. By default 0.001, or --max-fmr."
COVARIANCE = "For erase: hide more, at a cost in accuracy."
EUCLIDEAN = "The scores are the embeddings' Euclidean distances."
MISMATCH = "Go on even if the input looks like another model's."
PHOTOGRAPHS = "Remove what audits of photographs keep, too."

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
Embeddings = Annotated[File, Option(help="A table of `image` and `embedding`.")]
Attribute = Annotated[Text, Option(help="The groups, for a method that uses them.")]
Saved = Annotated[Path, Argument(help="A file that `fit` wrote.")]
TableOut = Annotated[Path, Option(help="The CSV or Parquet file to write.")]
AllowMismatch = Annotated[bool, Option("--allow-mismatch", help=MISMATCH)]

app = typer.Typer(
    help="Measure and reduce the differences in face verification errors between groups.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # its colours are control characters
)


@app.callback(invoke_without_command=True)
def print_version(version: Annotated[bool, Option("--version")] = False) -> None:
    if version:
        print(f"faceparity {metadata.version('faceparity')}")
        raise typer.Exit


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def run(context: typer.Context) -> None:
    """Run the workflow in this folder. Arguments go to Snakemake: name studies before flags.

    With `enforce`, the exit status is 1 for fail and 3 for undecided. Bad input exits with 2, and
    a crash with 4.
    """
    from faceparity.cli.run import run_snakemake

    raise typer.Exit(run_snakemake(context.args))


@app.command()
def init() -> None:
    """Write a config.yaml to edit."""
    if CONFIG.exists():
        raise FaceparityError(f"{CONFIG} exists already. Edit it, or move it away first.")
    CONFIG.write_bytes((HOME / CONFIG).read_bytes())
    print(f"Wrote {CONFIG}.")


@app.command()
def prune(
    configfile: Annotated[list[Path] | None, Option(help="Further settings to keep to.")] = None,
    weights: Annotated[Texts, Option(help="A training whose unused weights go too.")] = None,
    photographs: Annotated[bool, Option("--photographs", help=PHOTOGRAPHS)] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list them.")] = False,
) -> None:
    """Remove the cache files that no study uses, in config.yaml or in a --configfile."""
    from faceparity.cli.prune import prune_cache

    prune_cache(configfile or [], weights or [], photographs=photographs, dry_run=dry_run)


@app.command()
def doctor(
    studies: Annotated[Texts, Argument(help="By default, those that `run` would build.")] = None,
    configfile: Annotated[Path, Option(help="The settings to use.")] = CONFIG,
) -> None:
    """Check the data, weights, GPU and disk before a long run."""
    from faceparity.cli.doctor import examine

    examine(configfile, studies or [])


@app.command()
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


@app.command()
def pairs(
    images: Annotated[Path, Option(help="A table of `image`, `identity` and attributes.")],
    budget: Annotated[int, Option(min=1, max=MAX_BUDGET, help="The most pairs to draw.")],
    out: Annotated[Path, Option(help="The .csv file to write.")],
    attributes: Annotated[Text, Option(help="Such as race,gender,race+gender.")] = None,
    columns: Columns = None,
    missing: Missing = None,
    bins: Bins = None,
    between: Between = None,
    reviewed: Reviewed = None,
    seed: Seed = 0,
) -> None:
    """Draw the pairs to send to a service, spread evenly over groups and people."""
    _deploy().pairs(locals())


@app.command()
def fit(
    out: Annotated[Path, Option(help="The calibrator file to write.")],
    pairs: Pairs = None,
    images: Images = None,
    embeddings: Embeddings = None,
    score: Annotated[Text, Option(help=SCORE)] = None,
    distance: Distance = False,
    failed_score: FailedScore = None,
    empty_is_rejection: EmptyIsRejection = False,
    reviewed: Reviewed = None,
    between: Between = None,
    weight: Weight = None,
    model: Annotated[Text, Option(help=MODEL)] = None,
    mean: Mean = None,
    std: Std = None,
    channels: Channels = None,
    attribute: Attribute = None,
    attributes: Annotated[Text, Option(help=ATTRIBUTES)] = None,
    method: Annotated[str, Option(help="auto chooses one, or none.")] = "auto",
    target_fmr: Annotated[Number, Option(help=TARGET_FMR)] = None,
    max_fmr: MaxFmr = None,
    clusters: Clusters = None,
    match_covariance: Annotated[bool, Option("--match-covariance", help=COVARIANCE)] = False,
    impostors: Impostors = None,
    columns: Columns = None,
    missing: Missing = None,
    bins: Bins = None,
    max_lost_share: LostShare = 0.2,
    seed: Seed = 0,
) -> None:
    """Fit a calibrator, set its threshold on held-out people, and give their rates by group."""
    _deploy().fit(locals())


@app.command()
def apply(
    calibrator: Saved,
    pairs: Annotated[Path, Argument(metavar="PAIRS", dir_okay=False, help="Pairs or scores.")],
    out: TableOut,
    images: Images = None,
    embeddings: Embeddings = None,
    score: Annotated[Text, Option(help=SCORE)] = None,
    distance: Annotated[bool, Option("--distance", help=EUCLIDEAN)] = False,
    failed_score: FailedScore = None,
    attribute: Attribute = None,
    columns: Columns = None,
    missing: Missing = None,
    bins: Bins = None,
    allow_mismatch: AllowMismatch = False,
) -> None:
    """Score new pairs with a saved calibrator. They need no labels."""
    _deploy().apply(locals())


@app.command()
def transform(
    calibrator: Saved,
    embeddings: Annotated[Path, Argument(help="A table of `image` and `embedding`.")],
    out: TableOut,
    columns: Columns = None,
    allow_mismatch: AllowMismatch = False,
) -> None:
    """Write embeddings with the groups erased, to be compared by their plain cosine."""
    _deploy().transform(locals())


@app.command()
def export(calibrator: Saved, out: Annotated[Path, Option(help="The ONNX file to write.")]) -> None:
    """Write a calibrator as an ONNX graph, for a service that is not written in Python."""
    _deploy().export(locals())


def _deploy() -> Any:
    return import_module("faceparity.cli.deploy")
