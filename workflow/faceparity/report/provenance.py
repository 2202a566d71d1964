"""What made a report: versions, commit, config, hashes and devices."""

import platform
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml
from markupsafe import Markup

from faceparity.report.page import preformatted, table_block
from faceparity.report.table import Row, Table, columns, words

PACKAGES = (
    "faceparity", "snakemake", "numpy", "scipy", "pandas", "pyarrow", "scikit-learn", "faiss-cpu",
    "torch", "facenet-pytorch", "onnxruntime", "onnxruntime-gpu", "betacal", "pillow", "matplotlib",
)  # fmt: skip
Fact = tuple[str, str, str]
"""A section, a name and a value."""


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


def _software() -> Iterable[Fact]:
    section = "Software when this page was written"
    yield section, "commit", _commit()
    yield (
        section,
        "python",
        f"{platform.python_version()} on {platform.system()} {platform.machine()}",
    )
    for package in PACKAGES:
        for found in metadata.distributions(name=package):
            yield section, package, found.version
            break


@dataclass(frozen=True)
class Provenance:
    config: dict[str, Any]
    listings: dict[str, str] = field(default_factory=dict)
    """By data set, a digest of the files that its reader uses."""
    kept: Sequence[str] = ()
    """The stages whose results were made by earlier code."""

    def blocks(self, facts: Iterable[Fact]) -> list[Markup]:
        listed = [("Digest of the data set's files", *listing) for listing in self.listings.items()]
        rows = [
            Row(section, name, [words(value)])
            for section, name, value in (*facts, *listed, *_software())
        ]
        headings = columns("Value", numeric=False)
        table = Table("Inputs, devices and software.", "", headings, rows, stub="Item")
        config = yaml.safe_dump(
            self.config, sort_keys=False, default_flow_style=None, allow_unicode=True
        )
        return [table_block(table), preformatted(config)]

    @property
    def banner(self) -> str:
        sentences = []
        if stages := ", ".join(stage for stage in self.kept if stage != "train"):
            sentences.append(
                f"Kept from an earlier version of the code, by the `keep` setting: {stages}."
            )
        if "train" in self.kept:
            sentences.append(
                "Some weights were trained by an earlier version of the code. To train them "
                "again, run with `-R train`."
            )
        return " ".join(sentences)
