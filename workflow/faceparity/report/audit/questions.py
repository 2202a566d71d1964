"""An audit's further questions, each answered if asked or if there is a finding, and what to do."""

import shlex
from collections.abc import Iterator

from faceparity.auditing import findings
from faceparity.auditing.audit import Audit, ModelAudit
from faceparity.auditing.images import QUALITIES
from faceparity.auditing.measures import SHIPPED, recorded_rate
from faceparity.auditing.options import SEARCH
from faceparity.auditing.questions import UNKNOWN_BAND
from faceparity.auditing.release import RATE_LIMITS, ReleaseCheck
from faceparity.metrics.pairs import FEWEST_PEOPLE
from faceparity.report.audit import tables, words
from faceparity.report.audit.words import (
    alarms,
    joined,
    number,
    point_title,
    ranged_in,
    share,
    times,
    who,
)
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
    if not fnmr.pairs:
        text = f"Without genuine pairs, only its FMRs by group can be compared with {rival}'s."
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
    ranked = findings.ranked_groups(model.account, rows[rows.fpir > everyone.fpir], "fpir")
    for _, worst in ranked.tail(1).iterrows():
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


def next_steps(audit: Audit) -> Iterator[str]:
    """The most pressing comes first. They are for the best option's model."""
    model, check = audit.best or (audit.models[0], audit.models[0].release)
    blocked = [j for j in model.release.judgements + check.judgements if j.outcome != "pass"]
    if alarms(audit):
        yield "Mend what the warning at the top says, and audit again."
    if names := "; ".join(sorted({j.hangs_on for j in blocked} - {""})):
        yield f"Look at the images of {names}, and record what you find with --reviewed."
    if any(j.kind == "max_failed" for j in blocked) and not model.account.doubts:
        yield "Find out why so much fails: see losses.csv and image_problems.csv."
    if any(j.kind == "max_unknown" or "no group" in j.reason for j in blocked):
        yield "Give more of the people a group."
    yield from _on_the_threshold(model, check)
    if model.fix and (check is model.fix or check.outcome != "pass"):
        command = _fit_command(audit, model, model.fix)
        yield f"Fit the fix, and then audit it on new people with --calibrator: {command}"
    needed = [f"{count:,} more for {who(*group)}" for group, count in check.people_needed.items()]
    if check.outcome == "undecided" and needed:
        yield f"Test more people. At these rates it would take about {listed(needed, 4)}."
    fewest: dict[str, int] = {}
    for rates in (rates for rates in model.rates.values() if rates.attribute and rates.whole.pairs):
        for group in rates.small:
            name, people = who(rates.attribute, group), rates.groups[group].people or 0
            fewest[name] = min(people, fewest.get(name, people))
    if lacking := [f"{FEWEST_PEOPLE - people} for {name}" for name, people in fewest.items()]:
        yield f"Add people with two or more images, to judge every group: {listed(lacking, 3)}."
    yield "Audit again when the model, the cameras or the people who use it change."


def _fit_command(audit: Audit, model: ModelAudit, fix: ReleaseCheck) -> str:
    inputs = audit.provenance.fit_inputs.get(model.run.model, ["PAIRS", "--embeddings", "FILE"])
    command = ["faceparity", "fit", *inputs, "--method", fix.option.method]
    if limit := fix.limits.get("max_fmr"):
        command += ["--max-fmr" if _holds_fmr(fix) else "--target-fmr", f"{limit:g}"]
    elif fix.option.point == "threshold" and (fmr := fix.option.rates["fmr", ""].whole.value):
        command += ["--target-fmr", f"{fmr:.3g}"]  # where it was judged
    return shlex.join([*command, "--out", "calibrator.safetensors"])


def _holds_fmr(check: ReleaseCheck) -> bool:
    return all(j.high <= j.limit for j in check.judgements if j.kind == "max_fmr")


def _on_the_threshold(model: ModelAudit, best: ReleaseCheck) -> Iterator[str]:
    if not best.limits:
        yield "To get a verdict, set limits, such as --max-fmr 0.002 --max-fnmr 0.05."
    if not model.is_reachable:
        yield "Choose a threshold that exists, and give it with --threshold."
    search = model.release if model.point == SEARCH else None
    on_rates = [j for j in model.release.judgements if j.kind in RATE_LIMITS and not j.reason]
    if not search and any(j.outcome != "pass" for j in on_rates):
        search = model.searched
    if search and any(j.kind == "max_fnmr" and j.outcome == "fail" for j in search.judgements):
        yield f"No threshold lets {model.run.model_title} meet both limits as it is."
    elif search is best and best.outcome == "pass":
        yield f"Set the threshold to {number(best.option.threshold)}."
    elif search and search in (best, model.searched) and _holds_fmr(search):
        attribute, group, rate = search.worst["fnmr"]
        text = f"Try --threshold {number(search.option.threshold)}, the lowest that keeps to the "
        cost = f" The FNMR is then {share(rate.value)} for {who(attribute, group)}."
        yield f"{text}limit on the FMR.{cost if rate.pairs else ''}"
    unset = [n for n, rate in model.whole.items() if rate.pairs and f"max_{n}" not in best.limits]
    if best.limits and unset:
        flags = listed([f"--max-{name}" for name in unset])
        yield f"Set {flags} too: one kind of error can always be traded for the other."
