"""A DebFace study's report: its files, its page, and the paper's Figures 3 to 8, S1 and S2."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, cycle, product
from math import isnan
from pathlib import Path

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.figure import Figure

from faceparity.auditing.audit import Provenance
from faceparity.config.studies import COMPARED
from faceparity.debface.pools import ERASED
from faceparity.debface.study import ClaimOutcome, StudyResult, select
from faceparity.faces.images import TEMPLATE_SIZE
from faceparity.report import debface_tables as tables
from faceparity.report import rendering as page
from faceparity.report import style
from faceparity.report.debface_tables import TITLES
from faceparity.report.rendering import Content, Fact, Table, bullets, distinct, listed
from faceparity.report.style import MARKERS
from faceparity.report.typesetting import save_table
from faceparity.storage import write_csv

NETWORKS = {
    "debface50": "the paper's 50-layer network",
    "ir50": "ArcFace's 50-layer network",
    "small": "a network of three convolutions",
    "frozen": "one linear layer on the embeddings of {base}",
}
PAPER = (
    "Gong, Liu and Jain (2020) train DebFace to keep gender, age and race out of the features "
    "that identify a face, and compare it with BaseFace, which is trained without that aim."
)
MEASURES = {
    "table_2": "A probe's balanced accuracy at telling an attribute from the identity features",
    "table_1": "The biasness, or spread between the groups' AUCs,",
}
"""Those whose changes have intervals, by their table."""
PAPERS_STEPS = 682_000
"""30 epochs of 5.8 million images, in batches of 256."""
ONLY_PRINTED = "Tables that this run could not fill"


def write_report(
    result: StudyResult, folder: Path, provenance: Provenance, facts: Iterable[Fact]
) -> tuple[str, list[str]]:
    """Write the CSV files, tables and figures, and give the page and the terminal's lines."""
    plan, comparison = result.plan, result.comparison
    for name in ("cohorts", "false_accepts", "estimation", "probes", "benchmarks"):
        data = result.probes if name == "probes" else getattr(comparison, name)
        notes = [tables.note(result, model) for model in data.model]
        write_csv(folder / f"{name}.csv", data.assign(note=notes))
    filled: list[Table] = []
    unfilled: list[Table] = []
    for data, shown in tables.paper_tables(result):
        save_table(folder, plan.name, data, *shown)
        values = select(data, source="this run").drop(columns=["source", "row", "note"])
        (filled if values.count().any() else unfilled).extend(shown)
    sections: dict[str, Content] = {
        "The paper's claims": [tables.claims_table(result)],
        "What was run": [bullets([*_models(result), *_test_set(result), *tables.caveats(result)])],
        "Error rates by group": [tables.rates_table(result)] if comparison.test_set else [],
        "Tables": filled,
        "Figures": _figures(result, folder),
        ONLY_PRINTED: unfilled,
        "Lacking": [bullets(distinct(chain(*plan.lacking.values())))],
        "Provenance": page.provenance_section(provenance, [*_trainings(result), *facts]),
    }
    alarms = [f"Warning: for {TITLES[model]}, {alarm}" for model, alarm in result.alarms]
    banners = [*alarms, page.SYNTHETIC if plan.synthetic else "", page.kept_banner(provenance)]
    found, lead = list(findings(result)), f"from BaseFace to DebFace. {_tally(result)}"
    opening = [f"What was found, {lead}", bullets(found), PAPER]
    folded = (ONLY_PRINTED, "Lacking", "Provenance")
    html = page.render_page(f"DebFace: {plan.name}", banners, sections, opening, folded)
    heading = f"{plan.name}{' (synthetic)' if plan.synthetic else ''}: what was found, {lead}"
    return html, [*alarms, heading, *(f"  {line}" for line in found)]


def findings(result: StudyResult) -> Iterator[str]:
    """What changed, as far as the intervals show. They are judged only on real data."""
    from_to = "from {:.2f} to {:.2f}".format
    for table, measure in MEASURES.items():
        moves = defaultdict(list)
        for claim in result.claims:
            if claim.evidence == table and not isnan(claim.change + claim.margin):
                move = "clearly fell" if claim.change < 0 else "clearly rose"
                move = move if abs(claim.change) > claim.margin else "did not clearly change"
                moves[move].append(f"{claim.subject} ({from_to(*claim.measured)})")
        if moves:
            yield f"{measure} {'; it '.join(f'{m} for {listed(of)}' for m, of in moves.items())}."
    before, after = result.measured(COMPARED).values()
    for key, measure in (("auc", "The AUC"), ("lfw", "Table 4's ten-fold accuracy")):
        if not isnan(before[key] + after[key]):
            yield f"{measure} went {from_to(before[key], after[key])}, with no interval."


def _tally(result: StudyResult) -> str:
    """How far the findings bear on the paper."""
    if result.plan.synthetic:
        return "The data is synthetic, so nothing about the paper follows."
    if result.alarms:
        return "A model seems broken, as the warning says, so none of the paper's claims is judged."
    counts = Counter(map(result.outcome, result.claims))
    told = [f"{outcome.lower()}: {counts[outcome]}" for outcome in ClaimOutcome if counts[outcome]]
    text = f"Of the paper's {counts.total()} claims, {'; '.join(told)}."
    if name := result.plan.compared_trainings.get("debface"):
        is_deep = result.plan.trainings[name].backbone in ("debface50", "ir50")
        if not is_deep or result.records[name].steps < PAPERS_STEPS / 2:
            text += f" The paper trains 50 layers for {PAPERS_STEPS:,} steps on 5.8 million images,"
            text += " so a claim that fails in this smaller run is not refuted."
    return text


def _models(result: StudyResult) -> Iterator[str]:
    for role, model in result.plan.models.items():
        origin = "a network that was not trained in this run"
        if name := result.plan.compared_trainings.get(role):
            settings, record = result.plan.trainings[name], result.records[name]
            origin = NETWORKS.get(settings.backbone, settings.backbone).format(base=settings.base)
            origin += f", trained for {record.steps:,} steps on {record.images:,} images of "
            origin += listed(record.datasets or settings.dataset)
        yield f"Here {TITLES[role]} is {model}: {origin}."
    yield "Each model was trained once, and no interval allows for another seed."
    erasure = result.comparison.erasure
    if erasure.problem:
        yield f"BaseFace with erasure is left out: {erasure.problem}."
    elif erasure.attributes:
        yield (
            "BaseFace with erasure is this project's extension, and is not in the paper. It "
            "removes from BaseFace's features the differences between the groups' means, for "
            f"{listed(erasure.attributes)}. It was fitted on {erasure.images:,} images of "
            f"{erasure.people:,} people of {listed(erasure.datasets)}, leaving out everybody "
            "known to be tested."
        )


def _test_set(result: StudyResult) -> Iterator[str]:
    test = result.comparison.test_set
    if not test:
        return
    size = f"{test.images:,} images of {test.people:,} people"
    yield f"The test set has {size}, from {listed(test.datasets)}."
    if test.in_training is None:
        yield "Its overlap with the training set cannot be checked: both would need people's names."
    else:
        yield f"Going by their names, {test.in_training:,} of its people are in the training set."
    if test.lost_images:
        yield f"{test.lost_images:,} test images have no embedding, and are left out."
    if test.repeated_people:
        yield f"{test.repeated_people:,} repeats of a person in a later data set were left out."
    for attribute, count in test.unknown.items():
        if count:
            yield f"{count:,} test images have no {attribute}, and are in no cohort of it."


def _trainings(result: StudyResult) -> Iterator[Fact]:
    for name, record in result.records.items():
        size = f"{record.steps:,} steps on {record.images:,} images ({record.lost_images:,} lost)"
        first, last = record.history.loss.iloc[[0, -1]]
        yield "Trainings", name, f"{record.device}, {size}, loss from {first:.2f} to {last:.2f}"


def _figures(result: StudyResult, folder: Path) -> Iterator[Markup]:
    """Writes each figure. One whose part the study lacks is a notice that says why."""
    figures = (
        ("figure_3", _cohort_aucs, "test"),
        ("figure_4", _group_aucs, "test"),
        ("figure_5", _estimation, "estimation"),
        ("figure_6", _projection, "test"),
        ("figure_7", _false_accepts, "test"),
        ("figure_8", _reconstructions, "decoders"),
        ("figure_s1", _labellers, "labellers"),
        ("figure_s2", _impostors, "test"),
    )
    plan, lacking = result.plan, result.plan.lacking
    for name, draw, part in figures:
        if part in plan.parts or (part == "labellers" and plan.labellers):
            figure = draw(result)
        else:
            reasons = lacking.get(part) or lacking.get("test") or lacking.get("compared")
            figure = style.notice(f"No data. {' '.join(reasons or ['No model here can give it.'])}")
        if plan.synthetic and figure.axes:  # as it is also seen without its page
            figure.suptitle("Synthetic data")
        yield style.publish_figure(figure, folder, "debface", name)


def _title(model: object) -> str:
    """A model's name. A figure is also seen without its page, so it marks the extension itself."""
    return f"{TITLES[ERASED]} (extension)" if model == ERASED else TITLES[str(model)]


def _grid(rows: pd.DataFrame, everyone: pd.DataFrame, keys: list[str], value: str) -> pd.DataFrame:
    """Rows by the last of up to two keys and columns by the other, with every class shown."""
    across, down = ["", "", *keys][-2:]
    levels = {k: sorted(everyone[k].dropna().unique()) if k else [""] for k in (across, down)}
    cells = rows.groupby([rows.get(key, pd.Series("", rows.index)) for key in (down, across)])
    grid = cells[value].first().unstack().reindex(index=levels[down], columns=levels[across])
    return grid.rename_axis(index=down.capitalize(), columns=across.capitalize())


def _cohort_aucs(result: StudyResult) -> Figure:
    cells = select(result.comparison.cohorts, scope="cell")
    split, shown = result.plan.attributes[:-2], result.plan.attributes[-2:]
    grids = {}
    for (model, *others), rows in cells.groupby(["model", *split]):
        title = ", ".join([_title(model), *(f"{split[0]} {group}" for group in others)])
        grids[title] = _grid(rows, cells, shown, "auc")
    return style.heat_maps(grids, "AUC (%)")


def _group_aucs(result: StudyResult) -> Figure:
    aucs, attributes = result.comparison.cohorts, result.plan.attributes
    widths = [max(2, aucs[attribute].nunique()) for attribute in attributes]
    figure, panels = style.panels(len(attributes), 3, 2.6, sharey=True, width_ratios=widths)
    for axes, attribute in zip(panels, attributes, strict=True):
        table = select(aucs, scope=attribute).pivot(index=attribute, columns="model", values="auc")
        places = np.arange(len(table))
        for number, (model, colour) in enumerate(zip(table, style.COLOURS, strict=False)):
            shifted = places + 0.2 * (number - (table.shape[1] - 1) / 2)
            axes.plot(shifted, table[model], MARKERS[number], color=colour, label=_title(model))
        for place in places[table.isna().all(axis=1)]:
            middle = axes.get_xaxis_transform()
            axes.text(place, 0.5, "too few\npairs", transform=middle, ha="center", va="center")
        axes.set_xticks(places, style.tick_labels(table.index))
        axes.set(xlabel=attribute.capitalize(), xlim=(-0.5, max(len(table), 1) - 0.5))
        axes.grid(axis="y", color="0.9")
    panels[0].set_ylabel("AUC (%)")
    panels[0].ticklabel_format(axis="y", useOffset=False)
    return style.legend_below(figure)


def _estimation(result: StudyResult) -> Figure:
    cells = result.comparison.estimation
    grids = {}
    for (target, model), rows in cells.groupby(["target", "model"]):
        name = "DebFace" if model == "debface" else f"Base{str(target).capitalize()}"
        others = [attribute for attribute in result.plan.attributes if attribute != target]
        others.sort(key=lambda attribute: attribute != "age")
        grids[f"{name}, estimating {target}"] = _grid(rows, cells, others, "accuracy")
    return style.heat_maps(grids, "Accuracy (%)", digits=0)


def _projection(result: StudyResult) -> Figure:
    attributes, models = result.plan.attributes, list(result.plan.models)
    figure, panels = style.panels(len(models) * len(attributes), len(attributes), 2.5)
    for axes, (model, attribute) in zip(panels, product(models, attributes), strict=True):
        axes.set(title=f"{_title(model)}, by {attribute}", xticks=[], yticks=[])
        axes.set(xlabel="t-SNE 1 (no unit)", ylabel="t-SNE 2 (no unit)")
        points = select(result.comparison.projection, model=model, attribute=attribute)
        groups = points.groupby("group")
        for (group, rows), colour, marker in zip(groups, cycle(style.COLOURS), cycle(MARKERS)):
            axes.scatter(rows.x, rows.y, 14, colour, marker=marker, label=group, linewidth=0)
        if model == models[-1] and len(points):
            legend = axes.legend(loc="upper center", ncols=3, columnspacing=0.6, handletextpad=0)
            legend.set_bbox_to_anchor((0.5, -0.1))
    return figure


def _false_accepts(result: StudyResult) -> Figure:
    cells = result.comparison.false_accepts
    shown = cells[cells.attribute != "gender"] if cells.attribute.nunique() > 2 else cells
    grids = {}
    for (model, attribute), rows in shown.groupby(["model", "attribute"]):
        crossing = result.crossing(str(model), str(attribute))
        grid = _grid(rows, rows, ["group1", "group2"], "share")
        names = {"index": f"One face's {attribute}", "columns": f"The other face's {attribute}"}
        grids[f"{_title(model)}\n{crossing:.0f}% cross {attribute}"] = grid.rename_axis(**names)
    return style.heat_maps(grids, "Share of false accepts (%)")


def _reconstructions(result: StudyResult) -> Figure:
    rank = result.decoded.block.map({"original": 0, "identity": 1}).fillna(2)
    rows = result.decoded.iloc[rank.argsort(kind="stable")]
    strips = [np.frombuffer(data, np.uint8).reshape(TEMPLATE_SIZE, -1, 3) for data in rows.pixels]
    people = strips[0].shape[1] // TEMPLATE_SIZE
    figure, (axes,) = style.panels(1, 1, 0.8 * len(rows))
    axes.imshow(np.vstack(strips), extent=(0.5, people + 0.5, len(rows) - 0.5, -0.5))
    sources = [f"{_title(row.model)}'s\n{row.block} block" for row in rows[1:].itertuples()]
    axes.set_yticks(range(len(rows)), ["Original", *sources])
    axes.set_xticks(range(1, people + 1))
    axes.set(xlabel="Person, unseen by the decoders", ylabel="Decoded from")
    return figure


def _labellers(result: StudyResult) -> Figure:
    widths = [len(classes) for classes in result.labellers.values()]
    figure, panels = style.panels(len(widths), 3, 2.4, sharey=True, width_ratios=widths)
    for axes, (attribute, classes) in zip(panels, result.labellers.items(), strict=True):
        accuracy, tested = 100 * classes.right / classes.testing, classes.testing.sum()
        bars = axes.bar(range(len(classes)), accuracy, 0.6, color=style.SKY, label="One class")
        axes.bar_label(bars, fmt="%.0f", label_type="center")
        overall = 100 * classes.right.sum() / (tested or np.nan)
        axes.axhline(overall, color="black", linestyle="--", label="All classes")
        axes.set_xticks(range(len(classes)), style.tick_labels(classes["class"]))
        axes.set(title=f"{tested:,} images", xlabel=attribute.capitalize(), ylim=(0, 102))
    panels[0].set_ylabel("Accuracy (%)")
    return style.legend_below(figure)


def _impostors(result: StudyResult) -> Figure:
    counts = result.comparison.impostors
    models = counts.groupby("model")
    figure, panels = style.panels(len(models), 1, 1.8, sharex=True, sharey=True)
    for axes, (model, histograms) in zip(panels, models, strict=True):
        kinds = histograms.groupby("shared", sort=False)
        for (shared, rows), look in zip(kinds, style.marked_lines(), strict=False):
            if total := rows.pairs.sum():
                name = "Nothing shared" if shared == "none" else f"Same {shared}"
                density = rows.pairs / total / rows.score.diff().mean()
                axes.plot(rows.score, density, label=name, markevery=3, **look)
        axes.set(title=_title(model), ylabel="Probability density")
    seen = counts.score[counts.pairs > 0]
    if len(seen):
        panels[-1].set_xlim(seen.min() - 0.05, seen.max() + 0.05)
    panels[-1].set_xlabel("Cosine similarity of an impostor pair")
    return style.legend_below(figure, 4)
