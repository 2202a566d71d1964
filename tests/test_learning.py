"""The methods that train a network: their folds side by side, and after a kill."""

import shutil
import threading
from concurrent.futures import CancelledError

import numpy as np
import pandas as pd
import pytest
import torch

from faceparity.__main__ import CRASHED
from faceparity.calibration.learned import Agenda
from faceparity.calibration.method import Options, cross_validate
from faceparity.config.registry import METHODS, PRESETS
from faceparity.config.studies import fitting_of
from faceparity.jobs.records import unfinished_path
from faceparity.metrics.predictions import Predictions
from faceparity.runtime import load_plugin
from helpers import (
    build,
    change_config,
    command_here,
    comparisons,
    edit_code,
    prune_here,
    synthetic_people,
    write_config,
    write_synthetic,
)

SHORT = {"episodes": 1, "identity_epochs": 1, "discriminator_epochs": 1, "episode_epochs": 1}
IMAGES, VECTORS, PAIRS = synthetic_people(people=45)
SCORED = comparisons(IMAGES, PAIRS, VECTORS).scored_pairs()
UNTIL_LEARN = "mine", "--until", "learn"
LEARNED = "results/cache/studies/mine/mine/vendor/strict/agenda/seed0-beta/predictions.parquet"
FIT = Agenda.fit.__func__


class KilledError(Exception):
    pass


def on_threads(method, threads, settings):
    fitting = fitting_of(method, PRESETS["strict"], settings, seed=0)
    options = Options(protocol=fitting.protocol, settings=fitting.settings, device="cpu")
    plugin = load_plugin(METHODS[method].plugin)
    return cross_validate(plugin, SCORED, options, VECTORS, threads=threads), options.maps.counts


@pytest.mark.parametrize(
    ("method", "settings"), [("agenda", SHORT), ("pass", SHORT), ("ftc", {"epochs": 1})]
)
def test_the_numbers_do_not_depend_on_the_threads(method, settings):
    usual = torch.get_num_threads()
    torch.set_num_threads(1)  # as in a job or an audit
    try:
        (alone, maps), (together, same_maps) = (on_threads(method, n, settings) for n in (1, 3))
    finally:
        torch.set_num_threads(usual)
    np.testing.assert_array_equal(alone.of(), together.of())
    assert alone.thresholds == together.thresholds
    assert maps == same_maps and maps.total() == 5


def test_an_audit_trains_a_fold_on_each_core(tmp_path, monkeypatch):
    write_synthetic(tmp_path, people=45)
    monkeypatch.setattr("faceparity.auditing.scoring.usable_cores", lambda: 5)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    all_five, torch_threads = threading.Barrier(5, timeout=120), []

    def shuffle(*arguments, **options):
        torch_threads.append(torch.get_num_threads())
        all_five.wait()
        raise KilledError

    monkeypatch.setattr("torch.randperm", shuffle)
    files = "pairs.csv", "--images", "images.csv", "--embeddings", "vectors.parquet"
    command_here(tmp_path, "audit", *files, "--methods", "agenda", "--out", "audit", status=CRASHED)
    assert torch_threads == [1] * 5


def test_a_failure_stops_the_folds_in_progress(monkeypatch):
    all_five, stopped = threading.Barrier(5, timeout=120), []

    def fit(cls, pairs, labels, options):
        all_five.wait()
        if 0 not in pairs.distinct_images():  # the first fold's
            raise KilledError
        options.cancelled.wait(120)
        try:
            FIT(cls, pairs, labels, options)
        except CancelledError as error:
            stopped.append(error)

    monkeypatch.setattr(Agenda, "fit", classmethod(fit))
    with pytest.raises(KilledError):
        on_threads("agenda", 5, SHORT)
    assert len(stopped) == 4


def count_fits(folder, monkeypatch, *arguments, killed_after=None, **where):
    fits = []

    def fit(*given):
        if len(fits) == killed_after:
            raise KilledError
        fits.append(FIT(*given))
        return fits[-1]

    monkeypatch.setattr(Agenda, "fit", classmethod(fit))
    build(folder, *UNTIL_LEARN, "--cores", "1", *arguments, **where)
    return len(fits)


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """A study that was killed in its third fold."""
    folder = tmp_path_factory.mktemp("killed")
    write_config(folder, write_synthetic(folder, people=45))
    study = {"methods": ["baseline", "agenda"], "method_settings": {"agenda": SHORT}}
    change_config(folder, studies={"mine": study}, device="cpu")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KilledError):
        count_fits(folder, patch, killed_after=2)
    return folder


@pytest.fixture
def folder(killed, tmp_path):
    return shutil.copytree(killed, tmp_path / "copy", ignore=shutil.ignore_patterns(".snakemake"))


def test_a_killed_job_fits_only_the_other_folds_and_gives_the_same_result(folder, monkeypatch):
    files = folder / LEARNED, (folder / LEARNED).with_name("thresholds.parquet")
    assert count_fits(folder, monkeypatch) == 3
    assert not unfinished_path(files[0]).exists()
    resumed = Predictions.load(*files)
    assert count_fits(folder, monkeypatch, "-R", "learn") == 5
    whole = Predictions.load(*files)
    np.testing.assert_array_equal(resumed.of(), whole.of())
    assert (resumed.thresholds, resumed.notes) == (whole.thresholds, whole.notes)
    assert resumed.notes.device == "cpu"


@pytest.mark.parametrize("change", ["settings", "embeddings", "code", "device", "forced"])
def test_folds_from_before_a_change_are_not_reused(folder, checkout, monkeypatch, change):
    if change == "settings":
        change_config(folder, studies={"mine": {"method_settings": {"agenda": {"episodes": 2}}}})
    elif change == "embeddings":  # which leaves the cosines as they were
        table = pd.read_parquet(folder / "vectors.parquet")
        table.assign(embedding=-table.embedding).to_parquet(folder / "vectors.parquet")
    elif change == "code":
        edit_code(checkout, "calibration/learned.py")
    elif change == "device":
        monkeypatch.setattr("faceparity.faces.devices.describe", lambda device: "cuda (another)")
    forced = ("-R", "learn") if change == "forced" else ()
    assert count_fits(folder, monkeypatch, *forced, home=checkout) == 5
    assert not unfinished_path(folder / LEARNED).exists()


def test_prune_removes_the_finished_folds_once_no_study_wants_them(folder):
    prune_here(folder)
    assert len(list(unfinished_path(folder / LEARNED).rglob("*.parquet"))) == 2
    change_config(folder, studies={"mine": {"methods": ["baseline"]}})
    prune_here(folder)
    assert not unfinished_path(folder / LEARNED).exists()
