"""What made a report: versions, commit, config, hashes and devices."""

import platform
import subprocess
from collections.abc import Iterable, Mapping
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


def provenance_blocks(settings: Mapping[str, Any], facts: Iterable[Fact]) -> list[Markup]:
    listings = settings.get("listings", {}).items()
    listed = [("Names, sizes and times of the images (sha256)", *listing) for listing in listings]
    rows = [Row(section, name, [words(v)]) for section, name, v in (*facts, *listed, *_software())]
    table = Table(
        "Inputs, devices and software.", "", columns("Value", numeric=False), rows, stub="Item"
    )
    config = yaml.safe_dump(
        settings["config"], sort_keys=False, default_flow_style=None, allow_unicode=True
    )
    return [table_block(table), preformatted(config)]


def kept_banners(settings: Mapping[str, Any]) -> list[str]:
    if kept := settings.get("kept"):
        return [
            f"Kept from an earlier version of the code, by the `keep` setting: {', '.join(kept)}."
        ]
    return []
