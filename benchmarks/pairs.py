"""Benchmarks on synthetic pairs and embeddings of BFW's size."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks import floors, synthetic
from benchmarks.findings import Check, Finding, Timing
from benchmarks.processes import python, timed
from benchmarks.study import STUDY, Study
from faceparity.arrays import cosines, unit_length
from faceparity.auditing.measures import Measures
from faceparity.calibration.clustering import calibration_images, fit_centres, nearest_centre
from faceparity.config.registry import PRESETS
from faceparity.data.dataset import Embeddings
from faceparity.runtime import usable_cores

METHODS = ["baseline", "oracle", "fsn", "faircal"]
CLUSTERS = 100
BETACAL_POINTS = 0.5
"""How far betacal's early stop may move a metric, in points."""
AUDITED_PAIRS = 10_000_000


def _study(folder: Path, pair_count: int, **settings: Any) -> Study:
    images = synthetic.write_bfw(folder / "bfw", pair_count)
    synthetic.write_embeddings(folder / "embeddings.parquet", images, seed=0)
    settings.setdefault("methods", METHODS)
    return Study.write(
        folder,
        {"format": "bfw", "root": str(folder / "bfw")},
        {"model": {"kind": "precomputed", "embeddings": str(folder / "embeddings.parquet")}},
        **settings,
    )


def _largest_gap(study: Study, plain: Path, methods: list[str]) -> float:
    (folder,) = study.cached("studies/**/measures.files")
    results = Measures.load(folder).methods
    ours = pd.concat(result.metrics.assign(method=result.fit.method) for result in results)
    both = (
        pd.read_parquet(plain)
        .query("method in @methods")
        .merge(ours.fillna({"attribute": ""}), "left", ["method", "attribute", "metric", "fold"])
    )
    return float((both.value_x - both.value_y).abs().max(skipna=False))


def _points(study: Study) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """The embeddings of a study that has run, and which of them each fold is fitted on."""
    images = pd.read_parquet(study.cached("data/images.parquet")[0])
    vectors = Embeddings.load(study.cached("data/embeddings/**/*.parquet"), images.image).vectors
    scored = pd.read_parquet(study.cached("studies/**/scores.parquet")[0])
    return vectors, dict(calibration_images(scored, len(images), CLUSTERS))


def _floors(study: Study) -> Iterator[str]:
    results = study.folder / "results"
    for stage in ("score", "cluster", "calibrate"):
        seconds, start = floors.seconds_of(results, stage), floors.start_of(stage)
        yield f"`{stage}` took {seconds:.1f} s in all, and each job {start:.1f} s to start."
    vectors, folds = _points(study)
    with threadpool_limits(1):
        _, seconds = timed(
            lambda: [fit_centres(vectors[seen], CLUSTERS, seed=0) for seen in folds.values()]
        )
    yield f"Floor: faiss's k-means takes {seconds:.1f} CPU seconds."
    yield floors.starts(results)


def calibration(folder: Path) -> Iterator[Finding]:
    whole = _study(folder, synthetic.BFW_PAIRS).run("calibrate")
    yield Timing("Four methods, with the groups' rates, intervals and curves", whole)

    # Under a study's second protocol, `calibrate` gives only the metrics that the plain code does.
    study = _study(folder, synthetic.BFW_PAIRS, protocol=["strict", "reproduction"])
    metrics = folder / f"results/cache/studies/{STUDY}/data/model/reproduction/measures.files"
    cores = usable_cores()  # as for one run, since the first protocol's jobs are left out
    ours = study.build(metrics, "--set-threads", f"cluster={cores}", f"calibrate={cores}")
    out = folder / "plain.parquet"
    command = "benchmarks.plain.calibration", "bfw/bfw.csv", "embeddings.parquet", out
    yield Timing("Four methods, five folds", ours, python(folder, *command))
    yield from _floors(study)
    gap = _largest_gap(study, out, METHODS[:2])
    yield Check(
        "Baseline and Oracle, the largest gap in any metric, in points", gap, BETACAL_POINTS
    )

    # The two k-means start differently, so the other methods are compared on the same clusters.
    (clusters,) = study.cached("studies/**/clusters/*.parquet")
    images = pd.read_parquet(study.cached("data/images.parquet")[0])
    given = images.assign(cluster=pd.read_parquet(clusters)["1"]).set_index("image")
    given[["cluster"]].to_parquet(folder / "clusters.parquet")
    python(folder, *command, "clusters.parquet")
    gap = _largest_gap(study, out, METHODS[2:])
    yield Check("FSN and FairCal on the same clusters, fold 1", gap, BETACAL_POINTS)


def mixture(folder: Path) -> Iterator[Finding]:
    """The plain code would take over an hour for five folds, so it fits only the first."""
    for name in ("reproduction", "strict"):
        protocol = PRESETS[name]
        study = _study(folder, synthetic.BFW_PAIRS, methods=["faircal-gmm"], protocol=name)
        ours = study.run("cluster")
        vectors, folds = _points(study)
        points, seen = unit_length(vectors) if protocol.normalise_embeddings else vectors, folds[1]
        with threadpool_limits(1):
            start = nearest_centre(points[seen], fit_centres(points[seen], CLUSTERS, seed=0))
        np.savez(folder / "input.npz", seen=points[seen], unseen=points[~seen], start=start)
        ridge = protocol.gmm_regularisation
        plain = python(folder, "benchmarks.plain.mixture", "input.npz", "plain.npy", ridge)
        work = f"FairCal-GMM's mixtures, `{name}`, against {len(folds)} times one plain fold"
        yield Timing(work, ours, replace(plain, seconds=len(folds) * plain.seconds))
        labels = pd.read_parquet(study.cached("studies/**/clusters/gmm-*")[0])["1"].to_numpy()
        differing = np.r_[labels[seen], labels[~seen]] != np.load(folder / "plain.npy")
        yield Check(f"Mixture, {name}: labels that differ", int(differing.sum()), 0)


def more_pairs(folder: Path) -> Iterator[Finding]:
    usual, large = (_study(folder, n * synthetic.BFW_PAIRS).run("calibrate") for n in (1, 10))
    yield Timing("Four methods, ten times the pairs", large, usual)


def _cohort_study(folder: Path, count: int) -> Study:
    """People of five images each. Every image is in one genuine pair and nine impostor pairs."""
    rows, shots = np.arange(count), 5
    images = pd.DataFrame({"image": rows.astype(str), "person": rows // shots})
    images["group"] = images.person // 5 % 4
    synthetic.write_embeddings(folder / "embeddings.parquet", images, seed=0)
    synthetic.write_csv(folder / "images.csv", images.rename(columns={"person": "identity"}))
    same = rows // shots * shots + (rows + 1) % shots
    # A step of five people stays within a fold.
    second = np.concatenate([same, *((rows + 5 * shots * n) % count for n in range(1, 10))])
    first = np.tile(rows, 10)
    pairs = {"image1": first, "image2": second, "label": (first // shots == second // shots) * 1}
    synthetic.write_csv(
        folder / "pairs.csv", pd.DataFrame(pairs | {"fold": first // shots % 5 + 1})
    )
    models = {"model": {"kind": "precomputed", "embeddings": str(folder / "embeddings.parquet")}}
    dataset = {"format": "table", "root": str(folder)}
    return Study.write(folder, dataset, models, methods=["cohortcal"], protocol="strict")


def cohort(folder: Path) -> Iterator[Finding]:
    usual, large = (_cohort_study(folder, n).run("calibrate") for n in (10_000, 100_000))
    yield Timing("CohortCal, 100,000 images against 10,000", large, usual)


def large_audit(folder: Path) -> Iterator[Finding]:
    images, pairs = synthetic.bfw(AUDITED_PAIRS)
    vectors = synthetic.embeddings(images.person.to_numpy(), images.group.to_numpy(), seed=0)
    table = synthetic.datatable(images, pairs).assign(
        score=cosines(vectors, pairs["first"].to_numpy(), pairs["second"].to_numpy())
    )
    synthetic.write_csv(folder / "scores.csv", table)
    cost = python(folder, "faceparity", "audit", "scores.csv", "--out", "audit")
    yield Timing("An audit of ten million scored pairs", cost)

    found = pd.read_csv(folder / "audit/groups.csv").query(
        "method == 'baseline' and group == 'all'"
    )
    written = pd.read_csv(folder / "scores.csv", usecols=["label", "score"], engine="pyarrow")
    # Drawn pairs repeat, and an audit counts each once.
    is_first = ~pd.DataFrame(np.sort(pairs[["first", "second"]], axis=1)).duplicated()
    impostors = written.score[is_first & (written.label == 0)]
    gaps = [
        abs((impostors >= row.threshold).sum() - row.false_matches) for row in found.itertuples()
    ]
    yield Check("Audit, false matches against a plain count", max(gaps), 0)
