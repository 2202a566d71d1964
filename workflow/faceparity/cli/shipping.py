"""The commands that make a calibrator and use it. Their libraries load only when one runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from faceparity.cli.audit import Bins, Clusters, Columns, Distance, Images, Impostors, Missing, Seed
from faceparity.config.load import columns_from, names_from

PairFile = Annotated[Path, Argument(metavar="PAIRS", help="A pair file or score file.")]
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


COMMANDS = (fit, apply, transform, export)
