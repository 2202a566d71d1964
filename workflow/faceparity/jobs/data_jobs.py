"""The jobs that fetch, draw and read data sets. Each imports only what it needs."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from faceparity.config.registry import FORMATS
from faceparity.files import UNPACKED_FROM, atomic, atomic_folder
from faceparity.files import sha256 as sha256_of
from faceparity.jobs.datasets import note_used_images
from faceparity.jobs.records import PublicFiles
from faceparity.jobs.runner import Job
from faceparity.runtime import load_plugin


def download(*, addresses: list[str], by_hand: Path, sha256: str | None, file: Path) -> None:
    from faceparity.data import downloads

    downloads.download(addresses, sha256, by_hand, file)


def unpack(
    *, root: Path, archives: list[str], downloads: Sequence[Path] = (), folder: Path
) -> None:
    """The `archives` are names below the root."""
    from faceparity.data.downloads import unpack_all

    files = {name: root / name for name in archives} | {path.name: path for path in downloads}
    with atomic_folder(folder) as scratch:
        unpack_all(files, scratch)
        hashes = {name: sha256_of(path) for name, path in files.items()}
        (scratch / UNPACKED_FROM).write_text(json.dumps(hashes), encoding="utf-8")


def draw(*, drawing: dict[str, Any], folder: Path) -> None:
    from faceparity.data.drawn import LAYOUTS, Crowd

    people, images, shares = drawing["people"], drawing["images"], drawing["shares"]
    crowd = Crowd(people, images, shares, drawing["seed"], aligned="aligned" in drawing)
    with atomic_folder(folder) as scratch:
        LAYOUTS[drawing["format"]](crowd, scratch)


def read_dataset(
    format: str, options: dict[str, Any], root: Path, job: Job, image_table: Path, pair_table: Path
) -> None:
    """The job's inputs are the files of a `Source`, and the `options` its other fields."""
    from faceparity.data import reading
    from faceparity.data.dataset import Source

    files: dict[str, Any] = {name: file for name, file in job.inputs.items() if file}
    source, folder = Source(root, **files, **options), files.get("folder")
    dataset = reading.read_dataset(format, source)
    for warning in dataset.warnings:
        logging.warning(warning)
    if folder and (folder / UNPACKED_FROM).exists():
        archives = json.loads((folder / UNPACKED_FROM).read_bytes())
        dataset = replace(dataset, sha256={**dataset.sha256, **archives})
    dataset.save(image_table, pair_table)


def list_pictures(
    *,
    format: str,
    root: Path,
    folder: Path | None = None,
    has_generated_tables: bool,
    tables: dict[str, Path],
    columns: dict[str, str],
    listing: dict[str, Any] | None,
    locations: Path,
) -> None:
    """The `tables` are those of the data set's named files that say which images there are."""
    from faceparity.data.dataset import Source
    from faceparity.data.image_files import below, locate
    from faceparity.storage import write_table

    images, pairs, impostors = map(tables.get, ("images", "pairs", "impostors"))
    tables_in = folder if has_generated_tables else None
    source = Source(root, images, pairs, impostors, None, tables_in, attributes=[], columns=columns)
    dataset = load_plugin(FORMATS[format].reader)(source)
    places = dataset.images[["image"]] if dataset.places is None else dataset.places
    if "file" not in places:
        names = places.get("name", places.image).tolist()
        files = locate(names, folder or root, dataset.image_folder)
        places = places.drop(columns="name", errors="ignore").assign(file=files, offset=0, length=0)
        if listing:
            note_used_images(locations.parent, root, names, listing)
    write_table(locations, below(places, folder or root))


def import_embeddings(*, embeddings: Path, reading: dict[str, Any], table: Path) -> None:
    """`reading` may name the image table, whose order an array without names follows."""
    from faceparity.data.dataset import Source
    from faceparity.data.reading import read_embeddings

    images = Path(reading["images"]) if "images" in reading else None
    source = Source(images=images, columns=reading.get("columns", {}))
    imported = read_embeddings(embeddings, source)
    for warning in imported.warnings:
        logging.warning(warning)
    imported.save(table)


def write_pairs(*, images: Path, pairs: Path, job: Job, file: Path) -> None:
    from faceparity.metrics.pairs import NO_FOLD, SIDES, attributes_of
    from faceparity.storage import read_table, write_csv

    named, listed = read_table(images), read_table(pairs)
    table = listed[["label"]].astype(int)
    table["fold"] = listed.fold.astype("Int32").mask(listed.fold == NO_FOLD)
    if "block" in listed:
        table["block"] = listed.block
    for number, side in enumerate(("first", "second"), 1):
        table.insert(number - 1, f"image{number}", named.image.array[listed[side]])
        if named.identity.notna().all():
            table[f"id{number}"] = named.identity.array[listed[side]]
    for attribute in attributes_of(listed):
        for number, prefix in enumerate(SIDES, 1):
            table[f"{attribute}{number}"] = listed[prefix + attribute]
    with atomic(file) as scratch:
        write_csv(scratch, table)
        PublicFiles(job.results).note({file: scratch})
