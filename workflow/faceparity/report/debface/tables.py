"""DebFace's tables, with this run beside the printed values."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from faceparity.data.training_sets import SPELLINGS, given_labels
from faceparity.debface.measures import biasness
from faceparity.report.debface.findings import COMPARED, ERASED, TITLES, Findings, published
from faceparity.report.tables import (
    BLANK,
    Cell,
    Column,
    Row,
    Table,
    distinct,
    is_missing,
    number,
    read_caption,
    words,
)

# Each group's two error rates at one threshold, which the paper's AUCs do not show.

RATES = {"fmr": "false match rate", "fnmr": "false non-match rate"}
CAPTION = (
    "In percent, with 95% intervals that allow for pairs sharing people. The false match rate "
    "(FMR) is the share of a group's impostor pairs that are accepted, and the false non-match "
    "rate (FNMR) the share of its genuine pairs that are rejected. Each model has one threshold, "
    "at which the FMR over the whole test set is 1%. This table is not in the paper, and its "
    "numbers are in cohorts.csv."
)


def _rate(cohort: dict[str, Any], rate: str) -> Cell:
    value, low, high = (cohort[rate + end] for end in ("", "_low", "_high"))
    return Cell(BLANK if is_missing(value) else f"{value:.1f} ({low:.1f}\N{EN DASH}{high:.1f})")


def table(found: Findings) -> Table:
    models = found.tables["cohorts"].model.unique()
    headings = [Column("people", "People"), Column("genuine", "Genuine pairs")]
    headings += [Column(rate + m, TITLES[m], rate.upper()) for rate in RATES for m in models]
    rows = []
    for scope in ("everybody", *found.attributes):
        cohorts = found.select("cohorts", scope=scope).assign(everybody="Everybody")
        for group, by_model in cohorts.groupby(scope):
            records: list[Any] = by_model.to_dict("records")
            cells = [number(records[0][size], digits=0) for size in ("people", "genuine")]
            cells += [_rate(cohort, rate) for rate in RATES for cohort in records]
            rows.append(Row("" if scope == "everybody" else f"By {scope}", str(group), cells))
    title = "Error rates, measured in this run" + ", on synthetic data" * found.synthetic
    return Table(f"{title}.", CAPTION, headings, rows, stub="Group")


def sentences(found: Findings) -> Iterator[str]:
    """How far apart the groups are, before and after erasure."""
    for attribute in found.erasure["attributes"]:
        groups = found.select("cohorts", scope=attribute).groupby("model")
        parts = []
        for rate, name in RATES.items():
            ranges = groups[rate].agg(["min", "max"])
            if not ranges.dropna().empty:
                before, after = (
                    "{:.1f}% to {:.1f}%".format(*ranges.loc[m]) for m in ("baseface", "erased")
                )
                parts.append(f"the {name} spans {before} before erasure and {after} after it")
        if parts:
            yield f"By {attribute}, {'; '.join(parts)}."


# Tables 1 to 4 and the supplement's 1 to 5, with this run beside the printed values.

THIS_RUN = "this run"
SYNTHETIC = "The measured rows are from synthetic data, and cannot be compared with the paper's."
LABELLER_TABLES = {"gender": "table_s2", "race": "table_s3", "age": "table_s4"}


def data_files(found: Findings) -> dict[str, pd.DataFrame]:
    """The numbers behind the tables."""
    return {
        name: table.assign(note=[_note(found, model == ERASED) for model in table.model])
        for name, table in found.tables.items()
    }


def _note(found: Findings, is_extension: bool) -> str:
    return ", ".join(distinct(["synthetic" * found.synthetic, "extension" * is_extension]))


def has_measurements(table: Table) -> bool:
    measured = [row for row in table.rows if row.keys["source"] == THIS_RUN]
    return any(cell.text != BLANK for row in measured for cell in row.cells)


def build(found: Findings) -> dict[str, Table]:
    return {
        "table_1": _biasness(found),
        "table_2": _probes(found),
        "table_3": _rfw(found),
        "table_4": _benchmarks(found),
        "table_s1": _datasets(found),
        **{table: _labeller(found, attribute) for attribute, table in LABELLER_TABLES.items()},
        "table_s5": _cross_age(found),
    }


def _cell(value: Any, digits: int) -> Cell:
    if isinstance(value, Cell):
        return value
    if isinstance(value, str):
        return words(value)
    return (
        number(value[0], value[1], digits)
        if isinstance(value, list)
        else number(value, digits=digits)
    )


def _table(
    found: Findings,
    name: str,
    columns: Sequence[Column],
    measured: Mapping[str, Mapping[str, Any]],
    notes: Iterable[str],
    *,
    printed: Mapping[str, Mapping[str, Any]] | None = None,
    digits: int = 2,
    stub: str = "Method",
) -> Table:
    """The printed rows, this run's and then its extension's, under the same columns."""
    erased = {k: row for k, row in measured.items() if k == ERASED or TITLES[ERASED] in k}
    of_the_paper = {k: row for k, row in measured.items() if k not in erased}
    here = "Measured in this run" + ", on synthetic data" * found.synthetic
    rows = []
    for heading, section, source, note in (
        ("Printed by Gong et al., on their data", printed or published(name), "published", ""),
        (here, of_the_paper, THIS_RUN, _note(found, False)),
        (f"{here}: this project's extension", erased, THIS_RUN, _note(found, True)),
    ):
        for label, values in section.items():
            cells = [_cell(values.get(column.key), digits) for column in columns]
            title = TITLES.get(label, label[0].upper() + label[1:])
            rows.append(Row(heading, title, cells, {"source": source, "row": label, "note": note}))
    notes = distinct([SYNTHETIC * found.synthetic, *notes])
    return Table(*read_caption("debface", name), columns, rows, notes, stub, name)


def _biasness(found: Findings) -> Table:
    attributes = list(dict.fromkeys(["gender", "age", "race", *found.attributes]))
    columns = [Column(key, key.capitalize(), "Verification") for key in ("all", *attributes)]
    columns += [Column(f"estimation_{a}", a.capitalize(), "Estimation") for a in attributes]
    measured = {
        model: {"all": found.biasness(model, "cell"), "auc": found.auc(model)}
        | {a: found.biasness(model, a) for a in attributes}
        | {
            f"estimation_{a}": biasness(found.select("estimation", model=model, target=a).accuracy)
            for a in attributes
        }
        for model in (*COMPARED, *found.extension)
    }
    notes = [*found.caveats(), *found.lacks("compared", "test", "estimation")]
    for attribute in found.attributes:
        groups = found.select("cohorts", scope=attribute)
        if groups.auc.isna().any():
            small = ", ".join(groups[attribute][groups.auc.isna()].unique())
            notes.append(f"Left out of {attribute}, for too few genuine pairs: {small}.")
    cells = found.select("cohorts", scope="cell").groupby("model").auc.agg(["count", "size"])
    notes += [
        f"All uses the {used} of {total} occupied cells that are large enough."
        for used, total in cells.to_numpy()
    ]
    return _table(found, "table_1", [*columns, Column("auc", "AUC")], measured, notes)


def _probes(found: Findings) -> Table:
    attributes = list(dict.fromkeys(["gender", "race", "age", *found.attributes]))
    columns = [Column(a, a.capitalize(), "Probe accuracy") for a in attributes]
    columns += [
        Column("auc", "AUC", "Verification"),
        Column("effective_rank", "Effective rank", "Verification"),
    ]

    def row(column: str, **equal: str) -> dict[str, float]:
        return {a: found.one("probes", column, attribute=a, **equal) for a in attributes}

    measured = {
        model: row("accuracy", model=model, probe="mlp")
        | {"auc": found.auc(model), "effective_rank": found.rank(model)}
        for model in COMPARED
    }
    measured |= {
        f"{TITLES[m]}, linear probe": row("accuracy", model=m, probe="linear") for m in COMPARED
    }
    measured |= {"Always the largest class": row("majority")}
    measured |= {
        f"{TITLES[m]}, balanced accuracy": row("balanced", model=m, probe="mlp") for m in COMPARED
    }
    measured |= {"Chance, balanced accuracy": row("chance")}
    for model in found.extension:
        measured[model] = row("accuracy", model=model, probe="mlp")
        measured[model] |= {"auc": found.auc(model), "effective_rank": found.rank(model)}
        measured[f"{TITLES[model]}, linear probe"] = row("accuracy", model=model, probe="linear")
        measured[f"{TITLES[model]}, balanced accuracy"] = row("balanced", model=model, probe="mlp")
    for model in (*COMPARED, *found.extension):
        label = f"{TITLES[model]}, linear probe, balanced accuracy"
        measured[label] = row("balanced", model=model, probe="linear")
    notes = [
        "This run's probes weigh every class the same, have two layers unless marked linear, and "
        "use only labels that come with the data. Balanced accuracy is the mean over the classes."
    ]
    return _table(
        found,
        "table_2",
        columns,
        measured,
        [*notes, *found.caveats(), *found.lacks("compared", "probes")],
    )


def _lost(found: Findings, *benchmarks: str) -> list[str]:
    rows = found.tables["benchmarks"].query("benchmark in @benchmarks and lost_images > 0")
    return [
        f"{row.benchmark}: {row.lost_images:,} of {row.images:,} images have no embedding, and "
        "count as failures."
        for row in rows.itertuples()
    ] + found.lacks(*benchmarks)


def _rfw(found: Findings) -> Table:
    measured = {}
    for metric, title in (("best_accuracy", "best threshold"), ("accuracy", "ten folds")):
        rows = found.select("benchmarks", benchmark="rfw", metric=metric)
        groups = [SPELLINGS["race"].get(group.lower(), group) for group in rows.group]
        measured[f"DebFace-Race, {title}"] = dict(zip(groups, rows.value, strict=True)) | {
            "biasness": biasness(rows.value)
        }
    printed = {name: dict(values) for name, values in published("table_3").items()}
    rival = next(iter(printed.values()))
    right = biasness(pd.Series(rival).drop("biasness"))
    values = {"": rival["biasness"], "_corrected": round(right, 2)}
    rival["biasness"] = Cell(f"{rival['biasness']:.2f} [{right:.2f}]", values, "flagged")
    groups = list(
        dict.fromkeys(g for row in (rival, *measured.values()) for g in row if g != "biasness")
    )
    columns = [*(Column(group, group) for group in groups), Column("biasness", "Biasness")]
    flag = (
        "† The printed biasness does not follow from its row, which gives the value in "
        "brackets: less than DebFace's."
    )
    return _table(
        found, "table_3", columns, measured, [flag, *_lost(found, "rfw")], printed=printed
    )


def _results(
    found: Findings, models: Iterable[str], metrics: Mapping[str, tuple[str, str]]
) -> dict[str, Any]:
    return {
        model: {
            key: [
                found.one("benchmarks", c, benchmark=benchmark, model=model, metric=metric)
                for c in ("value", "sd")
            ]
            for key, (benchmark, metric) in metrics.items()
        }
        for model in models
    }


def _benchmarks(found: Findings) -> Table:
    metrics = {"lfw": ("lfw", "accuracy"), "ijba": ("ijba", "tar@0.001")}
    columns = [Column("lfw", "Accuracy", "LFW"), Column("ijba", "0.1%", "IJB-A")]
    for far in (1e-5, 1e-4, 1e-3):
        metrics[f"ijbc_{far:g}"] = ("ijbc", f"tar@{far:g}")
        columns.append(Column(f"ijbc_{far:g}", f"{100 * far:g}%", "IJB-C"))
    measured = _results(found, (*COMPARED, "demoid", *found.extension), metrics)
    return _table(found, "table_4", columns, measured, _lost(found, "lfw", "ijba", "ijbc"))


def _cross_age(found: Findings) -> Table:
    metrics = {"fgnet": ("fgnet", "rank1"), "cacd_vs": ("cacd_vs", "accuracy")}
    measured = _results(found, (*COMPARED, *found.extension), metrics)
    columns = [Column("fgnet", "FG-NET"), Column("cacd_vs", "CACD-VS")]
    return _table(found, "table_s5", columns, measured, _lost(found, "fgnet", "cacd_vs"))


def _datasets(found: Findings) -> Table:
    measured = {}
    for name, images in found.datasets.items():
        labels = [a for a in found.attributes if given_labels(images, a).notna().any()]
        people = images.identity.nunique() or None
        measured[name] = {
            "images": images.image.nunique(),
            "people": people,
            "labels": ", ".join(labels + ["identity"] * bool(people)) or BLANK,
        }
    printed = {row["title"]: row for row in published("table_s1").values()}
    columns = [
        Column("images", "Images"),
        Column("people", "People"),
        Column("labels", "Labels", numeric=False),
    ]
    notes = ["PCSO's printed number of people is also LFW's, and is probably a slip."]
    return _table(
        found, "table_s1", columns, measured, notes, printed=printed, digits=0, stub="Data set"
    )


def _labeller(found: Findings, attribute: str) -> Table:
    name, classes = LABELLER_TABLES[attribute], found.labellers.get(attribute, [])
    measured = {
        part: {row["class"]: row[part] for row in classes} for part in ("training", "testing")
    }
    columns = [
        Column(c, c) for c in dict.fromkeys([*published(name)["training"], *measured["training"]])
    ]
    notes = []
    if attribute not in found.labellers:
        notes = found.lacks("labellers") or ["Lacking: this study does not train that labeller."]
    return _table(found, name, columns, measured, notes, digits=0, stub="Part")
