"""audit.json: a study's outcome and what it rests on, for programs to read."""

import json
from collections.abc import Sequence
from importlib import metadata
from typing import Any

import pandas as pd

from faceparity.report.audit.checks import checks_table, outcome_of_audit, outcome_of_study
from faceparity.report.audit.headlines import headlines
from faceparity.report.audit.view import Audit

NOT_JUDGED = "not judged"


def outcome_or_not_judged(audits: Sequence[Audit]) -> str:
    """Without a limit nothing has passed."""
    return outcome_of_study(audits) if audits[0].about["limits"] else NOT_JUDGED


def as_json(audits: Sequence[Audit]) -> str:
    """A number that is unknown or infinite is null."""
    about = audits[0].about
    record = {
        "program": "faceparity",
        "version": metadata.version("faceparity"),
        "outcome": outcome_or_not_judged(audits),
        "limits": about["limits"],
        "checks": _records(checks_table(audits)),
        "findings": [_findings(audit) for audit in audits],
        "inputs": _hashes(audits),
        "seed": about["seed"],
    }
    return json.dumps(record, indent=2, allow_nan=False) + "\n"


def _hashes(audits: Sequence[Audit]) -> dict[str, str]:
    """The sha256 of each input file, and of each model's embeddings or weights."""
    hashes, has_several = {}, len({audit.run["dataset"] for audit in audits}) > 1
    for audit in audits:
        own = dict(audit.run["sha256"])
        if audit.run["weights_sha256"]:
            own[f"model {audit.run['model']}"] = audit.run["weights_sha256"]
        if calibrator := audit.run["calibrator"]:
            own[calibrator["file"]] = calibrator["sha256"]
        prefix = f"{audit.run['dataset']}/" if has_several else ""
        hashes |= {prefix + name: digest for name, digest in own.items()}
    return hashes


def _findings(audit: Audit) -> dict[str, Any]:
    rates = ["threshold", *(r + end for r in ("fmr", "fnmr") for end in ("", "_low", "_high"))]
    return {
        **{key: audit.run[key] for key in ("dataset", "model", "synthetic")},
        "outcome": outcome_of_audit(audit) if audit.about["limits"] else NOT_JUDGED,
        "operating_point": audit.point,
        **_records(audit.rows("", audit.point)[rates])[0],
        "headlines": headlines(audit),
        "warnings": [*filter(None, [audit.run["alarm"]]), *audit.run["warnings"]],
    }


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    known = table.notna() & ~table.isin([float("inf"), float("-inf")])
    return table.astype(object).where(known, None).to_dict("records")
