"""What an audit tested and on whom, what it did not, and what to do next."""

from collections.abc import Iterator

from faceparity.auditing.measures import FEWEST_PEOPLE
from faceparity.report.audit.decision import Decision
from faceparity.report.audit.gaps import too_small
from faceparity.report.audit.remedies import Recommendation
from faceparity.report.audit.view import Audit
from faceparity.report.audit.words import PAIRS, at_point, listing, share
from faceparity.report.tables import distinct

GROUPS_NAMED = 12


def extent(audit: Audit) -> str:
    (everybody,) = audit.census("").values()
    pairs = " and ".join(f"{audit.whole(name).pairs:,} {kind}" for name, kind in PAIRS.items())
    return f"{everybody['people']:,} people, in {pairs}" if audit.run["unit"] == "people" else pairs


def small_groups(audit: Audit) -> list[str]:
    small = (too_small(audit, name, a) for a in audit.run["attributes"] for name in PAIRS)
    return distinct(group for groups in small for group in groups)


def tested(audit: Audit) -> Iterator[str]:
    run = audit.run
    yield f"The model “{run['model_title']}” on the data “{run['dataset']}”: {extent(audit)}."
    yield f"Whether two images show the same person, {at_point(audit, audit.point)}."
    for attribute in run["attributes"]:
        census = audit.census(attribute)
        if run["unit"] != "people":
            yield f"By {attribute}: {listing(list(census), GROUPS_NAMED)}."
            continue
        groups = [f"{group} ({row['people']:,})" for group, row in census.items()]
        text = f"People by {attribute}: {listing(groups, GROUPS_NAMED)}."
        if unknown := run["unknown"][attribute]:
            text += f" {share(unknown)} have no group, and count only towards everyone."
        yield text


def not_tested(decision: Decision) -> Iterator[str]:
    audit = decision.audit
    if unjudged := decision.not_judged():
        yield f"Not judged against a limit: {unjudged}."
    if small := small_groups(audit):
        yield (
            f"Groups with under {FEWEST_PEOPLE} people to tell by, on one error or both: "
            f"{listing(small, GROUPS_NAMED)}."
        )
    if attributes := audit.run["attributes"]:
        yield (
            f"Any grouping other than by {', '.join(attributes)}. The groups are the data's own "
            "labels, which were not checked."
        )
    else:
        yield "Any group of people, as the data names none."
    yield "People, cameras and conditions unlike those in this data."
    yield "Attacks, such as a photograph or a mask held up to the camera."


def next_steps(decision: Decision, recommended: Recommendation) -> Iterator[str]:
    """The most pressing comes first."""
    audit, outcome, limits = decision.audit, decision.outcome, decision.audit.about["limits"]
    blocked = [judged for judged in decision.checks if judged.check.outcome != "pass"]
    if audit.run["alarm"]:
        yield "Mend what the warning at the top says, and audit again."
    if who := distinct(judged.hangs_on for judged in blocked):
        yield f"Check the images and labels of {'; '.join(who)}, and audit again."
    if any(judged.kind == "max_failed" for judged in blocked):
        yield "Find out why so many images or comparisons fail."
    if audit.point in audit.run["unreachable"]:
        yield "Choose a threshold that exists, and give it with --threshold."
    if any(judged.kind == "max_unknown" for judged in blocked):
        yield "Give more of the people a group."
    if outcome is None:
        yield "To get a verdict, set limits, such as --max-fmr 0.002 --max-fnmr 0.05."
    if recommended.method:
        yield (
            f"If its cost is acceptable, run faceparity fit --method {recommended.method}, and "
            "audit the result on new people."
        )
    if outcome == "fail":
        yield "Change the threshold or the model, and audit again."
    if outcome == "undecided" and (more := decision.more_data()):
        yield f"Test more people. {more}"
    if small := small_groups(audit):
        yield f"Test more people from {listing(small)}."
    if outcome and (unset := [k for k in ("max_fmr", "max_fnmr") if k not in limits]):
        flags = " and ".join("--" + key.replace("_", "-") for key in unset)
        yield f"Set {flags} too: one kind of error can always be traded for the other."
    if audit.point.startswith("fmr@") and audit.point not in audit.run["unreachable"]:
        yield "Audit the threshold that you will use, with --threshold."
    yield "Audit again when the model, the cameras or the people who use it change."
