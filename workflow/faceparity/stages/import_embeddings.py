from pathlib import Path

from faceparity.datasets.precomputed import read_precomputed
from faceparity.stages import Output
from faceparity.store.atomic import sha256
from faceparity.store.embeddings import embeddings_table
from faceparity.store.tables import write_table


def import_embeddings(*, embeddings: Path, out: Output) -> None:
    write_table(out, embeddings_table(*read_precomputed(embeddings)), sha256=sha256(embeddings))
