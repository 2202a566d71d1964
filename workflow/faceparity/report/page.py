"""A page: one HTML file that needs no network, put together from blocks, and what made it."""

import base64
import platform
import re
import subprocess
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import pandas as pd
import yaml
from markupsafe import Markup

from faceparity.auditing.audit import Provenance
from faceparity.report.tables import TABLE_WIDTHS, TEMPLATES, Column, Table, as_html, make_table

PACKAGES = (
    "faceparity", "snakemake", "numpy", "scipy", "pandas", "pyarrow", "scikit-learn", "faiss-cpu",
    "torch", "facenet-pytorch", "onnxruntime", "onnxruntime-gpu", "betacal", "pillow", "matplotlib",
)  # fmt: skip
Fact = tuple[str, str, str]
"""A section, a name and a value."""


def subheading(text: str) -> Markup:
    return Markup("<h3>{}</h3>").format(text)


def paragraph(text: str) -> Markup:
    return Markup("<p>{}</p>").format(text)


def bullets(items: Iterable[str]) -> Markup:
    return Markup("<ul>{}</ul>").format(Markup().join(map(Markup("<li>{}</li>").format, items)))


def link(text: str, name: str) -> Markup:
    """To the table or figure of that name on the same page."""
    return Markup('<a href="#{}">{}</a>').format(name, text)


def preformatted(text: str) -> Markup:
    return Markup("<pre>{}</pre>").format(text)


def table_block(table: Table) -> Markup:
    return Markup(as_html(table))


def table_blocks(*tables: Table) -> list[Markup]:
    """Of the tables that have rows."""
    return [table_block(table) for table in tables if table.rows]


def picture(png: bytes, title: str, caption: str, *, alt: str = "", name: str = "") -> Markup:
    """`alt` says what it shows to someone who cannot see it, and `name` is its anchor."""
    anchor = Markup(' id="{}"').format(name) if name else ""
    return Markup(
        "<figure{}><figcaption><strong>{}</strong> {}</figcaption>"
        '<img alt="{}" src="data:image/png;base64,{}"></figure>'
    ).format(anchor, title, caption, alt or f"{title} {caption}", base64.b64encode(png).decode())


def section_anchor(heading: str) -> str:
    """The name by which `link` reaches a section."""
    return "section-" + re.sub(r"\W+", "-", heading.lower()).strip("-")


def render_page(
    title: str,
    banners: Sequence[str],
    sections: Mapping[str, Sequence[Markup]],
    *,
    folded: Collection[str] = ("Provenance",),
    opening: Sequence[Markup] = (),
) -> str:
    """The whole page, without the sections that have no blocks.

    The `opening` comes before the list of contents, and the `folded` sections start closed.
    """
    return TEMPLATES.get_template("page.html").render(
        title=title,
        banners=banners,
        opening=opening,
        sections={heading: blocks for heading, blocks in sections.items() if blocks},
        folded=folded,
        anchor=section_anchor,
        table_widths=TABLE_WIDTHS,
    )


def provenance_blocks(provenance: Provenance, facts: Iterable[Fact]) -> list[Markup]:
    """The inputs, devices and software behind a page, and its config."""
    digests = [("Digest of the data set's files", *item) for item in provenance.listings.items()]
    software = [("Software when this page was written", *item) for item in _software().items()]
    rows = pd.DataFrame([*facts, *digests, *software], columns=["section", "label", "value"])
    columns = [Column("value", "Value", numeric=False)]
    table = make_table(rows, "Inputs, devices and software.", "", columns, stub="Item")
    config = yaml.safe_dump(
        provenance.config, sort_keys=False, default_flow_style=None, allow_unicode=True
    )
    return [table_block(table), preformatted(config)]


def kept_banner(provenance: Provenance) -> str:
    """Which results were made by earlier code, or "" if none were."""
    text = ""
    if stages := ", ".join(stage for stage in provenance.kept if stage != "train"):
        text = f"Kept from an earlier version of the code, by the `keep` setting: {stages}. "
    if "train" in provenance.kept:
        text += "Some weights were trained by an earlier version of the code. "
        text += "To train them again, run with `-R train`."
    return text.strip()


def _software() -> dict[str, str]:
    python = f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    versions = {"commit": _commit(), "python": python}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _commit() -> str:
    """The commit of the checkout that this file is tracked in, which an installed copy lacks."""
    git = ["git", "-C", str(Path(__file__).parent)]
    try:
        subprocess.run(
            [*git, "ls-files", "--error-unmatch", __file__], check=True, capture_output=True
        )
        describe = [*git, "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(describe, check=True, capture_output=True, text=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown: not run from a git checkout"
