"""What `audit` returns."""

import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import pandas as pd
from markupsafe import Markup

from faceparity.api.out_folder import OutFolder, claimed
from faceparity.errors import refusals_explained
from faceparity.report import study_page
from faceparity.report.audit.record import outcome_or_not_judged
from faceparity.report.audit.terminal import terminal_summary
from faceparity.report.audit.view import ANSWERS
from faceparity.report.page import Provenance
from faceparity.report.summary import Summary

COPIED_AT_ONCE = 2**24
GLANCE = ["model", "attribute", "group", "people"]
GLANCE += [rate + end for rate in ("fmr", "fnmr") for end in ("", "_low", "_high")]


class Audit:
    """An audit's results. Printed, or shown in a notebook, it gives its summary.

    Each output file is a data frame of the same name, which is empty where the audit has no
    answer to that question.
    """

    outcome: str
    """`pass`, `fail` or `undecided`; or `not judged`, if no limit was set."""
    groups: pd.DataFrame
    checks: pd.DataFrame
    fairness: pd.DataFrame
    gains: pd.DataFrame
    suspects: pd.DataFrame
    comparison: pd.DataFrame
    cross_groups: pd.DataFrame
    one_threshold: pd.DataFrame
    equal_error: pd.DataFrame
    identification: pd.DataFrame
    quality: pd.DataFrame
    summary: pd.DataFrame
    folds: pd.DataFrame
    thresholds: pd.DataFrame
    pooled: pd.DataFrame
    losses: pd.DataFrame
    verdicts: pd.DataFrame

    def __init__(
        self,
        found: Summary,
        provenance: Provenance,
        predictions: IO[bytes],
        files: Sequence[str],
        inputs: Sequence[Path],
    ) -> None:
        self._found, self._provenance, self._predictions = found, provenance, predictions
        self._inputs = [path.absolute() for path in inputs]
        self.outcome, tables = outcome_or_not_judged(found.audits), found.public_tables()
        for name in Audit.__annotations__.keys() & tables.keys():
            setattr(self, name, tables[name])
        unanswered = [f"{name}.csv" for name in ANSWERS if tables[name].empty]
        self._files = [name for name in [*files, "report.html"] if name not in unanswered]

    def __del__(self) -> None:
        self._predictions.close()

    @property
    def predictions(self) -> pd.DataFrame:
        """Each method's held-out score for each pair. It is kept on disk until it is asked for."""
        self._predictions.seek(0)
        return pd.read_parquet(self._predictions)

    def save(self, folder: str | Path) -> Path:
        """Write what the command writes, in place of an earlier audit. Returns the page's path."""
        with refusals_explained(), claimed(Path(folder), self._inputs) as out:
            self._write(out)
        return Path(folder) / "report.html"

    def _write(self, out: OutFolder) -> None:
        with out.writing(self._files) as scratch:
            self._found.write_files(scratch)
            self._predictions.seek(0)
            with (
                (scratch / "predictions.parquet").open("wb") as copy,
                ThreadPoolExecutor(1) as beside,
            ):
                copying = beside.submit(shutil.copyfileobj, self._predictions, copy, COPIED_AT_ONCE)
                page = study_page.build(self._found, self._provenance)
                copying.result()
            (scratch / "report.html").write_text(page, encoding="utf-8")

    def __repr__(self) -> str:
        return "\n".join(terminal_summary(self._found))

    def _repr_html_(self) -> str:
        audits = self._found.audits
        rates = pd.concat([a.groups[a.groups.operating_point == a.point] for a in audits])
        rates = rates[rates.method == audits[0].method_at(audits[0].point)][GLANCE]
        table = rates.to_html(index=False, float_format="{:.3%}".format, na_rep="")
        return Markup('<pre style="white-space: pre-wrap">{}</pre>').format(self) + Markup(table)
