"""An audit's figures, for one attribute."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from faceparity.report import style
from faceparity.report.audit.view import Audit
from faceparity.report.page import picture
from faceparity.report.results import run_title

MOST_GROUPS = 16


def _lines(axes: Axes, curves: pd.DataFrame, groups: list[str], **look: Any) -> None:
    for group, line in zip(groups, style.line_styles(), strict=False):
        own = curves[curves.group == group]
        axes.plot(own.x, own.y, label=group, **line | look)


def _rates_and_scores(
    audit: Audit, attribute: str, curves: pd.DataFrame, groups: list[str]
) -> Figure:
    figure, (fmr, fnmr, det, scores) = style.panels(4, 2, 2.1)
    rows = audit.rows(attribute, audit.point).query("group in @groups")
    for axes, name in ((fmr, "fmr"), (fnmr, "fnmr")):
        places = range(len(rows))
        axes.hlines(places, 100 * rows[f"{name}_low"], 100 * rows[f"{name}_high"], style.BLUE)
        axes.plot(100 * rows[name], places, "o", color=style.BLUE, markersize=3.5, clip_on=False)
        axes.set_yticks(places, rows.group)
        axes.set(xlabel=f"{name.upper()} (%)", xlim=(0, None), ylim=(len(rows) - 0.5, -0.5))
    _lines(det, curves.query("curve == 'det' and x > 0 and y > 0"), groups)
    det.set(xlabel="FMR", ylabel="FNMR")
    if ((curves.curve == "det") & (curves.x > 0) & (curves.y > 0)).any():
        det.set(xscale="log", yscale="log")
        for axis in (det.xaxis, det.yaxis):
            axis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
            axis.set_minor_formatter("")
    sign = -1 if audit.run["distance"] else 1
    for kind in ("impostor", "genuine"):
        _lines(scores, curves[curves.curve == kind].assign(x=sign * curves.x), groups)
    scores.axvline(audit.rows("", audit.raw_point).threshold.iloc[0], color="black", linewidth=0.8)
    scores.set(xlabel="Distance" if sign < 0 else "Score", ylabel="Density")
    style.legend_below(figure, 4)
    return figure


def _reliability(audit: Audit, curves: pd.DataFrame, groups: list[str]) -> Figure:
    methods = curves.groupby("method", sort=False)
    figure, panels = style.panels(len(methods), 4 if len(methods) > 3 else 3, 1.9, sharey=True)
    for axes, (method, own) in zip(panels, methods, strict=True):
        axes.plot([0, 1], [0, 1], color="0.7", linewidth=0.8)
        _lines(axes, own, groups, marker=".", markersize=3)
        axes.set(title=audit.about["methods"][method], xlabel="Stated probability", box_aspect=1)
    panels[0].set_ylabel("Share of genuine pairs")
    style.legend_below(figure, 4)
    return figure


def figures(audit: Audit, attribute: str) -> Iterator[Markup]:
    curves = audit.curves[audit.curves.attribute == attribute]
    rows = audit.rows(attribute, audit.point)
    groups = sorted(rows.nlargest(MOST_GROUPS, "impostors").group)
    if not groups:
        return
    title = run_title(audit.run) + (f", by {attribute}." if attribute else ".")
    cut = f" Only the {MOST_GROUPS} largest groups are drawn." if len(rows) > MOST_GROUPS else ""
    caption = (
        f"Above: error rates at {audit.point_title(audit.point)}, with 95% intervals. Below: DET "
        f"curves, and the distributions of impostor and genuine scores with the threshold.{cut}"
    )
    yield picture(style.as_png(_rates_and_scores(audit, attribute, curves, groups)), title, caption)
    if len(reliability := curves[curves.curve == "reliability"]):
        caption = (
            "Reliability on held-out pairs, in bins of ten or more. A calibrated group follows "
            "the diagonal."
        )
        yield picture(style.as_png(_reliability(audit, reliability, groups)), title, caption)
