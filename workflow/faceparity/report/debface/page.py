"""The DebFace study's report.html."""

from collections.abc import Iterator

from faceparity.report.debface.findings import COMPARED, Findings
from faceparity.report.page import bullets, render_page, rendered, table_block
from faceparity.report.provenance import Fact, kept_banners, provenance_blocks
from faceparity.report.table import (
    SYNTHETIC,
    Row,
    Table,
    columns,
    distinct,
    is_missing,
    number,
    words,
)
from faceparity.store.job import Job
from faceparity.store.tables import read_notes, read_table

COLLAPSED_RANK_SHARE = 0.5


def build(job: Job) -> str:
    found = Findings(job)
    lacks = distinct(
        m for part, messages in job.settings["lacks"].items() if part for m in messages
    )
    sections = {
        "Findings": [bullets([*_comparisons(found), *_test_set(found), *found.caveats()])],
        "Tables": [rendered(path) for path in sorted(job.input("tables").glob("table_*.html"))],
        "Figures": [rendered(folder / "figure.html") for folder in job.inputs["figures"]],
        "Training": [table_block(_trainings(found))] if found.named("training") else [],
        "Lacking": [bullets(lacks)] if lacks else [],
        "Provenance": provenance_blocks(job.settings, _facts(job)),
    }
    banners = distinct([SYNTHETIC * job.settings["synthetic"], *kept_banners(job.settings)])
    return render_page(job.settings["name"], banners, sections)


def _comparisons(found: Findings) -> Iterator[str]:
    measures = {"The AUC": [found.auc(model) for model in COMPARED]}
    measures["Biasness over all cohorts"] = [found.biasness(model, "cell") for model in COMPARED]
    for attribute in found.attributes:
        measures[f"A fresh probe's accuracy for {attribute}"] = [
            found.one("probes", "accuracy", model=model, attribute=attribute, probe="mlp")
            for model in COMPARED
        ]
    for title, (base, debface) in measures.items():
        if not is_missing(base + debface):
            yield (
                f"{title} is {debface:.2f} for DebFace and {base:.2f} for BaseFace "
                f"({debface - base:+.2f})."
            )
    if found.rank("debface") < COLLAPSED_RANK_SHARE * found.rank("baseface"):
        yield (
            "Warning: DebFace's features may have collapsed. Their effective rank is "
            f"{found.rank('debface'):.1f} against BaseFace's {found.rank('baseface'):.1f}, so "
            "weak probes are no sign of success."
        )
    yield "Each model was trained once, so a small difference may be chance."


def _test_set(found: Findings) -> Iterator[str]:
    if not (test := found.notes("test")):
        return
    yield (
        f"The test set pools {', '.join(test['datasets'])}: {test['images']:,} images of "
        f"{test['people']:,} people, of which {found.notes('aucs')['lost_images']:,} images have "
        f"no embedding. {test['repeated_people']:,} repeats of a person in a later data set were "
        "left out."
    )
    if test["in_training"] is None:
        yield (
            "Its overlap with the training set cannot be checked, since both would need "
            "people's names."
        )
    else:
        yield (
            f"{test['in_training']:,} of its people are in the training set, going by their names."
        )
    for attribute, count in test["unknown"].items():
        if count:
            yield f"{count:,} test images have no {attribute}, and are in no cohort of it."


def _trainings(found: Findings) -> Table:
    rows = []
    for name, path in found.named("training").items():
        notes, history = read_notes(path), read_table(path)
        counts = (
            notes["images"],
            notes["lost_images"],
            history.step.iloc[-1],
            history.images_per_second.iloc[-1],
        )
        losses = map(number, history.loss.iloc[[0, -1]])
        rows.append(
            Row("", name, [*(number(n, digits=0) for n in counts), *losses, words(notes["device"])])
        )
    headings = columns("Images", "Lost", "Steps", "Images per second", "First loss", "Last loss")
    return Table(
        "Trainings.", "", headings + columns("Device", numeric=False), rows, stub="Training"
    )


def _facts(job: Job) -> Iterator[Fact]:
    for path in job.inputs["embeddings"]:
        notes = read_notes(path)
        yield (
            "Embeddings: device, and sha256 of the weights",
            path.name.rsplit("-", 2)[0],
            f"{notes['device']}, {notes['sha256']}",
        )
