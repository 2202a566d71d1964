import numpy as np
import pandas as pd
import pytest

from faceparity.auditing.folds import summarise
from helpers import CONFORMANCE, comparisons, held_out, metrics_of


@pytest.mark.parametrize("method", ["baseline", "faircal", "fsn", "oracle"])
def test_probabilities_and_every_metric_match_the_papers_code(method):
    images, pairs = (pd.read_csv(CONFORMANCE / f"{name}.csv") for name in ("images", "pairs"))
    data = comparisons(images, pairs, clusters=images.cluster)
    result, _ = held_out(method, data, "reproduction")

    expected = pd.read_csv(CONFORMANCE / "expected_probabilities.csv")[method]
    np.testing.assert_allclose(result.of().probability, expected, rtol=0, atol=1e-6)

    folds = metrics_of(data, result, "reproduction")
    found = summarise(folds, [], ddof=1).set_index("metric")[["mean", "sd"]]
    found = found.join(folds.pivot(index="metric", columns="fold", values="value"))
    cells = pd.read_csv(CONFORMANCE / "expected_metrics.csv", index_col=[0, 1]).loc[method]
    assert len(cells) == 31
    np.testing.assert_allclose(found.loc[cells.index], cells, rtol=0, atol=1e-4)
