"""PyCave in its own conda environment. `make test-pycave` runs this."""

import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from helpers import faceparity, pending, write_config, write_synthetic

pytestmark = pytest.mark.pycave


def test_the_papers_study_compares_pycave_with_the_default_clusters(tmp_path):
    config = write_synthetic(tmp_path)
    table = pd.read_parquet(tmp_path / "vectors.parquet")
    site = pd.read_csv(tmp_path / "images.csv").site.factorize()[0]
    for vector, place in zip(vectors := [v.copy() for v in table.embedding], site, strict=True):
        vector[place] += 30  # three clusters that any library must find
    table.assign(embedding=vectors).to_parquet(tmp_path / "vectors.parquet")
    methods = ["baseline", "faircal", "faircal-gmm"]
    study = {"runs": {"mine": ["vendor"]}, "methods": methods, "clusters": 3, "sweep": []}
    write_config(tmp_path, config | {"studies": {"faircal": study}})
    faceparity(tmp_path, "run", "faircal", "--sdm", "conda")

    files = list(tmp_path.glob("results/cache/studies/**/pycave/*-seed0.parquet"))
    assert len(files) == 2
    for file in files:
        assert [adjusted_rand_score(site, c) for _, c in pd.read_parquet(file).items()] == [1] * 5
    found = pd.read_csv(tmp_path / "results/faircal/libraries.csv").query("library == 'pycave'")
    assert found.method.tolist() == methods[1:]
    assert found.difference.abs().max() < 1e-6
    page = (tmp_path / "results/faircal/report.html").read_text()
    assert page.count(">pycave<") == len(found)
    assert "PyCave failed" not in page
    assert not pending(tmp_path, "faircal", "--sdm", "conda")
