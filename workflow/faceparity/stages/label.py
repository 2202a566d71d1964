from dataclasses import dataclass
from pathlib import Path

from faceparity.data.attributes import given_labels
from faceparity.data.embeddings import read_embeddings
from faceparity.debface.pools import BY_MODEL, predicted_labels, sets_of_shards
from faceparity.stages import Output
from faceparity.storage import read_table, write_table


@dataclass(frozen=True)
class Settings:
    attributes: list[str]
    model_labelled: list[str]
    """The attributes that there are logits for, in their order."""


def label(*, images: Path, logits: list[Path], settings: Settings, out: Output) -> None:
    described = read_table(images)
    table = described[["image", "identity"]].astype("str")
    labellers = dict(zip(settings.model_labelled, sets_of_shards(logits), strict=True))
    for attribute in settings.attributes:
        table[attribute] = given = given_labels(described, attribute)
        if shards := labellers.get(attribute):
            _, values = read_embeddings(shards, described.image)
            table[attribute] = given.fillna(predicted_labels(values, shards[0], attribute))
        table[attribute + BY_MODEL] = given.isna() & table[attribute].notna()
    write_table(out, table)
