"""The DebFace study's report.html."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from markupsafe import Markup

from faceparity.report.debface import claims, error_rates, tables
from faceparity.report.debface.findings import COMPARED, ERASED, TITLES, Findings, listed
from faceparity.report.page import (
    bullets,
    link,
    paragraph,
    render_page,
    section_anchor,
    table_block,
)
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

NETWORKS = {
    "debface50": "the paper's 50-layer network",
    "ir50": "ArcFace's 50-layer network",
    "small": "a network of three convolutions",
    "frozen": "one linear layer on the embeddings of {base}",
}
PAPERS_STEPS = 682_000
"""30 epochs of 5.8 million images, in batches of 256."""
ERROR_RATES, ONLY_PRINTED = "Error rates by group", "Tables that this run could not fill"


def build(
    found: Findings, provenance: Provenance, figures: Sequence[Markup], facts: Iterable[Fact]
) -> str:
    built = tables.build(found).values()
    lacks = distinct(message for messages in found.lacking.values() for message in messages)
    limits = ["Each model was trained once, and no interval allows for another seed."]
    sections = {
        "The paper's claims": [table_block(claims.table(found))],
        ERROR_RATES: [table_block(error_rates.table(found))] if found.test else [],
        "Limits": [bullets([*limits, *_gaps(found), *found.caveats()])],
        "Tables": [table_block(table) for table in built if tables.has_measurements(table)],
        "Figures": figures,
        ONLY_PRINTED: [table_block(table) for table in built if not tables.has_measurements(table)],
        "Training": [table_block(_trainings(found))] if found.trainings else [],
        "Lacking": [bullets(lacks)] if lacks else [],
        "Provenance": provenance.blocks(facts),
    }
    return render_page(
        found.name,
        distinct([*found.alarms(), SYNTHETIC * found.synthetic, provenance.banner]),
        sections,
        folded=(ONLY_PRINTED, "Training", "Lacking", "Provenance"),
        opening=_opening(found, provenance.config),
    )


def verdict_lines(found: Findings) -> list[str]:
    """What a run ends on in the terminal."""
    name = found.name + (" (synthetic)" if found.synthetic else "")
    return [*found.alarms(), " ".join([f"{name}:", *_accuracy(found), claims.tally(found)])]


def _opening(found: Findings, config: dict[str, Any]) -> list[Markup]:
    was_run = [
        "Gong, Liu and Jain (2020) train DebFace to keep gender, age and race out of the features "
        "that identify a face, and compare it with BaseFace, which is trained without that aim.",
        *_models(found, config),
        *_test_set(found),
    ]
    blocks = [
        _lead("What was run.", was_run),
        _lead("What was found.", [claims.tally(found), *_accuracy(found), *_size(found, config)]),
    ]
    if sentences := claims.sentences(found):
        blocks.append(bullets(sentences))
    if about := found.about_erasure():
        blocks.append(_lead("Beyond the paper.", [about]))
    if found.erasure:
        evidence = link("error rates", section_anchor(ERROR_RATES))
        rates = [Markup("{} See the {}.").format(s, evidence) for s in error_rates.sentences(found)]
        blocks.append(bullets([*_erased_probes(found), *rates]))
    return blocks


def _lead(heading: str, sentences: Iterable[str]) -> Markup:
    return paragraph(Markup("<strong>{}</strong> {}").format(heading, " ".join(sentences)))


def _training_of(role: str, found: Findings, config: dict[str, Any]) -> str:
    """Its name, or "" if the model was not trained here."""
    model = config["studies"][found.name]["models"].get(role)
    name = config["models"][model].get("training") if model in config["models"] else model
    return name if name in found.trainings else ""


def _models(found: Findings, config: dict[str, Any]) -> Iterator[str]:
    named = config["studies"][found.name]["models"]
    for role in COMPARED:
        if name := _training_of(role, found, config):
            settings, trained = config["trainings"][name], found.trainings[name]
            backbone = settings.get("backbone", "debface50")
            network = NETWORKS.get(backbone, backbone).format(base=settings.get("base"))
            yield (
                f"Here {TITLES[role]} is {named[role]}: {network}, trained for "
                f"{trained.history.step.iloc[-1]:,} steps on {trained.notes['images']:,} images "
                f"of {listed(settings['dataset'])}."
            )
        elif named.get(role) in config["models"]:
            yield f"Here {TITLES[role]} is {named[role]}, which was not trained in this run."


def _size(found: Findings, config: dict[str, Any]) -> Iterator[str]:
    name = _training_of("debface", found, config)
    if name and not found.synthetic:
        is_short = found.trainings[name].history.step.iloc[-1] < PAPERS_STEPS / 2
        if is_short or config["trainings"][name].get("backbone", "ir50") != "ir50":
            yield (
                f"The paper trains 50 layers for {PAPERS_STEPS:,} steps on 5.8 million images, so "
                "a claim that fails in this smaller run is not refuted."
            )


def _accuracy(found: Findings) -> Iterator[str]:
    aucs = {model: found.auc(model) for model in (*COMPARED, *found.extension)}
    if known := [f"{auc:.2f} for {TITLES[m]}" for m, auc in aucs.items() if not is_missing(auc)]:
        yield f"The AUC is {listed(known)}."


def _erased_probes(found: Findings) -> Iterator[Markup]:
    for attribute in found.erasure["attributes"]:
        linear, mlp = (
            [found.probe(model, attribute, probe) for model in ("baseface", ERASED)]
            for probe in ("linear", "mlp")
        )
        if not is_missing(sum(linear)):
            chance = found.probe(ERASED, attribute, "mlp", "chance")
            sentence = (
                f"For {attribute}, erasure takes a linear probe's balanced accuracy from "
                f"{linear[0]:.0f}% to {linear[1]:.0f}%, and a two-layer probe's from {mlp[0]:.0f}% "
                f"to {mlp[1]:.0f}%. Chance is {chance:.0f}%."
            )
            yield Markup("{} See {}.").format(sentence, link("Table 2", "table_2"))


def _test_set(found: Findings) -> Iterator[str]:
    if not (test := found.test):
        return
    held_out = test["held_out"]
    sources = [f"the held-out people of {d}" if d in held_out else d for d in test["datasets"]]
    yield (
        f"The test set has {test['images']:,} images of {test['people']:,} people, from "
        f"{listed(sources)}."
    )
    if test["in_training"] is None:
        yield (
            "Its overlap with the training set cannot be checked, since both would need "
            "people's names."
        )
    else:
        count = f"{test['in_training']:,}" if test["in_training"] else "None"
        yield f"{count} of its people are in the training set, going by their names."


def _gaps(found: Findings) -> Iterator[str]:
    if not (test := found.test):
        return
    if lost := found.cohorts["lost_images"]:
        yield f"{lost:,} test images have no embedding, and are left out."
    if repeats := test["repeated_people"]:
        yield f"{repeats:,} repeats of a person in a later data set were left out."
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
