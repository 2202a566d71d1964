import ast
import json
import subprocess
import sys

import pytest
from faceparity.config.plan import make_plan
from faceparity.config.planning.graph import upstream_of

from faceparity.config.load import load_config
from faceparity.config.schema import Config
from faceparity.errors import FaceparityError
from helpers import REPOSITORY

LAYERS = [
    "arrays",
    "errors",
    "parallel",
    "progress",
    "store",
    "config",
    "metrics",
    "datasets",
    "faces",
    "networks",
    "models",
    "training",
    "calibration",
    "report",
    "stages",
    "cli",
    "__main__",
    "__init__",
]


def test_entries_merge_by_field_and_null_removes():
    config = load_config(
        {
            "models": {
                "webface": {"weights": "my.pt"},
                "arcface": {"kind": "precomputed", "embeddings": "e"},
            },
            "studies": {"faircal": {"runs": {"bfw": ["webface"]}}, "lfw": None},
        }
    ).config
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
        ({"studies": {"a;b": {"runs": {"lfw": "webface"}}}}, "a name holds"),
        ({"datasets": {"rfw": {"pairs": "p.csv"}}}, "the format rfw finds its own"),
        ({"datasets": {"bfw": {"root": "nowhere"}}}, "there is no folder nowhere"),
        ({"models": {"webface": {"weights": "https://example.org/w.pt"}}}, "need their `sha256`"),
    ],
)
def test_mistakes_name_the_place_and_the_fix(settings, message):
    with pytest.raises(FaceparityError, match=message):
        load_config(settings)


def test_default_studies_follow_the_data_on_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert all(name.startswith("demo-") for name in make_plan({}).defaults)
    (tmp_path / "data/bfw").mkdir(parents=True)
    for name in ("bfw.csv", "1.jpg"):
        (tmp_path / "data/bfw" / name).touch()
    plan = make_plan({"studies": {"mine": {"runs": {"bfw": ["webface"]}}}})
    assert plan.defaults == ["mine", "faircal"]
    assert (
        plan.studies["faircal"].skipped[0].startswith("There is no rfw in data/rfw: ask for it at")
    )


def test_lfw_is_not_downloaded_for_precomputed_embeddings_of_local_pairs(tmp_path):
    for name in ("pairs.txt", "e.parquet"):
        (tmp_path / name).touch()
    model = {"kind": "precomputed", "embeddings": str(tmp_path / "e.parquet")}
    plan = make_plan({"datasets": {"lfw": {"root": str(tmp_path)}}, "models": {"webface": model}})
    assert "download" not in {step.stage for step in upstream_of(plan.study("lfw").sources)}


def test_the_shipped_json_schema_is_current():
    shipped = json.loads((REPOSITORY / "workflow/schemas/config.schema.json").read_text())
    assert shipped == Config.model_json_schema()


def test_a_package_imports_only_the_layers_below_it():
    library = REPOSITORY / "workflow/faceparity"
    for path in library.rglob("*.py"):
        layer = LAYERS.index(path.relative_to(library).parts[0].removesuffix(".py"))
        for node in ast.walk(ast.parse(path.read_text())):
            imported = [a.name for a in node.names] if isinstance(node, ast.Import) else []
            for module in [node.module] if isinstance(node, ast.ImportFrom) else imported:
                package, *parts = module.split(".")
                assert package != "snakemake", path
                if package == "faceparity" and parts:
                    assert LAYERS.index(parts[0]) <= layer, (path, module)


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("config.session", {"numpy", "pandas", "pyarrow", "torch"}),
        (
            "stages.calibrate stages.evaluate stages.summarise report.study_page "
            "calibration.methods.agenda",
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


def test_bfloat16_has_embeddings_of_its_own_and_shares_the_detection(tmp_path):
    (tmp_path / "face.jpg").touch()
    keys = {}
    for precision in (None, "float32", "bfloat16"):
        config = {"datasets": {"lfw": {"root": str(tmp_path)}}}
        plan = make_plan(config | {"models": {"webface": {"precision": precision}}})
        steps = plan.graph.steps.values()
        keys[precision] = {s.stage: s for s in steps if s.label in ("lfw-0", "lfw-webface-0")}
    assert keys[None]["embed"].key == keys["float32"]["embed"].key != keys["bfloat16"]["embed"].key
    assert keys["bfloat16"]["embed"].settings["options"]["precision"] == "bfloat16"
    assert keys["bfloat16"]["detect"].key == keys[None]["detect"].key
