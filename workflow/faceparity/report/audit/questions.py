"""An audit's further questions. Each is answered if it was asked, or if there is a finding."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from faceparity.auditing import findings
from faceparity.auditing.audit import Audit, ModelAudit
from faceparity.auditing.images import QUALITIES
from faceparity.auditing.measures import SHIPPED, recorded_rate
from faceparity.auditing.questions import UNKNOWN_BAND
from faceparity.auditing.release import USUAL_POINT, target_of
from faceparity.report.audit import words
from faceparity.report.audit.words import (
    TOO_SMALL,
    joined,
    listing,
    point_title,
    ranged,
    share,
    times,
)
from faceparity.report.rendering import (
    COUNT,
    RATE,
    Column,
    Table,
    interval,
    make_table,
    out_of,
    percent,
)

SMALL = f"† A group with {TOO_SMALL}."
IN_PERCENT = "Rates are in percent, with 95% intervals."
BOTH_RATES = (Column("fmr", "FMR", format=RATE), Column("fnmr", "FNMR", format=RATE))
THRESHOLD = Column("threshold", "Threshold", format=lambda row, key: words.number(row[key]))
COUPLES_SHOWN = 10


class Question(NamedTuple):
    heading: str
    answer: Callable[[ModelAudit], Iterator[str]]
    """Empty if there is none for this model."""
    rows: Callable[[ModelAudit], pd.DataFrame]
    """Of its table. Each has a `label`, and may have a `section`."""
    table: Callable[[pd.DataFrame], Table]


def answers(audit: Audit) -> Iterator[tuple[Question, list[str], list[ModelAudit]]]:
    """The questions that have an answer, with that and the models that it is about."""
    for question in QUESTIONS:
        if models := [model for model in audit.models if any(question.answer(model))]:
            yield question, words.once_if_common(audit, question.answer), models


def of_models(
    audit: Audit, rows_of: Callable[[ModelAudit], pd.DataFrame], models: Sequence[ModelAudit] = ()
) -> pd.DataFrame:
    """The models' rows for one table. If there are several, each `section` starts with its name."""
    parts = []
    for model in models or audit.models:
        rows, title = rows_of(model), words.model_title(audit, model)
        if len(audit.models) > 1:
            rows = rows.assign(section=title + (", " + rows.section if "section" in rows else ""))
        parts.append(rows)
    return pd.concat(parts, ignore_index=True)


def by_group(model: ModelAudit, rows: pd.DataFrame) -> pd.DataFrame:
    """With each group's label, and a flag on each rate that rests on too few people."""
    marks = {
        people.replace("_people", "_mark"): _flags(findings.are_large(model.account, rows, people))
        for people in rows.filter(like="_people")
    }
    return rows.assign(label=list(map(group_label, rows.attribute, rows.group)), **marks)


def group_label(attribute: str, group: str) -> str:
    return f"{attribute}: {group}" if attribute else "Everyone"


def rates_table(title: str, caption: str, columns: Sequence[Column], **layout: Any) -> Any:
    """A function from rows to their table."""
    layout = {"stub": "Group", "notes": [SMALL]} | layout
    return partial(
        make_table, title=title, caption=joined(caption, IN_PERCENT), columns=columns, **layout
    )


def _flags(is_large: pd.Series) -> pd.Series:
    return is_large.map({True: "", False: "flagged"})


def _ranged(row: Any, name: str) -> str:
    return ranged(row[name], row[f"{name}_low"], row[f"{name}_high"])


def _at_raw_point(model: ModelAudit, rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows.operating_point == model.raw_point]


def _calibrator(model: ModelAudit) -> Iterator[str]:
    if saved := model.measures.calibrator:
        everyone, raw = (model.groups_at(point).iloc[0] for point in (SHIPPED, model.raw_point))
        side = findings.against_target(recorded_rate("fmr", everyone), saved.target_fmr)
        yield (
            f"At its saved threshold, the calibrator's FMR of {_ranged(everyone, 'fmr')} is "
            f"{f'clearly {side}' if side else 'in line with'} the {percent(saved.target_fmr)} that "
            f"it was set for. Its FNMR is {share(everyone.fnmr)}, against {share(raw.fnmr)} for "
            f"the raw scores at {point_title(model, model.raw_point)}."
        )


def _calibrator_rows(model: ModelAudit) -> pd.DataFrame:
    points = {"Raw scores": model.raw_point, "Calibrator": SHIPPED}
    parts = [model.groups_at(point).assign(scores=name) for name, point in points.items()]
    return by_group(model, pd.concat(parts, ignore_index=True))


def _against_first(model: ModelAudit) -> pd.DataFrame:
    """Comparisons grow with the square of the number of models, and the page must not."""
    rows = model.differences[model.differences.operating_point == USUAL_POINT]
    return rows[rows.against.isin(rows.against[:1])]


def _comparison(model: ModelAudit) -> Iterator[str]:
    rows = _against_first(model)
    if rows.empty:
        return
    rival = next(run.model_title for run in model.plan.runs if run.model == rows.against.iloc[0])
    fnmr, fmr = (rows[rows.metric == name].iloc[0] for name in ("fnmr", "fmr"))
    verbs = {"better": "wrongly rejects less than", "worse": "wrongly rejects more than"}
    sentences = [
        f"At {point_title(model, USUAL_POINT)}, it "
        f"{verbs.get(fnmr.clearly, 'is not clearly better or worse than')} {rival}: an FNMR of "
        f"{share(fnmr.model_rate)} against {share(fnmr.against_rate)}."
    ]
    if fmr.are_apart:
        sentences.append(
            f"But tied scores keep their FMRs apart, at {share(fmr.model_rate)} and "
            f"{share(fmr.against_rate)}."
        )
    for word in verbs:
        clear = rows[(rows.attribute != "") & (rows.clearly == word)].groupby("metric").group
        if parts := [
            f"the {metric.upper()} of {listing(list(groups), 6)}" for metric, groups in clear
        ]:
            sentences.append(f"It is clearly {word} on {', and '.join(parts)}.")
    yield joined(*sentences)


def _comparison_rows(model: ModelAudit) -> pd.DataFrame:
    rows = _against_first(model).rename(
        columns={"low": "difference_low", "high": "difference_high"}
    )
    rows = rows.assign(metric=rows.metric.str.upper(), section="less " + rows.against)
    return by_group(model, rows).assign(difference_mark=_flags(rows.is_large))


def _quality(model: ModelAudit) -> Iterator[str]:
    for quality, rows in _at_raw_point(model, model.measures.quality).groupby(
        "quality", sort=False
    ):
        overall = rows[(rows.band != UNKNOWN_BAND) & (rows.attribute == "")]
        rates = [recorded_rate("fnmr", row) for row in overall.to_dict("records")]
        is_asked = quality not in QUALITIES
        gaps = [_within_bands(gap) for gap in model.gaps_within_bands if gap.quality == quality]
        if len(rates) > 1 and (is_asked or findings.differ_clearly(*rates)):
            low, high = share(rates[0].value), share(rates[-1].value)
            yield joined(
                f"The FNMR is {low} where {quality} is low, and {high} where it is high.", *gaps
            )
        elif is_asked:
            yield f"The pairs do not differ in {quality}, so it explains nothing."


def _quality_rows(model: ModelAudit) -> pd.DataFrame:
    rows = _at_raw_point(model, model.measures.quality)
    return by_group(model, rows.assign(section=rows.quality, band=rows.band.str.capitalize()))


def _within_bands(gap: findings.GapWithinBands) -> str:
    size = "higher than" if gap.ratio == float("inf") else f"{times(gap.ratio)} times"
    text = (
        f"By {gap.attribute}, the {gap.name.upper()} of {gap.worst} is {size} that of {gap.best}."
    )
    if not gap.bands:
        return f"{text} No band of {gap.quality} has enough people of both to tell by."
    ratio = gap.pooled_ratio
    pooled = "" if ratio is None else f"the ratio is about {times(ratio)}, and "
    clear = "no band: the pictures may explain it, or the bands be too small"
    if gap.clear_bands:
        clear = f"{gap.clear_bands} of {len(gap.bands)} bands, so these bands do not explain it"
    return f"{text} Within bands of {gap.quality}, {pooled}the gap is clear in {clear}."


def _searches(model: ModelAudit) -> Iterator[str]:
    rows = _at_raw_point(model, model.measures.identification)
    if rows.empty or not model.plan.settings.gallery:
        return
    everyone, ranked = rows.iloc[0], findings.ranked_groups(model.account, rows, "fpir")
    sentences = [
        f"In a gallery of {everyone.gallery:,} people, at {point_title(model, model.raw_point)}, "
        f"{_ranged(everyone, 'fpir')} of searches by strangers raise a false alarm."
    ]
    for _, worst in ranked.tail(1).iterrows():
        sentences.append(
            f"For {words.who(worst.attribute, worst.group)}, {_ranged(worst, 'fpir')} do."
        )
    if everyone.enrolled_searches:
        sentences.append(f"{_ranged(everyone, 'fnir')} of enrolled people's searches miss them.")
    yield joined(*sentences)


def _mistaken(model: ModelAudit) -> Iterator[str]:
    for _, top in model.confused.head(1).iterrows():
        yield (
            f"By {top.attribute}, {top.group1} and {top.group2} are mistaken for each other more "
            f"often than everyone is: {_ranged(top, 'fmr')} of their pairs."
        )


def _mistaken_rows(model: ModelAudit) -> pd.DataFrame:
    rows = model.confused.head(COUPLES_SHOWN)
    return rows.assign(label=rows.attribute + ": " + rows.group1 + " and " + rows.group2)


def _points_rows(model: ModelAudit) -> pd.DataFrame:
    points = [point for point in model.groups.operating_point.unique() if target_of(point)]
    rows = pd.concat([model.groups_at(point)[:1] for point in points])
    return rows.assign(label=[percent(target_of(point) or 0) for point in points])


def _points(model: ModelAudit) -> Iterator[str]:
    if not model.plan.settings.fmr or not model.whole["fnmr"].pairs:
        return
    rows, equal = _points_rows(model), model.measures.equal_error.iloc[0]
    rates = ", ".join(f"{share(row.fnmr)} at an FMR of {row.label}" for row in rows.itertuples())
    yield f"The FNMR is {rates}. The equal error rate is {_ranged(equal, 'eer')}."
    for row in rows.itertuples():
        if row.impostors < (
            needed := findings.impostors_needed(target_of(row.operating_point) or 0)
        ):
            yield (
                f"{row.impostors:,} impostor pairs are too few for an FMR of {row.label}, which "
                f"needs at least {needed:,}."
            )


QUESTIONS = [
    Question(
        "Does the shipped fix still hold?",
        _calibrator,
        _calibrator_rows,
        rates_table("The calibrator beside the raw scores.", "", BOTH_RATES, across="scores"),
    ),
    Question(
        "Which model is better?",
        _comparison,
        _comparison_rows,
        rates_table(
            "Each model less the first.",
            "Each has its own threshold for an overall FMR of 0.1%, on the pairs that both scored. "
            "Among many groups, about one difference in twenty looks clear by chance. "
            "comparison.csv has every two models.",
            [
                Column("difference", "Difference", format=interval(lambda x: f"{100 * x:+.3g}")),
                Column("clearly", "Clearly", numeric=False),
            ],
            across="metric",
        ),
    ),
    Question(
        "Is it the group, or the pictures?",
        _quality,
        _quality_rows,
        rates_table(
            "Raw scores by quality.",
            "A pair has the lower quality of its two images, and each band holds about a third of "
            "the pairs. Bands are coarse, and a measure of quality can be biased itself, so this "
            "points to a cause and does not prove one.",
            BOTH_RATES,
            across="band",
        ),
    ),
    Question(
        "And when it searches a gallery?",
        _searches,
        lambda model: by_group(model, _at_raw_point(model, model.measures.identification)),
        rates_table(
            "Searches, by the searcher's group.",
            "A false alarm is a search by someone who is not enrolled that returns anybody. A miss "
            "is a search by an enrolled person that does not return them. False alarms grow with "
            "the gallery and with a group's share of it, so the rates hold only for this gallery.",
            [
                Column("enrolled", "Enrolled", format=COUNT),
                Column("fpir", "False alarms (FPIR)", format=RATE),
                Column("fnir", "Misses (FNIR)", format=RATE),
            ],
        ),
    ),
    Question(
        "Who is mistaken for whom?",
        _mistaken,
        _mistaken_rows,
        rates_table(
            "The groups that are confused most.",
            "cross_groups.csv has every two.",
            [Column("false_matches", "False matches", format=out_of("impostors")), BOTH_RATES[0]],
            notes=[],
        ),
    ),
    Question(
        "What happens at other operating points?",
        _points,
        _points_rows,
        rates_table("Over everyone.", "", [THRESHOLD, *BOTH_RATES], stub="Target FMR", notes=[]),
    ),
]
