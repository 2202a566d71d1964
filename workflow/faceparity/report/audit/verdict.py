"""The release check in plain words."""

import math
from collections.abc import Iterator, Sequence

from faceparity.auditing.measures import FEWEST_PEOPLE
from faceparity.metrics.rates import overall
from faceparity.report.audit.checks import GAPS, Judged, checks_of, outcome_of_study
from faceparity.report.audit.gaps import gap_sentences
from faceparity.report.audit.view import Audit
from faceparity.report.audit.words import NARROW, overall_rates, share, times

STANDARDS = {
    "nist-800-63a": (
        "The limits are the figures of NIST SP 800-63A-4, section 3.11, as others quote them, "
        "unless a stricter one was given. Here those on the FMR and FNMR also hold for each "
        "group. The publication asks for much that this does not cover, such as an independent "
        "laboratory and attack detection, so no outcome is a claim of conformance."
    )
}
LOST_PAIRS = {"": "acquisitions or comparisons", "fmr": "impostor pairs", "fnmr": "genuine pairs"}


def conclusions(audit: Audit) -> Iterator[str]:
    checks = checks_of(audit)
    if checks:
        yield verdict_line(audit)
        yield from map(_check_sentence, checks)
    if standard := audit.about["standard"]:
        yield STANDARDS[standard]
    yield from gap_sentences(audit)
    yield overall_line(audit)
    if not checks and audit.run["unit"] in NARROW:
        yield NARROW[audit.run["unit"]]


def overall_line(audit: Audit) -> str:
    return (
        f"Over all pairs, at {audit.point_title(audit.point)}, the {overall_rates(audit)}. The "
        f"AUROC is {audit.run['pooled']['auroc']:.4f}."
    )


def verdict_line(audit: Audit) -> str:
    """It may be all that someone reads, so it says what the outcome does not mean."""
    checks = checks_of(audit)
    outcome = overall([judged.check.outcome for judged in checks])
    sentences = [
        f"Release check at {audit.point_title(audit.point)}: {outcome.upper()}.",
        f"The {overall_rates(audit)}.",
    ]
    reasons = [judged.reason for judged in checks if judged.reason]
    if reasons and outcome == "undecided":
        sentences.append(f"It cannot be decided, as {reasons[0]}.")
    if unjudged := not_judged(audit, checks):
        sentences.append(f"Not judged: {', '.join(unjudged)}.")
    if audit.about["standard"]:
        sentences.append("This is no claim of conformance.")
    sentences.append(NARROW.get(audit.run["unit"], ""))
    return " ".join(filter(None, sentences))


def joint_verdict(audits: Sequence[Audit]) -> list[str]:
    """One more line, where several models or data sets are judged."""
    about = audits[0].about
    if not about["limits"] or len(about["runs"]) == 1:
        return []
    line = f"Release check of {about['name']} as a whole: {outcome_of_study(audits).upper()}."
    if absent := dict.fromkeys(run["dataset"] for run in about["runs"] if not run["available"]):
        line += f" Not judged, for lack of data: {', '.join(absent)}."
    return [line]


def not_judged(audit: Audit, checks: Sequence[Judged]) -> list[str]:
    limits = audit.about["limits"]
    is_judged = {
        "the FMR": "max_fmr" in limits,
        "the FNMR": "max_fnmr" in limits,
        "any group": bool(audit.run["attributes"]),
        "gaps between groups": not audit.run["attributes"] or any(k in limits for k in GAPS),
        "gaps in the FNMR": "max_excess" in limits or "max_ratio" not in limits,
        f"groups with under {FEWEST_PEOPLE} people to tell by": not any(
            c.check.unmeasured for c in checks
        ),
        "failures to acquire or compare": "max_failed" in limits,
    }
    return [name for name, judged in is_judged.items() if not judged]


def _subject(judged: Judged) -> str:
    rate, by = judged.rate.upper(), f" by {judged.attribute}" if judged.attribute else ""
    extent = "the highest" if by else "the overall"
    subjects = {
        "max_ratio": "the ratio of the highest FMR to the lowest",
        "max_excess": f"the worst group's excess over the overall {rate}",
        "max_failed": f"{extent} share of failed {LOST_PAIRS[judged.rate]}",
        "max_unknown": "the share of people with no group",
    }
    return subjects.get(judged.kind, f"{extent} {rate}") + by


def _check_sentence(judged: Judged) -> str:
    check, show = judged.check, times if judged.kind == "max_ratio" else share
    has_interval = not math.isnan(check.low)
    text = f"{check.outcome.capitalize()}: {_subject(judged)} is {show(check.value)}"
    if has_interval:
        text += f" (95% interval {show(check.low)} to {show(check.high)})"
    text += f", and the limit is {show(check.limit)}."
    if check.unmeasured:
        text += f" Not judged, with under {FEWEST_PEOPLE} people to tell by: {check.unmeasured}."
    if judged.reason:
        text += f" It cannot be decided, as {judged.reason}."
    elif not math.isnan(check.more_data):
        text += f" At these rates, about {check.more_data:g} times as many people would decide it."
    elif check.outcome == "undecided" and has_interval and not check.unmeasured:
        text += " Even 1,000 times as many people might not decide it."
    return text
