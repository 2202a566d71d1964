"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer


def listed(names: str | None) -> list[str] | None:
    return None if names is None else [name.strip() for name in names.split(",") if name.strip()]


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
