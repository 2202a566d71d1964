"""What happens at other operating points?"""

from faceparity.report.audit.questions.answer import (
    IN_PERCENT,
    SMALL,
    Answer,
    both_columns,
    both_rates,
    by_group,
    ranged,
    rate_cell,
)
from faceparity.report.audit.view import Audit
from faceparity.report.audit.words import share
from faceparity.report.tables import Cell, Row, Table, columns, percent

HEADING = "What happens at other operating points?"
ENOUGH_FALSE_MATCHES = 10


def answer(audit: Audit) -> Answer | None:
    overall = {point: audit.rows("", point).iloc[0] for point in audit.points}
    targets = sorted((float(p.partition("@")[2]) for p in overall if "@" in p), reverse=True)
    rates = [f"{share(overall[f'fmr@{t}'].fnmr)} at an FMR of {percent(t)}" for t in targets]
    equal = by_group(audit.equal_error)
    short = [f"The raw scores' FNMR is {', '.join(rates)}."]
    short.append(f"The equal error rate (EER) is {ranged(equal['', 'all'], 'eer')}.")
    impostors = overall[audit.raw_point].impostors
    for target in targets:
        if target * impostors < ENOUGH_FALSE_MATCHES:
            short.append(
                f"{impostors:,} impostor pairs are too few for an FMR of {percent(target)}, which "
                f"needs at least {round(ENOUGH_FALSE_MATCHES / target):,}."
            )
    rows = [
        Row("", audit.point_title(point), [Cell(f"{row.threshold:.6g}"), *both_rates(row)])
        for point, row in overall.items()
    ]
    headings = columns("Threshold") + both_columns("")
    everyone = Table("Over everyone.", IN_PERCENT, headings, rows, stub="Operating point")
    rows = []
    for (attribute, group), row in equal.items():
        people = {"eer_people": audit.census(attribute)[group]["people"]}
        cells = [Cell(f"{row['threshold']:.6g}"), rate_cell({**row, **people}, "eer")]
        rows.append(Row(attribute, group, cells))
    caption = f"The rate at which a group's FMR and FNMR meet, at its own threshold. {IN_PERCENT}"
    groups = Table(
        "Equal error rates.", caption, columns("Threshold", "EER"), rows, [SMALL], "Group"
    )
    return Answer([" ".join(short)], [everyone, groups], asked=bool(audit.about["fmr"]))
