"""DebFace's Tables 1 to 4 and S1 to S5, with this run beside the printed values, and our own."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import isnan
from typing import Any

import pandas as pd

from faceparity.config.studies import COMPARED
from faceparity.data.benchmarks import SPELLINGS
from faceparity.debface.measures import TEMPLATE_FMRS, biasness
from faceparity.debface.pools import ERASED
from faceparity.debface.study import ClaimOutcome, StudyResult, first, published, select
from faceparity.report import rendering as tables
from faceparity.report.rendering import BLANK, COUNT, Column, Record, Table, distinct, make_table
from faceparity.report.typesetting import PaperTable

TITLES = {"baseface": "BaseFace", ERASED: "BaseFace with erasure"}
TITLES |= {"debface": "DebFace", "debface_race": "DebFace-Race", "demoid": "DemoID"}
SYNTHETIC = "The measured rows are from synthetic data, and cannot be compared with the paper's."
LABELLER_TABLES = {"gender": "table_s2", "race": "table_s3", "age": "table_s4"}
RATES_CAPTION = (
    "From cohorts.csv, and not in the paper. In percent, with 95% intervals over people. The false "
    "match rate (FMR) is the share of a group's impostor pairs that are accepted, and the false "
    "non-match rate (FNMR) that of its genuine pairs that are rejected, at an overall FMR of 1%."
)
CLAIM_MARKS = {ClaimOutcome.HELD: "reproduced", ClaimOutcome.FAILED: "differs"}
CLAIMS_CAPTION = (
    "Each arrow runs from BaseFace's value to that of the model in the claim. An outcome leads to "
    "its evidence, whose caption defines the measure. For probes, this run gives the balanced "
    "accuracy of the better of two, and the paper plain accuracy. The claim on RFW is not tested."
)
CLAIMS_RULE = (
    "Held: the change's interval is on the paper's side of zero. Did not hold: it is not, and it "
    "rules out a change as large as the paper's, in proportion to BaseFace's value. Held, but "
    "weaker: it is on the paper's side and rules that out. The intervals are over people, and are "
    "widened to be 95% sure together. A change without one has only a direction."
)
Rows = Mapping[str, Record]
"""A table's values, by row and column."""


def paper_tables(result: StudyResult) -> Iterator[PaperTable]:
    yield from (_biasness(result), _probes(result), _rfw(result))
    columns = [Column("lfw", "Accuracy", "LFW"), Column("ijba", "0.1%", "IJB-A")]
    columns += [Column(f"ijbc_{fmr:g}", tables.percent(fmr), "IJB-C") for fmr in TEMPLATE_FMRS]
    measured = result.measured([*COMPARED, "demoid", *result.models])
    yield _table(result, "table_4", columns, measured, _lost(result, "lfw", "ijba", "ijbc"))
    yield _datasets(result)
    yield from (_labeller(result, attribute) for attribute in LABELLER_TABLES)
    columns = tables.numbers(fgnet="FG-NET", cacd_vs="CACD-VS")
    measured = result.measured(result.models)
    yield _table(result, "table_s5", columns, measured, _lost(result, "fgnet", "cacd_vs"))


def note(result: StudyResult, row: str) -> str:
    """What a CSV file says of the measured row that has this model or label."""
    marks = {"synthetic": result.plan.synthetic, "extension": _is_extension(row)}
    return ", ".join(mark for mark, applies in marks.items() if applies)


def _is_extension(row: str) -> bool:
    return row == ERASED or TITLES[ERASED] in row


def caveats(result: StudyResult) -> Iterator[str]:
    """Where labels came from, and what is not the paper's."""
    test_set, trainings = result.comparison.test_set, result.plan.trainings
    tested = test_set.model_labelled if test_set else []
    trained = distinct(name for record in result.records.values() for name in record.model_labelled)
    matched = [name for name, settings in trainings.items() if settings.mean_matching]
    caveats = {
        "Model-labelled in the test set, wholly or in part": tested,
        "Model-labelled in training": trained,
        "Trained with mean matching, this project's extension to DebFace": matched,
    }
    return (f"{text}: {', '.join(names)}." for text, names in caveats.items() if names)


def _here(result: StudyResult) -> str:
    return "Measured in this run" + (", on synthetic data" if result.plan.synthetic else "")


def _lacks(result: StudyResult, *parts: str) -> str:
    messages = distinct(message for part in parts for message in result.plan.lacking.get(part, ()))
    return f"Lacking: {' '.join(messages)}" if messages else ""


def _lost(result: StudyResult, *benchmarks: str) -> Iterator[str]:
    for row in result.comparison.benchmarks.itertuples():
        if row.benchmark in benchmarks and row.lost_images:
            lost = f"{row.lost_images:,} of {row.images:,} images"
            yield f"{row.benchmark}: {lost} have no embedding, and count as failures."
    yield _lacks(result, *benchmarks)


def _table(
    result: StudyResult,
    name: str,
    columns: Sequence[Column],
    measured: Rows,
    notes: Iterable[str],
    printed: Rows | None = None,
    stub: str = "Method",
) -> PaperTable:
    """The printed rows, this run's and then its extension's, under the same columns."""
    printed, ours = printed or published(name), sorted(measured, key=_is_extension)
    keys = [("Printed by Gong et al., on their data", "published", row, "") for row in printed]
    for row in ours:
        section = _here(result) + (": this project's extension" if _is_extension(row) else "")
        keys.append((section, "this run", row, note(result, row)))
    rows = pd.DataFrame(keys, columns=["section", "source", "row", "note"])
    values = pd.DataFrame([*printed.values(), *(measured[row] for row in ours)])
    values = values.reindex(columns=distinct([*values, *(column.key for column in columns)]))
    written = values.filter([c.key + end for c in columns for end in ("", "_sd", "_corrected")])

    # The underscore keeps a user's class apart from `label` and `section`.
    columns = [replace(column, key=f"_{column.key}") for column in columns]
    labels = [TITLES.get(row, row[0].upper() + row[1:]) for row in rows.row]
    cells = values.add_prefix("_").assign(label=labels, section=rows.pop("section"))
    title, caption = tables.read_caption("debface", name)
    notes = [SYNTHETIC if result.plan.synthetic else "", *notes]
    shown = make_table(cells, title, caption, columns, stub=stub, notes=notes, name=name)
    return PaperTable(pd.concat([rows, written], axis=1), [shown])


def _biasness(result: StudyResult) -> PaperTable:
    attributes = distinct(["gender", "age", "race", *result.plan.attributes])
    columns = [Column(key, key.capitalize(), "Verification") for key in ("all", *attributes)]
    columns += [Column(f"estimation_{a}", a.capitalize(), "Estimation") for a in attributes]
    columns.append(Column("auc", "AUC"))
    notes = [*caveats(result), _lacks(result, "compared", "test", "estimation")]
    cohorts = result.comparison.cohorts
    for attribute in result.plan.attributes:
        small = select(cohorts[cohorts.auc.isna()], scope=attribute)
        if groups := ", ".join(distinct(small.get(attribute, []))):
            notes.append(f"Left out of {attribute}, for too few genuine pairs: {groups}.")
    for _, aucs in select(cohorts, scope="cell").groupby("model").auc:
        used = f"{aucs.count()} of {len(aucs)}"
        notes.append(f"All uses the {used} occupied cells that are large enough.")
    return _table(result, "table_1", columns, result.measured(result.models), notes)


def _probes(result: StudyResult) -> PaperTable:
    attributes = distinct(["gender", "race", "age", *result.plan.attributes])
    columns = [Column(a, a.capitalize(), "Probe accuracy") for a in attributes]
    columns.append(Column("auc", "AUC", "Verification"))
    columns.append(Column("effective_rank", "Effective rank", "Verification"))

    def row(column: str, **equal: str) -> dict[str, float]:
        return {a: first(result.probes, column, attribute=a, **equal) for a in attributes}

    def each_model(ending: str, column: str, probe: str) -> dict[str, dict[str, float]]:
        return {f"{TITLES[m]}, {ending}": row(column, model=m, probe=probe) for m in result.models}

    measured = result.measured(result.models)
    for model in measured:
        measured[model] |= row("accuracy", model=model, probe="mlp")
    measured |= each_model("linear probe", "accuracy", "linear")
    measured["Always the largest class"] = row("majority")
    measured |= each_model("balanced accuracy", "balanced", "mlp")
    measured["Chance, balanced accuracy"] = row("chance")
    measured |= each_model("linear probe, balanced accuracy", "balanced", "linear")
    method = (
        "This run's probes weigh every class the same, have two layers unless marked linear, and "
        "use only labels that come with the data. Balanced accuracy is the mean over the classes."
    )
    notes = [method, *caveats(result), _lacks(result, "compared", "probes")]
    return _table(result, "table_2", columns, measured, notes)


def _rfw(result: StudyResult) -> PaperTable:
    measured: dict[str, dict[str, Any]] = {}
    for metric, title in (("best_accuracy", "best threshold"), ("accuracy", "ten folds")):
        rows = select(result.comparison.benchmarks, benchmark="rfw", metric=metric)
        groups = [SPELLINGS["race"].get(group.lower(), group) for group in rows.group]
        accuracies = dict(zip(groups, rows.value, strict=True))
        measured[f"DebFace-Race, {title}"] = accuracies | {"biasness": biasness(rows.value)}
    name, rival = next(iter(published("table_3").items()))
    corrected = round(biasness(pd.Series(rival).drop("biasness")), 2)
    flagged = rival | {"biasness_corrected": corrected, "biasness_mark": "flagged"}
    columns = [Column(group, group) for group in distinct([*rival, *groups]) if group != "biasness"]
    columns.append(Column("biasness", "Biasness", format=tables.as_printed))
    flag = "† The printed biasness does not follow from its row, which gives the value in "
    flag += "brackets: less than DebFace's."
    printed = published("table_3") | {name: flagged}
    return _table(result, "table_3", columns, measured, [flag, *_lost(result, "rfw")], printed)


def _datasets(result: StudyResult) -> PaperTable:
    counts: Any = result.comparison.datasets.set_index("dataset").replace({"labels": {"": BLANK}})
    printed = {row["title"]: row for row in published("table_s1").values()}
    columns = tables.numbers(COUNT, images="Images", people="People")
    columns += tables.texts(labels="Labels")
    notes = ["PCSO's printed number of people is also LFW's, and is probably a slip."]
    return _table(result, "table_s1", columns, counts.to_dict("index"), notes, printed, "Data set")


def _labeller(result: StudyResult, attribute: str) -> PaperTable:
    name = LABELLER_TABLES[attribute]
    measured: Any = {"training": {}, "testing": {}}
    note = _lacks(result, "labellers") or "Lacking: this study does not train that labeller."
    if attribute in result.labellers:
        measured, note = result.labellers[attribute].set_index("class")[[*measured]].to_dict(), ""
    classes = distinct([*published(name)["training"], *measured["training"]])
    columns = [Column(key, key, format=COUNT) for key in classes]
    return _table(result, name, columns, measured, [note], stub="Part")


def claims_table(result: StudyResult) -> Table:
    def arrow(row: Record, key: str) -> str:
        before, after = row[key]
        return BLANK if isnan(before + after) else f"{before:.2f} → {after:.2f}"

    rows = pd.DataFrame(result.claims)
    rows["outcome"] = [result.outcome(claim) for claim in result.claims]
    rows = rows.assign(outcome_mark=rows.outcome.map(CLAIM_MARKS), outcome_link=rows.evidence)
    rows = rows.assign(change=[claim.change for claim in result.claims], change_sd=rows.margin)
    columns = tables.texts(outcome="Outcome")
    columns += tables.numbers(arrow, printed="Printed by Gong et al.", measured=_here(result))
    columns += tables.numbers(tables.decimals(2, "+"), change="Measured change")
    rows = rows.assign(section=rows.text, label=rows.subject)
    title = "The paper's claims."
    return make_table(rows, title, CLAIMS_CAPTION, columns, stub="Claim", notes=[CLAIMS_RULE])


def rates_table(result: StudyResult) -> Table:
    """Each group's two error rates at one threshold, which the paper's AUCs do not show."""
    rows = result.comparison.cohorts.assign(everybody="Everybody").query("scope != 'cell'")
    rows["label"] = [f"{row[row.scope]} ({row.people:,})" for _, row in rows.iterrows()]
    rows["section"] = ("By " + rows.scope).replace("By everybody", "")
    rows["model"] = rows.model.map(TITLES)
    columns = tables.numbers(tables.interval("{:.1f}".format, BLANK), fmr="FMR", fnmr="FNMR")
    title = f"Error rates, {_here(result).lower()}."
    return make_table(rows, title, RATES_CAPTION, columns, stub="Group (people)", across="model")
