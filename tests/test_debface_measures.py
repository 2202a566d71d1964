"""DebFace's pooling of data sets and templates, and its benchmarks' protocols."""

import numpy as np
import pandas as pd
import pytest

from faceparity.debface.measures import benchmark_scores, biasness, pool_templates
from faceparity.debface.pools import label_images, pool_datasets
from faceparity.errors import FaceparityError
from faceparity.metrics.pairs import NO_FOLD


def test_a_template_counts_a_video_once():
    unit = np.array([[1, 0], [0, 1], [0, 1], [0, 1], [0, 0], [0, 0]], np.float32)
    template, medium = np.array([0, 0, 0, 0, 0, 1]), np.array([5, 6, 6, 6, 7, 8])
    np.testing.assert_allclose(
        pool_templates(unit, template, medium, by_medium=True),
        [[0.5**0.5] * 2, [0, 0]],
        atol=1e-6,
    )
    np.testing.assert_allclose(
        pool_templates(unit, template, medium, by_medium=False), [[0.25, 0.75], [0, 0]]
    )


def test_biasness_is_the_papers():
    assert biasness(np.array([95.95, 93.67, 94.33, 94.78])) == pytest.approx(0.8315, abs=1e-4)


def test_a_lost_image_counts_as_a_failure():
    unit = np.array([[1, 0], [1, 0], [0, 1], [0, 0]], np.float32)
    images = pd.DataFrame({"identity": list("aabb")})
    (rank_one,) = benchmark_scores("fgnet", images, pd.DataFrame(), unit, by_medium=True)
    assert rank_one.value == 50
    pairs = pd.DataFrame({"first": [0, 2, 0, 1], "second": [1, 3, 2, 2]})
    pairs = pairs.assign(label=[True, True, False, False])
    twice = pd.concat([pairs.assign(fold=1), pairs.assign(fold=2)])
    scores = benchmark_scores("lfw", images, twice, unit, by_medium=True)
    assert [score.value for score in scores] == [75, 75]


def accuracy_in(folds):
    """Of a genuine and an impostor pair in turn, which are told apart; then one that is not."""
    unit = np.array([[1, 0], [1, 0], [0, 1], [1, 0]], np.float32)
    pairs = pd.DataFrame({"first": 0, "second": [1, 2, 1, 2, 3][: len(folds)], "fold": folds})
    images = pd.DataFrame({"identity": list("aabc")})
    pairs = pairs.assign(label=pairs.second == 1)
    return next(benchmark_scores("lfw", images, pairs, unit, by_medium=True)).value


def test_pairs_that_span_two_folds_are_no_fold_of_a_benchmark():
    assert accuracy_in([1, 1, 2, 2, NO_FOLD]) == 100


@pytest.mark.parametrize("folds", [[1, 1, 1, 1], [1, 2, 1, 2], [1, 1, NO_FOLD, NO_FOLD]])
def test_a_benchmark_with_nothing_to_set_a_threshold_on_has_no_accuracy(folds):
    with pytest.raises(FaceparityError, match="lfw"):
        accuracy_in(folds)


def test_pooling_drops_repeated_people_and_votes_per_person():
    def labelled(dataset, people, genders, sites):
        images = pd.DataFrame(
            {"identity": people, "group:gender": list(genders), "group:site": list(sites)}
        )
        return label_images(dataset, images.assign(image=images.index), ["gender", "site"], {})

    one = labelled("one", ["Ann_Other"] * 3 + ["001"], "XYXY", "1234")
    two = labelled("two", ["AnnOther", "001"], "XX", "56")
    pool, repeated = pool_datasets({"one": one, "two": two}, {}, 0)
    assert (repeated, "".join(pool.gender), "".join(pool.site)) == (1, "XXXYX", "12346")
    assert pool.person.nunique() == 3
    limited, _ = pool_datasets({"one": one, "two": two}, {"one": 1}, 0)
    assert limited.query("dataset == 'one'").person.nunique() == 1
