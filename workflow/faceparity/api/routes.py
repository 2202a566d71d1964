"""The ways into an audit, each as the config entries of a data set and its models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from faceparity.api.inputs import Files, name_from
from faceparity.api.photographs import Cached, embed_photographs
from faceparity.data.image_files import image_table
from faceparity.data.tables import score_columns
from faceparity.errors import FaceparityError
from faceparity.files import sha256


@dataclass(frozen=True)
class Route:
    name: str
    dataset: dict[str, Any]
    models: dict[str, dict[str, Any]]
    cached: Mapping[str, Cached] = field(default_factory=dict)
    """For photographs: what the workflow made of them, by model."""
    warnings: Sequence[str] = ()
    sha256: Mapping[str, str] = field(default_factory=dict)

    def shown(self, config: dict[str, Any], files: Files) -> dict[str, Any]:
        """The config for the page, with the user's own inputs in place of private files."""
        config["models"] |= {name: model.entry for name, model in self.cached.items()}
        for entry in (*config["datasets"].values(), *config["models"].values()):
            entry |= {key: files.retitled(v) for key, v in entry.items() if isinstance(v, str)}
        return config


def from_tables(
    tables: Mapping[str, Path | None],
    embeddings: Mapping[str, Path],
    scores: Sequence[str],
    distance: bool,
    dataset: dict[str, Any],
) -> Route:
    """`tables` are the data set's `pairs`, `images` and `impostors`, any of them None."""
    pairs, main = tables["pairs"], tables["pairs"] or tables["images"]
    if not main or (not pairs and (scores or tables["impostors"] or not embeddings)):
        raise FaceparityError(
            "Give a file of pairs or scores, or a folder of photographs, or else both --images "
            "and --embeddings to have the pairs drawn."
        )
    vectors = {name: str(path.absolute()) for name, path in embeddings.items()}
    models: dict[str, dict[str, Any]]
    if vectors and not scores:
        if distance:
            raise FaceparityError("--distance describes a column of scores. Name it with --score.")
        models = {name: {"kind": "precomputed", "embeddings": v} for name, v in vectors.items()}
    elif len(vectors) > 1:
        raise FaceparityError("Compare several --embeddings, or several --score columns, not both.")
    else:
        columns = scores or score_columns(main, dataset["columns"])
        entry = {
            "kind": "scores",
            "distance": distance,
            "embeddings": min(vectors.values(), default=None),
        }
        models = {name_from(column): entry | {"column": column} for column in columns}
        if len(models) < len(columns):
            raise FaceparityError(
                f"The score columns {', '.join(columns)} need more distinct names."
            )
    files = {key: str(path.absolute()) for key, path in tables.items() if path}
    entry = dataset | files | {"format": "scores" if pairs else "table"}
    return Route(name_from(main.stem), entry, models)


def from_photographs(
    folder: Path,
    table: Path | None,
    models: Sequence[str],
    pixels: Mapping[str, Any],
    dataset: dict[str, Any],
    protocol: str,
    files: Files,
) -> Route:
    if not models:
        raise FaceparityError(
            f"{folder} is a folder. To audit its photographs, name a --model, such as webface."
        )
    images, warnings = image_table(folder, table, dataset["columns"], dataset["missing"])
    matched = files.table(images, "photographs", f"{table or folder}, by photograph")
    entry = dataset | {"format": "table", "images": str(matched), "columns": {}}
    cached = embed_photographs(folder, images.image, models, pixels, protocol, files.scratch)
    # The workflow has run, so to the study these are embeddings like any others.
    entries = {
        name: {"kind": "precomputed", "embeddings": str(model.embeddings[0])}
        | {"title": model.entry.get("title")}
        for name, model in cached.items()
    }
    hashes = {table.name: sha256(table)} if table else {}
    return Route(name_from(folder.resolve().name), entry, entries, cached, warnings, hashes)
