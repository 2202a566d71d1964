import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from faceparity.config.registry import embedder_of
from faceparity.data.embeddings import embeddings_table
from faceparity.data.image_files import read_locations
from faceparity.faces.embedders import embed_chunks
from faceparity.faces.images import cut_chunks
from faceparity.files import checked_sha256, files_of, sha256
from faceparity.runtime import load_plugin
from faceparity.stages import Output
from faceparity.storage import read_notes, write_table


@dataclass(frozen=True)
class Settings:
    kind: str
    options: dict[str, Any]
    """The embedder's keyword arguments."""
    sha256: str | None


def embed(
    *,
    faces: Path,
    weights: Path,
    root: Path,
    settings: Settings,
    device: str,
    threads: int,
    out: Output,
) -> None:
    hashes = [checked_sha256(weights, settings.sha256)]
    make = load_plugin(embedder_of(settings.kind))
    embedder = make(weights=weights, device=device, **settings.options)
    hashes += map(sha256, files_of(weights))
    logging.info("Device: %s", embedder.device)
    table = read_locations(faces, root)
    chunks = cut_chunks(table, embedder.crop, threads)
    at_once = threads if embedder.device.startswith("cpu") else 1
    problems, vectors = embed_chunks(embedder, chunks, len(table), at_once)
    write_table(
        out,
        embeddings_table(table.assign(problem=problems), vectors),
        sha256=", ".join(hashes),
        device=embedder.device,
        detection_device=read_notes(faces).get("device"),
        **getattr(embedder, "notes", {}),
    )
