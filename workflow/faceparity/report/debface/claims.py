"""The paper's claims, and what a run says of each."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import hypot
from statistics import NormalDist

from markupsafe import Markup

from faceparity.metrics.benchmarks import biasness
from faceparity.metrics.intervals import TAIL
from faceparity.metrics.roc import NAN
from faceparity.report.debface.findings import COMPARED, Findings, listed, published
from faceparity.report.page import link
from faceparity.report.table import BLANK, Cell, Mark, Row, Table, columns, is_missing, words

HELD, WEAKER, FAILED, UNCLEAR = "Held", "Held, but weaker", "Did not hold", "Too little data"
SAME, OPPOSITE, NOT_TESTED = "Same direction", "Not that direction", "Not tested"
MARKS: dict[str, Mark] = {HELD: "reproduced", FAILED: "differs"}
METHOD = (
    "Held: the change's interval is on the paper's side of zero. Did not hold: it is not, and it "
    "rules out a change as large as the paper's, in proportion to BaseFace's value. Held, but "
    "weaker: it is on the paper's side and rules that out. The intervals are over people, and are "
    "widened to be 95% sure together. A change without one has only a direction.",
    "Biasness is the standard deviation over groups, in points, of the AUC or of an estimate's "
    "accuracy. A probe is a new classifier that guesses an attribute from the identity features. "
    "This run gives the balanced accuracy of the better of two, and the paper plain accuracy.",
    "Table 3 has no BaseFace, so nothing here tests the paper's claim on RFW.",
)


@dataclass(frozen=True)
class Claim:
    """That a measure falls, or rises, from BaseFace to one of the paper's models."""

    text: str
    subject: str
    """The attribute or benchmark."""
    evidence: str
    printed: list[float]
    measured: list[float]
    margin: float = NAN
    """Half the width of the measured change's interval."""
    rises: bool = False

    @property
    def change(self) -> float:
        return self.measured[1] - self.measured[0]

    @property
    def outcome(self) -> str:
        if is_missing(self.change):
            return NOT_TESTED
        gain, margin = self.change if self.rises else -self.change, self.margin
        if is_missing(margin):
            return SAME if gain > 0 else OPPOSITE
        before, after = self.printed
        papers_gain = 0 if is_missing(before) else abs(after / before - 1) * self.measured[0]
        is_smaller = gain + margin < papers_gain
        if gain > margin:
            return WEAKER if is_smaller else HELD
        return FAILED if is_smaller else UNCLEAR


def _printed(table: str, column: str, models: tuple[str, str] = COMPARED) -> list[float]:
    values = [published(table)[model].get(column, NAN) for model in models]
    return [value[0] if isinstance(value, list) else value for value in values]


def _hiding(found: Findings, attribute: str, z: float) -> Claim:
    """What either probe finds is there, so the better one counts."""
    accuracies, errors = [], []
    for model in COMPARED:
        probe = max(("mlp", "linear"), key=lambda name: found.probe(model, attribute, name))
        accuracies.append(found.probe(model, attribute, probe))
        errors.append(found.probe(model, attribute, probe, "balanced_se"))
    text = "DebFace hides an attribute from a probe"
    printed = _printed("table_2", attribute)
    return Claim(text, attribute, "table_2", printed, accuracies, z * hypot(*errors))


def _claims(found: Findings) -> Iterator[Claim]:
    with_intervals = 2 * len(found.attributes) + 1
    z = NormalDist().inv_cdf(1 - TAIL / with_intervals)  # or one of many would hold by luck
    for attribute in found.attributes:
        yield _hiding(found, attribute, z)
    errors = found.cohorts.get("biasness_errors", {}).get("debface", {})
    for scope in ("cell", *found.attributes):
        yield Claim(
            "DebFace lowers the biasness of verification",
            "all cohorts" if scope == "cell" else scope,
            "table_1",
            _printed("table_1", "all" if scope == "cell" else scope),
            [found.biasness(model, scope) for model in COMPARED],
            z * errors.get(scope, NAN),
        )
    for attribute in found.attributes:
        cells = [found.select("estimation", model=model, target=attribute) for model in COMPARED]
        yield Claim(
            "DebFace lowers the biasness of estimates",
            attribute,
            "table_1",
            _printed("table_1", f"estimation_{attribute}"),
            [biasness(rows.accuracy) for rows in cells],
        )
    for attribute in (a for a in found.attributes if a in ("race", "age")):
        shares = [found.crossing(model, attribute) for model in COMPARED]
        text = "More of DebFace's false accepts cross groups"
        yield Claim(text, attribute, "figure_7", [NAN, NAN], shares, rises=True)
    across_ages, fused = "DebFace beats BaseFace across ages", "DemoID beats BaseFace"
    for text, rival, table, title, benchmark, metric in (
        (fused, "demoid", "table_4", "LFW", "lfw", "accuracy"),
        (fused, "demoid", "table_4", "IJB-A", "ijba", "tar@0.001"),
        (across_ages, "debface", "table_s5", "FG-NET", "fgnet", "rank1"),
        (across_ages, "debface", "table_s5", "CACD-VS", "cacd_vs", "accuracy"),
    ):
        models = ("baseface", rival)
        values = [
            found.one("benchmarks", "value", benchmark=benchmark, model=model, metric=metric)
            for model in models
        ]
        yield Claim(text, title, table, _printed(table, benchmark, models), values, rises=True)


def judged(found: Findings) -> list[tuple[Claim, str]]:
    """Synthetic faces say nothing about the paper, and a broken model nothing about DebFace."""
    is_void = found.synthetic or bool(found.alarms())
    return [(claim, NOT_TESTED if is_void else claim.outcome) for claim in _claims(found)]


def tally(found: Findings) -> str:
    if found.synthetic:
        return "The data is synthetic, so nothing about the paper follows."
    if found.alarms():
        return "A model seems broken, as the warning says, so none of the paper's claims is judged."
    counts = Counter(outcome for _, outcome in judged(found))
    parts = {
        "held": counts[HELD],
        "held more weakly than printed": counts[WEAKER],
        "did not hold": counts[FAILED],
        "had too little data": counts[UNCLEAR],
        "had no interval to judge by": counts[SAME] + counts[OPPOSITE],
        "went untested": counts[NOT_TESTED],
    }
    told = [f"{count or 'none'} {what}" for what, count in parts.items() if count or what == "held"]
    return f"Of {counts.total()} claims of the paper, {listed(told)}."


def _title(evidence: str) -> str:
    return evidence.replace("_", " ").title()


def _from_to(values: list[float], word: str = "→") -> str:
    return BLANK if is_missing(sum(values)) else f"{values[0]:.2f} {word} {values[1]:.2f}"


def sentences(found: Findings) -> list[Markup]:
    """One for each claim that was tested, with the attributes that share its outcome."""
    together: dict[tuple[str, str, str], list[str]] = {}
    for claim, outcome in judged(found):
        if outcome != NOT_TESTED:
            detail = f"{claim.subject} ({_from_to(claim.measured, 'to')})"
            together.setdefault((outcome, claim.text, claim.evidence), []).append(detail)
    return [
        Markup("<strong>{}:</strong> “{}”, for {}. See {}.").format(
            outcome, text, listed(details), link(_title(evidence), evidence)
        )
        for (outcome, text, evidence), details in together.items()
    ]


def table(found: Findings) -> Table:
    rows = []
    for claim, outcome in judged(found):
        change = BLANK if is_missing(claim.change) else f"{claim.change:+.2f}"
        change += "" if is_missing(claim.margin) else f" ± {claim.margin:.2f}"
        cells = [
            replace(words(outcome), mark=MARKS.get(outcome, "")),
            words(_from_to(claim.printed)),
            words(_from_to(claim.measured)),
            words(change),
            Cell(_title(claim.evidence), link=claim.evidence),
        ]
        rows.append(Row(claim.text, claim.subject, cells))
    here = "Measured on synthetic data" if found.synthetic else "Measured in this run"
    headings = columns("Outcome", numeric=False)
    headings += columns("Printed by Gong et al.", here, "Measured change")
    headings += columns("Evidence", numeric=False)
    caption = "Each arrow leads from BaseFace's value to that of the model in the claim."
    return Table("The paper's claims.", caption, headings, rows, METHOD, stub="Claim")
