"""Running the product as a user does, and small data to run it on."""

import atexit
import contextlib
import copy
import functools
import io
import itertools
import logging
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import yaml
from snakemake.cli import parse_args
from snakemake.utils import update_config

from faceparity.runtime import THREAD_VARIABLES

PYTHON = sys.executable
WARM_PYTHON = "FACEPARITY_TEST_WARM_PYTHON"
FIGURE_DPI = 30
"""A figure that is only a notice is one inch high."""
REPOSITORY = Path(__file__).parents[1]
CONFORMANCE = REPOSITORY / "tests" / "data" / "conformance"
SHARED = REPOSITORY.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared material is absent")


def environment():
    users = {name: value for name, value in os.environ.items() if name not in THREAD_VARIABLES}
    return users | {"PYTHONPATH": str(REPOSITORY / "workflow")}


@functools.cache
def start_warm_python():
    """The program that warm_python.py describes. Workers of pytest-xdist share their parent's."""
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    program, address, tests = folder / "python", str(folder / "socket"), REPOSITORY / "tests"
    code = f"import sys; sys.path.append({str(tests)!r}); import warm_python"
    code += f"; warm_python.call({address!r})"
    program.write_text(f'#!/bin/sh\nexec {shlex.join([PYTHON, "-S", "-c", code])} "$@"\n')
    program.chmod(0o700)
    settings = environment() | dict.fromkeys(THREAD_VARIABLES, "1")
    # Callers queue at the socket until the imports are done.
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        command = [PYTHON, tests / "warm_python.py", str(listener.fileno()), program]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        server = subprocess.Popen(command, env=settings, pass_fds=[listener.fileno()], **pipes)
    atexit.register(server.communicate)
    return str(program)


def warm_python():
    return os.environ.get(WARM_PYTHON) or start_warm_python()


def faceparity(folder, *arguments, status=0, warm=True):
    """Run the command in a folder, as a process of its own."""
    done = subprocess.run(
        [warm_python() if warm else PYTHON, "-m", "faceparity", *map(str, arguments)],
        cwd=folder,
        env=environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert done.returncode == status, done.stdout[-6000:]
    return done.stdout


_translations = {}


def _translate_once(file, workflow, linemap, rulecount):
    """Snakemake's translation of a file of rules into Python, a quarter of a dry run's time."""
    from snakemake.parser import parse

    key = Path(file.get_path_or_uri(secret_free=True)).read_bytes(), rulecount
    if key not in _translations:
        _translations[key] = parse(file, workflow, lines := {}, rulecount=rulecount), lines
    translation, lines = _translations[key]
    linemap.update(lines)
    return translation


_parsed = {}


def _parse_once(arguments):
    """With a profile, Snakemake's reading of its command line takes as long as that."""
    if (key := tuple(arguments)) not in _parsed:
        _parsed[key] = parse_args(arguments)
    parser, options = _parsed[key]
    return parser, copy.deepcopy(options)


@contextlib.contextmanager
def _here(folder, home):
    """Work in a folder, take the code's digests from `home`, and collect what is said."""
    from faceparity.jobs import stages

    stages.code_of.cache_clear()
    with (
        contextlib.chdir(folder),
        contextlib.redirect_stdout(said := io.StringIO()),
        contextlib.redirect_stderr(said),
        mock.patch.object(stages, "LIBRARY", home / "workflow/faceparity"),
        mock.patch("faceparity.runtime.collect_garbage_seldom"),
        mock.patch("snakemake.workflow.parse", _translate_once),
    ):
        yield said


def snakemake_here(folder, *arguments, home=REPOSITORY):
    """Snakemake's status and what it says, in this process. It must only plan."""
    import snakemake.cli

    command = [*map(str, arguments), "--snakefile", str(REPOSITORY / "Snakefile")]
    parsing = mock.patch("snakemake.cli.parse_args", _parse_once)
    with _here(folder, home) as said, parsing, pytest.raises(SystemExit) as ending:
        snakemake.cli.main(command if "--cores" in command else [*command, "--cores", "2"])
    return ending.value.code, said.getvalue()


def run_here(folder, *arguments, status=0):
    """What `faceparity run` says, less its jobs, with Snakemake in this process."""
    with _here(folder, REPOSITORY), mock.patch.dict("faceparity.jobs.session._locks"):
        return command_here(folder, "run", *arguments, status=status)


def prune_here(folder, *arguments):
    """What `faceparity prune` says, with it and its Snakemake in this process."""

    def summarise(command, **_):
        status, said = snakemake_here(".", *command[command.index("snakemake") + 1 :])
        return subprocess.CompletedProcess(command, status, said, said)

    with (
        mock.patch("faceparity.cli.prune.subprocess", mock.Mock(run=summarise)),
        mock.patch.dict("faceparity.jobs.session._locks"),
    ):
        return command_here(folder, "prune", *arguments)


@contextlib.contextmanager
def unrendered():
    """Figures are made, but not laid out, and their files are left empty."""

    def touch(figure, target, **_):
        if isinstance(target, Path):
            target.touch()

    with (
        mock.patch("matplotlib.figure.Figure.savefig", touch),
        mock.patch("matplotlib.layout_engine.ConstrainedLayoutEngine.execute"),
    ):
        yield


def build(folder, *arguments, home=REPOSITORY, figures=False):
    """Run the jobs that Snakemake plans, in this process, and return what they and it say.

    Starting a process for each job takes several times as long as the jobs of a test do.
    """
    from faceparity.files import remove
    from faceparity.jobs.records import FORCED, write_json
    from faceparity.jobs.runner import read_job, run_job

    planned = dry_run(folder, *arguments, "--printshellcmds", home=home)
    commands = re.findall(r"^Shell command: (.* <<< .*)", planned, re.M)
    forced = [name for flag, name in itertools.pairwise(arguments) if flag == "-R"]
    coarse = mock.patch("faceparity.report.style.PRINT_DPI", FIGURE_DPI)
    with _here(folder, home) as said, coarse if figures else unrendered():
        for command in commands:
            job = read_job(shlex.split(command)[-1])
            write_json(job.results / FORCED, forced)
            for file in job.output_files:
                remove(file)
                file.parent.mkdir(parents=True, exist_ok=True)
            with mock.patch.multiple(logging.root, handlers=[], level=logging.root.level):
                try:
                    run_job(job)
                finally:
                    for handler in logging.root.handlers:
                        handler.close()
    return re.sub(r"^Shell command: .*\n", "", planned, flags=re.M) + said.getvalue()


def dry_run(folder, *arguments, home=REPOSITORY, status=0):
    ended, said = snakemake_here(folder, *arguments, "--dry-run", home=home)
    assert ended == status, said[-3000:]
    return said


def jobs_in(said):
    """How many jobs of each rule a full log shows, less the targets that only print."""
    return Counter(
        re.findall(r"^(?:local)?rule (\S+):\n(?:    input: .*\n)?    output:", said, re.M)
    )


def pending(folder, *arguments, home=REPOSITORY):
    """How many jobs of each rule a run would start."""
    return jobs_in(dry_run(folder, *arguments, home=home))


def change_config(folder, **changes):
    """Lay settings over the folder's config.yaml, at every depth."""
    config = yaml.safe_load((folder / "config.yaml").read_text())
    update_config(config, changes)
    write_config(folder, config)


def edit_code(checkout, module, old="", new="\nEDITED = True\n"):
    path = checkout / "workflow/faceparity" / module
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new) if old else text + new)


def write_config(folder, config):
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def synthetic_people(people=120, shots=5, dimensions=16, seed=0):
    """Images, embeddings and folded pairs. Group `c` is crowded, so it has more false matches."""
    random = np.random.default_rng(seed)
    group = np.arange(people) % 3
    centres = random.normal(size=(3, dimensions))[group] * np.array([0.3, 0.6, 1.2])[group, None]
    person = np.repeat(np.arange(people), shots)
    vectors = (centres + random.normal(size=centres.shape))[person]
    vectors += 0.8 * random.normal(size=vectors.shape)
    images = pd.DataFrame(
        {
            "image": [f"p{p}/{n % shots}.jpg" for n, p in enumerate(person)],
            "identity": [f"p{p}" for p in person],
            "site": np.array(list("abc"))[group[person]],
        }
    )
    fold = person // 3 % 5 + 1
    first, second = np.triu_indices(len(person), 1)
    genuine = person[first] == person[second]
    keep = (fold[first] == fold[second]) & (genuine | (random.random(len(first)) < 0.3))
    first, second = first[keep], second[keep]
    names = images.image.to_numpy()
    pairs = pd.DataFrame(
        {
            "image1": names[first],
            "image2": names[second],
            "label": genuine[keep] * 1,
            "fold": fold[first],
        }
    )
    return images, vectors.astype(np.float32), pairs


def write_synthetic(folder, **size):
    """Write `synthetic_people`, and return a config that names the files."""
    images, vectors, pairs = synthetic_people(**size)
    images.to_csv(folder / "images.csv", index=False)
    pairs.to_csv(folder / "pairs.csv", index=False)
    pd.DataFrame({"image": images.image, "embedding": list(vectors)}).to_parquet(
        folder / "vectors.parquet"
    )
    return {
        "datasets": {"mine": {"format": "table", "images": "images.csv", "pairs": "pairs.csv"}},
        "models": {"vendor": {"kind": "precomputed", "embeddings": "vectors.parquet"}},
        "studies": {
            "mine": {
                "runs": {"mine": ["vendor"]},
                "methods": ["baseline", "faircal"],
                "clusters": 4,
            }
        },
    }


def command_here(folder, *arguments, status=0, page=False):
    """What the command says, in this process. An audit's page is slow, so it is left empty."""
    from faceparity.__main__ import main

    said, ended = io.StringIO(), 0
    with (
        contextlib.chdir(folder),
        contextlib.redirect_stdout(said),
        contextlib.redirect_stderr(said),
        contextlib.nullcontext() if page else empty_page(),
        mock.patch("sys.argv", ["faceparity", *map(str, arguments)]),
        mock.patch("sys.executable", warm_python()),
        mock.patch("threading.excepthook"),
        mock.patch("faceparity.cli.commands.prepare_process"),
        mock.patch("logging.basicConfig"),
    ):
        try:
            main()
        except SystemExit as ending:
            ended = ending.code
    assert ended == status, said.getvalue()[-3000:]
    return said.getvalue()


def empty_page():
    page = '<meta name="generator" content="faceparity">'
    return mock.patch("faceparity.report.audit.page.audit_page", return_value=page)


class Comparisons(NamedTuple):
    """What a method is cross-validated on."""

    scored: pd.DataFrame
    images: pd.DataFrame
    vectors: np.ndarray | None
    clusters: dict

    def scored_pairs(self):
        from faceparity.metrics.pairs import ScoredPairs

        return ScoredPairs(self.scored, self.images)

    def pairs(self):
        from faceparity.calibration.method import without_labels

        return without_labels(self.scored_pairs(), self.vectors)


def comparisons(images, pairs, vectors=None, clusters=None):
    """The library's view of an image table, whose last attribute is `site` or `group`."""
    attribute = "site" if "site" in images else "group"
    first, second = (pd.Index(images.image).get_indexer(pairs[c]) for c in ("image1", "image2"))
    if "score" not in pairs:
        unit = vectors / np.linalg.norm(vectors.astype(float), axis=1, keepdims=True)
        pairs = pairs.assign(score=(unit[first] * unit[second]).sum(axis=1))
    groups = images[attribute].array
    scored = pairs[["fold", "score"]].assign(
        first=first,
        second=second,
        label=pairs.label == 1,
        tested=True,
        counted=True,
        row=range(len(pairs)),
        **{f"group1:{attribute}": groups[first], f"group2:{attribute}": groups[second]},
    )
    return Comparisons(
        scored,
        images.rename(columns={attribute: f"group:{attribute}"}),
        vectors,
        {} if clusters is None else dict.fromkeys(pairs.fold.unique(), np.asarray(clusters)),
    )


def held_out(method, data, protocol="strict", calibrator="beta", seed=0, **settings):
    """Cross-validate a registered method, and return the result with the options it filled in."""
    from faceparity.calibration.maps import MapFitter
    from faceparity.calibration.method import Options, cross_validate
    from faceparity.config.registry import METHODS, PRESETS
    from faceparity.config.studies import fitting_of
    from faceparity.runtime import load_plugin

    fitting = fitting_of(method, PRESETS[protocol], settings, seed)
    options = Options(MapFitter(calibrator), fitting.protocol, fitting.settings, seed=fitting.seed)
    plugin, scored = load_plugin(METHODS[method].plugin), data.scored_pairs()
    return cross_validate(plugin, scored, options, data.vectors, data.clusters), options


def metrics_of(data, result, protocol="strict", bins=10):
    from faceparity.auditing.folds import evaluate
    from faceparity.config.registry import PRESETS
    from faceparity.config.studies import Conventions

    conventions = Conventions(**PRESETS[protocol].conventions(), ece_bins=bins)
    return evaluate(data.scored_pairs(), result, conventions)
