"""Tables from data frames, and the figures that several pages share."""

import numpy as np
import pandas as pd

from faceparity.report import style
from faceparity.report.rendering import (
    BLANK,
    COUNT,
    RATE,
    Column,
    make_table,
    out_of,
    table_block,
)
from faceparity.report.typesetting import save_table


def texts(table):
    return [[row.section, row.label, *(cell.marked for cell in row.cells)] for row in table.rows]


def test_each_format_shows_its_numbers_and_a_dash_for_none():
    frame = pd.DataFrame(
        {
            "label": ["a", "b", "c"],
            "mean": [1234.5, 2, "not run"],
            "mean_sd": [0.25, None, None],
            "mean_mark": ["differs", None, ""],
            "fmr": [0.0000123456, 0.5, None],
            "fmr_low": [0, None, 0],
            "fmr_high": [np.inf, None, 1],
            "errors": pd.array([1200, 0, None], "Int64"),
            "pairs": [3000, 5, 5],
        }
    )
    formats = {"fmr": RATE, "errors": out_of("pairs"), "absent": COUNT}
    columns = [Column("mean", ""), *(Column(key, "", format=f) for key, f in formats.items())]
    assert texts(make_table(frame, "", "", columns)) == [
        ["", "a", "1,234.50 ± 0.25 ✗", "0.00123 (0 to ∞)", "1,200 of 3,000", BLANK],
        ["", "b", "2.00", "50", "0 of 5", BLANK],
        ["", "c", "not run", BLANK, BLANK, BLANK],
    ]


def test_rows_stand_side_by_side_under_each_heading():
    frame = pd.DataFrame(
        [("s", "a", "low", 1), ("t", "a", "low", 2), ("s", "a", "high", 3)],
        columns=["section", "label", "band", "n"],
    )
    table = make_table(frame, "", "", [Column("n", "N", format=COUNT)], across="band")
    assert [column.heading for column in table.columns] == ["low: N", "high: N"]
    assert texts(table) == [["s", "a", "1", "3"], ["t", "a", "2", BLANK]]


def test_users_text_stays_text(tmp_path):
    text = r"=1+1 <b>a|b</b> 50% & $x_1$ \input{y}"
    frame = pd.DataFrame({"section": [text], "label": text, "c": text})
    table = make_table(frame, "T.", text, [Column("c", text)], notes=[text], name="t")
    save_table(tmp_path, "t", frame, table)
    assert pd.read_csv(tmp_path / "tables/t.csv").c[0] == "'" + text
    assert "<b>" not in table_block(table)
    assert (tmp_path / "tables/t.md").read_text().count(r"\<b\>a\|b") == 6
    latex = r"50\% \& \$x\_1\$ \textbackslash{}input\{y\}"
    written = (tmp_path / "tables/t.tex").read_text()
    assert latex in written
    assert (written.count(r"50\%"), written.count(r"\input")) == (6, 0)


def test_heat_maps_share_a_scale_and_name_their_extremes():
    grid = pd.DataFrame([[1, 2], [np.nan, 4]], ["a", "b"], ["x", "y"])
    figure = style.heat_maps({"One": grid, "Two": 2 * grid}, "AUC")
    assert [axes.images[0].get_clim() for axes in figure.axes[:2]] == [(1, 8), (1, 8)]
    assert [text.get_text() for text in figure.axes[0].texts] == ["1.0", "2.0", BLANK, "4.0"]
    assert "Two: lowest for x and a 2.0; highest for y and b 8.0." in style.text_alternative(figure)
