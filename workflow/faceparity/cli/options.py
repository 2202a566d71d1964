"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from faceparity.config.load import bins_from, columns_from

PairFile = Annotated[Path, typer.Argument(metavar="PAIRS", help="A pair file or score file.")]
Images = Annotated[
    Path | None, typer.Option(help="A table of attributes by image, or by identity.")
]
Embeddings = Annotated[Path | None, typer.Option(help="A table of `image` and `embedding`.")]
Score = Annotated[
    str | None,
    typer.Option(help="The column of scores. By default the embeddings' cosine, or `score`."),
]
Distance = Annotated[bool, typer.Option("--distance", help="A lower score means more alike.")]
Attribute = Annotated[str | None, typer.Option(help="The groups, for a method that uses them.")]
Clusters = Annotated[
    int | None, typer.Option(min=1, help="K. By default 100, or fewer for a small set.")
]
Seed = Annotated[int, typer.Option(min=0)]
Columns = Annotated[
    list[str] | None,
    typer.Option(help="Your headers for ours, such as 'id1=Subject A,score=Similarity'."),
]
Impostors = Annotated[
    Path | None, typer.Option(help="A file of impostor pairs. PAIRS then has the genuine ones.")
]
Missing = Annotated[
    list[str] | None, typer.Option(help="A word that means unknown, such as NA. Repeatable.")
]
Bins = Annotated[
    list[str] | None,
    typer.Option(help="Edges that split a numeric attribute, such as age=30,60. Repeatable."),
]


def reading_options(
    columns: list[str] | None, missing: list[str] | None, bins: list[str] | None
) -> dict[str, Any]:
    """As a data set's keys."""
    return {
        "columns": columns_from(columns or []),
        "missing": missing or [],
        "bins": bins_from(bins or []),
    }
