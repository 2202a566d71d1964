"""The `pairs` command. The numerical libraries load only when it runs."""

import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from faceparity.cli.audit import Between, Bins, Columns, Missing, Reviewed, Seed
from faceparity.config import load
from faceparity.errors import FaceparityError, printable

MAX_BUDGET = 2_000_000
DRAWN_COLUMN = re.compile("label|fold|(?!score).*[12]")


def pairs(
    images: Annotated[Path, Option(help="A table of `image`, `identity` and attributes.")],
    budget: Annotated[int, Option(min=1, max=MAX_BUDGET, help="The most pairs to draw.")],
    out: Annotated[Path, Option(help="The .csv file to write.")],
    attributes: Annotated[str | None, Option(help="Such as race,gender,race+gender.")] = None,
    columns: Columns = None,
    missing: Missing = None,
    bins: Bins = None,
    between: Between = None,
    reviewed: Reviewed = None,
    seed: Seed = 0,
) -> None:
    """Draw the pairs to send to a service, spread evenly over groups and people."""
    from faceparity.data.budget import pairs_within_budget
    from faceparity.data.dataset import Source, table_input
    from faceparity.data.reading import read_dataset
    from faceparity.storage import write_csv

    source = Source(
        images=table_input(images, "images"),
        attributes=None if attributes is None else load.names_from(attributes),
        columns=load.columns_from(columns or []),
        missing=missing or [],
        bins=load.bins_from(bins or []),
        between=load.between_from([between] if between else []),
        reviewed=table_input(reviewed, "reviewed") if reviewed else None,
        embeddings=[],
    )
    dataset = read_dataset("table", source)
    _check_target(out, [file for file in dataset.files if isinstance(file, Path)])
    if dataset.images.identity.isna().any():
        raise FaceparityError(
            f"{images} has no column `identity`. Add it, or if each image shows another person, "
            "add --columns identity=image."
        )
    table = pairs_within_budget(dataset.images, budget, seed)
    if table.empty:
        raise FaceparityError(f"No two images of {images} make a pair.")
    write_csv(out, table)
    for warning in dataset.warnings:
        print(printable(f"Warning: {warning}"), file=sys.stderr)
    short = " The images make no more." if len(table) < budget else ""
    print(
        f"Wrote {out}: {table.label.sum():,} genuine and {(table.label == 0).sum():,} impostor "
        f"pairs of {len({*table.id1, *table.id2}):,} people.{short}\nAdd each pair's `score` as a "
        "column, and give the file to `faceparity audit`."
    )


def _check_target(out: Path, inputs: list[Path]) -> None:
    """Only an earlier draw is replaced: not an input, nor one whose scores have been paid for."""
    from faceparity.data.dataset import Source
    from faceparity.data.user_tables import PAIRS, column_names

    if out.suffix.lower() != ".csv":
        raise FaceparityError(f"{out} must end in .csv.")
    if not out.is_file() or not out.stat().st_size:
        return
    header: list[str] = []
    with suppress(FaceparityError):
        header = column_names(out, PAIRS, Source()) or []
    is_draw = header[:1] == ["image1"] and all(map(DRAWN_COLUMN.fullmatch, header))
    if not is_draw or any(map(out.samefile, inputs)):
        raise FaceparityError(f"{out} holds more than drawn pairs. Choose another --out.")
