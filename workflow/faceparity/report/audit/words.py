"""An audit in words: its verdict, findings and warnings, each worded once."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from faceparity.auditing.audit import Audit, ModelAudit
from faceparity.auditing.findings import Gap, Remedy, tied_short_of_target
from faceparity.auditing.measures import AUTO, RAW, SHIPPED
from faceparity.auditing.options import SEARCH
from faceparity.auditing.release import GAP_LIMITS, RATE_LIMITS, Judgement, ReleaseCheck, target_of
from faceparity.config.registry import method_entry
from faceparity.metrics.pairs import FEWEST_PEOPLE
from faceparity.metrics.rates import Rate
from faceparity.report.rendering import distinct, in_percent, listed, percent

WRONGLY = {"fmr": "wrongly accepted", "fnmr": "wrongly rejected"}
PAIRS = {"fmr": "pairs of different people", "fnmr": "pairs of the same person"}
TOO_SMALL = f"under {FEWEST_PEOPLE} people to tell by"
LOST = {"": "images", **PAIRS}
NOT_METHODS = {RAW: "As it is", SHIPPED: "Saved calibrator"}
NO_FNMR = "the FNMR was not measured, as nobody has two images"
MOST = 0.5
NARROW = {
    "images": "The data names no people, so pairs that share no image",
    "pairs": "The data names neither people nor images, so the pairs",
}


def share(value: float) -> str:
    if not math.isfinite(value):
        return times(value)
    return f"{in_percent(value)}%" if value < 1 else f"{value:,.0%}"


def ranged(value: float, low: float, high: float) -> str:
    low = 0 if low < value / 1000 else low  # its digits would say nothing
    return f"{share(value)} ({share(low)} to {share(high)})"


def ranged_in(row: Any, name: str) -> str:
    return ranged(row[name], row[f"{name}_low"], row[f"{name}_high"])


def times(value: float) -> str:
    if not math.isfinite(value):
        return "unknown" if math.isnan(value) else "unbounded"
    return "over a million" if value > 1e6 else f"{value:,.{2 if value < 2 else 1}f}"


def joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def number(threshold: float) -> str:
    """A threshold that was given or looked for keeps all its digits."""
    return f"{threshold:.10g}" if float(f"{threshold:.10g}") == threshold else f"{threshold:.5g}"


def point_title(model: ModelAudit, point: str) -> str:
    if target := target_of(point):
        return f"an overall FMR of {percent(target)}"
    whose = "the calibrator's" if point == SHIPPED else "the"
    return f"{whose} threshold {number(model.groups_at(point).threshold.iloc[0])}"


def method_title(method: str) -> str:
    return NOT_METHODS.get(method) or method_entry(method).title


def model_title(audit: Audit, model: ModelAudit) -> str:
    return model.run.model_title if len(audit.plan.settings.runs) == 1 else model.run.title


def couple(name: str, other_name: str) -> str:
    return f"{name} and {other_name}" if other_name else name


def who(attribute: str, group: str) -> str:
    return f"{group} ({attribute})" if attribute else "everyone together"


def group_label(attribute: str, group: str) -> str:
    return f"{attribute}: {group}" if attribute else "Everyone"


def with_interval(rate: Rate) -> str:
    return ranged(rate.value, *rate.interval()) if rate.pairs else "not measured"


def headline(check: ReleaseCheck) -> str:
    """The outcome, and the one thing that whoever reads no further must know."""
    if not check.limits:
        return "NO VERDICT. No limit was set, so nothing is judged."
    if check.outcome != "pass":
        return joined(f"{check.outcome.upper()}.", *reasons(check)[:1])
    text = f"PASS at the threshold {number(check.option.threshold)}"
    attribute, group, rate = check.worst["fnmr"]
    if rate.value > MOST:
        text += f", but it rejects {share(rate.value)} of the {PAIRS['fnmr']}"
        text += f" for {who(attribute, group)}" if attribute else ""
    return f"{text}."


def verdict_line(model: ModelAudit) -> str:
    """It may be all that someone reads, so it has both rates and says what it is not."""
    return joined(headline(model.release), overall_rates(model), *caveats(model))


def joint_verdict(audit: Audit) -> list[str]:
    """One more line, where several models or data sets are judged."""
    plan = audit.plan
    if not plan.settings.limits or len(plan.runs) == 1:
        return []
    line = f"All of them together, as they are: {audit.outcome.upper()}."
    if absent := distinct(run.dataset for run in plan.runs if not run.available):
        line += f" Not judged, for lack of data: {', '.join(absent)}."
    return [line]


def recommendation(audit: Audit) -> str:
    """Empty where there is nothing to choose between."""
    if not audit.best or sum(len(model.checks) for model in audit.models) == 1:
        return ""
    model, check = audit.best
    option, rejected = check.option, check.option.rates["fnmr", ""].whole
    how = f"as it is, at the threshold {number(option.threshold)}"
    if check is model.fix:
        how = f"with {method_title(option.method)}, at the threshold that fitting it sets"
    standing = {
        "pass": "It meets the limits",
        "undecided": "It is not shown to meet the limits",
        "fail": "No option meets the limits, and it comes nearest",
        "not judged": "It makes the fewest errors",
    }[check.outcome]
    cost = f", and its overall FNMR is {share(rejected.value)}" if rejected.pairs else ""
    return f"The best option is {model.run.model_title} {how}. {standing}{cost}."


def overall_rates(model: ModelAudit) -> str:
    rates = []
    for name, rate in model.whole.items():
        measured = f"{share(rate.value)} of {PAIRS[name]} are {WRONGLY[name]} ({name.upper()})"
        rates.append(measured if rate.pairs else NO_FNMR)
    point = "" if model.release.outcome == "pass" else f" at {point_title(model, model.point)}"
    return f"Over everyone{point}, {' and '.join(rates)}."


def caveats(model: ModelAudit) -> Iterator[str]:
    """What the limits that were set leave open, and what else an outcome does not show."""
    limits, attributes = model.release.limits, model.account.attributes
    has_gap_limit = any(kind in limits for kind in GAP_LIMITS)
    failed = model.account.census[0].failed_comparisons
    is_open = {
        "how many are wrongly accepted": "max_fmr" not in limits,
        "how many are wrongly rejected": "max_fnmr" not in limits,
        "any group": not attributes,
        "gaps between groups": attributes and not has_gap_limit,
        "gaps in how many are wrongly rejected": has_gap_limit and "max_excess" not in limits,
        f"groups with {TOO_SMALL}": any(j.unmeasured for j in model.release.judgements),
        "images or comparisons that fail": failed and "max_failed" not in limits,
    }
    if limits and (unjudged := "; ".join(what for what in is_open if is_open[what])):
        yield f"Not judged: {unjudged}."
    if model.plan.settings.standard:
        yield "This is no claim of conformance."
    if (pairs := NARROW.get(model.account.unit)) and not model.plan.settings.independent:
        yield f"{pairs} had to be treated as independent, and the intervals are too narrow."


def subject(judgement: Judgement) -> str:
    rate, extent = judgement.rate.upper(), "The highest" if judgement.attribute else "The overall"
    text = {
        "max_ratio": "The ratio of the highest FMR to the lowest",
        "max_excess": f"The worst group's excess over the overall {rate}",
        "max_failed": f"{extent} share of failed {LOST[judgement.rate]}",
        "max_unknown": "The share of people with no group",
    }.get(judgement.kind, f"{extent} {rate}")
    return text + (f" by {judgement.attribute}" if judgement.attribute else "")


def value_and_limit(judgement: Judgement) -> tuple[str, str]:
    show = times if judgement.kind == "max_ratio" else share
    ends = f" ({show(judgement.low)} to {show(judgement.high)})"
    value = show(judgement.value) + ("" if math.isnan(judgement.low) else ends)
    return value, show(judgement.limit)


def obstacle(judgement: Judgement) -> str:
    if judgement.reason:
        return f"It cannot be decided, as {judgement.reason}."
    if judgement.unmeasured and judgement.outcome == "undecided":
        return f"A group with {TOO_SMALL} cannot pass: {judgement.unmeasured}."
    return ""


def reasons(check: ReleaseCheck) -> list[str]:
    """For a fail, the limits that are broken. For an undecided check, what is in the way."""
    deciding = [j for j in check.judgements if j.outcome == check.outcome != "pass"]
    is_fail, over = check.outcome == "fail", list[tuple[float, str]]()
    for j in deciding:
        value, limit = value_and_limit(j)
        against = f"{'over' if is_fail else 'which may be over'} the limit of {limit}."
        if (j.reason and not j.hangs_on) or (j.high <= j.limit and not is_fail):
            continue
        if j.kind in RATE_LIMITS:
            for attribute, group, rate in check.groups_behind(j):
                text = f"The {j.rate.upper()} for {who(attribute, group)} is {with_interval(rate)}"
                over.append((rate.value / j.limit, f"{text}, {against}"))
        elif j.kind in GAP_LIMITS and (large := check.option.rates[j.rate, j.attribute].large):
            worst = max(large, key=lambda group: large[group].value)
            highest = f"The highest is {share(large[worst].value)}, for {worst}."
            over.append((0, f"{subject(j)} is {value}, {against} {highest}"))
        elif is_fail:
            over.append((0, f"{subject(j)} is {value}, {against}"))
    sentences = [text for _, text in sorted(over, key=lambda reason: -reason[0])]
    if is_fail and check.option.point == SEARCH and any(j.kind == "max_fnmr" for j in deciding):
        sentences[0] = f"No threshold meets both limits. {sentences[0]}"
    obstacles = [obstacle(j) for j in deciding if j.reason and not j.hangs_on]
    return distinct([*obstacles, *sentences, *map(obstacle, deciding)])


class Finding(NamedTuple):
    """A gap between groups, for a reader who does not know the field's words."""

    title: str
    figures: str
    certainty: str = ""


def findings(model: ModelAudit) -> list[Finding]:
    """For each kind of error its surest gap between groups, or else any cluster of look-alikes."""
    if model.gaps:
        return [_finding(*gaps) for gaps in model.gaps.values()]
    if len(model.harmed_clusters):
        return [_cluster_finding(model)]
    why = f"No attribute has two groups of {FEWEST_PEOPLE} or more people to tell by."
    if not model.account.attributes:
        why = "No attribute was found. Name a column of groups with --attributes."
        if len(model.measures.lookalikes):
            why += " No cluster of look-alikes is clearly worse than in a crowd with no groups."
    elif not model.is_reachable:
        why = f"No threshold reaches {point_title(model, model.point)}."
    return [Finding("No groups are compared.", why)]


def _cluster_finding(model: ModelAudit) -> Finding:
    worst, tested = model.harmed_clusters.iloc[0], model.measures.lookalikes.iloc[0]
    overall = share(model.groups_at(model.raw_point).fmr.iloc[0])
    figures = f"Among the {worst.people:,} people of {worst.group}, the FMR is "
    figures += f"{ranged_in(worst, 'fmr')}, against {overall} over everyone."
    if not model.account.is_every:  # a list may have next to no pairs within a cluster
        figures = f"Over one image of each person, the FMR within {tested.cluster} is "
        figures += f"{share(tested.cluster_fmr)}, at a threshold that accepts few pairs overall."
    certainty = "That is worse than any cluster of a crowd with no groups. The model drew the "
    certainty += "cluster, so it is no race or gender, and it decides no outcome."
    return Finding("Wrongly accepted: a cluster of look-alikes fares worse.", figures, certainty)


def _finding(gap: Gap, *others: Gap) -> Finding:
    rates, name = gap.rates, gap.rates.name
    worst, best = (f"{share(rates.large[g].value)} for {g}" for g in (gap.worst, gap.best))
    title = f"{gap.worst} fares worse than {gap.best}" if gap.is_clear else "no clear gap"
    title = f"{gap.worst} fares worst" if gap.singles_out_worst else title
    figures = f"The {name.upper()} is {worst}, against {best}."
    if not rates.large[gap.worst].errors:
        figures = f"None are {WRONGLY[name]} in the groups that are large enough to compare."

    certainty = f"There may be no gap, or one of up to {times(gap.high)}-fold."
    if gap.is_clear:
        size = f"is at least {times(gap.low)}-fold" if gap.low >= 1.01 else "exists but may be tiny"
        certainty = f"The data is enough to tell: the gap {size}."
        certainty += f" But {listed(gap.as_bad, 3)} may fare as badly." if gap.as_bad else ""
    elif gap.hangs_on and (gap.low > 1 or gap.worst in gap.hangs_on.dominates):
        certainty = "No gap is claimed, as it is gone without one person or couple."
    elif gap.has_few_errors:
        certainty = "There are too few errors to tell whether the groups really differ."
    if also := [other.rates.attribute for other in others if other.is_clear]:
        certainty += f" There is a clear gap by {listed(also, 3)} too."
    title = f"{WRONGLY[name].capitalize()}, by {rates.attribute}: {title}."
    return Finding(title, figures, certainty)


def advice(model: ModelAudit) -> str:
    """What `auto` chose and who pays for that; empty if it did not run."""
    if not model.auto:
        return ""
    if model.auto.left_out or AUTO not in model.remedies:
        return f"No fix was tried, as {model.auto.left_out or 'nothing was calibrated'}."
    return joined(model.auto.choice, _who_pays(model.remedies[AUTO]) if model.fix else "")


def _who_pays(remedy: Remedy) -> str:
    if not remedy.of_large_groups:
        return "Who pays cannot be told, as there is no group that is large enough."
    if not remedy.costs:
        return "No group that is large enough to tell by gets more errors of either kind."
    groups = defaultdict(list)
    for cost in remedy.costs:
        before, after = share(cost.before.value), share(cost.after.value)
        groups[cost.name].append(f"{cost.group} (from {before} to {after})")
    rises = [f"More are {WRONGLY[n]} for {listed(groups[n], 3)}." for n in WRONGLY if n in groups]
    clear = listed(distinct(cost.group for cost in remedy.costs if cost.is_clear), 3)
    return joined(*rises, f"The rise is clear for {clear}." if clear else "This may be chance.")


def mix(model: ModelAudit) -> str:
    shares = [f"{within:.0%} by {name}" for name, within in model.measures.within_groups.items()]
    text = (
        "A group's own rates use only pairs within it. Of the impostor pairs those are "
        f"{listed(shares, 6)}. People of one group tend to look more alike, so the overall FMR, "
        "and any threshold set from it, depends on this mix."
    )
    return text if shares else ""


def tested(model: ModelAudit) -> str:
    account = model.account
    extent = " and ".join(f"{rate.pairs:,} {PAIRS[name]}" for name, rate in model.whole.items())
    if account.unit == "people":
        extent = f"{account.census[0].people:,} people, in {extent}"
    every = ", which is every pair" if account.is_every else ""
    weight = "person" if account.weight == "people" else "pair"
    return f"Tested: {extent}{every}. Each {weight} weighs the same."


def alarms(audit: Audit) -> list[str]:
    """About the models that cannot tell people apart. They come before everything else."""
    alarmed = [model for model in audit.models if model.measures.alarm]
    return [f"Warning: for {model_title(audit, m)}, {m.measures.alarm}" for m in alarmed]


def once_if_common(audit: Audit, texts_of: Callable[[ModelAudit], Iterable[str]]) -> list[str]:
    """Each model's texts under its name, but those that all of them have only once."""
    by_model = {model_title(audit, model): distinct(texts_of(model)) for model in audit.models}
    return distinct(
        text if all(text in each for each in by_model.values()) else f"{title}: {text}"
        for title, texts in by_model.items()
        for text in texts
    )


def warnings(audit: Audit) -> list[str]:
    return once_if_common(audit, model_warnings) + method_warnings(audit)


def model_warnings(model: ModelAudit) -> Iterator[str]:
    """Whatever changes the meaning of the raw scores' rates."""
    measures, account = model.measures, model.account
    yield from (f"Nothing can pass or fail, as {doubt}." for doubt in account.doubts)
    for point, nearest in measures.unreachable.items():
        target, why = point_title(model, point), "too many impostors share a high score"
        rates = f"an FMR of {share(nearest.fmr)} and an FNMR of {share(nearest.fnmr)}"
        nearest_is = f"The nearest that exists is {nearest.threshold:g}, with {rates}."
        yield f"No threshold reaches {target}: {why}. {nearest_is}"
    if failed := account.census[0].failed_comparisons:
        text = f"{failed:,} comparisons failed. They are counted by group, and are in no rate."
        remedy = "If no score means a rejection, add --empty-is-rejection."
        yield joined(text, remedy if model.run.scoring.column else "")
    yield from measures.calibrator.warnings if measures.calibrator else []
    yield from (text for text in account.warnings if text.removesuffix(".") not in account.doubts)
    yield from measures.notes
    if len(problems := measures.image_problems.problem.value_counts()):
        counts = "; ".join(f"{count:,} {problem}" for problem, count in problems.items())
        yield f"Images to look at, in image_problems.csv: {counts}."
    likely = measures.suspects[measures.suspects.suspicion != ""].drop_duplicates("suspicion")
    mistakes = []
    for row in likely.itertuples():
        wrong = f"{row.errors:,} of {row.pairs:,} pairs wrong"
        mistakes.append(f"{couple(row.name, row.other_name)} may be {row.suspicion} ({wrong})")
    if mistakes:
        yield f"Check the labels: {'; '.join(mistakes)}. See suspects.csv."


def method_warnings(audit: Audit) -> list[str]:
    """The thresholds that miss their target, what went wrong in fits, and what did not run."""
    lines, absent = once_if_common(audit, _missed_targets), defaultdict(list)
    for run, result in audit.metrics.fits:
        fit, notes, title = result.fit, result.notes, method_entry(result.fit.method).title
        if notes.left_out:
            absent[f"{run.dataset}: left out, as {notes.left_out}"].append(title)
        setting = f"{run.protocol}, K = {fit.clusters}, seed {fit.seed}"
        lines += [f"{run.title}, {title} ({setting}): {text}" for text in notes.warnings]
    lines += [f"{reason}: {', '.join(distinct(titles))}." for reason, titles in absent.items()]
    return distinct(lines)


def _missed_targets(model: ModelAudit) -> Iterator[str]:
    """One sentence for each method with a threshold that misses its target beyond chance."""
    misses: dict[str, list[str]] = defaultdict(list)
    for miss in model.measures.missed_targets:
        rate = f"an {miss.rate.upper()} of {ranged(miss.value, miss.low, miss.high)}"
        misses[miss.method] += [f"{rate} for {share(miss.target)} when held out"]
    for row in tied_short_of_target(model.measures).itertuples():
        misses[row.method] += [f"tied scores that leave {share(row.fmr)} for {share(row.target)}"]
    for method, rates in misses.items():
        title = method_entry(method).title
        yield f"{title}'s threshold misses its target beyond chance, with {', and '.join(rates)}."
