"""Each group's two rates with their intervals and limits: on a page, and as a figure."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from markupsafe import Markup

from faceparity.auditing.audit import Audit, ModelAudit
from faceparity.metrics.rates import RATES, Rate
from faceparity.report.audit import words
from faceparity.report.rendering import TEMPLATES, percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_TICKS = 4
FEW_GROUPS = 8
"""With more, the chart has those that matter most first."""
CONCERN = ("small", "", "pass", "undecided", "fail")
MOST_ATTRIBUTES, MOST_CURVES = 4, 16
CLASSES = ("impostor", "genuine")
CAPTIONS = {
    "det": "DET curves, and the distributions of impostor and genuine scores with the threshold.",
    "reliability": "Reliability on held-out pairs. A calibrated group follows the diagonal.",
}


class Bar(NamedTuple):
    rate: Rate
    standing: str
    """One of `CONCERN`."""
    limit: float | None
    gap_limit: float


class Panel:
    """The chart's column for one rate, on a logarithmic scale between two powers of ten."""

    def __init__(self, model: ModelAudit, name: str) -> None:
        self.name = name
        self.limit = model.release.limits.get(f"max_{name}")
        self.cells: dict[tuple[str, str], Bar] = {}
        ends = [self.limit or 0]
        for attribute in ("", *model.account.attributes):
            rates = model.rates[name, attribute]
            standings = model.release.standings.get((name, attribute), {})
            limit = model.release.limit_on(f"max_{name}", attribute)
            gap_limit = model.release.gap_limit(rates)
            for group, rate in rates.groups.items():
                standing = standings.get(group, "") if group in rates.large else "small"
                self.cells[attribute, group] = Bar(rate, standing, limit, gap_limit)
                ends += [rate.value, rate.interval()[1], gap_limit]
        powers = [math.log10(min(end, 1)) for end in ends if end > 0] or [0]
        self.first = math.floor(min(powers) - 0.15)
        self.last = min(math.ceil(max(powers) + 0.01), 0)

    def place(self, rate: float) -> float:
        """In percent of the width. What lies beyond an end, as zero does, is drawn at that end."""
        power = min(max(math.log10(rate), self.first), self.last) if rate > 0 else self.first
        return round(100 * (power - self.first) / (self.last - self.first), 1)

    def ticks(self) -> list[tuple[float, str]]:
        step = math.ceil((self.last - self.first) / (MOST_TICKS - 1))
        rates = [10.0**power for power in range(self.last, self.first - 1, -step)]
        return [(self.place(rate), percent(rate)) for rate in reversed(rates)]


def chart(model: ModelAudit) -> Markup:
    """HTML and no picture, so that it can be read at any width and by a screen reader."""
    panels = [Panel(model, name) for name in RATES]

    def concern(row: tuple[str, str]) -> tuple[int, float]:
        fmr = panels[0].cells[row].rate
        rank = max(CONCERN.index(panel.cells[row].standing) for panel in panels)
        return rank, fmr.value if fmr.errors else 0

    rows = []
    for attribute in ("", *model.account.attributes):
        groups = [(attribute, group) for group in model.rates["fmr", attribute].groups]
        if len(groups) > FEW_GROUPS and any(CONCERN[concern(g)[0]] == "fail" for g in groups):
            groups.sort(key=concern, reverse=True)
        rows += groups
    template = TEMPLATES.get_template("chart.html")
    return Markup(template.render(model=model, panels=panels, rows=rows, words=words))


def plot(audit: Audit) -> "Figure":
    """The chart of every model in one figure."""
    from faceparity.report import style  # matplotlib is slow to import

    panels = [[Panel(model, name) for model in audit.models] for name in RATES]
    rows = list(dict.fromkeys(row for panel in panels[0] for row in panel.cells))
    count = len(audit.models)
    figure, both = style.panels(2, 2, 0.9 + len(rows) * (0.14 + 0.08 * count), sharey=True)
    for axes, name, of_rate in zip(both, RATES, panels, strict=True):
        for number, (panel, line) in enumerate(zip(of_rate, style.line_styles(), strict=False)):
            rates = [bar.rate for bar in panel.cells.values()]
            places = [rows.index(row) + 0.7 * ((number + 0.5) / count - 0.5) for row in panel.cells]
            lows, highs = zip(*(rate.interval() for rate in rates), strict=True)
            look = {"color": line["color"], "label": words.model_title(audit, audit.models[number])}
            axes.hlines(places, lows, highs, color=line["color"], alpha=0.5, linewidth=2)
            axes.plot([rate.value for rate in rates], places, "o", markersize=4, **look)
        if limit := of_rate[0].limit:
            axes.axvline(limit, color="black", linestyle="--", linewidth=1, label="Limit")
        axes.set_xscale("symlog", linthresh=10.0 ** min(p.first for p in of_rate), linscale=0.3)
        axes.set_xlim(0, 10.0 ** max(panel.last for panel in of_rate))
        axes.xaxis.set_major_formatter(lambda value, _: percent(value))
        axes.set_xlabel(f"{words.WRONGLY[name].capitalize()} ({name.upper()}), with 95% intervals")
    labels = style.tick_labels((words.group_label(*row) for row in rows), 30)
    both[0].set_yticks(range(len(rows)), labels)
    both[0].set_ylim(len(rows) - 0.5, -0.5)
    style.legend_below(figure, 4)
    # A notebook shows it by this, whether or not pyplot has been imported.
    figure._repr_png_ = lambda: style.as_png(figure)  # type: ignore[attr-defined]
    return figure


def curves(model: ModelAudit, kind: str) -> Iterator[Markup]:
    """The groups' `det` curves with their scores, or their `reliability`. A picture takes about as
    long as measuring an attribute does, so only the first attributes get one."""
    from faceparity.report import style

    is_distance = model.run.scoring.distance
    for attribute in model.account.attributes[:MOST_ATTRIBUTES] or [""]:
        own = model.measures.curves.query("attribute == @attribute")
        if not (own.curve == kind).any():
            continue
        if kind == "det":
            figure, (det, scores) = style.panels(2, 2, 2.3)
            errors = own[(own.curve == kind) & (own.x > 0) & (own.y > 0)]
            own = own.assign(x=-own.x) if is_distance else own
            parts = [(det, errors), *((scores, own[own.curve == c]) for c in CLASSES)]
            scale = "log" if len(errors) else "linear"
            det.set(xlabel="FMR", ylabel="FNMR", xscale=scale, yscale=scale)
            scores.set(xlabel="Distance" if is_distance else "Score", ylabel="Density")
            scores.axvline(model.groups_at(model.raw_point).threshold.iloc[0], color="0", lw=0.8)
        else:
            methods = dict(list(own[own.curve == kind].groupby("method", sort=False)))
            figure, panels = style.panels(len(methods), 4, 1.9, sharey=True)
            parts = list(zip(panels, methods.values(), strict=True))
            for axes, title in zip(panels, map(words.method_title, methods), strict=True):
                axes.plot([0, 1], [0, 1], color="0.7", linewidth=0.8)
                axes.set(title=title, xlabel="Stated probability", box_aspect=1)
            panels[0].set_ylabel("Share of genuine pairs")
        rates = model.groups_at(model.point).query("attribute == @attribute")
        groups = rates.nlargest(MOST_CURVES, "impostors").sort_index().group
        for axes, points in parts:
            for group, line in zip(groups, style.line_styles(), strict=False):
                theirs = points[points.group == group]
                axes.plot(theirs.x, theirs.y, label=group, **line)
        style.legend_below(figure, 4)
        title = f"{model.run.model_title}, {f'by {attribute}' if attribute else 'over everyone'}."
        yield style.figure_block(figure, title, f"{CAPTIONS[kind]} At most {MOST_CURVES} groups.")
