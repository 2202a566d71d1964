from pathlib import Path

from faceparity.metrics.pairs import NO_FOLD, SIDES, attributes_of
from faceparity.stages import Output
from faceparity.storage import read_table, write_csv


def write_pairs(*, images: Path, pairs: Path, out: Output) -> None:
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
    write_csv(out, table)
