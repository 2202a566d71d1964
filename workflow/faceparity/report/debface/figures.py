"""DebFace's figures."""

import textwrap
from collections.abc import Iterable, Mapping
from itertools import cycle

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from faceparity.arrays import Floats, unit_length
from faceparity.faces.images import TEMPLATE_SIZE
from faceparity.report import style
from faceparity.report.debface.findings import ERASED, TITLES
from faceparity.report.tables import BLANK, is_missing

# Words and marks that the figures share.

MARKERS = "os^Dv*PX"


def model_title(model: str) -> str:
    """A figure is also seen without its page, so it marks the extension itself."""
    return TITLES[model] + " (extension)" * (model == ERASED)


def tick_labels(groups: Iterable[str]) -> list[str]:
    return [textwrap.fill(group, 9, break_long_words=False) for group in groups]


def read_out(names: Iterable[str], values: Iterable[float], digits: int = 1) -> str:
    """Some values in words, for a figure's text alternative."""
    known = [f"{n} {v:.{digits}f}" for n, v in zip(names, values, strict=True) if not is_missing(v)]
    return "; ".join(known) or "no values"


# Figures 4 and 8, and the supplement's 1 and 2.


def group_aucs(aucs: pd.DataFrame, attributes: list[str]) -> Figure:
    widths = [max(2, aucs[attribute].nunique()) for attribute in attributes]
    figure, panels = style.panels(len(attributes), 3, 2.6, sharey=True, width_ratios=widths)
    told = ["A point for each model's AUC in each group, in percent."]
    for axes, attribute in zip(panels, attributes, strict=True):
        table = aucs[aucs.scope == attribute].pivot(index=attribute, columns="model", values="auc")
        places = np.arange(len(table))
        for number, (model, colour) in enumerate(zip(table, style.COLOURS, strict=False)):
            beside, title = 0.2 * (number - (table.shape[1] - 1) / 2), model_title(str(model))
            axes.plot(places + beside, table[model], MARKERS[number], color=colour, label=title)
            told.append(f"{title} by {attribute}: {read_out(table.index, table[model], 2)}.")
        for place in places[table.isna().all(axis=1)]:
            middle = axes.get_xaxis_transform()
            axes.text(place, 0.5, "too few\npairs", transform=middle, ha="center", va="center")
        axes.set_xticks(places, tick_labels(table.index))
        axes.set(xlabel=attribute.capitalize(), xlim=(-0.5, max(len(table), 1) - 0.5))
        axes.grid(axis="y", color="0.9")
    panels[0].set_ylabel("AUC (%)")
    panels[0].ticklabel_format(axis="y", useOffset=False)
    style.legend_below(figure)
    figure.set_label(" ".join(told))
    return figure


def reconstructions(rows: pd.DataFrame) -> Figure:
    first = {"original": 0, "identity": 1}
    rows = rows.sort_values("block", key=lambda blocks: blocks.map(first).fillna(2), kind="stable")
    strips = [
        np.frombuffer(pixels, np.uint8).reshape(TEMPLATE_SIZE, -1, 3) for pixels in rows.pixels
    ]
    people = strips[0].shape[1] // TEMPLATE_SIZE
    figure, (axes,) = style.panels(1, 1, 0.8 * len(rows))
    axes.imshow(np.vstack(strips))
    names = [
        f"{model_title(m)}'s\n{b} block" if m else "Original"
        for m, b in zip(rows.model, rows.block, strict=True)
    ]
    axes.set_yticks((np.arange(len(rows)) + 0.5) * TEMPLATE_SIZE, names)
    axes.set_xticks((np.arange(people) + 0.5) * TEMPLATE_SIZE, map(str, range(1, people + 1)))
    axes.set(xlabel="Person, unseen by the decoders", ylabel="Decoded from")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    sources = "; ".join(" ".join(name.split()) for name in names[1:])
    figure.set_label(
        f"A grid of faces, with a column for each of {people} people. The top row has the "
        f"originals, and the rows below are decoded from: {sources}."
    )
    return figure


def labellers(reports: dict[str, pd.DataFrame]) -> Figure:
    widths = [len(classes) for classes in reports.values()]
    figure, panels = style.panels(len(reports), 3, 2.4, sharey=True, width_ratios=widths)
    told = ["A bar for each labeller's accuracy in each class, in percent."]
    for axes, (attribute, classes) in zip(panels, reports.items(), strict=True):
        accuracy = 100 * classes.right / classes.testing
        bars = axes.bar(range(len(classes)), accuracy, 0.6, color=style.SKY, label="One class")
        axes.bar_label(bars, fmt="%.0f", label_type="center")
        if tested := classes.testing.sum():
            overall = 100 * classes.right.sum() / tested
            axes.axhline(overall, color="black", linestyle="--", label="All classes")
        axes.set_xticks(range(len(classes)), tick_labels(classes["class"]))
        axes.set(title=f"{tested:,} images", xlabel=attribute.capitalize(), ylim=(0, 102))
        told.append(f"{attribute.capitalize()}: {read_out(classes['class'], accuracy, 0)}.")
    panels[0].set_ylabel("Accuracy (%)")
    style.legend_below(figure)
    figure.set_label(" ".join(told))
    return figure


def impostors(counts: pd.DataFrame) -> Figure:
    models = counts.groupby("model")
    figure, panels = style.panels(len(models), 1, 1.8, sharex=True, sharey=True)
    told = ["Curves of impostor pairs' cosine similarity, by what the two people share."]
    for axes, (model, histograms) in zip(panels, models, strict=True):
        means = {}
        kinds = histograms.groupby("shared", sort=False)
        for (shared, rows), look, marker in zip(kinds, style.line_styles(), MARKERS, strict=False):
            if total := rows.pairs.sum():
                name = "Nothing shared" if shared == "none" else f"Same {shared}"
                density = rows.pairs / total / rows.score.diff().mean()
                look |= {"marker": marker, "markersize": 3.5, "markevery": 3}
                axes.plot(rows.score, density, label=name, **look)
                means[name.lower()] = rows.score @ rows.pairs / total
        axes.set(title=model_title(str(model)), ylabel="Probability density")
        told.append(f"Means for {axes.get_title()}: {read_out(means, means.values(), 2)}.")
    if len(seen := counts.score[counts.pairs > 0]):
        panels[-1].set_xlim(seen.min() - 0.05, seen.max() + 0.05)
    panels[-1].set_xlabel("Cosine similarity of an impostor pair")
    style.legend_below(figure, 4)
    figure.set_label(" ".join(told))
    return figure


# Figures 3, 5 and 7.

COLOURS = matplotlib.colormaps["cividis"].with_extremes(bad="#eeeeee")
ENDS = ("lowest for", "highest for")


def _heatmaps(grids: Mapping[str, pd.DataFrame], label: str, digits: int = 1) -> Figure:
    """Panels on one colour scale, so that models can be compared by eye."""
    values = np.concatenate(
        [np.empty(0), *(grid.to_numpy(float).ravel() for grid in grids.values())]
    )
    if np.isnan(values).all():
        return style.notice("No cohort is large enough.")
    low, high = np.nanmin(values), np.nanmax(values)
    height = 1 + 0.25 * max(len(grid) for grid in grids.values())
    across = 3 if len(grids) == 3 else 2
    figure, panels = style.panels(len(grids), across, height)
    for axes, (title, grid) in zip(panels, grids.items(), strict=True):
        cells = grid.to_numpy(float)
        drawn = axes.imshow(cells, COLOURS, vmin=low, vmax=high, aspect="auto")
        for (row, column), value in np.ndenumerate(cells):
            is_dark = value - low < 0.55 * (high - low) or value == high == low
            text = BLANK if np.isnan(value) else f"{value:.{digits}f}"
            axes.text(column, row, text, ha="center", va="center", color="w" if is_dark else "k")
        axes.set_xticks(range(grid.shape[1]), tick_labels(grid.columns))
        axes.set_yticks(range(grid.shape[0]), tick_labels(grid.index))
        title = title.replace(" (", "\n(") if across == 3 else title
        axes.set(title=title, xlabel=grid.columns.name, ylabel=grid.index.name)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    bar = figure.colorbar(drawn, ax=panels, label=label, location="bottom", shrink=0.5, aspect=40)
    bar.ax.ticklabel_format(useOffset=False)
    figure.set_label(" ".join([f"Heat maps of {label}.", *map(_extremes, grids.items())]))
    return figure


def _extremes(panel: tuple[str, pd.DataFrame]) -> str:
    title, grid = panel
    cells = grid.unstack().dropna()
    ends = cells[[cells.idxmin(), cells.idxmax()]] if len(cells) else cells
    names = [
        f"{end} {' and '.join(filter(None, c))}" for end, c in zip(ENDS, ends.index, strict=False)
    ]
    return f"{' '.join(title.split())}: {read_out(names, ends)}."


def _grid(rows: pd.DataFrame, everyone: pd.DataFrame, keys: list[str], value: str) -> pd.DataFrame:
    """Rows by the last of up to two keys and columns by the other, with every class shown."""
    across, down = [*[""] * (2 - len(keys)), *keys]
    levels = {
        key: sorted(everyone[key].dropna().unique()) if key else [""] for key in (across, down)
    }
    cells = rows.groupby([rows.get(key, pd.Series("", rows.index)) for key in (down, across)])
    grid = cells[value].first().unstack().reindex(index=levels[down], columns=levels[across])
    return grid.rename_axis(index=down.capitalize(), columns=across.capitalize())


def cohort_aucs(aucs: pd.DataFrame, attributes: list[str]) -> Figure:
    cells = aucs.query("scope == 'cell'")
    split, shown = attributes[:-2], attributes[-2:]
    grids = {}
    for (model, *others), rows in cells.groupby(["model", *split]):
        title = ", ".join([model_title(model), *(f"{split[0]} {group}" for group in others)])
        grids[title] = _grid(rows, cells, shown, "auc")
    return _heatmaps(grids, "AUC (%)")


def estimation(cells: pd.DataFrame, attributes: list[str]) -> Figure:
    grids = {}
    for (target, model), rows in cells.groupby(["target", "model"]):
        name = "DebFace" if model == "debface" else "Base" + target.capitalize()
        others = sorted((a for a in attributes if a != target), key=lambda a: a != "age")
        grids[f"{name}, estimating {target}"] = _grid(rows, cells, others, "accuracy")
    return _heatmaps(grids, "Accuracy (%)", digits=0)


def false_accepts(cells: pd.DataFrame) -> Figure:
    shown = cells[cells.attribute != "gender"] if cells.attribute.nunique() > 2 else cells
    grids = {}
    for (model, attribute), rows in shown.groupby(["model", "attribute"]):
        crossing = 100 - rows.share[rows.group1 == rows.group2].sum(min_count=1)
        grid = _grid(rows, rows, ["group1", "group2"], "share")
        grids[f"{model_title(model)}\n{crossing:.0f}% cross {attribute}"] = grid.rename_axis(
            index=f"One face's {attribute}", columns=f"The other face's {attribute}"
        )
    return _heatmaps(grids, "Share of false accepts (%)")


# Figure 6: identity features by t-SNE.

PEOPLE_PER_GROUP = 50
PERPLEXITY = 30
MIN_PEOPLE = 5


def draw_projection(
    pool: pd.DataFrame, features: dict[str, Floats], attributes: list[str], seed: int
) -> Figure:
    roles = list(features)
    models = {role: unit_length(vectors) for role, vectors in features.items()}
    found = pool[np.all([vectors.any(axis=1) for vectors in models.values()], axis=0)]
    figure, panels = style.panels(len(roles) * len(attributes), len(attributes), 2.5)
    told = ["Scatter plots in which nearby points have similar identity features."]
    for column, attribute in enumerate(attributes):
        people = (
            found.dropna(subset=attribute)
            .sample(frac=1, random_state=seed)
            .drop_duplicates("person")
        )
        shown = people.groupby(attribute).head(PEOPLE_PER_GROUP)
        for axes, (role, vectors) in zip(
            panels[column :: len(attributes)], models.items(), strict=True
        ):
            axes.set(title=f"{model_title(role)}, by {attribute}", xticks=[], yticks=[])
            axes.set(xlabel="t-SNE 1 (no unit)", ylabel="t-SNE 2 (no unit)")
            if len(shown) < MIN_PEOPLE:
                continue
            tsne = TSNE(
                perplexity=min(PERPLEXITY, (len(shown) - 1) / 3), init="pca", random_state=seed
            )
            points = tsne.fit_transform(vectors[shown.index])
            groups = shown.groupby(attribute).indices.items()
            for (group, rows), look, marker in zip(
                groups, style.line_styles(), cycle(MARKERS), strict=False
            ):
                axes.scatter(
                    points[rows, 0],
                    points[rows, 1],
                    s=14,
                    color=look["color"],
                    marker=marker,
                    label=group,
                    linewidth=0,
                )
            share = _beside_their_own(points, shown[attribute].to_numpy())
            told.append(
                f"{axes.get_title()}: of {len(shown)} people in {len(groups)} groups, {share:.0%} "
                "lie nearest to one of their own group."
            )
            if role == roles[-1]:
                axes.legend(
                    loc="upper center",
                    bbox_to_anchor=(0.5, -0.1),
                    ncols=3,
                    columnspacing=0.6,
                    handletextpad=0,
                )
    figure.set_label(" ".join(told))
    return figure


def _beside_their_own(points: Floats, groups: np.ndarray) -> float:
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    np.fill_diagonal(distances, np.inf)
    return float(np.mean(groups[distances.argmin(axis=1)] == groups))
