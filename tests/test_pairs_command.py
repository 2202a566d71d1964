"""`faceparity pairs`: the pairs to send to a service."""

import itertools

import numpy as np
import pandas as pd
import pytest

from helpers import command_here


def write_images(folder, people):
    """`people` has each person's site and number of images."""
    rows = [
        (f"p{number}/{shot}.jpg", f"p{number}", site, "selfie" if shot else "document")
        for number, (site, shots) in enumerate(people)
        for shot in range(shots)
    ]
    images = pd.DataFrame(rows, columns=["image", "identity", "site", "kind"])
    images.to_csv(folder / "images.csv", index=False)
    return images


def draw(folder, budget, *more, out="pairs.csv", status=0):
    options = ["--images", "images.csv", "--budget", budget, "--out", out, "--attributes", "site"]
    said = command_here(folder, "pairs", *options, *more, status=status)
    return said if status else pd.read_csv(folder / out)


def couples(pairs):
    return {frozenset(both) for both in zip(pairs.image1, pairs.image2, strict=True)}


def test_groups_and_people_get_equal_shares_whatever_their_size(tmp_path):
    write_images(tmp_path, [("big", 80)] + [("big", 4)] * 199 + [("small", 4)] * 40)
    pairs = draw(tmp_path, 1000)
    assert len(couples(pairs)) == len(pairs) == 1000 and (pairs.image1 != pairs.image2).all()
    assert (pairs.label == (pairs.id1 == pairs.id2)).all()
    within = pairs[pairs.site1 == pairs.site2]
    counts = pd.crosstab(within.site1, within.label)
    assert (counts[1] == 150).all() and counts[0].between(300, 400).all()
    for (_, label), part in within.groupby(["site1", "label"]):
        uses = (part.id1 if label else pd.concat([part.id1, part.id2])).value_counts()
        assert uses.max() <= uses.mean() + (1 if label else 3)
    assert pairs.melt("fold", ["id1", "id2"]).groupby("value").fold.nunique().max() == 1
    assert set(pairs.fold.dropna()) == {1, 2, 3, 4, 5}

    pd.testing.assert_frame_equal(draw(tmp_path, 1000), pairs)
    assert couples(draw(tmp_path, 1000, "--seed", 1)) != couples(pairs)


@pytest.mark.parametrize("between", [False, True])
def test_a_large_budget_gives_every_pair_once(tmp_path, between):
    images = write_images(tmp_path, [("a", 3), ("b", 1), ("a", 2), ("", 4)] * 3)
    documents, selfies = (images.image[images.kind == kind] for kind in ("document", "selfie"))
    if between:
        pairs = draw(tmp_path, 9999, "--between", "kind=document,selfie")
        expected = list(itertools.product(documents, selfies))
        assert pairs.image1.isin(documents).all()
    else:
        pairs, expected = draw(tmp_path, 9999), list(itertools.combinations(images.image, 2))
    assert (couples(pairs), len(pairs)) == ({*map(frozenset, expected)}, len(expected))


def test_the_file_is_audited_once_it_has_scores_and_is_then_never_replaced(tmp_path):
    write_images(tmp_path, [("a", 3), ("b", 3)] * 12)
    pairs = draw(tmp_path, 400)
    pairs["score"] = 0.3 * pairs.label + np.random.default_rng(0).uniform(0, 0.6, 400)
    pairs.to_csv(tmp_path / "pairs.csv", index=False)
    options = ["--out", "audit", "--methods", "baseline", "--threshold", 0.5]
    command_here(tmp_path, "audit", "pairs.csv", *options)
    groups = pd.read_csv(tmp_path / "audit/groups.csv").query("threshold == 0.5").set_index("group")
    impostors = pairs.query("site1 == 'a' and site2 == 'a' and label == 0")
    assert groups.fmr["a"] == pytest.approx((impostors.score >= 0.5).mean())

    for name in ("pairs.csv", "images.csv"):
        before = (tmp_path / name).read_bytes()
        draw(tmp_path, 9, out=name, status=2)
        assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize("columns", [["arcface_v2"], ["vendor1", "vendor2"]])
def test_scores_under_any_name_are_never_replaced(tmp_path, columns):
    write_images(tmp_path, [("a", 3), ("b", 3)] * 3)
    scored = draw(tmp_path, 20).assign(**dict.fromkeys(columns, 0.5))
    scored.to_csv(tmp_path / "pairs.csv", index=False)
    draw(tmp_path, 9, status=2)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "pairs.csv"), scored)


def test_a_table_without_people_is_refused_unless_each_image_is_one(tmp_path):
    (tmp_path / "images.csv").write_text("image,site\na,x\nb,x\nc,y\n")
    assert "identity=image" in draw(tmp_path, 9, status=2)
    pairs = draw(tmp_path, 9, "--columns", "identity=image")
    assert (pairs.label.tolist(), "fold" in pairs) == ([0, 0, 0], False)
