"""What a Snakemake user expects: targets, its own flags, use as a module, and a short log."""

import re
import shutil
import subprocess
import tempfile

import pandas as pd
import pytest
from snakemake.cli import get_argument_parser
from snakemake.exceptions import WorkflowError
from snakemake.rules import Rule
from snakemake.settings.types import MaxJobsPerTimespan

from faceparity.errors import FaceparityError
from faceparity.jobs.photographs import users_settings
from helpers import (
    REPOSITORY,
    change_config,
    dry_run,
    environment,
    faceparity,
    pending,
    snakemake_here,
    warm_python,
    write_config,
    write_synthetic,
)

MODULE = """
import faceparity

configfile: "config.yaml"

module fair:
    snakefile: str(faceparity.SNAKEFILE)
    config: config["faceparity"]
    prefix: "audit"

use rule * from fair as fair_*
{override}
rule first_line:
    input: "audit/results/mine/summary.csv"
    output: "mine.txt"
    shell: "grep ,auroc, {{input}} > {{output}}"
"""
OVERRIDE = """
use rule import_embeddings from fair as fair_import_embeddings with:
    input: embeddings="other.parquet"
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    write_config(folder, write_synthetic(folder))
    (folder / "output.txt").write_text(faceparity(folder, "run"))
    return folder


def test_the_log_is_short_and_ends_on_what_to_open(built):
    for said in ((built / "output.txt").read_text(), faceparity(built, "run")):
        lines = said.splitlines()
        assert len(lines) < 45
        assert lines[-1] == "Open results/mine/report.html"
        assert re.search(r"mine, vendor: the AUROC is 0\.\d+, .* accurate\.", said)
        impostors = (pd.read_csv(built / "pairs.csv").label == 0).mean()
        assert f"Rejecting every pair would be {100 * impostors:.2f}% accurate." in said
    assert "calibrate 1" in (built / "output.txt").read_text()
    assert "rule calibrate:" in min((built / ".snakemake/log").iterdir()).read_text()


def test_one_key_brings_the_full_log_back_and_a_dry_run_keeps_its_table(built):
    assert "localrule all:" in faceparity(built, "run", "--config", "full_log=true")
    assert re.search(r"^calibrate +1$", dry_run(built, "-R", "score"), re.MULTILINE)


@pytest.mark.parametrize(
    ("target", "last", "beyond"),
    [
        ("faces", "detect", "embed"),
        ("embeddings", "embed", "score"),
        ("scores", "score", "calibrate"),
        ("predictions", "calibrate", "report"),
        ("tables", "report", "all"),
        ("figures", "report", "all"),
    ],
)
def test_a_target_stops_at_its_stage(tmp_path, target, last, beyond):
    shutil.copy(REPOSITORY / "tests/smoke.yaml", tmp_path / "config.yaml")
    jobs = pending(tmp_path, target)
    assert jobs[last] > 0
    assert jobs[beyond] == 0


@pytest.mark.parametrize("name", ["scores", "report", "compare", "evaluate"])
def test_a_study_keeps_the_name_of_such_a_target_or_of_a_new_rule(tmp_path, name):
    config = write_synthetic(tmp_path)
    write_config(tmp_path, config | {"studies": {name: config["studies"]["mine"]}})
    assert pending(tmp_path, name)[f"tables.{name}"] == 1


def test_lint_asks_only_for_conda_environments(tmp_path):
    _, said = snakemake_here(tmp_path, "--lint")
    lints = set(re.findall(r"^ +\* (.*):$", said, re.MULTILINE))
    assert lints == {"Specify a conda environment or container for each rule."}


def test_as_a_module_with_a_prefix_a_replaced_input_and_a_rule_downstream(tmp_path):
    def run(*arguments):
        command = [warm_python(), "-m", "snakemake", "mine.txt", "--cores", "2", *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment(), capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout + done.stderr

    def auroc():
        return float((tmp_path / "mine.txt").read_text().split(",")[5])

    config = write_synthetic(tmp_path)
    config["studies"]["mine"]["methods"] = ["baseline"]
    write_config(tmp_path, {"faceparity": config})
    (tmp_path / "Snakefile").write_text(MODULE.format(override=""))
    assert "rule fair_score:" in run()
    assert not (tmp_path / "results").exists()
    assert auroc() > 90
    assert "Nothing to be done" in run("--dry-run")

    change_config(tmp_path, faceparity={"studies": {"mine": {"ece_bins": 7}}})
    for triggers in ([], ["--rerun-triggers", "mtime"]):
        jobs = re.findall(r"^(?:local)?rule (\S+):", run("--dry-run", *triggers), re.MULTILINE)
        assert jobs == ["fair_calibrate", "fair_report", "fair_tables.mine", "first_line"]

    table = pd.read_parquet(tmp_path / "vectors.parquet")
    shuffled = table.embedding.sample(frac=1, random_state=0).to_numpy()
    table.assign(embedding=shuffled).to_parquet(tmp_path / "other.parquet")
    (tmp_path / "Snakefile").write_text(MODULE.format(override=OVERRIDE))
    run()
    assert auroc() < 60
    assert "Nothing to be done" in run("--dry-run")


def test_snakemakes_internals_are_used_only_for_what_its_interface_lacks():
    """A rule's functions are told nothing of the flags, and no flag lifts the limit on jobs."""
    sources = [REPOSITORY / "Snakefile", *REPOSITORY.glob("workflow/rules/*.smk")]
    used = set(re.findall(r"\bworkflow\.(\w+)", "".join(path.read_text() for path in sources)))
    documented = {"cores", "snakefile", "main_snakefile", "configfiles"}
    flags = {"dag", "dag_settings", "deployment_settings", "execution_settings", "output_settings"}
    assert used - documented == {*flags, "is_main_process", "local_exec", "scheduler"}

    offered = set()
    with pytest.MonkeyPatch.context() as patch:
        call = Rule._apply_wildcards

        def noting(self, *arguments, **keywords):
            offered.update(keywords.get("aux_params") or ())
            return call(self, *arguments, **keywords)

        patch.setattr(Rule, "_apply_wildcards", noting)
        with tempfile.TemporaryDirectory() as folder:
            dry_run(folder, "pairs.demo-rfw")
    assert offered <= {"input", "output", "resources", "threads"}
    assert "output" in offered
    assert get_argument_parser().get_default("max_jobs_per_timespan")
    with pytest.raises(WorkflowError):
        MaxJobsPerTimespan.parse_choice("None")


@pytest.mark.parametrize(
    "text",
    [
        "learning_rate: 0.1",
        "- a list",
        "models: [resnet]\ndevice: cuda:0",
        "{{ not yaml",
        "a: !!python/name:x",
    ],
)
def test_another_programs_config_is_passed_over(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.yaml").write_text(text)
    assert users_settings(["webface"]) == {}


@pytest.mark.parametrize("text", ["models: {webface: {wieghts: my.pt}}", "models:\n\twebface: {}"])
def test_a_mistake_in_the_config_of_the_audited_model_is_not_passed_over(
    tmp_path, monkeypatch, text
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(FaceparityError):
        users_settings(["webface"])
