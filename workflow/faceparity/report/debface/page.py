"""The DebFace study's report.html."""

from collections.abc import Iterable, Iterator, Sequence

from markupsafe import Markup

from faceparity.report.debface import tables
from faceparity.report.debface.findings import COMPARED, Findings
from faceparity.report.page import bullets, render_page, table_block
from faceparity.report.provenance import Fact, Provenance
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

COLLAPSED_RANK_SHARE = 0.5


def build(
    found: Findings, provenance: Provenance, figures: Sequence[Markup], facts: Iterable[Fact]
) -> str:
    lacks = distinct(message for messages in found.lacking.values() for message in messages)
    sections = {
        "Findings": [bullets([*_comparisons(found), *_test_set(found), *found.caveats()])],
        "Tables": [table_block(table) for table in tables.build(found).values()],
        "Figures": figures,
        "Training": [table_block(_trainings(found))] if found.trainings else [],
        "Lacking": [bullets(lacks)] if lacks else [],
        "Provenance": provenance.blocks(facts),
    }
    banners = distinct([*found.alarms(), SYNTHETIC * found.synthetic, provenance.banner])
    return render_page(found.name, banners, sections)


def verdict_lines(found: Findings) -> list[str]:
    """What a run ends on in the terminal."""
    name = found.name + (" (synthetic)" if found.synthetic else "")
    return [*found.alarms(), f"{name}: {next(_comparisons(found))}"]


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
    if not (test := found.test):
        return
    yield (
        f"The test set pools {', '.join(test['datasets'])}: {test['images']:,} images of "
        f"{test['people']:,} people, of which {found.cohorts['lost_images']:,} images have "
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
    for name, training in found.trainings.items():
        notes, history = training.notes, training.history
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
