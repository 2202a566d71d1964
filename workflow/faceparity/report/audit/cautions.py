"""What a reader must know before trusting an audit's numbers."""

from collections.abc import Iterator, Mapping

from faceparity.auditing.measures import RAW
from faceparity.report.audit.view import Audit
from faceparity.report.audit.words import share
from faceparity.report.results import Results, run_title
from faceparity.report.tables import distinct


def alarms_of(results: Results) -> list[str]:
    """About the models that cannot tell people apart. They come before everything else."""
    runs = [run for run in results.available_runs if run["alarm"]]
    return [f"Warning: for {run_title(run)}, {run['alarm']}" for run in runs]


def data_cautions(audit: Audit) -> list[str]:
    """Whatever changes the meaning of the raw scores' rates."""
    cautions = list(_unreachable(audit))
    if failed := int(audit.rows("", audit.point).failed_comparisons.sum()):
        cautions.append(
            f"{failed:,} comparisons failed. They are counted by group, and are not in these rates."
        )
    cautions += _not_counted(audit.run["not_counted"])
    cautions += audit.run["calibrator"]["warnings"] if audit.run["calibrator"] else []
    return [*cautions, *audit.run["warnings"], *_likely_mistakes(audit)]


def _unreachable(audit: Audit) -> Iterator[str]:
    for target, nearest in audit.run["unreachable"].items():
        yield (
            f"No threshold reaches {audit.point_title(target)}: too many impostors share a high "
            f"score. The nearest that exists is {nearest['threshold']:g}, with an "
            f"FMR of {share(nearest['fmr'])} and an FNMR of {share(nearest['fnmr'])}."
        )


def _not_counted(counts: Mapping[str, int]) -> Iterator[str]:
    if repeats := counts.get("repeats"):
        text = f"{repeats:,} rows repeat a pair of images, which counts once in these rates."
        for what in ("score", "label"):
            if differing := counts.get(f"other_{what}s"):
                text += f" The {what}s differ in {differing:,} of them, and the first stands."
        yield text
    if own := counts.get("self_pairs"):
        yield f"{own:,} self-pairs, of an image against itself, are left out of these rates."


def _likely_mistakes(audit: Audit) -> Iterator[str]:
    likely = audit.suspects[audit.suspects.suspicion != ""]
    found = []
    for row in likely.drop_duplicates("suspicion").itertuples():
        who = f"{row.name} and {row.other_name}" if row.other_name else row.name
        found.append(f"{who} may be {row.suspicion} ({row.errors:,} of {row.pairs:,} pairs wrong)")
    if found:
        yield f"Check the labels: {'; '.join(found)}. See suspects.csv."


def missed_targets(audit: Audit) -> Iterator[str]:
    """One sentence for each method with a threshold that misses its target beyond chance."""
    misses: dict[str, list[str]] = {}
    for miss in audit.run["missed_targets"]:
        misses.setdefault(miss["method"], []).append(
            f"an {miss['rate'].upper()} of {share(miss['value'])} ({share(miss['low'])} to "
            f"{share(miss['high'])}) for {share(miss['target'])}"
        )
    for method, own in misses.items():
        yield (
            f"{audit.about['methods'][method]}'s threshold misses its target beyond chance on "
            f"held-out pairs, with {', and '.join(own)}."
        )
    # A threshold that is set on the measured pairs themselves can only fall short, through ties.
    overall = audit.groups[audit.groups.attribute == ""]
    for row in overall[overall.operating_point.str.startswith("fmr@")].itertuples():
        is_said = row.method == RAW and row.operating_point in audit.run["unreachable"]
        if not is_said and row.fmr_high < float(row.operating_point.partition("@")[2]):
            yield (
                f"{audit.about['methods'].get(row.method, row.method)}'s threshold for "
                f"{audit.point_title(row.operating_point)} misses its target beyond chance: tied "
                f"scores leave the FMR at {share(row.fmr)}."
            )


def method_notes(results: Results) -> Iterator[str]:
    """What went wrong in a method's fits, and which methods did not run."""
    left_out: dict[str, list[str]] = {}
    for result in results.about["results"]:
        title = results.about["methods"][result["method"]]
        if result["left_out"]:
            left_out.setdefault(
                f"{result['dataset']}: left out, as {result['left_out']}", []
            ).append(title)
        setting = f"{result['protocol']}, K = {result['clusters']}, seed {result['seed']}"
        where = f"{result['dataset']}, {result['model']}, {title} ({setting})"
        yield from (f"{where}: {warning}" for warning in result["warnings"])
    yield from (f"{reason}: {', '.join(distinct(titles))}." for reason, titles in left_out.items())
    if unasked := results.about["unasked"]:
        yield (
            "Left out, as they need embeddings and train for minutes to hours, unless named: "
            f"{', '.join(unasked)}."
        )
