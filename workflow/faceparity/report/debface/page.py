"""The DebFace study's report: its files, its page, and the lines that end its run."""

from collections import Counter
from collections.abc import Iterable, Iterator
from math import isnan
from pathlib import Path

import pandas as pd
from markupsafe import Markup

from faceparity.auditing.audit import Provenance
from faceparity.debface.pools import ERASED
from faceparity.debface.study import ClaimOutcome, StudyResult, select
from faceparity.report.debface.figures import paper_figures
from faceparity.report.debface.tables import TITLES, caveats, note, paper_tables
from faceparity.report.page import (
    Fact,
    bullets,
    kept_banner,
    link,
    paragraph,
    provenance_blocks,
    render_page,
    section_anchor,
    table_block,
)
from faceparity.report.style import publish_figure
from faceparity.report.tables import (
    BLANK,
    COUNT,
    SYNTHETIC,
    Column,
    Table,
    decimals,
    distinct,
    interval,
    make_table,
    save_table,
)
from faceparity.storage import write_csv

NETWORKS = {
    "debface50": "the paper's 50-layer network",
    "ir50": "ArcFace's 50-layer network",
    "small": "a network of three convolutions",
    "frozen": "one linear layer on the embeddings of {base}",
}
PAPERS_STEPS = 682_000
"""30 epochs of 5.8 million images, in batches of 256."""
ERROR_RATES, ONLY_PRINTED = "Error rates by group", "Tables that this run could not fill"
RATES = {"fmr": "false match rate", "fnmr": "false non-match rate"}
RATES_CAPTION = (
    "In percent, with 95% intervals that allow for pairs sharing people. The false match rate "
    "(FMR) is the share of a group's impostor pairs that are accepted, and the false non-match "
    "rate (FNMR) the share of its genuine pairs that are rejected. Each model has one threshold, "
    "at which the FMR over the whole test set is 1%. This table is not in the paper, and its "
    "numbers are in cohorts.csv."
)
MARKS = {ClaimOutcome.HELD: "reproduced", ClaimOutcome.FAILED: "differs"}
CLAIMS_NOTES = (
    "Held: the change's interval is on the paper's side of zero. Did not hold: it is not, and it "
    "rules out a change as large as the paper's, in proportion to BaseFace's value. Held, but "
    "weaker: it is on the paper's side and rules that out. The intervals are over people, and are "
    "widened to be 95% sure together. A change without one has only a direction.",
    "Biasness is the standard deviation over groups, in points, of the AUC or of an estimate's "
    "accuracy. A probe is a new classifier that guesses an attribute from the identity features. "
    "This run gives the balanced accuracy of the better of two, and the paper plain accuracy.",
    "Table 3 has no BaseFace, so nothing here tests the paper's claim on RFW.",
)


def write_report(
    result: StudyResult, folder: Path, provenance: Provenance, facts: Iterable[Fact]
) -> tuple[str, list[str]]:
    """Write the CSV files, tables and figures, and give the page and the terminal's lines."""
    comparison = result.comparison
    tables = paper_tables(result)
    for table in tables:
        save_table(folder, table.shown.name, table.data, table.shown)
    for name, data in {
        "cohorts": comparison.cohorts,
        "false_accepts": comparison.false_accepts,
        "estimation": comparison.estimation,
        "probes": result.probes,
        "benchmarks": comparison.benchmarks,
    }.items():
        notes = [note(result, is_extension=model == ERASED) for model in data.model]
        write_csv(folder / f"{name}.csv", data.assign(note=notes))
    figures = [
        publish_figure(figure, folder, "debface", name, synthetic=result.plan.synthetic)
        for name, figure in paper_figures(result)
    ]
    lacks = distinct(message for messages in result.plan.lacking.values() for message in messages)
    sections = {
        "The paper's claims": [table_block(_claims_table(result))],
        ERROR_RATES: [table_block(_rates_table(result))] if comparison.test_set else [],
        "Limits": [bullets([*_limits(result), *caveats(result)])],
        "Tables": [table_block(table.shown) for table in tables if table.has_measurements],
        "Figures": figures,
        ONLY_PRINTED: [table_block(table.shown) for table in tables if not table.has_measurements],
        "Training": [table_block(_trainings_table(result))] if result.records else [],
        "Lacking": [bullets(lacks)] if lacks else [],
        "Provenance": provenance_blocks(provenance, facts),
    }
    alarms = list(_alarms(result))
    banners = distinct(
        [*alarms, SYNTHETIC if result.plan.synthetic else "", kept_banner(provenance)]
    )
    folded = ONLY_PRINTED, "Training", "Lacking", "Provenance"
    page = render_page(result.plan.name, banners, sections, folded=folded, opening=_opening(result))
    title = f"{result.plan.name} (synthetic):" if result.plan.synthetic else f"{result.plan.name}:"
    return page, [*alarms, " ".join([title, *_accuracy(result), _tally(result)])]


def _listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def _alarms(result: StudyResult) -> Iterator[str]:
    for model, alarm in result.comparison.alarms.items():
        yield f"Warning: for {TITLES[model]}, {alarm}"
    if result.has_collapsed:
        yield (
            "Warning: DebFace's features may have collapsed. Their effective rank is "
            f"{result.rank('debface'):.1f} against BaseFace's {result.rank('baseface'):.1f}, so "
            "weak probes are no sign of success."
        )


def _opening(result: StudyResult) -> list[Markup]:
    def lead(heading: str, *sentences: str) -> Markup:
        return paragraph(Markup("<strong>{}</strong> {}").format(heading, " ".join(sentences)))

    paper = (
        "Gong, Liu and Jain (2020) train DebFace to keep gender, age and race out of the features "
        "that identify a face, and compare it with BaseFace, which is trained without that aim."
    )
    blocks = [
        lead("What was run.", paper, *_models(result), *_test_set(result)),
        lead("What was found.", _tally(result), *_accuracy(result), *_smaller_run(result)),
    ]
    if tested := _tested_claims(result):
        blocks.append(bullets(tested))
    erasure = result.comparison.erasure
    if erasure.problem:
        left_out = f"BaseFace with erasure is left out: {erasure.problem}."
        blocks.append(lead("Beyond the paper.", left_out))
    elif erasure.attributes:
        extension = (
            "BaseFace with erasure is this project's extension, and is not in the paper. It "
            "removes from BaseFace's features the differences between the groups' means, for "
            f"{_listed(erasure.attributes)}. It was fitted on {erasure.images:,} images of "
            f"{erasure.people:,} people of {_listed(erasure.datasets)}, leaving out everybody "
            "known to be tested."
        )
        blocks.append(lead("Beyond the paper.", extension))
        blocks.append(bullets([*_erased_probes(result), *_erased_rates(result)]))
    return blocks


def _models(result: StudyResult) -> Iterator[str]:
    for role, model in result.plan.models.items():
        start = f"Here {TITLES[role]} is {model}"
        if name := result.plan.compared_trainings.get(role):
            settings, record = result.plan.trainings[name], result.records[name]
            network = NETWORKS.get(settings.backbone, settings.backbone).format(base=settings.base)
            yield (
                f"{start}: {network}, trained for {record.steps:,} steps on {record.images:,} "
                f"images of {_listed(record.datasets or settings.dataset)}."
            )
        else:
            yield f"{start}, which was not trained in this run."


def _test_set(result: StudyResult) -> Iterator[str]:
    test = result.comparison.test_set
    if not test:
        return
    sources = _listed(
        f"the held-out people of {d}" if d in test.split else d for d in test.datasets
    )
    yield f"The test set has {test.images:,} images of {test.people:,} people, from {sources}."
    if test.in_training is None:
        yield (
            "Its overlap with the training set cannot be checked, since both would need "
            "people's names."
        )
    else:
        count = f"{test.in_training:,}" if test.in_training else "None"
        yield f"{count} of its people are in the training set, going by their names."


def _tally(result: StudyResult) -> str:
    if result.plan.synthetic:
        return "The data is synthetic, so nothing about the paper follows."
    if result.seems_broken:
        return "A model seems broken, as the warning says, so none of the paper's claims is judged."
    counts = Counter(outcome for _, outcome in result.claims)
    parts = {
        "held": counts[ClaimOutcome.HELD],
        "held more weakly than printed": counts[ClaimOutcome.WEAKER],
        "did not hold": counts[ClaimOutcome.FAILED],
        "had too little data": counts[ClaimOutcome.UNCLEAR],
        "had no interval to judge by": counts[ClaimOutcome.SAME] + counts[ClaimOutcome.OPPOSITE],
        "went untested": counts[ClaimOutcome.NOT_TESTED],
    }
    told = [f"{count or 'none'} {what}" for what, count in parts.items() if count or what == "held"]
    return f"Of {counts.total()} claims of the paper, {_listed(told)}."


def _accuracy(result: StudyResult) -> Iterator[str]:
    aucs = {TITLES[model]: result.auc(model) for model in result.models}
    if known := [f"{auc:.2f} for {title}" for title, auc in aucs.items() if not isnan(auc)]:
        yield f"The AUC is {_listed(known)}."


def _smaller_run(result: StudyResult) -> Iterator[str]:
    name = result.plan.compared_trainings.get("debface")
    if name and not result.plan.synthetic:
        settings, record = result.plan.trainings[name], result.records[name]
        if record.steps < PAPERS_STEPS / 2 or settings.backbone not in ("debface50", "ir50"):
            yield (
                f"The paper trains 50 layers for {PAPERS_STEPS:,} steps on 5.8 million images, so "
                "a claim that fails in this smaller run is not refuted."
            )


def _title(evidence: str) -> str:
    return evidence.replace("_", " ").title()


def _from_to(values: list[float], word: str = "→") -> str:
    return BLANK if isnan(sum(values)) else f"{values[0]:.2f} {word} {values[1]:.2f}"


def _tested_claims(result: StudyResult) -> list[Markup]:
    """A sentence for each claim that was tested, with the attributes that share its outcome."""
    together: dict[tuple[str, str, str], list[str]] = {}
    for claim, outcome in result.claims:
        if outcome != ClaimOutcome.NOT_TESTED:
            detail = f"{claim.subject} ({_from_to(claim.measured, 'to')})"
            together.setdefault((outcome, claim.text, claim.evidence), []).append(detail)
    sentence = Markup("<strong>{}:</strong> “{}”, for {}. See {}.")
    return [
        sentence.format(outcome, text, _listed(details), link(_title(evidence), evidence))
        for (outcome, text, evidence), details in together.items()
    ]


def _erased_probes(result: StudyResult) -> Iterator[Markup]:
    for attribute in result.comparison.erasure.attributes:
        linear, mlp = (
            [result.probe(model, attribute, probe) for model in ("baseface", ERASED)]
            for probe in ("linear", "mlp")
        )
        if not isnan(sum(linear)):
            chance = result.probe(ERASED, attribute, "mlp", "chance")
            sentence = (
                f"For {attribute}, erasure takes a linear probe's balanced accuracy from "
                f"{linear[0]:.0f}% to {linear[1]:.0f}%, and a two-layer probe's from {mlp[0]:.0f}% "
                f"to {mlp[1]:.0f}%. Chance is {chance:.0f}%."
            )
            yield Markup("{} See {}.").format(sentence, link("Table 2", "table_2"))


def _erased_rates(result: StudyResult) -> Iterator[Markup]:
    """How far apart the groups' error rates are, before and after erasure."""
    for attribute in result.comparison.erasure.attributes:
        groups = select(result.comparison.cohorts, scope=attribute).groupby("model")
        parts = []
        for rate, name in RATES.items():
            ranges = groups[rate].agg(["min", "max"]).dropna()
            if len(ranges):
                spans = ("{:.1f}% to {:.1f}%".format(*ranges.loc[m]) for m in ("baseface", ERASED))
                parts.append("the {} spans {} before erasure and {} after it".format(name, *spans))
        if parts:
            evidence = link("error rates", section_anchor(ERROR_RATES))
            yield Markup("By {}, {}. See the {}.").format(attribute, "; ".join(parts), evidence)


def _limits(result: StudyResult) -> Iterator[str]:
    yield "Each model was trained once, and no interval allows for another seed."
    test = result.comparison.test_set
    if not test:
        return
    if test.lost_images:
        yield f"{test.lost_images:,} test images have no embedding, and are left out."
    if test.repeated_people:
        yield f"{test.repeated_people:,} repeats of a person in a later data set were left out."
    for attribute, count in test.unknown.items():
        if count:
            yield f"{count:,} test images have no {attribute}, and are in no cohort of it."


def _claims_table(result: StudyResult) -> Table:
    rows = pd.DataFrame(
        {
            "section": claim.text,
            "label": claim.subject,
            "outcome": outcome.value,
            "outcome_mark": MARKS.get(outcome),
            "printed": _from_to(claim.printed),
            "measured": _from_to(claim.measured),
            "change": claim.change,
            "change_sd": claim.margin,
            "evidence": _title(claim.evidence),
            "evidence_link": claim.evidence,
        }
        for claim, outcome in result.claims
    )
    here = "Measured on synthetic data" if result.plan.synthetic else "Measured in this run"
    columns = [
        Column("outcome", "Outcome", numeric=False),
        Column("printed", "Printed by Gong et al."),
        Column("measured", here),
        Column("change", "Measured change", format=decimals(2, "+")),
        Column("evidence", "Evidence", numeric=False),
    ]
    caption = "Each arrow leads from BaseFace's value to that of the model in the claim."
    return make_table(
        rows, "The paper's claims.", caption, columns, stub="Claim", notes=CLAIMS_NOTES
    )


def _rates_table(result: StudyResult) -> Table:
    """Each group's two error rates at one threshold, which the paper's AUCs do not show."""
    cohorts = result.comparison.cohorts.assign(everybody="Everybody")
    rows = []
    for scope in ("everybody", *result.plan.attributes):
        for group, by_model in select(cohorts, scope=scope).groupby(scope):
            row = {"section": "" if scope == "everybody" else f"By {scope}", "label": group}
            for _, cohort in by_model.iterrows():
                row |= {"people": cohort.people, "genuine": cohort.genuine}
                row |= cohort.add_prefix(f"{cohort.model}_").to_dict()
            rows.append(row)
    shown = interval("{:.1f}".format, "\N{EN DASH}")
    columns = [
        Column("people", "People", format=COUNT),
        Column("genuine", "Genuine pairs", format=COUNT),
    ]
    columns += [
        Column(f"{model}_{rate}", TITLES[model], rate.upper(), format=shown)
        for rate in RATES
        for model in cohorts.model.unique()
    ]
    title = "Error rates, measured in this run" + (
        ", on synthetic data." if result.plan.synthetic else "."
    )
    return make_table(pd.DataFrame(rows), title, RATES_CAPTION, columns, stub="Group")


def _trainings_table(result: StudyResult) -> Table:
    rows = pd.DataFrame(
        {
            "label": name,
            "Images": record.images,
            "Lost": record.lost_images,
            "Steps": record.steps,
            "Images per second": record.history.images_per_second.iloc[-1],
            "First loss": record.history.loss.iloc[0],
            "Last loss": record.history.loss.iloc[-1],
            "Device": record.device,
        }
        for name, record in result.records.items()
    )
    columns = [Column(k, k, format=COUNT) for k in ("Images", "Lost", "Steps", "Images per second")]
    columns += [Column(key, key) for key in ("First loss", "Last loss")]
    columns.append(Column("Device", "Device", numeric=False))
    return make_table(rows, "Trainings.", "", columns, stub="Training")
