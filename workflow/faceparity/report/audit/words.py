"""An audit in words: its verdict, findings, remedy, scope and warnings, each worded once."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from faceparity.auditing.audit import Audit, ModelAudit
from faceparity.auditing.findings import AUTO, Gap, Remedy, tied_short_of_target
from faceparity.auditing.measures import FEWEST_PEOPLE
from faceparity.auditing.release import GAP_LIMITS, GroupRates, Judgement, target_of
from faceparity.config.registry import METHODS, method_entry
from faceparity.metrics.rates import RATES, Rate
from faceparity.report.rendering import distinct, in_percent

WRONGLY = {"fmr": "wrongly accepted", "fnmr": "wrongly rejected"}
PAIRS = {"fmr": "pairs of different people", "fnmr": "pairs of the same person"}
TOO_SMALL = f"under {FEWEST_PEOPLE} people to tell by"
LOST = {"": "images or comparisons", **PAIRS}
ADVICE = {
    "pass": "It is within the limits that were set.",
    "fail": "Do not release it as it is.",
    "undecided": "Do not release it on this evidence.",
    "not judged": "No limit was set, so nothing is judged.",
}
NARROW = {
    "images": "The data names no people, so pairs that share no image",
    "pairs": "The data names neither people nor images, so the pairs",
}


def share(value: float) -> str:
    if math.isnan(value):
        return "unknown"
    return f"{in_percent(value)}%" if value < 1 else f"{value:,.0%}"


def ranged(value: float, low: float, high: float) -> str:
    return f"{share(value)} ({share(low)} to {share(high)})"


def times(value: float) -> str:
    if not math.isfinite(value):
        return "unknown" if math.isnan(value) else "unbounded"
    return "over a million" if value > 1e6 else f"{value:,.{2 if value < 2 else 1}f}"


def one_in(value: float) -> str:
    """A rate as a count, such as 1 in 105."""
    if math.isnan(value):
        return "unknown"
    if value in (0, 1):
        return "all" if value else "none"
    if value > 0.5:
        return f"{100 * value:.0f} in 100" if value < 0.995 else "nearly all"
    return f"1 in {1 / value:.2g}" if value > 0.1005 else f"1 in {1 / value:,.0f}"


def how_often(rate: Rate) -> str:
    """A rate as a count. None or all come with their pairs, since none of a few says little."""
    if 0 < rate.errors < rate.pairs:
        return one_in(rate.value)
    return f"{one_in(rate.value)} of {rate.pairs:,}" if rate.pairs else "no pairs"


def listing(names: Sequence[str], most: int = 3) -> str:
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def at_point(model: ModelAudit, point: str) -> str:
    """An operating point, for a reader who does not know what an FMR is."""
    if target := target_of(point):
        return f"at a threshold set to wrongly accept {one_in(target)} overall"
    return f"at {model.title_of(point)}"


def couple(name: str, other_name: str) -> str:
    return f"{name} and {other_name}" if other_name else name


def left_out(groups: str) -> str:
    return f"Left out, with {TOO_SMALL}: {groups}." if groups else ""


def _who(attribute: str, group: str) -> str:
    return group if attribute else "everyone together"


def verdict_line(model: ModelAudit) -> str:
    """The outcome and both rates. It may be all that someone reads, so it says what it is not."""
    point = model.title_of(model.point)
    opening = f"Measured at {point}."
    if model.release.limits:
        opening = f"Release check at {point}: {model.release.outcome.upper()}."
    return joined(opening, overall_rates(model), not_judged(model), small_print(model))


def joint_verdict(audit: Audit) -> list[str]:
    """One more line, where several models or data sets are judged."""
    plan = audit.plan
    if not plan.settings.limits or len(plan.runs) == 1:
        return []
    line = f"Release check of {plan.name} as a whole: {audit.outcome.upper()}."
    if absent := distinct(run.dataset for run in plan.runs if not run.available):
        line += f" Not judged, for lack of data: {', '.join(absent)}."
    return [line]


def overall_rates(model: ModelAudit) -> str:
    rates = [
        f"{how_often(rate)} {PAIRS[name]} are {WRONGLY[name]} ({name.upper()} {share(rate.value)})"
        for name, rate in model.whole.items()
    ]
    return f"Over everyone, {' and '.join(rates)}."


def auroc(model: ModelAudit) -> str:
    return f"The AUROC is {model.measures.pooled.auroc:.4f}."


def small_print(model: ModelAudit) -> str:
    text = "This is no claim of conformance." if model.plan.settings.standard else ""
    if subject := NARROW.get(model.account.unit):
        text += f" {subject} had to be treated as independent, and the intervals are too narrow."
    return text.strip()


def not_judged(model: ModelAudit) -> str:
    """What the limits that were set leave open."""
    limits, attributes = model.release.limits, model.account.attributes
    is_judged = {
        "how many are wrongly accepted": "max_fmr" in limits,
        "how many are wrongly rejected": "max_fnmr" in limits,
        "any group": bool(attributes),
        "gaps between groups": not attributes or any(kind in limits for kind in GAP_LIMITS),
        "gaps in how many are wrongly rejected": "max_excess" in limits
        or "max_ratio" not in limits,
        f"groups with {TOO_SMALL}": not any(j.unmeasured for j in model.release.judgements),
        "images or comparisons that fail": "max_failed" in limits,
    }
    unjudged = "; ".join(what for what, judged in is_judged.items() if not judged)
    return f"Not judged: {unjudged}." if limits and unjudged else ""


class CheckInWords(NamedTuple):
    subject: str
    value: str
    limit: str
    note: str


def _subject(judgement: Judgement) -> str:
    rate, extent = judgement.rate.upper(), "The highest" if judgement.attribute else "The overall"
    subject = {
        "max_ratio": "The ratio of the highest FMR to the lowest",
        "max_excess": f"The worst group's excess over the overall {rate}",
        "max_failed": f"{extent} share of failed {LOST[judgement.rate]}",
        "max_unknown": "The share of people with no group",
    }.get(judgement.kind, f"{extent} {rate}")
    return subject + (f" by {judgement.attribute}" if judgement.attribute else "")


def check_in_words(judgement: Judgement) -> CheckInWords:
    show = times if judgement.kind == "max_ratio" else share
    value, note = show(judgement.value), _obstacle(judgement) or more_people([judgement])
    note = joined(left_out(judgement.unmeasured), note)
    if not math.isnan(judgement.low):
        value += f" ({show(judgement.low)} to {show(judgement.high)})"
        if judgement.outcome == "undecided" and not note:
            note = "Even 1,000 times as many people might not decide it."
    return CheckInWords(_subject(judgement), value, show(judgement.limit), note)


def _obstacle(judgement: Judgement) -> str:
    subject = _subject(judgement) if judgement.hangs_on else "It"
    return f"{subject} cannot be decided, as {judgement.reason}." if judgement.reason else ""


def more_people(judgements: Sequence[Judgement]) -> str:
    """How many more people it would take, if more people can decide any of these checks."""
    factors = [j.more_data for j in judgements if not math.isnan(j.more_data)]
    if not factors:
        return ""
    is_enough = len(factors) == len(judgements) and not any(j.unmeasured for j in judgements)
    what = "it" if is_enough or len(judgements) == 1 else "some of the checks"
    return f"At these rates, about {max(factors):g} times as many people would decide {what}."


def reasons(model: ModelAudit) -> list[str]:
    """For a fail, the limits that are broken. For an undecided check, what is in the way."""
    outcome = model.release.outcome
    deciding = [j for j in model.release.judgements if j.outcome == outcome != "pass"]
    plain = [judgement for judgement in deciding if not judgement.reason]
    sentences = [_obstacle(judgement) for judgement in deciding]
    for name in RATES:
        sentences.append(_too_many(model, [j for j in plain if j.kind == f"max_{name}"]))
    for judgement in plain:
        is_gap = judgement.kind in GAP_LIMITS and judgement.may_exceed
        if is_gap or (judgement.kind == "max_failed" and outcome == "fail"):
            subject, value, limit, _ = check_in_words(judgement)
            sentences.append(f"{subject} is {value}. The limit is {limit}.")
    small = distinct(judgement.unmeasured for judgement in plain)
    if small and outcome == "undecided":
        sentences.append(f"A group with {TOO_SMALL} cannot pass: {'; '.join(small)}.")
    return distinct(sentences)


def _too_many(model: ModelAudit, judgements: Sequence[Judgement]) -> str:
    """Of one limit on a rate: for whom it is broken, or may be."""
    fails, named = model.release.outcome == "fail", []
    for judgement in judgements:
        for group, rate in model.release.groups_behind(judgement).items():
            value = rate.value if fails else rate.interval()[1]
            figure = how_often(rate) if fails else f"up to {one_in(value)}"
            named.append((value, f"{_who(judgement.attribute, group)} ({figure})"))
    if not (named or (judgements and fails)):
        return ""
    who = listing([text for _, text in sorted(named, reverse=True)]) or "some group"
    return (
        f"Too many {'are' if fails else 'may be'} {WRONGLY[judgements[0].rate]} for {who}. The "
        f"limit is {one_in(judgements[0].limit)}."
    )


class Finding(NamedTuple):
    """A gap between groups, for a reader who does not know the field's words."""

    title: str
    figures: str
    certainty: str = ""


def headlines(model: ModelAudit) -> list[Finding]:
    """The one or two findings that matter: for each error, its surest gap between groups."""
    if model.gaps:
        return [_finding(*gaps) for gaps in model.gaps.values()]
    why = f"No attribute has two groups of {FEWEST_PEOPLE} or more people to tell by."
    if not model.account.attributes:
        why = "No attribute was found. Name a column of groups with --attributes."
    elif not model.is_reachable:
        why = f"No threshold reaches {model.title_of(model.point)}."
    return [Finding("No groups are compared.", why)]


def every_finding(model: ModelAudit) -> Iterator[str]:
    """One for each attribute and error."""
    gaps = {(name, gap.rates.attribute): gap for name, each in model.gaps.items() for gap in each}
    for (name, attribute), rates in model.rates.items():
        if attribute and model.is_reachable:
            sentences = [f"{_topic(rates)}: fewer than two groups can be compared."]
            if gap := gaps.get((name, attribute)):
                sentences = [*_finding(gap)]
            yield joined(*sentences, left_out(", ".join(rates.small)))


def _topic(rates: GroupRates) -> str:
    return f"{WRONGLY[rates.name].capitalize()}, by {rates.attribute}"


def _finding(gap: Gap, *others: Gap) -> Finding:
    rates, wrongly, certainty = gap.rates, WRONGLY[gap.rates.name], _certainty(gap)
    title = "groups differ, but none is singled out" if gap.is_clear else "no clear gap"
    if gap.singles_out_worst:
        title = f"{gap.worst} fares worst"
        if gap.as_bad:
            certainty += f" But {listing(gap.as_bad)} may fare as badly."
    if also := [other.rates.attribute for other in others if other.is_clear]:
        certainty += f" There is a clear gap by {listing(also)} too."

    worst, best = rates.large[gap.worst], rates.large[gap.best]
    figures = (
        f"For {gap.worst}, {how_often(worst)} {PAIRS[rates.name]} are {wrongly}, against "
        f"{how_often(best)} for {gap.best}."
    )
    if not worst.errors:
        figures = f"None are {wrongly} in the groups that are large enough to compare."
    elif gap.hangs_on:
        rest = how_often(gap.hangs_on.groups[gap.worst])
        figures += f" Without {gap.hangs_on.who}, it is {rest} for {gap.worst}."
    return Finding(f"{_topic(rates)}: {title}.", figures, certainty)


def _certainty(gap: Gap) -> str:
    if gap.is_clear:
        return (
            f"The data is enough to tell: the gap between groups is at least {times(gap.low)}-fold."
        )
    if gap.unclear_without:
        return f"No gap is claimed, as it is not clear without {gap.unclear_without}."
    if gap.has_few_errors:
        return "There are too few errors to tell whether the groups really differ."
    most = times(gap.high)
    return f"The data is not enough to tell: there may be no gap, or one of up to {most}-fold."


def advice(model: ModelAudit) -> tuple[str, str]:
    """The recommendation of a method, and who pays for it or else why there is none."""
    recommended, none = model.recommendation, "No method is recommended."
    auto, remedy = recommended.auto, model.remedies.get(AUTO)
    if not auto:
        return none, "To get a recommendation, include auto in the methods."
    if auto.left_out or not remedy:
        reason = auto.left_out or "nothing was calibrated"
        return none, f"The method auto was left out, as {reason}."
    if not recommended.method:
        return f"{none} Keep the scores as they are.", auto.choice
    text = f"Recommended: adjust the scores with {method_entry(recommended.method).title}."
    if over := distinct(_who(change.attribute, change.group) for change in recommended.over_limit):
        text += f" Even with it, a limit is exceeded for {listing(over)}."
    return text, who_pays(remedy)


def who_pays(remedy: Remedy) -> str:
    if not remedy.is_on_same_pairs:
        return "Who pays cannot be told, as before and after rest on different pairs."
    if not remedy.of_large_groups:
        return "Who pays cannot be told, as there is no group that is large enough."
    costs, sentences = remedy.costs, []
    if not costs:
        return "No group that is large enough to tell by gets more errors of either kind."
    for name, wrongly in WRONGLY.items():
        groups = [
            f"{cost.group} (from {how_often(cost.before)} to {how_often(cost.after)})"
            for cost in costs
            if cost.name == name
        ]
        if groups:
            sentences.append(f"More are {wrongly} for {listing(groups)}.")
    clear = listing(distinct(cost.group for cost in costs if cost.is_clear))
    return joined(*sentences, f"The rise is clear for {clear}." if clear else "This may be chance.")


def tested(model: ModelAudit, most: int = 3) -> str:
    """The people and pairs, and at `most` so many of the groups that are too small."""
    extent = " and ".join(f"{rate.pairs:,} {PAIRS[name]}" for name, rate in model.whole.items())
    if model.account.unit == "people":
        extent = f"{model.account.census[0].people:,} people, in {extent}"
    return joined(f"Tested: {extent}.", left_out(listing(_small_groups(model), most)))


def _small_groups(model: ModelAudit) -> list[str]:
    by_attribute = (rates for rates in model.rates.values() if rates.attribute)
    return distinct(group for rates in by_attribute for group in rates.small)


def next_steps(model: ModelAudit) -> Iterator[str]:
    """The most pressing comes first."""
    outcome, limits = model.release.outcome, model.release.limits
    blocked = [judgement for judgement in model.release.judgements if judgement.outcome != "pass"]
    if model.measures.alarm:
        yield "Mend what the warning at the top says, and audit again."
    if who := distinct(judgement.hangs_on for judgement in blocked):
        yield f"Check the images and labels of {'; '.join(who)}, and audit again."
    if any(judgement.kind == "max_failed" for judgement in blocked):
        yield "Find out why so many images or comparisons fail."
    if not model.is_reachable:
        yield "Choose a threshold that exists, and give it with --threshold."
    if any(judgement.kind == "max_unknown" for judgement in blocked):
        yield "Give more of the people a group."
    if not limits:
        yield "To get a verdict, set limits, such as --max-fmr 0.002 --max-fnmr 0.05."
    if model.recommendation.method:
        yield (
            "If its cost is acceptable, run faceparity fit --method "
            f"{model.recommendation.method}, and audit the result on new people."
        )
    if outcome == "fail":
        yield "Change the threshold or the model, and audit again."
    if outcome == "undecided" and more_people(blocked):
        yield f"Test more people. {more_people(blocked)}"
    if small := _small_groups(model):
        yield f"Test more people from {listing(small)}."
    unset = [f"--max-{name}" for name in RATES if f"max_{name}" not in limits]
    if limits and unset:
        yield f"Set {listing(unset)} too: one kind of error can always be traded for the other."
    if target_of(model.point) and model.is_reachable:
        yield "Audit the threshold that you will use, with --threshold."
    yield "Audit again when the model, the cameras or the people who use it change."


def alarms(audit: Audit) -> list[str]:
    """About the models that cannot tell people apart. They come before everything else."""
    alarmed = [model for model in audit.models if model.measures.alarm]
    return [f"Warning: for {model.run.title}, {model.measures.alarm}" for model in alarmed]


def data_warnings(audit: Audit) -> list[str]:
    """One that holds for every model is given once."""
    by_model = {model.run.title: list(model_warnings(model)) for model in audit.models}
    return distinct(
        warning if all(warning in each for each in by_model.values()) else f"{title}: {warning}"
        for title, warnings in by_model.items()
        for warning in warnings
    )


def model_warnings(model: ModelAudit) -> Iterator[str]:
    """Whatever changes the meaning of the raw scores' rates."""
    measures, account, rows = model.measures, model.account, model.account.not_counted
    for point, nearest in measures.unreachable.items():
        yield (
            f"No threshold reaches {model.title_of(point)}: too many impostors share a high "
            f"score. The nearest that exists is {nearest.threshold:g}, with an FMR of "
            f"{share(nearest.fmr)} and an FNMR of {share(nearest.fnmr)}."
        )
    if failed := account.census[0].failed_comparisons:
        yield f"{failed:,} comparisons failed. They are counted by group, and are in no rate."
    if rows.repeats:
        text = f"{rows.repeats:,} rows repeat a pair of images, which counts once in these rates."
        for what, count in {"scores": rows.other_scores, "labels": rows.other_labels}.items():
            if count:
                text += f" The {what} differ in {count:,} of them, and the first stands."
        yield text
    if count := rows.self_pairs:
        yield f"{count:,} self-pairs, of an image against itself, are left out of these rates."
    yield from measures.calibrator.warnings if measures.calibrator else []
    yield from account.warnings
    likely = measures.suspects[measures.suspects.suspicion != ""].drop_duplicates("suspicion")
    mistakes = [
        f"{couple(row.name, row.other_name)} may be {row.suspicion} ({row.errors:,} of "
        f"{row.pairs:,} pairs wrong)"
        for row in likely.itertuples()
    ]
    if mistakes:
        yield f"Check the labels: {'; '.join(mistakes)}. See suspects.csv."


def method_warnings(audit: Audit) -> list[str]:
    """The thresholds that miss their target, what went wrong in fits, and what did not run."""
    warnings = []
    for model in audit.models:
        prefix = f"{model.run.title}: " if len(audit.plan.runs) > 1 else ""
        warnings += [prefix + miss for miss in _missed_targets(model)]
    absent: dict[str, list[str]] = {}
    for run, result in audit.metrics.fits:
        fit, notes, title = result.fit, result.notes, method_entry(result.fit.method).title
        if notes.left_out:
            absent.setdefault(f"{run.dataset}: left out, as {notes.left_out}", []).append(title)
        setting = f"{run.protocol}, K = {fit.clusters}, seed {fit.seed}"
        warnings += [
            f"{run.dataset}, {run.model}, {title} ({setting}): {w}" for w in notes.warnings
        ]
    study = audit.plan.settings
    unasked = [method.title for name, method in METHODS.items() if name not in study.methods]
    if study.all_methods and unasked:
        reason = "Left out, as they need embeddings and train for minutes to hours, unless named"
        absent[reason] = unasked
    warnings += [f"{reason}: {', '.join(distinct(titles))}." for reason, titles in absent.items()]
    return distinct(warnings)


def _missed_targets(model: ModelAudit) -> Iterator[str]:
    """One sentence for each method with a threshold that misses its target beyond chance."""
    misses: dict[str, list[str]] = {}
    for miss in model.measures.missed_targets:
        rate = f"an {miss.rate.upper()} of {ranged(miss.value, miss.low, miss.high)}"
        misses.setdefault(miss.method, []).append(f"{rate} for {share(miss.target)} when held out")
    for row in tied_short_of_target(model.measures).itertuples():
        text = f"tied scores that leave {share(row.fmr)} for {model.title_of(row.operating_point)}"
        misses.setdefault(row.method, []).append(text)
    for method, rates in misses.items():
        title = method_entry(method).title
        yield f"{title}'s threshold misses its target beyond chance, with {', and '.join(rates)}."
