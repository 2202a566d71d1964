"""The manual's examples and links."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from types import SimpleNamespace

import jsonschema
import numpy as np
import onnx
import pandas as pd
import pytest
import yaml
from sklearn.metrics import roc_auc_score

import faceparity
from benchmarks.material import Material
from faceparity.config.load import defaults, load_config
from faceparity.jobs.stages import STAGES
from helpers import (
    REPOSITORY,
    build,
    command_here,
    environment,
    synthetic_people,
    write_config,
    write_synthetic,
)

PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("docs/*.md"))]
SCHEMA = json.loads((REPOSITORY / "workflow/schemas/config.schema.json").read_text())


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
        load_config(given)
        jsonschema.validate(given, SCHEMA)


def test_the_schema_accepts_the_shipped_configs_and_their_commented_examples():
    template = (REPOSITORY / "config.yaml").read_text()
    examples = re.sub(r"^# (?=\w+:$|  )", "", template, flags=re.MULTILINE)
    smoke = (REPOSITORY / "tests/smoke.yaml").read_text()
    assert "studies" in yaml.safe_load(examples)
    for config in (defaults(), *map(yaml.safe_load, (template, examples, smoke))):
        jsonschema.validate(config, SCHEMA)
    jsonschema.validate({"studies": {"lfw": None}, "models": {"webface": {"sha256": None}}}, SCHEMA)


@pytest.mark.parametrize(
    "config",
    [{"sead": 1}, {"studies": {"lfw": {"cluster": 2}}}, {"models": {"arcface": {"mean": [1, 2]}}}],
)
def test_the_schema_rejects_wrong_settings(config):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config, SCHEMA)


def test_saving_and_applying_a_calibrator_work_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_synthetic(tmp_path)
    (tmp_path / "vectors.parquet").rename("embeddings.parquet")
    page = REPOSITORY / "docs/shipping.md"
    for line in "".join(blocks(page, "sh")).splitlines():
        command_here(tmp_path, *shlex.split(line)[1:])
    decisions = [
        line.endswith(",1") for line in (tmp_path / "decisions.csv").read_text().split()[1:]
    ]

    images, vectors, pairs = synthetic_people()
    row = {name: number for number, name in enumerate(images.image)}
    rows = pairs[["image1", "image2"]].map(row.get).to_numpy()
    names = {"pairs": rows, "labels": pairs.label, "embeddings": vectors, "people": images.identity}
    names |= {"new_pairs": rows, "new_embeddings": vectors}
    exec(blocks(page, "python")[0], names)
    for matches in (decisions, names["matches"]):
        accepted = np.array(matches)
        assert accepted[pairs.label == 0].mean() <= 0.001
        assert accepted[pairs.label == 1].mean() > 0.1


def test_the_audit_from_python_works_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images, vectors, pairs = synthetic_people()
    names = {"pairs": pairs, "images": images.rename(columns={"site": "group"}), "vectors": vectors}
    exec(blocks(REPOSITORY / "docs/audit.md", "python")[0], names)
    assert set(names["overall"].genuine) == {pairs.label.sum()}
    assert (tmp_path / "audit/report.html").is_file()
    by_name = dict(zip(images.image, vectors, strict=True))
    service = SimpleNamespace(compare=lambda one, other: by_name[one] @ by_name[other])
    names |= {"faceparity": faceparity, "service": service}
    exec(blocks(REPOSITORY / "docs/audit.md", "python")[2].replace("20_000", "900"), names)
    assert names["audit"].groups.eval("genuine + impostors")[0] == 900


def test_the_tutorial_works_as_written(tmp_path):
    """On drawn faces in LFW's place, and a FaceNet with random weights."""
    page, material = REPOSITORY / "docs/tutorial.md", Material(tmp_path / "made", None, None)
    weights = material.facenets[0]
    material.images(160)
    shutil.copytree(tmp_path / "made/drawn", tmp_path / "data/lfw/lfw_funneled")
    (config,) = map(yaml.safe_load, blocks(page, "yaml"))
    write_config(tmp_path, config | {"models": {"webface": {"weights": str(weights)}}})

    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    run, *others = (shlex.split(line)[1:] for line in lines)
    assert run[0] == "run"
    printed = [build(tmp_path, *run[1:]), *(command_here(tmp_path, *words) for words in others)]
    assert "results/lfw/report.html" in printed[0]
    assert "held-out" in printed[1].lower()
    pairs = pd.read_csv(tmp_path / "results/pairs/lfw.csv")
    decisions = pd.read_csv(tmp_path / "decisions.csv")
    assert decisions.image1.tolist() == pairs.image1.tolist()
    assert 0 < decisions.match[pairs.label == 0].mean() < 0.005
    assert roc_auc_score(pairs.label, decisions.score) > 0.6
    outputs = {output.name for output in onnx.load(tmp_path / "fix.onnx").graph.output}
    assert outputs >= {"score", "probability", "match"}


def test_the_architecture_page_has_the_rules_graph_and_every_package():
    page = REPOSITORY / "docs/architecture.md"
    script = REPOSITORY / "docs/draw_graph.py"
    drawn = subprocess.check_output([sys.executable, script], text=True, env=environment())
    assert blocks(page, "mermaid") == [drawn]
    assert set(re.findall(r"\w+", drawn)) - {"graph", "LR"} == set(STAGES)
    packages = {path.parent.name for path in REPOSITORY.glob("workflow/faceparity/*/__init__.py")}
    assert set(re.findall(r"^  (\w+)/", page.read_text(), re.MULTILINE)) == packages
