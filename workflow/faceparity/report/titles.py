"""Titles and captions, which `snakemake --report` reads from the same files."""

from pathlib import Path

ASSETS = ["captions/*/*.rst"]


def read_caption(paper: str, name: str) -> tuple[str, str]:
    """The title, numbered as in the paper, and the caption."""
    text = (Path(__file__).with_name("captions") / paper / f"{name}.rst").read_text("utf-8")
    title, caption = (" ".join(part.split()) for part in text.split("\n\n", 1))
    kind, _, number = name.partition("_")
    return f"{kind.capitalize()} {number.upper()}. {title}", caption
