"""Is it the group, or the pictures?"""

from collections.abc import Iterator, Sequence

import pandas as pd

from faceparity.auditing.measures import recorded_rate
from faceparity.auditing.questions import UNKNOWN_BAND
from faceparity.metrics.rates import Rate, ratio, ratio_interval
from faceparity.report.audit.questions.answer import (
    IN_PERCENT,
    SMALL,
    Answer,
    both_columns,
    both_rates,
    by_group,
    is_small,
    large_groups,
)
from faceparity.report.audit.view import Audit
from faceparity.report.audit.words import share, times
from faceparity.report.tables import Row, Table

HEADING = "Is it the group, or the pictures?"


def answer(audit: Audit) -> Answer | None:
    rows = audit.quality[audit.quality.operating_point == audit.raw_point]
    sentences, tables = [], []
    for quality, own in rows.groupby("quality", sort=False):
        known = own[own.band != UNKNOWN_BAND]
        gaps = list(_gaps(audit, quality, known))
        sentences += [" ".join([_overall(quality, known), *gaps[:1]]), *gaps[1:]]
        tables.append(_table(audit, quality, own))
    if not tables:
        return None
    sentences.append(
        "A pair has the lower quality of its two images, and each band holds about a third of the "
        "pairs. Bands are coarse, and a measure of quality can be biased itself, so this points to "
        "a cause and does not prove one."
    )
    return Answer(sentences, tables, asked=True)


def _overall(quality: str, rows: pd.DataFrame) -> str:
    bands = rows[rows.attribute == ""]
    if len(bands) < 2:
        return f"The pairs do not differ in {quality}, so it explains nothing."
    low, high = share(bands.fnmr.iloc[0]), share(bands.fnmr.iloc[-1])
    return f"The FNMR is {low} where {quality} is low, and {high} where it is high."


def _gaps(audit: Audit, quality: str, rows: pd.DataFrame) -> Iterator[str]:
    """For each clear gap, what is left of it between pairs of the same band."""
    for name in ("fnmr", "fmr") if rows.band.nunique() > 1 else ():
        for attribute in audit.run["attributes"]:
            groups = large_groups(audit.rows(attribute, audit.raw_point).to_dict("records"), name)
            whole = [recorded_rate(name, group) for group in groups]
            if not ratio_interval(whole)[0] > 1:
                continue
            worst, best, bands = groups[-1]["group"], groups[0]["group"], []
            for _, own in rows.groupby("band"):
                found = by_group(own)
                two = [recorded_rate(name, found[attribute, group]) for group in (worst, best)]
                if all(rate.pairs and not is_small(rate.people) for rate in two):
                    bands.append(two)
            yield (
                f"By {attribute}, the {name.upper()} of {worst} is {_fold(ratio(whole))} that of "
                f"{best}. {_within(bands, quality)}"
            )


def _fold(factor: float) -> str:
    return "higher than" if factor == float("inf") else f"{times(factor)} times"


def _within(bands: Sequence[Sequence[Rate]], quality: str) -> str:
    if not bands:
        return f"No band of {quality} has enough people of both to tell by."
    # Mantel and Haenszel's ratio of two rates, pooled over the bands.
    above = sum(a.errors * b.pairs / (a.pairs + b.pairs) for a, b in bands)
    below = sum(b.errors * a.pairs / (a.pairs + b.pairs) for a, b in bands)
    clear = sum(a.value > b.value and ratio_interval([a, b])[0] > 1 for a, b in bands)
    pooled = f"the ratio is about {times(above / below)}, and " if below else ""
    if clear:
        found = f"is clear in {clear} of {len(bands)} bands, so these bands do not explain it"
    else:
        found = "is clear in no band: the pictures may explain it, or the bands be too small"
    return f"Within bands of {quality}, {pooled}the gap {found}."


def _table(audit: Audit, quality: str, rows: pd.DataFrame) -> Table:
    bands = {}
    for band, own in rows.groupby("band", sort=False):
        extent = f": {own.band_from.iloc[0]:.6g} to {own.band_to.iloc[0]:.6g}"
        bands[band.capitalize() + extent * (band != UNKNOWN_BAND)] = by_group(own)
    shown = [
        Row(*key, [cell for band in bands.values() for cell in both_rates(band[key])])
        for key in by_group(rows)
    ]
    title = f"Raw scores by {quality}, at {audit.point_title(audit.raw_point)}."
    return Table(title, IN_PERCENT, both_columns(*bands), shown, [SMALL], stub="Group")
