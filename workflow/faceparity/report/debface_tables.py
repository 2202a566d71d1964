"""DebFace's Tables 1 to 4 and S1 to S5, with this run beside the printed values, and our own."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import isnan
from typing import Any, NamedTuple

import pandas as pd

from faceparity.config.studies import COMPARED
from faceparity.data.benchmarks import SPELLINGS
from faceparity.debface.measures import TEMPLATE_FMRS, biasness
from faceparity.debface.pools import ERASED
from faceparity.debface.study import ClaimOutcome, StudyResult, first, published, select
from faceparity.report import rendering as tables
from faceparity.report.rendering import BLANK, COUNT, Column, Record, Table, distinct, make_table

TITLES = {
    "baseface": "BaseFace",
    "debface": "DebFace",
    "demoid": "DemoID",
    "debface_race": "DebFace-Race",
    ERASED: "BaseFace with erasure",
}
SYNTHETIC = "The measured rows are from synthetic data, and cannot be compared with the paper's."
LABELLER_TABLES = {"gender": "table_s2", "race": "table_s3", "age": "table_s4"}
RATES_CAPTION = (
    "In percent, with 95% intervals that allow for pairs sharing people. The false match rate "
    "(FMR) is the share of a group's impostor pairs that are accepted, and the false non-match "
    "rate (FNMR) the share of its genuine pairs that are rejected. Each model has one threshold, "
    "at which the FMR over the whole test set is 1%. This table is not in the paper, and its "
    "numbers are in cohorts.csv."
)
CLAIM_MARKS = {ClaimOutcome.HELD: "reproduced", ClaimOutcome.FAILED: "differs"}
CLAIMS_CAPTION = (
    "Each arrow runs from BaseFace's value to that of the model in the claim: DebFace, or DemoID, "
    "which joins DebFace's identity and demographic features. An outcome leads to its evidence."
)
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
Rows = Mapping[str, Record]
"""A table's values, by row and column."""


class DebFaceTable(NamedTuple):
    """One of the paper's tables, as its CSV file has it and as it is shown."""

    data: pd.DataFrame
    shown: Table
    has_measurements: bool


def paper_tables(result: StudyResult) -> list[DebFaceTable]:
    labellers = [_labeller(result, attribute) for attribute in LABELLER_TABLES]
    main = [build(result) for build in (_biasness, _probes, _rfw, _benchmarks, _datasets)]
    return [*main, *labellers, _cross_age(result)]


def note(result: StudyResult, *, is_extension: bool) -> str:
    """What a measured row of a CSV file says of itself."""
    marks = {"synthetic": result.plan.synthetic, "extension": is_extension}
    return ", ".join(mark for mark, applies in marks.items() if applies)


def caveats(result: StudyResult) -> Iterator[str]:
    """Where labels came from, and what is not the paper's."""
    test_set = result.comparison.test_set
    if test_set and test_set.model_labelled:
        attributes = ", ".join(test_set.model_labelled)
        yield f"Model-labelled in the test set, wholly or in part: {attributes}."
    trainings = result.plan.trainings
    if labelled := distinct(a for record in result.records.values() for a in record.model_labelled):
        yield f"Model-labelled in training: {', '.join(labelled)}."
    if names := ", ".join(name for name, settings in trainings.items() if settings.mean_matching):
        yield f"Trained with mean matching, this project's extension to DebFace: {names}."


def _here(result: StudyResult) -> str:
    return "Measured in this run" + (", on synthetic data" if result.plan.synthetic else "")


def _lacks(result: StudyResult, *parts: str) -> str:
    messages = distinct(message for part in parts for message in result.plan.lacking.get(part, ()))
    return f"Lacking: {' '.join(messages)}" if messages else ""


def _table(
    result: StudyResult,
    name: str,
    columns: Sequence[Column],
    measured: Rows,
    notes: Iterable[str],
    *,
    printed: Rows | None = None,
    also: str = "",
    stub: str = "Method",
) -> DebFaceTable:
    """The printed rows, this run's and then its extension's, under the same columns.

    The CSV file also has each column whose name is a shown one's with the ending `also`.
    """
    here = _here(result)
    printed = printed or published(name)
    keys = [("Printed by Gong et al., on their data", "published", row, "") for row in printed]
    records = list(printed.values())
    for section, is_extension in ((here, False), (f"{here}: this project's extension", True)):
        for row, record in measured.items():
            if is_extension == (row == ERASED or TITLES[ERASED] in row):
                keys.append((section, "this run", row, note(result, is_extension=is_extension)))
                records.append(record)
    rows = pd.DataFrame(keys, columns=["section", "source", "row", "note"])
    values = pd.DataFrame(records)
    names = [key for c in columns for key in (c.key, c.key + also) if key == c.key or key in values]
    data = values.reindex(columns=distinct(names))
    labels = [TITLES.get(row, row[0].upper() + row[1:]) for row in rows.row]
    shown = make_table(
        values.assign(_label=labels, _section=rows.section),  # apart from users' classes
        *tables.read_caption("debface", name),
        columns,
        stub=stub,
        label="_label",
        section="_section",
        notes=[SYNTHETIC if result.plan.synthetic else "", *notes],
        name=name,
    )
    has_measurements = bool(data[len(printed) :].notna().any(axis=None))
    data = pd.concat([rows.drop(columns="section"), data], axis=1)
    return DebFaceTable(data, shown, has_measurements)


def _biasness(result: StudyResult) -> DebFaceTable:
    attributes = distinct(["gender", "age", "race", *result.plan.attributes])
    columns = [Column(key, key.capitalize(), "Verification") for key in ("all", *attributes)]
    columns += [Column(f"estimation_{a}", a.capitalize(), "Estimation") for a in attributes]
    measured = {
        model: {"all": result.biasness(model, "cell"), "auc": result.auc(model)}
        | {a: result.biasness(model, a) for a in attributes}
        | {f"estimation_{a}": result.estimation_biasness(model, a) for a in attributes}
        for model in result.models
    }
    notes = [*caveats(result), _lacks(result, "compared", "test", "estimation")]
    cohorts = result.comparison.cohorts
    for attribute in result.plan.attributes:
        small = select(cohorts[cohorts.auc.isna()], scope=attribute)
        if len(small):
            groups = ", ".join(small[attribute].unique())
            notes.append(f"Left out of {attribute}, for too few genuine pairs: {groups}.")
    for _, aucs in select(cohorts, scope="cell").groupby("model").auc:
        used = f"{aucs.count()} of {len(aucs)}"
        notes.append(f"All uses the {used} occupied cells that are large enough.")
    return _table(result, "table_1", [*columns, Column("auc", "AUC")], measured, notes)


def _probes(result: StudyResult) -> DebFaceTable:
    attributes = distinct(["gender", "race", "age", *result.plan.attributes])
    columns = [Column(a, a.capitalize(), "Probe accuracy") for a in attributes]
    columns.append(Column("auc", "AUC", "Verification"))
    columns.append(Column("effective_rank", "Effective rank", "Verification"))

    def row(column: str, **equal: str) -> dict[str, float]:
        return {a: first(result.probes, column, attribute=a, **equal) for a in attributes}

    def each_model(ending: str, column: str, probe: str) -> dict[str, dict[str, float]]:
        return {f"{TITLES[m]}, {ending}": row(column, model=m, probe=probe) for m in result.models}

    measured = {
        model: row("accuracy", model=model, probe="mlp")
        | {"auc": result.auc(model), "effective_rank": result.rank(model)}
        for model in result.models
    }
    measured |= each_model("linear probe", "accuracy", "linear")
    measured["Always the largest class"] = row("majority")
    measured |= each_model("balanced accuracy", "balanced", "mlp")
    measured["Chance, balanced accuracy"] = row("chance")
    measured |= each_model("linear probe, balanced accuracy", "balanced", "linear")
    notes = [
        "This run's probes weigh every class the same, have two layers unless marked linear, and "
        "use only labels that come with the data. Balanced accuracy is the mean over the classes.",
        *caveats(result),
        _lacks(result, "compared", "probes"),
    ]
    return _table(result, "table_2", columns, measured, notes)


def _lost(result: StudyResult, *benchmarks: str) -> Iterator[str]:
    scores = result.comparison.benchmarks
    for row in scores[scores.benchmark.isin(benchmarks) & (scores.lost_images > 0)].itertuples():
        yield (
            f"{row.benchmark}: {row.lost_images:,} of {row.images:,} images have no embedding, and "
            "count as failures."
        )
    yield _lacks(result, *benchmarks)


def _with_correction(row: Record, key: str) -> str:
    corrected = row[f"{key}_corrected"]
    return tables.NUMBER(row, key) + ("" if pd.isna(corrected) else f" [{corrected:.2f}]")


def _rfw(result: StudyResult) -> DebFaceTable:
    measured: dict[str, dict[str, Any]] = {}
    for metric, title in (("best_accuracy", "best threshold"), ("accuracy", "ten folds")):
        rows = select(result.comparison.benchmarks, benchmark="rfw", metric=metric)
        groups = [SPELLINGS["race"].get(group.lower(), group) for group in rows.group]
        accuracies = dict(zip(groups, rows.value, strict=True))
        measured[f"DebFace-Race, {title}"] = accuracies | {"biasness": biasness(rows.value)}
    name, rival = next(iter(published("table_3").items()))
    corrected = round(biasness(pd.Series(rival).drop("biasness")), 2)
    flagged = rival | {"biasness_corrected": corrected, "biasness_mark": "flagged"}
    printed = published("table_3") | {name: flagged}
    columns = [Column(group, group) for group in distinct([*rival, *groups]) if group != "biasness"]
    columns.append(Column("biasness", "Biasness", format=_with_correction))
    notes = [
        "† The printed biasness does not follow from its row, which gives the value in "
        "brackets: less than DebFace's.",
        *_lost(result, "rfw"),
    ]
    return _table(result, "table_3", columns, measured, notes, printed=printed, also="_corrected")


def _scores(
    result: StudyResult, name: str, models: Iterable[str], metrics: Mapping[Column, tuple[str, str]]
) -> DebFaceTable:
    """A table with a benchmark's metric in each column."""
    measured = {
        model: {
            column.key + ending: result.benchmark(model, *metric, field)
            for column, metric in metrics.items()
            for ending, field in (("", "value"), ("_sd", "sd"))
        }
        for model in models
    }
    notes = _lost(result, *(benchmark for benchmark, _ in metrics.values()))
    return _table(result, name, list(metrics), measured, notes, also="_sd")


def _benchmarks(result: StudyResult) -> DebFaceTable:
    metrics = {
        Column("lfw", "Accuracy", "LFW"): ("lfw", "accuracy"),
        Column("ijba", "0.1%", "IJB-A"): ("ijba", "tar@0.001"),
    }
    for fmr in TEMPLATE_FMRS:
        metrics[Column(f"ijbc_{fmr:g}", f"{100 * fmr:g}%", "IJB-C")] = "ijbc", f"tar@{fmr:g}"
    return _scores(result, "table_4", [*COMPARED, "demoid", *result.models], metrics)


def _cross_age(result: StudyResult) -> DebFaceTable:
    metrics = {
        Column("fgnet", "FG-NET"): ("fgnet", "rank1"),
        Column("cacd_vs", "CACD-VS"): ("cacd_vs", "accuracy"),
    }
    return _scores(result, "table_s5", result.models, metrics)


def _datasets(result: StudyResult) -> DebFaceTable:
    counts: Any = result.comparison.datasets.set_index("dataset").replace({"labels": {"": BLANK}})
    measured = counts.to_dict("index")
    printed = {row["title"]: row for row in published("table_s1").values()}
    columns = [Column(key, key.capitalize(), format=COUNT) for key in ("images", "people")]
    columns.append(Column("labels", "Labels", numeric=False))
    notes = ["PCSO's printed number of people is also LFW's, and is probably a slip."]
    return _table(result, "table_s1", columns, measured, notes, printed=printed, stub="Data set")


def _labeller(result: StudyResult, attribute: str) -> DebFaceTable:
    name = LABELLER_TABLES[attribute]
    measured: Any = {"training": {}, "testing": {}}
    notes = []
    if attribute in result.labellers:
        measured = result.labellers[attribute].set_index("class")[list(measured)].to_dict()
    else:
        notes = [_lacks(result, "labellers") or "Lacking: this study does not train that labeller."]
    classes = distinct([*published(name)["training"], *measured["training"]])
    columns = [Column(key, key, format=COUNT) for key in classes]
    return _table(result, name, columns, measured, notes, stub="Part")


def _from_to(values: list[float]) -> str:
    return BLANK if isnan(sum(values)) else f"{values[0]:.2f} → {values[1]:.2f}"


def claims_table(result: StudyResult) -> Table:
    rows = pd.DataFrame(
        {
            "section": claim.text,
            "label": claim.subject,
            "outcome": outcome.value,
            "outcome_mark": CLAIM_MARKS.get(outcome),
            "outcome_link": claim.evidence,
            "printed": _from_to(claim.printed),
            "measured": _from_to(claim.measured),
            "change": claim.change,
            "change_sd": claim.margin,
            "evidence": claim.evidence.replace("_", " ").title(),
        }
        for claim, outcome in result.claims
    )
    columns = [
        Column("outcome", "Outcome", numeric=False),
        Column("printed", "Printed by Gong et al."),
        Column("measured", _here(result)),
        Column("change", "Measured change", format=tables.decimals(2, "+")),
        Column("evidence", "Evidence", numeric=False),
    ]
    return make_table(
        rows, "The paper's claims.", CLAIMS_CAPTION, columns, stub="Claim", notes=CLAIMS_NOTES
    )


def rates_table(result: StudyResult) -> Table:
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
    shown = tables.interval("{:.1f}".format, "\N{EN DASH}")
    counts = {"people": "People", "genuine": "Genuine pairs"}
    columns = [Column(key, label, format=COUNT) for key, label in counts.items()]
    columns += [
        Column(f"{model}_{rate}", TITLES[model], rate.upper(), format=shown)
        for rate in ("fmr", "fnmr")
        for model in cohorts.model.unique()
    ]
    title = f"Error rates, {_here(result).lower()}."
    return make_table(pd.DataFrame(rows), title, RATES_CAPTION, columns, stub="Group")


def trainings_table(result: StudyResult) -> Table:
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
