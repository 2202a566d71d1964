from dataclasses import dataclass
from pathlib import Path

from faceparity.data.embeddings import embeddings_table
from faceparity.debface.networks import DebFace
from faceparity.files import checked_sha256
from faceparity.stages import Output
from faceparity.storage import column_vectors, read_arrow, read_notes, write_table


@dataclass(frozen=True)
class Settings:
    output: str | None
    sha256: str | None


def project(*, embeddings: Path, weights: Path, settings: Settings, out: Output) -> None:
    sha256 = checked_sha256(weights, settings.sha256)
    # One linear layer is not worth a wait for a GPU.
    model = DebFace(weights=weights, device="cpu", output=settings.output)
    table = read_arrow(embeddings)
    about = table.drop_columns("embedding").to_pandas()
    vectors = model.project(column_vectors(table["embedding"]))
    vectors[about.problem != ""] = 0
    notes = read_notes(embeddings)
    notes |= model.notes
    notes |= {"sha256": sha256, "device": model.device}
    write_table(out, embeddings_table(about, vectors), **notes)
