"""The DebFace study's page, and what it says of the paper's claims."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import hypot
from statistics import NormalDist
from typing import Any

from markupsafe import Markup

from faceparity.debface.measures import biasness
from faceparity.metrics.rates import TAIL
from faceparity.metrics.roc import NAN
from faceparity.report.debface import tables
from faceparity.report.debface import tables as error_rates
from faceparity.report.debface.findings import COMPARED, ERASED, TITLES, Findings, listed, published
from faceparity.report.page import (
    Fact,
    Provenance,
    bullets,
    link,
    paragraph,
    render_page,
    section_anchor,
    table_block,
)
from faceparity.report.tables import (
    BLANK,
    SYNTHETIC,
    Cell,
    Mark,
    Row,
    Table,
    columns,
    distinct,
    is_missing,
    number,
    words,
)

# The paper's claims, and what a run says of each.

HELD, WEAKER, FAILED, UNCLEAR = "Held", "Held, but weaker", "Did not hold", "Too little data"
SAME, OPPOSITE, NOT_TESTED = "Same direction", "Not that direction", "Not tested"
MARKS: dict[str, Mark] = {HELD: "reproduced", FAILED: "differs"}
METHOD = (
    "Held: the change's interval is on the paper's side of zero. Did not hold: it is not, and it "
    "rules out a change as large as the paper's, in proportion to BaseFace's value. Held, but "
    "weaker: it is on the paper's side and rules that out. The intervals are over people, and are "
    "widened to be 95% sure together. A change without one has only a direction.",
    "Biasness is the standard deviation over groups, in points, of the AUC or of an estimate's "
    "accuracy. A probe is a new classifier that guesses an attribute from the identity features. "
    "This run gives the balanced accuracy of the better of two, and the paper plain accuracy.",
    "Table 3 has no BaseFace, so nothing here tests the paper's claim on RFW.",
)


@dataclass(frozen=True)
class Claim:
    """That a measure falls, or rises, from BaseFace to one of the paper's models."""

    text: str
    subject: str
    """The attribute or benchmark."""
    evidence: str
    printed: list[float]
    measured: list[float]
    margin: float = NAN
    """Half the width of the measured change's interval."""
    rises: bool = False

    @property
    def change(self) -> float:
        return self.measured[1] - self.measured[0]

    @property
    def outcome(self) -> str:
        if is_missing(self.change):
            return NOT_TESTED
        gain, margin = self.change if self.rises else -self.change, self.margin
        if is_missing(margin):
            return SAME if gain > 0 else OPPOSITE
        before, after = self.printed
        papers_gain = 0 if is_missing(before) else abs(after / before - 1) * self.measured[0]
        is_smaller = gain + margin < papers_gain
        if gain > margin:
            return WEAKER if is_smaller else HELD
        return FAILED if is_smaller else UNCLEAR


def _printed(table: str, column: str, models: tuple[str, str] = COMPARED) -> list[float]:
    values = [published(table)[model].get(column, NAN) for model in models]
    return [value[0] if isinstance(value, list) else value for value in values]


def _hiding(found: Findings, attribute: str, z: float) -> Claim:
    """What either probe finds is there, so the better one counts."""
    accuracies, errors = [], []
    for model in COMPARED:
        probe = max(("mlp", "linear"), key=lambda name: found.probe(model, attribute, name))
        accuracies.append(found.probe(model, attribute, probe))
        errors.append(found.probe(model, attribute, probe, "balanced_se"))
    text = "DebFace hides an attribute from a probe"
    printed = _printed("table_2", attribute)
    return Claim(text, attribute, "table_2", printed, accuracies, z * hypot(*errors))


def _claims(found: Findings) -> Iterator[Claim]:
    with_intervals = 2 * len(found.attributes) + 1
    z = NormalDist().inv_cdf(1 - TAIL / with_intervals)  # or one of many would hold by luck
    for attribute in found.attributes:
        yield _hiding(found, attribute, z)
    errors = found.cohorts.get("biasness_errors", {}).get("debface", {})
    for scope in ("cell", *found.attributes):
        yield Claim(
            "DebFace lowers the biasness of verification",
            "all cohorts" if scope == "cell" else scope,
            "table_1",
            _printed("table_1", "all" if scope == "cell" else scope),
            [found.biasness(model, scope) for model in COMPARED],
            z * errors.get(scope, NAN),
        )
    for attribute in found.attributes:
        cells = [found.select("estimation", model=model, target=attribute) for model in COMPARED]
        yield Claim(
            "DebFace lowers the biasness of estimates",
            attribute,
            "table_1",
            _printed("table_1", f"estimation_{attribute}"),
            [biasness(rows.accuracy) for rows in cells],
        )
    for attribute in (a for a in found.attributes if a in ("race", "age")):
        shares = [found.crossing(model, attribute) for model in COMPARED]
        text = "More of DebFace's false accepts cross groups"
        yield Claim(text, attribute, "figure_7", [NAN, NAN], shares, rises=True)
    across_ages, fused = "DebFace beats BaseFace across ages", "DemoID beats BaseFace"
    for text, rival, table, title, benchmark, metric in (
        (fused, "demoid", "table_4", "LFW", "lfw", "accuracy"),
        (fused, "demoid", "table_4", "IJB-A", "ijba", "tar@0.001"),
        (across_ages, "debface", "table_s5", "FG-NET", "fgnet", "rank1"),
        (across_ages, "debface", "table_s5", "CACD-VS", "cacd_vs", "accuracy"),
    ):
        models = ("baseface", rival)
        values = [
            found.one("benchmarks", "value", benchmark=benchmark, model=model, metric=metric)
            for model in models
        ]
        yield Claim(text, title, table, _printed(table, benchmark, models), values, rises=True)


def judged(found: Findings) -> list[tuple[Claim, str]]:
    """Synthetic faces say nothing about the paper, and a broken model nothing about DebFace."""
    is_void = found.synthetic or bool(found.alarms())
    return [(claim, NOT_TESTED if is_void else claim.outcome) for claim in _claims(found)]


def tally(found: Findings) -> str:
    if found.synthetic:
        return "The data is synthetic, so nothing about the paper follows."
    if found.alarms():
        return "A model seems broken, as the warning says, so none of the paper's claims is judged."
    counts = Counter(outcome for _, outcome in judged(found))
    parts = {
        "held": counts[HELD],
        "held more weakly than printed": counts[WEAKER],
        "did not hold": counts[FAILED],
        "had too little data": counts[UNCLEAR],
        "had no interval to judge by": counts[SAME] + counts[OPPOSITE],
        "went untested": counts[NOT_TESTED],
    }
    told = [f"{count or 'none'} {what}" for what, count in parts.items() if count or what == "held"]
    return f"Of {counts.total()} claims of the paper, {listed(told)}."


def _title(evidence: str) -> str:
    return evidence.replace("_", " ").title()


def _from_to(values: list[float], word: str = "→") -> str:
    return BLANK if is_missing(sum(values)) else f"{values[0]:.2f} {word} {values[1]:.2f}"


def sentences(found: Findings) -> list[Markup]:
    """One for each claim that was tested, with the attributes that share its outcome."""
    together: dict[tuple[str, str, str], list[str]] = {}
    for claim, outcome in judged(found):
        if outcome != NOT_TESTED:
            detail = f"{claim.subject} ({_from_to(claim.measured, 'to')})"
            together.setdefault((outcome, claim.text, claim.evidence), []).append(detail)
    return [
        Markup("<strong>{}:</strong> “{}”, for {}. See {}.").format(
            outcome, text, listed(details), link(_title(evidence), evidence)
        )
        for (outcome, text, evidence), details in together.items()
    ]


def table(found: Findings) -> Table:
    rows = []
    for claim, outcome in judged(found):
        change = BLANK if is_missing(claim.change) else f"{claim.change:+.2f}"
        change += "" if is_missing(claim.margin) else f" ± {claim.margin:.2f}"
        cells = [
            replace(words(outcome), mark=MARKS.get(outcome, "")),
            words(_from_to(claim.printed)),
            words(_from_to(claim.measured)),
            words(change),
            Cell(_title(claim.evidence), link=claim.evidence),
        ]
        rows.append(Row(claim.text, claim.subject, cells))
    here = "Measured on synthetic data" if found.synthetic else "Measured in this run"
    headings = columns("Outcome", numeric=False)
    headings += columns("Printed by Gong et al.", here, "Measured change")
    headings += columns("Evidence", numeric=False)
    caption = "Each arrow leads from BaseFace's value to that of the model in the claim."
    return Table("The paper's claims.", caption, headings, rows, METHOD, stub="Claim")


# The DebFace study's report.html.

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
        "The paper's claims": [table_block(table(found))],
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
    return [*found.alarms(), " ".join([f"{name}:", *_accuracy(found), tally(found)])]


def _opening(found: Findings, config: dict[str, Any]) -> list[Markup]:
    was_run = [
        "Gong, Liu and Jain (2020) train DebFace to keep gender, age and race out of the features "
        "that identify a face, and compare it with BaseFace, which is trained without that aim.",
        *_models(found, config),
        *_test_set(found),
    ]
    blocks = [
        _lead("What was run.", was_run),
        _lead("What was found.", [tally(found), *_accuracy(found), *_size(found, config)]),
    ]
    if findings := sentences(found):
        blocks.append(bullets(findings))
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
