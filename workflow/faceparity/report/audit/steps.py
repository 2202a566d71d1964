"""What to do after an audit."""

import shlex
from collections.abc import Iterator

from faceparity.auditing.audit import Audit, ModelAudit
from faceparity.auditing.options import SEARCH
from faceparity.auditing.release import RATE_LIMITS, ReleaseCheck
from faceparity.metrics.pairs import FEWEST_PEOPLE
from faceparity.report.audit.words import alarms, number, share, who
from faceparity.report.rendering import listed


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
