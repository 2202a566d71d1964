"""An audit's further questions, each answered in paragraphs and tables."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import pandas as pd

from faceparity.auditing import findings
from faceparity.auditing.audit import ModelAudit
from faceparity.auditing.measures import FEWEST_PEOPLE, SHIPPED, recorded_rate
from faceparity.auditing.questions import COUNTED, UNKNOWN_BAND, WITH_MARGIN
from faceparity.auditing.release import USUAL_POINT, target_of
from faceparity.report import rendering as tables
from faceparity.report.audit.words import TOO_SMALL, joined, listing, ranged, share, times
from faceparity.report.rendering import COUNT, RATE, Column, Table, make_table, out_of, percent

SMALL = f"† A group with {TOO_SMALL}."
IN_PERCENT = "Rates are in percent, with 95% intervals."
BOTH_RATES = (Column("fmr", "FMR", format=RATE), Column("fnmr", "FNMR", format=RATE))
THRESHOLD = Column("threshold", "Threshold", format=lambda row, key: f"{row[key]:.6g}")
COUPLES_SHOWN = 40
RIVALS_SHOWN = 4
"""Comparisons grow with the square of the number of models, and the page must not."""
CROSSED = "Who is mistaken for whom?"

Answer = Iterator[str | Table]
"""Empty if there is none. It opens with a paragraph that stands alone, as the short answer."""
table_by_group = partial(make_table, stub="Group", label="group", section="attribute")


def short_answers(model: ModelAudit) -> Iterator[str]:
    """For the terminal: to the questions that the options asked."""
    study = model.plan.settings
    is_asked = {
        _one_threshold: "max_fmr" in study.limits,
        _searches: study.gallery,
        _mistaken: False,
        _points: study.fmr,
    }
    for answer in QUESTIONS.values():
        if is_asked.get(answer, True):
            yield from map(str, islice(answer(model), 1))


def _rates_table(
    model: ModelAudit,
    rows: pd.DataFrame,
    title: str,
    columns: Sequence[Column] = BOTH_RATES,
    **layout: Any,
) -> Table:
    """Rates by group. One that rests on too few people is flagged."""
    marks = {
        people.replace("_people", "_mark"): _flags(findings.are_large(model.account, rows, people))
        for people in rows.filter(like="_people")
    }
    return table_by_group(rows.assign(**marks), title, IN_PERCENT, columns, notes=[SMALL], **layout)


def _flags(is_large: pd.Series) -> pd.Series:
    return is_large.map({True: "", False: "flagged"})


def _ranged(row: Any, name: str) -> str:
    return ranged(row[name], row[f"{name}_low"], row[f"{name}_high"])


def _at_raw_point(model: ModelAudit, rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows.operating_point == model.raw_point]


def _calibrator(model: ModelAudit) -> Answer:
    saved = model.measures.calibrator
    if not saved:
        return
    is_fixed = model.plan.settings.threshold is not None
    point = model.raw_point if is_fixed else f"fmr@{saved.target_fmr}"
    raw = model.groups_at(point).assign(scores=f"Raw, at {model.title_of(point)}")
    shipped = model.groups_at(SHIPPED).assign(scores="Calibrator, at its saved threshold")
    everyone = shipped.iloc[0]
    side = findings.against_target(recorded_rate("fmr", everyone), saved.target_fmr)
    yield (
        f"At its saved threshold, the calibrator's FMR of {_ranged(everyone, 'fmr')} is "
        f"{f'clearly {side}' if side else 'in line with'} the {percent(saved.target_fmr)} that it "
        f"was set for. Its FNMR is {share(everyone.fnmr)}, against {share(raw.fnmr.iloc[0])} for "
        f"the raw scores at {model.title_of(point)}."
    )
    yield (
        f"{saved.file} holds the method {saved.method}, with a threshold of "
        f"{saved.threshold:.6g}. The verdict and the findings are about it; the other methods "
        "and questions start from the raw scores. Data that it was fitted on would flatter it."
    )
    title = "The calibrator beside the raw scores."
    yield _rates_table(model, pd.concat([raw, shipped], ignore_index=True), title, across="scores")


def _comparison(model: ModelAudit) -> Answer:
    titles = {run.model: run.model_title for run in model.plan.runs}
    rivals = [
        (titles[name], rows) for name, rows in model.differences.groupby("against", sort=False)
    ]
    if not rivals:
        return
    sentences: list[str] = []
    for rival, rows in rivals[:RIVALS_SHOWN]:
        sentences += _against(model, rival, rows[rows.operating_point == USUAL_POINT])
    if more := len(rivals[RIVALS_SHOWN:]):
        sentences.append(f"comparison.csv has {more} more of its comparisons.")
    yield joined(*sentences)
    yield (
        "Each model has its own threshold for the same overall FMR, on the pairs that both "
        "scored. Among many groups, about one difference in twenty looks clear by chance."
    )
    columns = [
        Column("model_rate", "First", format=RATE),
        Column("against_rate", "Second", format=RATE),
        Column("difference", "Difference", format=tables.interval(lambda x: f"{100 * x:+.3g}")),
        Column("clearly", "Clearly", numeric=False),
    ]
    for rival, rows in rivals[:RIVALS_SHOWN]:
        shown = rows.rename(columns={"low": "difference_low", "high": "difference_high"})
        shown = shown.assign(metric=rows.metric.str.upper(), difference_mark=_flags(rows.is_large))
        for point, at_point in shown.groupby("operating_point", sort=False):
            title = f"{model.run.model_title} less {rival}, at {model.title_of(point)}."
            yield table_by_group(
                at_point, title, IN_PERCENT, columns, across="metric", notes=[SMALL]
            )


def _against(model: ModelAudit, rival: str, rows: pd.DataFrame) -> Iterator[str]:
    overall = rows[rows.attribute == ""].set_index("metric")
    fnmr, fmr = overall.loc["fnmr"], overall.loc["fmr"]
    verbs = {"better": "wrongly rejects less than", "worse": "wrongly rejects more than"}
    yield (
        f"At {model.title_of(USUAL_POINT)}, {model.run.model_title} "
        f"{verbs.get(fnmr.clearly, 'is not clearly better or worse than')} {rival}: an FNMR of "
        f"{share(fnmr.model_rate)} against {share(fnmr.against_rate)}."
    )
    if fmr.are_apart:
        yield (
            f"But tied scores keep their FMRs apart, at {share(fmr.model_rate)} and "
            f"{share(fmr.against_rate)}."
        )
    groups = rows[(rows.attribute != "") & rows.is_large]
    for word in verbs:
        parts = [
            f"the {metric.upper()} of {listing(list(clear.group), 6)}"
            for metric, clear in groups[groups.clearly == word].groupby("metric")
        ]
        if parts:
            yield f"It is clearly {word} on {', and '.join(parts)}."
        elif word == "worse" and len(groups):
            yield "No group is clearly worse off."


def _one_threshold(model: ModelAudit) -> Answer:
    table, now = model.measures.one_threshold, model.groups_at(model.raw_point)
    counted, safe = table[table.basis == COUNTED], table[table.basis == WITH_MARGIN]
    if safe.empty:
        why = "they are too few to show that beyond sampling error"
        yield _keeps(model, counted, f"on these pairs, with no margin: {why}")
    else:
        doubtful = findings.not_shown_within_limit(model.measures, model.rates)
        names = doubtful.group.where(doubtful.attribute != "", "all pairs together")
        how = "with a margin for sampling error"
        if len(names):
            how += f", except for {listing(list(names))}: too few pairs or people to tell"
        yield _keeps(model, safe, how)
        yield _keeps(model, counted, "on these pairs, with no margin")
    yield (
        "The margin keeps the upper end of each 95% interval within the limit. Groups that are too "
        "small to tell by set neither threshold."
    )
    now = now.assign(at=f"At {model.title_of(model.raw_point)}")
    table = table.assign(at=[f"At {row.threshold}, {row.basis}" for row in table.itertuples()])
    yield _rates_table(
        model, pd.concat([now, table], ignore_index=True), "Raw scores.", across="at"
    )


def _keeps(model: ModelAudit, rows: pd.DataFrame, how: str) -> str:
    """A threshold, and what it does to the FNMR of everyone and of the group left worst off."""
    before = model.groups_at(model.raw_point).set_index(["attribute", "group"]).fnmr

    def moves(row: pd.Series) -> str:
        return f"from {share(before[row.attribute, row.group])} to {share(row.fnmr)}"

    everyone, scale = rows.iloc[0], "distances" if model.run.scoring.distance else "raw scores"
    text = (
        f"A threshold of {float(everyone.threshold)} on the {scale} keeps every group's FMR within "
        f"{share(everyone.limit)} {how}. The FNMR goes {moves(everyone)} overall"
    )
    groups = findings.ranked_groups(model.account, rows, "fnmr")
    if len(groups):
        text += f", and {moves(groups.iloc[-1])} for {groups.group.iloc[-1]}"
    return f"{text}."


def _quality(model: ModelAudit) -> Answer:
    table = _at_raw_point(model, model.measures.quality)
    for quality, rows in table.groupby("quality", sort=False):
        is_known = rows.band != UNKNOWN_BAND
        fnmr = rows.fnmr[is_known & (rows.attribute == "")]
        overall = f"The pairs do not differ in {quality}, so it explains nothing."
        if len(fnmr) > 1:
            low, high = share(fnmr.iloc[0]), share(fnmr.iloc[-1])
            overall = f"The FNMR is {low} where {quality} is low, and {high} where it is high."
        gaps = [_within_bands(gap) for gap in model.gaps_within_bands if gap.quality == quality]
        yield joined(overall, *gaps[:1])
        yield from gaps[1:]
        extents = rows.band_from.map(": {:.6g}".format) + rows.band_to.map(" to {:.6g}".format)
        bands = rows.band.str.capitalize() + extents.where(is_known, "")
        title = f"Raw scores by {quality}, at {model.title_of(model.raw_point)}."
        yield _rates_table(model, rows.assign(band=bands), title, across="band")
    if len(table):
        yield (
            "A pair has the lower quality of its two images, and each band holds about a third of "
            "the pairs. Bands are coarse, and a measure of quality can be biased itself, so this "
            "points to a cause and does not prove one."
        )


def _within_bands(gap: findings.GapWithinBands) -> str:
    size = "higher than" if gap.ratio == float("inf") else f"{times(gap.ratio)} times"
    rate = gap.name.upper()
    text = f"By {gap.attribute}, the {rate} of {gap.worst} is {size} that of {gap.best}."
    if not gap.bands:
        return f"{text} No band of {gap.quality} has enough people of both to tell by."
    ratio = gap.pooled_ratio
    pooled = "" if ratio is None else f"the ratio is about {times(ratio)}, and "
    clear = "no band: the pictures may explain it, or the bands be too small"
    if gap.clear_bands:
        clear = f"{gap.clear_bands} of {len(gap.bands)} bands, so these bands do not explain it"
    return f"{text} Within bands of {gap.quality}, {pooled}the gap is clear in {clear}."


def _searches(model: ModelAudit) -> Answer:
    rows = _at_raw_point(model, model.measures.identification)
    if rows.empty:
        return
    everyone, sentences = rows.iloc[0], []
    ranked = findings.ranked_groups(model.account, rows, "fpir")
    for attribute in model.account.attributes:
        groups = ranked[ranked.attribute == attribute]
        if len(groups) > 1:
            low, high = groups.iloc[0], groups.iloc[-1]
            sentences.append(
                f"By {attribute}, false alarms run from {_ranged(low, 'fpir')} for {low.group} to "
                f"{_ranged(high, 'fpir')} for {high.group}."
            )
    if everyone.enrolled_searches:
        sentences.append(f"{_ranged(everyone, 'fnir')} of enrolled people's searches miss them.")
    yield joined(
        f"In a gallery of {everyone.gallery:,} people, at {model.title_of(model.raw_point)}, "
        f"{_ranged(everyone, 'fpir')} of searches by strangers raise a false alarm.",
        *sentences[:1],
    )
    yield from sentences[1:]
    yield (
        "One image of each enrolled person is in the gallery, and every other image is searched "
        "for. A false alarm (FPIR) is a search by someone who is not enrolled that returns "
        "anybody. A miss (FNIR) is a search by an enrolled person that does not return them. False "
        "alarms grow with the gallery and with a group's share of it, so the rates and their "
        "intervals hold only for this gallery."
    )
    columns = [
        Column("enrolled", "Enrolled", format=COUNT),
        Column("unenrolled_searches", "Searches", "False alarms (FPIR)", format=COUNT),
        Column("fpir", "Rate", "False alarms (FPIR)", format=RATE),
        Column("enrolled_searches", "Searches", "Misses (FNIR)", format=COUNT),
        Column("fnir", "Rate", "Misses (FNIR)", format=RATE),
    ]
    for point, rows in model.measures.identification.groupby("operating_point", sort=False):
        title = f"Searches at {model.title_of(point)}."
        yield _rates_table(model, rows, title, columns, stub="Searcher's group")


def between_groups(model: ModelAudit) -> dict[str, pd.DataFrame]:
    """By attribute, the false matches between each two groups. The highest rates come first."""
    rows = _at_raw_point(model, model.measures.cross_groups)
    is_large = model.account.is_large
    large = [
        is_large(r.attribute, r.group1) and is_large(r.attribute, r.group2)
        for r in rows.itertuples()
    ]
    rows = rows.assign(is_large=pd.Series(large, rows.index, bool))
    return {
        attribute: couples.sort_values("fmr", ascending=False, kind="stable")
        for attribute, couples in rows.groupby("attribute", sort=False)
    }


def most_mistaken(attribute: str, rows: pd.DataFrame) -> str:
    across = rows[(rows.group1 != rows.group2) & rows.is_large]
    if across.empty:
        return f"By {attribute}, no impostor pair joins two groups large enough to tell by."
    if not across.false_matches.any():
        return (
            f"By {attribute}, none of the {across.impostors.sum():,} impostor pairs across groups "
            f"of {FEWEST_PEOPLE} or more people is wrongly accepted."
        )
    top = across.iloc[0]
    return (
        f"By {attribute}, the highest FMR across two groups is between {top.group1} and "
        f"{top.group2}: {_ranged(top, 'fmr')}, or {top.false_matches:,} of {top.impostors:,} pairs."
    )


def _mistaken(model: ModelAudit) -> Answer:
    columns = [Column("false_matches", "False matches", format=out_of("impostors")), BOTH_RATES[0]]
    for attribute, rows in between_groups(model).items():
        yield most_mistaken(attribute, rows)
        title = f"Raw scores by {attribute}, at {model.title_of(model.raw_point)}."
        caption = IN_PERCENT
        if len(rows) > COUPLES_SHOWN:
            caption += f" The highest {COUPLES_SHOWN} are shown, and cross_groups.csv has all."
        labels = rows.group1 + " and " + rows.group2
        shown = rows.assign(label=labels, fmr_mark=_flags(rows.is_large)).head(COUPLES_SHOWN)
        yield make_table(shown, title, caption, columns, stub="Groups", notes=[SMALL])
    yield from model.measures.not_crossed


def _points(model: ModelAudit) -> Answer:
    overall = pd.concat([model.groups_at(point)[:1] for point in model.points])
    rows = overall.assign(target=overall.operating_point.map(target_of)).dropna(subset="target")
    rates, doubts = [], []
    for row in rows.sort_values("target", ascending=False).itertuples():
        fmr, needed = f"an FMR of {percent(row.target)}", findings.impostors_needed(row.target)
        rates.append(f"{share(row.fnmr)} at {fmr}")
        if row.impostors < needed:
            doubts.append(
                f"{row.impostors:,} impostor pairs are too few for {fmr}, which needs at least "
                f"{needed:,}."
            )
    equal = model.measures.equal_error.assign(eer_people=None)
    yield joined(
        f"The raw scores' FNMR is {', '.join(rates)}.",
        f"The equal error rate (EER) is {_ranged(equal.iloc[0], 'eer')}.",
        *doubts,
    )
    overall = overall.assign(label=overall.operating_point.map(model.title_of))
    columns = [THRESHOLD, *BOTH_RATES]
    yield make_table(overall, "Over everyone.", IN_PERCENT, columns, stub="Operating point")
    title = "Equal error rates: where a group's FMR and FNMR meet, at its own threshold."
    yield _rates_table(model, equal, title, [THRESHOLD, Column("eer", "EER", format=RATE)])


QUESTIONS = {
    "Does the shipped fix still hold?": _calibrator,
    "Which model is better?": _comparison,
    "Which one threshold suits every group?": _one_threshold,
    "Is it the group, or the pictures?": _quality,
    "And when it searches a gallery?": _searches,
    CROSSED: _mistaken,
    "What happens at other operating points?": _points,
}
