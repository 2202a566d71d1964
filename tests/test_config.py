import ast
import json
import subprocess
import sys

import pytest
from PIL import Image

from faceparity.config.load import load_config, read_yaml, user_schema
from faceparity.config.registry import FORMATS
from faceparity.data.dataset import Source
from faceparity.data.drawn import LAYOUTS, Crowd
from faceparity.data.reading import read_dataset
from faceparity.errors import FaceparityError
from faceparity.jobs.data_jobs import draw
from faceparity.jobs.project import Project
from faceparity.runtime import load_plugin
from helpers import REPOSITORY, dry_run, pending, write_config

LAYERS = [
    *("errors", "arrays", "files", "storage", "runtime", "config", "metrics", "data"),
    *("faces", "calibration", "auditing", "debface", "report", "jobs", "inputs", "api", "cli"),
    *("__main__", "__init__"),
]


@pytest.mark.parametrize("name", ["config.yaml", "other.yaml"])
def test_a_repeated_key_is_refused_with_its_line(tmp_path, name):
    (tmp_path / name).write_text("studies:\n  demo:\n    max_fmr: 0.01\n    'max_fmr': 0.5\n")
    with pytest.raises(FaceparityError, match="line 4: the key 'max_fmr' is given on line 3"):
        read_yaml(tmp_path / name)
    flags = [] if name == "config.yaml" else ["--configfile", name]
    assert f"{name}, line 4" in dry_run(tmp_path, *flags, status=2)


def test_a_merge_key_may_be_overridden(tmp_path):
    (path := tmp_path / "c.yaml").write_text(
        "a: &a {x: 1, y: 2}\nb: &b {<<: *a, x: 3}\nc: {<<: *b}"
    )
    assert read_yaml(path)["c"] == {"x": 3, "y": 2}


def test_entries_merge_by_field_and_null_removes():
    config = load_config(
        {
            "models": {
                "webface": {"weights": "my.pt"},
                "arcface": {"kind": "precomputed", "embeddings": "e"},
            },
            "studies": {"faircal": {"runs": {"bfw": ["webface"]}}, "lfw": None},
        }
    )
    assert (config.models["webface"].kind, config.models["webface"].sha256) == ("facenet", None)
    assert config.models["arcface"].weights is None
    assert config.studies["faircal"].runs == {"bfw": ["webface"]}
    assert config.studies["faircal"].protocol == ["reproduction"]
    assert "lfw" not in config.studies


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"models": {"arcface": {"precision": "bfloat16"}}}, "`precision` does not apply"),
        ({"results": "out{1}"}, "results: Snakemake takes braces"),
        (
            {"models": {"arcface": {"mean": [1, 2]}}},
            "arcface.mean: give one number, or a list of three",
        ),
        ({"models": {"arcface": {"std": [1, 0, 1]}}}, "arcface.std: give one number"),
        ({"sead": 1}, "sead: no such setting. Did you mean 'seed'"),
        ({"studies": {"x": {"run": {}}}}, "studies.x.run: no such setting. Did you mean 'runs'"),
        (
            {"studies": {"lfw": {"overrides": {"facenet_margn": 0}}}},
            "Did you mean 'facenet_margin'",
        ),
        ({"studies": {"lfw": {"methods": ["faircall"]}}}, "Did you mean 'faircal'"),
        (
            {"studies": {"lfw": {"method_settings": {"agenda": {"episode": 1}}}}},
            "Did you mean 'episodes'",
        ),
        (
            {"studies": {"lfw": {"clusters": 0}}},
            "studies.lfw.clusters: Input should be greater than 0",
        ),
        ({"studies": {"embed": {"runs": {"lfw": "webface"}}}}, "a rule or folder has this name"),
        ({"keep": ["embd"]}, "keep: 'embd' is unknown. Did you mean 'embed'"),
        ({"datasets": {"x": {"format": "folders", "same_as": "lwf"}}}, "Did you mean 'lfw'"),
        ({"studies": {"a;b": {"runs": {"lfw": "webface"}}}}, "a name holds"),
        ({"datasets": {"rfw": {"pairs": "p.csv"}}}, "the format rfw finds its own"),
        ({"datasets": {"bfw": {"root": "nowhere"}}}, "there is no folder nowhere"),
        ({"models": {"webface": {"weights": "https://example.org/w.pt"}}}, "need their `sha256`"),
    ],
)
def test_config_errors_name_the_place_and_the_fix(settings, message):
    with pytest.raises(FaceparityError, match=message):
        project_of(settings)


def project_of(config):
    return Project(load_config(config))


def test_default_studies_follow_the_data_on_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert project_of({}).default_studies() == ["demo-faircal", "demo-debface"]
    assert project_of({"datasets": {"bfw": {"accept_terms": True}}}).default_studies() == [
        "faircal"
    ]
    (tmp_path / "data/bfw").mkdir(parents=True)
    for name in ("bfw.csv", "1.jpg"):
        (tmp_path / "data/bfw" / name).touch()
    project = project_of({"studies": {"mine": {"runs": {"bfw": ["webface"]}}}})
    assert project.default_studies() == ["mine", "faircal"]
    (skipped,) = project.study("faircal").skipped
    assert skipped.startswith("There is no rfw in data/rfw: ask for it at")


def test_a_users_own_mirror_of_bfw_needs_no_terms(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mirror = {"bfw.zip": {"url": "https://example.org/bfw.zip", "sha256": "a" * 64}}
    assert (
        project_of({"datasets": {"bfw": {"downloads": mirror}}}).data.origin("bfw") == "downloads"
    )
    assert project_of({}).data.origin("bfw") is None


def test_lfw_is_not_downloaded_for_precomputed_embeddings_of_local_pairs(tmp_path):
    for name in ("pairs.txt", "e.parquet"):
        (tmp_path / name).touch()
    model = {"kind": "precomputed", "embeddings": "e.parquet"}
    write_config(tmp_path, {"datasets": {"lfw": {"root": "."}}, "models": {"webface": model}})
    jobs = pending(tmp_path, "lfw")
    assert (jobs["read_dataset"], jobs["download"]) == (1, 0)


@pytest.mark.parametrize(
    "trainings",
    [
        {"a": {"dataset": "demo-bupt", "labellers": {"age": "a"}}},
        {"a": {"dataset": "demo-bupt", "objective": "demoid", "base": "a"}},
        {n: {"dataset": "demo-bupt", "backbone": "frozen", "base": b} for n, b in ("ab", "ba")},
    ],
)
def test_a_model_that_depends_on_itself_is_named(trainings):
    project = project_of({"trainings": trainings, "studies": {"s": {"runs": {"demo-bfw": "a"}}}})
    assert "depends on itself" in str(project.obstacle("s"))


def test_the_shipped_json_schema_is_current():
    shipped = json.loads((REPOSITORY / "workflow/schemas/config.schema.json").read_text())
    assert shipped == user_schema()


def test_a_package_imports_only_the_layers_below_it():
    library = REPOSITORY / "workflow/faceparity"
    for path in library.rglob("*.py"):
        layer = LAYERS.index(path.relative_to(library).parts[0].removesuffix(".py"))
        for node in ast.walk(ast.parse(path.read_text())):
            imported = [a.name for a in node.names] if isinstance(node, ast.Import) else []
            for module in [node.module] if isinstance(node, ast.ImportFrom) else imported:
                package, *parts = module.split(".")
                assert package != "snakemake" or path.parent.name == "cli", path
                # An `Audit` prints and saves itself.
                shows_itself = path == library / "auditing/audit.py" and parts[:1] == ["report"]
                if package == "faceparity" and parts and not shows_itself:
                    assert LAYERS.index(parts[0]) <= layer, (path, module)


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        (
            "report.out_folder jobs.upgrade jobs.reruns jobs.photographs",
            {"numpy", "pandas", "pyarrow", "torch"},
        ),
        (
            "jobs.calibration_jobs jobs.report_jobs jobs.debface_jobs calibration.learned api",
            {"torch"},
        ),
    ],
)
def test_light_layers_stay_light(modules, unwanted):
    code = (
        "".join(f"import faceparity.{name};" for name in modules.split())
        + "import sys;print(*sys.modules)"
    )
    assert not unwanted & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )


def test_bfloat16_has_embeddings_of_its_own(tmp_path):
    (tmp_path / "face.jpg").touch()
    settings = {}
    for precision in (None, "float32", "bfloat16"):
        config = {"datasets": {"lfw": {"root": str(tmp_path)}}}
        project = project_of(config | {"models": {"webface": {"precision": precision}}})
        settings[precision] = project.models.made_from(*project.study("lfw").embeddings)
    assert settings[None] == settings["float32"] != settings["bfloat16"]
    assert settings["bfloat16"]["options"]["precision"] == "bfloat16"


@pytest.mark.parametrize(
    "form", [name for name in LAYOUTS if FORMATS[name].tables or not FORMATS[name].from_names]
)
def test_every_table_that_a_reader_opens_is_in_the_fingerprint(tmp_path, form):
    LAYOUTS[form](Crowd(80, 2, [1] * 4, [0]), tmp_path)
    (tmp_path / "NOTES.txt").touch()
    data = project_of({"datasets": {"mine": {"format": form, "root": str(tmp_path)}}}).data
    opened = set(load_plugin(data.format("mine").reader)(Source(tmp_path)).files)
    counted = {tmp_path / name for name in data.found_tables("mine")}
    assert counted - set(tmp_path.rglob("*.rec")) == opened


@pytest.mark.parametrize(("aligned", "size"), [(True, (112, 112)), (False, (108, 124))])
def test_only_faces_that_are_not_drawn_aligned_are_detected(tmp_path, aligned, size):
    mine = {"format": "table", "drawn": {"people": 4, "images": 1, "aligned": aligned}}
    data = project_of({"datasets": {"mine": mine}}).data
    draw(drawing=data.drawing("mine"), folder=tmp_path / "drawn")
    assert [Image.open(file).size for file in tmp_path.rglob("*.jpg")] == [size] * 4
    assert data.needs_detection("mine") != aligned


def test_given_clusters_may_be_in_the_table_of_images_that_is_found_by_default(tmp_path):
    (tmp_path / "images.csv").write_text("image,identity,batch\na,p,x\nb,q,y\nc,q,x\n")
    mine = {"format": "table", "root": str(tmp_path), "clusters": "batch"}
    options = project_of({"datasets": {"mine": mine}}).data.reader_options("mine")
    assert read_dataset("table", Source(tmp_path, **options)).images.cluster.tolist() == [0, 1, 0]
    with pytest.raises(FaceparityError, match="table of images"):
        project_of({"datasets": {"mine": mine | {"format": "lfw"}}}).data.reader_options("mine")


def test_lfws_people_share_its_files_and_need_labels(tmp_path):
    for name in ("people.csv", "a.jpg"):
        (tmp_path / name).touch()
    lfw = {"root": str(tmp_path), "pairs": "people.csv"}
    assert "people: people.csv" in str(
        project_of({"datasets": {"lfw": lfw}}).obstacle("faircal-lfw")
    )
    project = project_of({"datasets": {"lfw": lfw | {"people": "people.csv"}}})
    assert project.data.named_files("lfw-people") == {"people": tmp_path / "people.csv"}
    assert project.data.reader_options("lfw-people")["draw_pairs"]
    assert "agenda" not in project.study("faircal-lfw").settings.methods


@pytest.mark.parametrize("name", ["nowhere:Method", "nowhere.below:Method", "json:Method"])
def test_a_plugin_that_is_not_there_is_bad_input(name):
    with pytest.raises(FaceparityError, match=name.partition(":")[0]):
        load_plugin(name)
