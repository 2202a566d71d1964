"""The smoke run against the tables of version 1."""

import re
import zipfile
from importlib import metadata
from pathlib import Path

import pandas as pd
import pytest

from helpers import REPOSITORY

MADE_WITH = {"processor": ["AuthenticAMD", "25", "1"], "torch": "2.14.1", "numpy": "2.4.6"}
OF_AN_INTERVAL = re.compile(r"(^|_)(low|high|effective_pairs|verdict)$")
"""Version 1's intervals were too narrow. `test_coverage.py` tests today's."""


def this_machine():
    about = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    processor = re.findall(r"^(?:vendor_id|cpu family|model)\s*: (.*)", about, re.MULTILINE)[:3]
    return {"processor": processor} | {name: metadata.version(name) for name in ("torch", "numpy")}


@pytest.fixture(scope="module")
def tables(smoke):
    with zipfile.ZipFile(REPOSITORY / "tests/data/smoke-tables.zip") as stored:
        return {
            name: (pd.read_csv(stored.open(name)), pd.read_csv(smoke / "results" / name))
            for name in stored.namelist()
        }


def test_every_table_keeps_its_columns_in_their_order(tables):
    assert len(tables) == 32
    for name, (old, new) in tables.items():
        assert [column for column in new if column in old] == list(old), name


@pytest.mark.parametrize("name", ["groups", "fairness", "gains", "summary"])
def test_the_same_things_are_measured_on_any_machine(tables, name):
    keys = ["dataset", "model", "method", "attribute", "operating_point", "measure", "metric"]
    old, new = (
        table.filter(keys).drop_duplicates(ignore_index=True)
        for table in tables[f"demo-faircal/{name}.csv"]
    )
    pd.testing.assert_frame_equal(new, old)


def as_in_version_1(name, table):
    """Without the rows added since, and the accuracies of probes, which now weigh their classes."""
    if not name.startswith("demo-debface/"):
        return table
    table = table[~table.note.fillna("").str.contains("extension")].reset_index(drop=True)
    if name.endswith("probes.csv"):
        return table.assign(accuracy=0.0, balanced=0.0)
    if name.endswith("table_2.csv"):
        table = table[~table.row.str.endswith("linear probe, balanced accuracy")]
        probed = (table.source == "this run") & table.row.str.match("(?i)baseface|debface")
        return table.assign(**{a: table[a].mask(probed) for a in ("gender", "race")})
    return table


@pytest.mark.skipif(this_machine() != MADE_WITH, reason="training rounds differently here")
def test_every_estimate_is_the_same(tables):
    for name, both in tables.items():
        old, new = (as_in_version_1(name, table) for table in both)
        columns = [column for column in old if not OF_AN_INTERVAL.search(column)]
        # Version 1 let a WERM fall under 1.
        rows = old.index[old.measure != "werm"] if "measure" in old else old.index
        assert len(new) == len(old), name
        # Version 1 projected a lost image too, which moved the others' rounding in float32.
        is_agenda = old.astype(str).apply(lambda cells: cells.str.lower() == "agenda").any(axis=1)
        for part, tolerance in ((rows[~is_agenda[rows]], 0), (rows[is_agenda[rows]], 1e-4)):
            pd.testing.assert_frame_equal(
                new.loc[part, columns], old.loc[part, columns], rtol=1e-12, atol=tolerance, obj=name
            )
