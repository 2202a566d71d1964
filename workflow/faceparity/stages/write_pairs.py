"""A data set's pairs as CSV, in the generic `table` format."""

from faceparity.store.columns import NO_FOLD, SIDES, attributes_of
from faceparity.store.job import Job
from faceparity.store.spreadsheet import write_csv
from faceparity.store.tables import read_table


def run(job: Job) -> None:
    images, pairs = read_table(job.input("images")), read_table(job.input("pairs"))
    table = pairs[["label"]].astype(int)
    table["fold"] = pairs.fold.astype("Int32").mask(pairs.fold == NO_FOLD)
    if "block" in pairs:
        table["block"] = pairs.block
    for number, side in enumerate(("first", "second"), 1):
        table.insert(number - 1, f"image{number}", images.image.array[pairs[side]])
        if images.identity.notna().all():
            table[f"id{number}"] = images.identity.array[pairs[side]]
    for attribute in attributes_of(pairs):
        for number, prefix in enumerate(SIDES, 1):
            table[f"{attribute}{number}"] = pairs[prefix + attribute]
    write_csv(job.outputs["file"], table)
