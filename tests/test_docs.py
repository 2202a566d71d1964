"""The manual's examples and links."""

import re
import shlex

import pytest
import yaml
from faceparity.config.stages import STAGES

from faceparity.config.load import load_config
from helpers import REPOSITORY, faceparity, synthetic_people, write_synthetic

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_configs_are_valid(page, tmp_path, monkeypatch):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for block in blocks(page, "yaml"):
        given = yaml.safe_load(block)
        assert given.keys() <= load_config(given).config.model_fields_set


def test_saving_and_applying_a_calibrator_work_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_synthetic(tmp_path)
    (tmp_path / "vectors.parquet").rename("embeddings.parquet")
    page = REPOSITORY / "docs/audit.md"
    for line in blocks(page, "sh")[1].splitlines():
        faceparity(tmp_path, *shlex.split(line)[1:])
    decisions = [
        line.endswith(",1") for line in (tmp_path / "decisions.csv").read_text().split()[1:]
    ]

    images, vectors, pairs = synthetic_people()
    row = {name: number for number, name in enumerate(images.image)}
    rows = pairs[["image1", "image2"]].map(row.get).to_numpy()
    names = {"pairs": rows, "labels": pairs.label, "embeddings": vectors, "people": images.identity}
    names |= {"new_pairs": rows, "new_embeddings": vectors}
    with pytest.warns(UserWarning, match="too few|match a person"):
        exec(blocks(page, "python")[0], names)
    for matches in (decisions, names["matches"]):
        assert (matches == pairs.label).mean() > 0.8


def test_the_architecture_page_names_every_stage_and_package():
    page = REPOSITORY / "docs/architecture.md"
    assert set(re.findall(r"\w+", blocks(page, "mermaid")[0])) - {"graph", "LR"} == set(STAGES)
    packages = {path.parent.name for path in REPOSITORY.glob("workflow/faceparity/*/__init__.py")}
    assert set(re.findall(r"^  (\w+)/", page.read_text(), re.MULTILINE)) == packages
