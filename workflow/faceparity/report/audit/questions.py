"""An audit's further questions. Each is answered if it was asked, or if there is a finding."""

from collections.abc import Iterator

from faceparity.auditing import findings
from faceparity.auditing.audit import Audit, ModelAudit
from faceparity.auditing.images import QUALITIES
from faceparity.auditing.measures import SHIPPED, recorded_rate
from faceparity.auditing.questions import UNKNOWN_BAND
from faceparity.report.audit import tables, words
from faceparity.report.audit.words import joined, point_title, ranged_in, share, times
from faceparity.report.rendering import Table, listed


def answers(audit: Audit) -> Iterator[tuple[str, list[str], Table]]:
    """Each question that has an answer, with its sentences and its table."""
    for question, (answer, part_of) in QUESTIONS.items():
        if asked := [model for model in audit.models if any(answer(model))]:
            table = tables.combined(audit, part_of, asked)
            yield question, words.once_if_common(audit, answer), table


def _calibrator(model: ModelAudit) -> Iterator[str]:
    if saved := model.measures.calibrator:
        everyone, raw = (model.groups_at(point).iloc[0] for point in (SHIPPED, model.raw_point))
        side = findings.against_target(recorded_rate("fmr", everyone), saved.target_fmr)
        yield (
            f"At its saved threshold, the calibrator's FMR of {ranged_in(everyone, 'fmr')} is "
            f"{f'clearly {side}' if side else 'in line with'} the {share(saved.target_fmr)} that "
            f"it was set for. Its FNMR is {share(everyone.fnmr)}, against {share(raw.fnmr)} for "
            f"the raw scores at {point_title(model, model.raw_point)}."
        )


def _comparison(model: ModelAudit) -> Iterator[str]:
    rows = model.differences
    if rows.empty:
        return
    rival = next(run.model_title for run in model.plan.runs if run.model == rows.against.iloc[0])
    fnmr, fmr = (rows[rows.metric == name].iloc[0] for name in ("fnmr", "fmr"))
    verbs = {"better": "wrongly rejects less than", "worse": "wrongly rejects more than"}
    verb = verbs.get(fnmr.clearly, "is not clearly better or worse than")
    text = f"At an overall FMR of 0.1%, it {verb} {rival}: an FNMR of {share(fnmr.model_rate)} "
    text += f"against {share(fnmr.against_rate)}."
    if fmr.are_apart:
        ours, theirs = share(fmr.model_rate), share(fmr.against_rate)
        text += f" But ties keep their FMRs at {ours} and {theirs}."
    for word in verbs:
        clear = rows[(rows.attribute != "") & (rows.clearly == word)].groupby("metric").group
        if parts := [f"the {name.upper()} of {listed(list(groups), 6)}" for name, groups in clear]:
            text += f" It is clearly {word} on {', and '.join(parts)}."
    yield text


def _quality(model: ModelAudit) -> Iterator[str]:
    for quality, rows in model.at_raw_point(model.measures.quality).groupby("quality", sort=False):
        overall = rows[(rows.band != UNKNOWN_BAND) & (rows.attribute == "")]
        rates = [recorded_rate("fnmr", row) for row in overall.to_dict("records")]
        is_asked = quality not in QUALITIES
        if len(rates) > 1 and (is_asked or findings.differ_clearly(*rates)):
            gaps = [_within_bands(gap) for gap in model.gaps_within_bands if gap.quality == quality]
            low, high = share(rates[0].value), share(rates[-1].value)
            yield joined(f"The FNMR is {low} where {quality} is low, and {high} where high.", *gaps)
        elif is_asked:
            yield f"The pairs do not differ in {quality}, so it explains nothing."


def _within_bands(gap: findings.GapWithinBands) -> str:
    size = "higher than" if gap.ratio == float("inf") else f"{times(gap.ratio)} times"
    rate, ratio = gap.name.upper(), gap.pooled_ratio
    text = f"By {gap.attribute}, the {rate} of {gap.worst} is {size} that of {gap.best}."
    if not gap.bands:
        return f"{text} No band of {gap.quality} has enough people of both to tell by."
    pooled = "" if ratio is None else f"the ratio is about {times(ratio)}, and "
    clear = "no band: the pictures may explain it, or the bands be too small"
    if gap.clear_bands:
        clear = f"{gap.clear_bands} of {len(gap.bands)} bands, so these bands do not explain it"
    return f"{text} Within bands of {gap.quality}, {pooled}the gap is clear in {clear}."


def _searches(model: ModelAudit) -> Iterator[str]:
    rows = model.at_raw_point(model.measures.identification)
    if rows.empty or not model.plan.settings.gallery:
        return
    everyone = rows.iloc[0]
    text = f"In a gallery of {everyone.gallery:,} people, {ranged_in(everyone, 'fpir')} of "
    text += "searches by strangers raise a false alarm."
    for _, worst in findings.ranked_groups(model.account, rows, "fpir").tail(1).iterrows():
        text += f" For {words.who(worst.attribute, worst.group)}, {ranged_in(worst, 'fpir')} do."
    if everyone.enrolled_searches:
        text += f" {ranged_in(everyone, 'fnir')} of enrolled people's searches miss them."
    yield text


def _mistaken(model: ModelAudit) -> Iterator[str]:
    for _, top in model.confused.head(1).iterrows():
        who = f"By {top.attribute}, {top.group1} and {top.group2} are mistaken for each other"
        yield f"{who} more often than everyone is: {ranged_in(top, 'fmr')} of their pairs."


def _points(model: ModelAudit) -> Iterator[str]:
    if not model.plan.settings.fmr or not model.whole["fnmr"].pairs:
        return
    rows, equal = list(model.at_targets.itertuples()), model.measures.equal_error.iloc[0]
    rates = ", ".join(f"{share(row.fnmr)} at an FMR of {share(row.target)}" for row in rows)
    yield f"The FNMR is {rates}. The equal error rate is {ranged_in(equal, 'eer')}."
    for row in rows:
        if row.impostors < (needed := findings.impostors_needed(row.target)):
            yield f"The pairs are too few for an FMR of {share(row.target)}: it needs {needed:,}."


QUESTIONS = {
    "Does the shipped fix still hold?": (_calibrator, tables.calibrator),
    "Which model is better?": (_comparison, tables.differences),
    "Is it the group, or the pictures?": (_quality, tables.quality),
    "And when it searches a gallery?": (_searches, tables.searches),
    "Who is mistaken for whom?": (_mistaken, tables.confused),
    "What happens at other operating points?": (_points, tables.points),
}
