"""A DebFace study's report: its files, its page, and the paper's Figures 3 to 8, S1 and S2."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import cycle, product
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
from faceparity.report.rendering import (
    BLANK,
    SYNTHETIC,
    Fact,
    bullets,
    distinct,
    listed,
    table_block,
)
from faceparity.report.style import publish_figure
from faceparity.report.typesetting import save_table
from faceparity.storage import write_csv

NETWORKS = {
    "debface50": "the paper's 50-layer network",
    "ir50": "ArcFace's 50-layer network",
    "small": "a network of three convolutions",
    "frozen": "one linear layer on the embeddings of {base}",
}
MARKERS = "os^Dv*PX"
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
ERROR_RATES, ONLY_PRINTED = "Error rates by group", "Tables that this run could not fill"


def write_report(
    result: StudyResult, folder: Path, provenance: Provenance, facts: Iterable[Fact]
) -> tuple[str, list[str]]:
    """Write the CSV files, tables and figures, and give the page and the terminal's lines."""
    comparison = result.comparison
    numbered = tables.paper_tables(result)
    for table in numbered:
        save_table(folder, result.plan.name, table.data, table.shown)
    for name, data in {
        "cohorts": comparison.cohorts,
        "false_accepts": comparison.false_accepts,
        "estimation": comparison.estimation,
        "probes": result.probes,
        "benchmarks": comparison.benchmarks,
    }.items():
        notes = [tables.note(result, is_extension=model == ERASED) for model in data.model]
        write_csv(folder / f"{name}.csv", data.assign(note=notes))
    figures = [
        publish_figure(figure, folder, "debface", name, synthetic=result.plan.synthetic)
        for name, figure in _figures(result)
    ]
    lacks = distinct(message for messages in result.plan.lacking.values() for message in messages)
    sections = {
        "The paper's claims": [table_block(tables.claims_table(result))],
        "What was run": list(_what_was_run(result)),
        ERROR_RATES: [table_block(tables.rates_table(result))] if comparison.test_set else [],
        "Limits": [bullets([*_limits(result), *tables.caveats(result)])],
        "Tables": [table_block(t.shown) for t in numbered if t.has_measurements],
        "Figures": figures,
        ONLY_PRINTED: [table_block(t.shown) for t in numbered if not t.has_measurements],
        "Training": [table_block(tables.trainings_table(result))] if result.records else [],
        "Lacking": [bullets(lacks)] if lacks else [],
        "Provenance": page.provenance_blocks(provenance, facts),
    }
    alarms = list(_alarms(result))
    synthetic = SYNTHETIC if result.plan.synthetic else ""
    banners = distinct([*alarms, synthetic, page.kept_banner(provenance)])
    folded = ONLY_PRINTED, "Training", "Lacking", "Provenance"
    found, tally = list(findings(result)), _tally(result) + _smaller_run(result)
    lead = Markup("<strong>What was found, from BaseFace to DebFace.</strong> {}").format(tally)
    opening = [page.paragraph(lead), bullets(found), page.paragraph(PAPER)]
    title = f"DebFace: {result.plan.name}"
    html = page.render_page(title, banners, sections, folded=folded, opening=opening)
    heading = f"{result.plan.name}{' (synthetic)' if synthetic else ''}: what was found"
    lines = [f"{heading}, from BaseFace to DebFace. {tally}", *(f"  {line}" for line in found)]
    return html, [*alarms, *lines]


def _alarms(result: StudyResult) -> Iterator[str]:
    for model, alarm in result.comparison.alarms.items():
        yield f"Warning: for {TITLES[model]}, {alarm}"
    if result.has_collapsed:
        yield (
            "Warning: DebFace's features may have collapsed. Their effective rank is "
            f"{result.rank('debface'):.1f} against BaseFace's {result.rank('baseface'):.1f}, so "
            "weak probes are no sign of success."
        )


def findings(result: StudyResult) -> Iterator[str]:
    """What changed, as far as the intervals show. They are judged only on real data."""
    for table, measure in MEASURES.items():
        moves = defaultdict(list)
        for claim, _ in result.claims:
            if claim.evidence == table and not isnan(claim.change + claim.margin):
                move = "clearly fell" if claim.change < 0 else "clearly rose"
                move = move if abs(claim.change) > claim.margin else "did not clearly change"
                moves[move].append(f"{claim.subject} ({_from_to(*claim.measured)})")
        if moves:
            yield f"{measure} {'; it '.join(f'{m} for {listed(of)}' for m, of in moves.items())}."
    for measure, values in (
        ("The AUC of verification", [result.auc(model) for model in COMPARED]),
        ("Table 4's ten-fold accuracy", [result.benchmark(m, "lfw", "accuracy") for m in COMPARED]),
    ):
        if not isnan(sum(values)):
            yield f"{measure} went {_from_to(*values)}, with no interval."


def _from_to(before: float, after: float) -> str:
    return f"from {before:.2f} to {after:.2f}"


def _what_was_run(result: StudyResult) -> Iterator[Markup]:
    yield page.paragraph(" ".join([*_models(result), *_test_set(result)]))
    erasure = result.comparison.erasure
    if erasure.problem:
        yield page.paragraph(f"BaseFace with erasure is left out: {erasure.problem}.")
    elif erasure.attributes:
        yield page.paragraph(
            "BaseFace with erasure is this project's extension, and is not in the paper. It "
            "removes from BaseFace's features the differences between the groups' means, for "
            f"{listed(erasure.attributes)}. It was fitted on {erasure.images:,} images of "
            f"{erasure.people:,} people of {listed(erasure.datasets)}, leaving out everybody "
            "known to be tested."
        )


def _models(result: StudyResult) -> Iterator[str]:
    for role, model in result.plan.models.items():
        start = f"Here {TITLES[role]} is {model}"
        if name := result.plan.compared_trainings.get(role):
            settings, record = result.plan.trainings[name], result.records[name]
            network = NETWORKS.get(settings.backbone, settings.backbone).format(base=settings.base)
            yield (
                f"{start}: {network}, trained for {record.steps:,} steps on {record.images:,} "
                f"images of {listed(record.datasets or settings.dataset)}."
            )
        else:
            yield f"{start}, which was not trained in this run."


def _test_set(result: StudyResult) -> Iterator[str]:
    test = result.comparison.test_set
    if not test:
        return
    sets = listed(f"the held-out people of {d}" if d in test.split else d for d in test.datasets)
    yield f"The test set has {test.images:,} images of {test.people:,} people, from {sets}."
    if test.in_training is None:
        yield "Its overlap with the training set cannot be checked: both would need people's names."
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
    return f"Of {counts.total()} claims of the paper, {listed(told)}."


def _smaller_run(result: StudyResult) -> str:
    name = result.plan.compared_trainings.get("debface")
    if not name or result.plan.synthetic:
        return ""
    is_deep = result.plan.trainings[name].backbone in ("debface50", "ir50")
    if is_deep and result.records[name].steps >= PAPERS_STEPS / 2:
        return ""
    return (
        f" The paper trains 50 layers for {PAPERS_STEPS:,} steps on 5.8 million images, so a claim "
        "that fails in this smaller run is not refuted."
    )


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


def _figures(result: StudyResult) -> Iterator[tuple[str, Figure]]:
    """Each figure by its name. One whose part the study lacks is a notice that says why."""
    figures: dict[str, tuple[Callable[[StudyResult], Figure], str]] = {
        "figure_3": (_cohort_aucs, "test"),
        "figure_4": (_group_aucs, "test"),
        "figure_5": (_estimation, "estimation"),
        "figure_6": (_projection, "test"),
        "figure_7": (_false_accepts, "test"),
        "figure_8": (_reconstructions, "decoders"),
        "figure_s1": (_labellers, "labellers"),
        "figure_s2": (_impostors, "test"),
    }
    lacking = result.plan.lacking
    for name, (draw, part) in figures.items():
        if part in result.plan.parts or (part == "labellers" and result.labellers):
            yield name, draw(result)
        else:
            reasons = lacking.get(part) or lacking.get("test") or lacking.get("compared")
            why = " ".join(reasons or ["No model here can give it."])
            yield name, style.notice(f"No data. {why}")


def _title(model: object) -> str:
    """A model's name. A figure is also seen without its page, so it marks the extension itself."""
    return f"{TITLES[ERASED]} (extension)" if model == ERASED else TITLES[str(model)]


def _read_out(names: Iterable[str], values: Iterable[float], digits: int) -> str:
    """Some values in words, for a figure's text alternative."""
    known = [f"{n} {v:.{digits}f}" for n, v in zip(names, values, strict=True) if pd.notna(v)]
    return "; ".join(known) or "no values"


def _heat_maps(grids: Mapping[str, pd.DataFrame], label: str, digits: int = 1) -> Figure:
    if all(grid.isna().all(axis=None) for grid in grids.values()):
        return style.notice("No cohort is large enough.")
    texts = {
        title: grid.map(lambda value: BLANK if pd.isna(value) else f"{value:.{digits}f}")
        for title, grid in grids.items()
    }
    return style.heat_maps(grids, label, texts=texts)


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
    return _heat_maps(grids, "AUC (%)")


def _group_aucs(result: StudyResult) -> Figure:
    aucs, attributes = result.comparison.cohorts, result.plan.attributes
    widths = [max(2, aucs[attribute].nunique()) for attribute in attributes]
    figure, panels = style.panels(len(attributes), 3, 2.6, sharey=True, width_ratios=widths)
    told = ["A point for each model's AUC in each group, in percent."]
    for axes, attribute in zip(panels, attributes, strict=True):
        table = select(aucs, scope=attribute).pivot(index=attribute, columns="model", values="auc")
        places = np.arange(len(table))
        for number, (model, colour) in enumerate(zip(table, style.COLOURS, strict=False)):
            shifted = places + 0.2 * (number - (table.shape[1] - 1) / 2)
            axes.plot(shifted, table[model], MARKERS[number], color=colour, label=_title(model))
            values = _read_out(table.index, table[model], 2)
            told.append(f"{_title(model)} by {attribute}: {values}.")
        for place in places[table.isna().all(axis=1)]:
            middle = axes.get_xaxis_transform()
            axes.text(place, 0.5, "too few\npairs", transform=middle, ha="center", va="center")
        axes.set_xticks(places, style.tick_labels(table.index))
        axes.set(xlabel=attribute.capitalize(), xlim=(-0.5, max(len(table), 1) - 0.5))
        axes.grid(axis="y", color="0.9")
    panels[0].set_ylabel("AUC (%)")
    panels[0].ticklabel_format(axis="y", useOffset=False)
    style.legend_below(figure)
    figure.set_label(" ".join(told))
    return figure


def _estimation(result: StudyResult) -> Figure:
    cells = result.comparison.estimation
    grids = {}
    for (target, model), rows in cells.groupby(["target", "model"]):
        name = "DebFace" if model == "debface" else f"Base{str(target).capitalize()}"
        others = [attribute for attribute in result.plan.attributes if attribute != target]
        others.sort(key=lambda attribute: attribute != "age")
        grids[f"{name}, estimating {target}"] = _grid(rows, cells, others, "accuracy")
    return _heat_maps(grids, "Accuracy (%)", digits=0)


def _projection(result: StudyResult) -> Figure:
    attributes = result.plan.attributes
    models = list(result.plan.models)
    figure, panels = style.panels(len(models) * len(attributes), len(attributes), 2.5)
    told = ["Scatter plots in which nearby points have similar identity features."]
    for axes, (model, attribute) in zip(panels, product(models, attributes), strict=True):
        axes.set(title=f"{_title(model)}, by {attribute}", xticks=[], yticks=[])
        axes.set(xlabel="t-SNE 1 (no unit)", ylabel="t-SNE 2 (no unit)")
        points = select(result.comparison.projection, model=model, attribute=attribute)
        if points.empty:
            continue
        groups = points.groupby("group")
        for (group, rows), colour, marker in zip(groups, cycle(style.COLOURS), cycle(MARKERS)):
            axes.scatter(rows.x, rows.y, 14, colour, marker=marker, label=group, linewidth=0)
        places = points[["x", "y"]].to_numpy()
        nearest = np.linalg.norm(places[:, None] - places, axis=2).argsort(axis=1)[:, 1]
        beside = np.mean(points.group.to_numpy()[nearest] == points.group)
        told.append(
            f"{axes.get_title()}: of {len(points)} people in {len(groups)} groups, "
            f"{beside:.0%} lie nearest to one of their own group."
        )
        if model == models[-1]:
            legend = axes.legend(loc="upper center", ncols=3, columnspacing=0.6, handletextpad=0)
            legend.set_bbox_to_anchor((0.5, -0.1))
    figure.set_label(" ".join(told))
    return figure


def _false_accepts(result: StudyResult) -> Figure:
    cells = result.comparison.false_accepts
    shown = cells[cells.attribute != "gender"] if cells.attribute.nunique() > 2 else cells
    grids = {}
    for (model, attribute), rows in shown.groupby(["model", "attribute"]):
        crossing = result.crossing(str(model), str(attribute))
        grid = _grid(rows, rows, ["group1", "group2"], "share")
        grids[f"{_title(model)}\n{crossing:.0f}% cross {attribute}"] = grid.rename_axis(
            index=f"One face's {attribute}", columns=f"The other face's {attribute}"
        )
    return _heat_maps(grids, "Share of false accepts (%)")


def _reconstructions(result: StudyResult) -> Figure:
    assert result.reconstructions is not None
    rank = result.reconstructions.block.map({"original": 0, "identity": 1}).fillna(2)
    rows = result.reconstructions.iloc[rank.argsort(kind="stable")]
    strips = [np.frombuffer(data, np.uint8).reshape(TEMPLATE_SIZE, -1, 3) for data in rows.pixels]
    people = strips[0].shape[1] // TEMPLATE_SIZE
    figure, (axes,) = style.panels(1, 1, 0.8 * len(rows))
    axes.imshow(np.vstack(strips))
    sources = [f"{_title(row.model)}'s\n{row.block} block" for row in rows[1:].itertuples()]
    axes.set_yticks((np.arange(len(rows)) + 0.5) * TEMPLATE_SIZE, ["Original", *sources])
    axes.set_xticks((np.arange(people) + 0.5) * TEMPLATE_SIZE, map(str, range(1, people + 1)))
    axes.set(xlabel="Person, unseen by the decoders", ylabel="Decoded from")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    names = "; ".join(sources).replace("\n", " ")
    figure.set_label(
        f"A grid of faces, with a column for each of {people} people. The top row has the "
        f"originals, and the rows below are decoded from: {names}."
    )
    return figure


def _labellers(result: StudyResult) -> Figure:
    widths = [len(classes) for classes in result.labellers.values()]
    figure, panels = style.panels(len(widths), 3, 2.4, sharey=True, width_ratios=widths)
    told = ["A bar for each labeller's accuracy in each class, in percent."]
    for axes, (attribute, classes) in zip(panels, result.labellers.items(), strict=True):
        accuracy = 100 * classes.right / classes.testing
        bars = axes.bar(range(len(classes)), accuracy, 0.6, color=style.SKY, label="One class")
        axes.bar_label(bars, fmt="%.0f", label_type="center")
        tested = classes.testing.sum()
        if tested:
            overall = 100 * classes.right.sum() / tested
            axes.axhline(overall, color="black", linestyle="--", label="All classes")
        axes.set_xticks(range(len(classes)), style.tick_labels(classes["class"]))
        axes.set(title=f"{tested:,} images", xlabel=attribute.capitalize(), ylim=(0, 102))
        told.append(f"{attribute.capitalize()}: {_read_out(classes['class'], accuracy, 0)}.")
    panels[0].set_ylabel("Accuracy (%)")
    style.legend_below(figure)
    figure.set_label(" ".join(told))
    return figure


def _impostors(result: StudyResult) -> Figure:
    counts = result.comparison.impostors
    models = counts.groupby("model")
    figure, panels = style.panels(len(models), 1, 1.8, sharex=True, sharey=True)
    told = ["Curves of impostor pairs' cosine similarity, by what the two people share."]
    for axes, (model, histograms) in zip(panels, models, strict=True):
        means = {}
        kinds = histograms.groupby("shared", sort=False)
        for (shared, rows), look, marker in zip(kinds, style.line_styles(), MARKERS, strict=False):
            total = rows.pairs.sum()
            if total:
                name = "Nothing shared" if shared == "none" else f"Same {shared}"
                density = rows.pairs / total / rows.score.diff().mean()
                look |= {"marker": marker, "markersize": 3.5, "markevery": 3}
                axes.plot(rows.score, density, label=name, **look)
                means[name.lower()] = rows.score @ rows.pairs / total
        axes.set(title=_title(model), ylabel="Probability density")
        told.append(f"Means for {_title(model)}: {_read_out(means, means.values(), 2)}.")
    seen = counts.score[counts.pairs > 0]
    if len(seen):
        panels[-1].set_xlim(seen.min() - 0.05, seen.max() + 0.05)
    panels[-1].set_xlabel("Cosine similarity of an impostor pair")
    style.legend_below(figure, 4)
    figure.set_label(" ".join(told))
    return figure
