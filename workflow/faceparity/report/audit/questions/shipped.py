"""Does a saved calibrator still hold on this data?"""

from faceparity.auditing.measures import RAW, SHIPPED
from faceparity.report.audit.questions.answer import (
    IN_PERCENT,
    SMALL,
    Answer,
    both_columns,
    both_rates,
    by_group,
    ranged,
)
from faceparity.report.audit.view import Audit
from faceparity.report.audit.words import share
from faceparity.report.tables import Row, Table, percent

HEADING = "Does the shipped fix still hold?"


def answer(audit: Audit) -> Answer | None:
    if not (saved := audit.run["calibrator"]):
        return None
    target, groups = saved["target_fmr"], audit.groups
    point = f"fmr@{target}" if audit.about["threshold"] is None else "threshold"
    raw = by_group(groups[(groups.method == RAW) & (groups.operating_point == point)])
    fixed = by_group(groups[groups.method == SHIPPED])
    overall, before = fixed["", "all"], raw["", "all"]
    finding = "is in line with"
    if overall["fmr_low"] > target or overall["fmr_high"] < target:
        finding = "is clearly over" if overall["fmr"] > target else "is clearly under"
    short = (
        f"At its saved threshold, the calibrator's FMR of {ranged(overall, 'fmr')} {finding} the "
        f"{percent(target)} that it was set for. Its FNMR is {share(overall['fnmr'])}, against "
        f"{share(before['fnmr'])} for the raw scores at {audit.point_title(point)}."
    )
    about = (
        f"{saved['file']} holds the method {saved['method']}, with a threshold of "
        f"{saved['threshold']:.6g}. The verdict and the findings are about it; the other methods "
        "and questions start from the raw scores. Data that it was fitted on would flatter it."
    )
    table = Table(
        "The calibrator beside the raw scores.",
        IN_PERCENT,
        both_columns(f"Raw, at {audit.point_title(point)}", "Calibrator, at its saved threshold"),
        [Row(*key, [*both_rates(raw[key]), *both_rates(fixed[key])]) for key in fixed],
        [SMALL],
        stub="Group",
    )
    return Answer([short, about], [table], asked=True)
