"""Figures 4 and 8, and the supplement's 1 and 2."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from faceparity.faces.align import TEMPLATE_SIZE
from faceparity.report import style
from faceparity.report.debface.labels import MARKERS, model_title, read_out, tick_labels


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
