"""Each stage: the module of its job, and the code that decides its numbers.

Code is a digest of a few named files, blind only to comments and docstrings, with the minor
versions of their numerical libraries.
"""

import ast
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.util import find_spec, resolve_name
from pathlib import Path

from faceparity.errors import FaceparityError
from faceparity.jobs.records import digest
from faceparity.runtime import no_module

LIBRARY = Path(__file__).parents[1]
known_digests: dict[str, str] = {}
"""By that of a source's exact bytes. A run keeps them, as parsing the library takes a second."""


@dataclass(frozen=True)
class Stage:
    module: str
    """Below `jobs`. It has a function of the stage's name."""
    files: tuple[str, ...] = ()
    """Files and folders of the library. None for a stage that only moves bytes."""
    libraries: tuple[str, ...] = ()
    costly: bool = False
    """Whether it keeps its work, and a run says why it is planned again."""


DATA = ("data", "metrics/pairs.py", "arrays.py", "storage.py")
READING = Stage("data_jobs", (*DATA, "jobs/data_jobs.py"), ("numpy", "pandas"))
FACES = ("faces", "arrays.py", "jobs/face_jobs.py")
IMAGE_LIBRARIES = ("numpy", "pillow", "torch", "facenet-pytorch")
ONNX_LIBRARIES = ("onnxruntime", "onnxruntime-gpu")
NETWORKS = "debface/networks.py"
TRAINING = (NETWORKS, "debface/losses.py", "debface/training.py")
SPLITS = ("arrays.py", "data/names.py", "data/splits.py", "metrics/pairs.py")
FOLDS = (*SPLITS, "jobs/calibration_jobs.py")
CLUSTERING = (*FOLDS, "calibration/clustering.py")
SCORING = (*DATA, *FOLDS, "calibration/maps.py", "auditing/scoring.py", "auditing/accounting.py")
MAPS = ("metrics/predictions.py", "calibration/method.py", "calibration/maps.py")
LEARNING = (*FOLDS, *MAPS, "faces/devices.py", "auditing/scoring.py", "calibration/learned.py")
PROBING = ("debface/pools.py", "data/splits.py", "calibration/erasure.py")
MEASURING = (*DATA, "config", "metrics", "faces", "debface", "calibration", "auditing", "jobs")
NUMERICAL = ("numpy", "scipy", "pandas", "scikit-learn", "faiss-cpu", "betacal")

STAGES = {
    "download": Stage("data_jobs"),
    "unpack": Stage("data_jobs"),
    "draw": Stage("data_jobs", ("data/drawn.py",), ("numpy", "pillow")),
    "read_dataset": READING,
    "list_pictures": READING,
    "import_embeddings": READING,
    "write_pairs": READING,
    "detect": Stage("face_jobs", FACES, IMAGE_LIBRARIES, costly=True),
    "pack": Stage("face_jobs", FACES, IMAGE_LIBRARIES, costly=True),
    "embed": Stage("face_jobs", FACES, IMAGE_LIBRARIES + ONNX_LIBRARIES, costly=True),
    "project": Stage("face_jobs", (NETWORKS, "jobs/face_jobs.py"), ("torch",)),
    "train": Stage("training_jobs", TRAINING, ("torch",), costly=True),
    "export_onnx": Stage("training_jobs", (NETWORKS, "faces/torch_models.py"), ("torch",)),
    "score": Stage("calibration_jobs", SCORING, ("numpy", "pandas")),
    "cluster": Stage("calibration_jobs", CLUSTERING, ("numpy", "scipy", "faiss-cpu"), costly=True),
    "cluster_pycave": Stage("calibration_jobs", CLUSTERING, costly=True),
    "learn": Stage("calibration_jobs", LEARNING, ("numpy", "torch"), costly=True),
    "calibrate": Stage("calibration_jobs", MEASURING, NUMERICAL),
    "compare": Stage("debface_jobs", MEASURING, NUMERICAL),
    "probe": Stage("debface_jobs", PROBING, NUMERICAL, costly=True),
    "decode": Stage("training_jobs", (*TRAINING, "debface/pools.py"), ("torch",), costly=True),
    "report": Stage("report_jobs", (*MEASURING, "report"), (*NUMERICAL, "matplotlib")),
}
"""Those that have a rule of their name."""
MERGED_STAGES = {
    "take_faces": "list_pictures",
    "label": "embed",
    "prepare_pycave": "cluster_pycave",
    **dict.fromkeys(["evaluate", "measure", "answer_questions"], "calibrate"),
    **dict.fromkeys(["assemble", "fit_erasure", "compare_cohorts"], "compare"),
    **dict.fromkeys(["estimate", "run_benchmark"], "compare"),
    **dict.fromkeys(["summarise", "compare_models", "tabulate", "plot", "write_page"], "report"),
}
"""The names that a stored config's `keep` may have, and the stage whose results each now keeps."""
TARGET_STAGES = {"publish": Stage("runner"), "conclude": Stage("runner")}


def stage_entry(stage: str) -> Stage:
    return STAGES.get(stage) or TARGET_STAGES[stage]


@cache
def code_of(stage: str, named: tuple[str, ...] = ()) -> dict[str, str]:
    """A record's `code`, for a job that runs the `named` kinds of model or methods."""
    entry = stage_entry(stage)
    places = [*entry.files, *([NETWORKS] if "debface" in named else [])]
    code = {}
    for place in places:
        for file in _files_in(LIBRARY / place):
            code[file.relative_to(LIBRARY).as_posix()] = _source_digest(file)
    code |= {library: _minor_version(library) for library in entry.libraries}
    if set(MEASURING) <= set(places):  # so cheap that nobody asks which file it was
        code = {"the library": digest(code)}
    return code | _users_code(name.partition(":")[0] for name in named if ":" in name)


def _files_in(place: Path) -> list[Path]:
    if not place.is_dir():
        return [place]
    # Hidden files and those that end in ~ are an editor's.
    files = sorted(place.rglob("[!.]*[!~]"))
    return [file for file in files if file.is_file() and file.suffix != ".pyc"]


@cache
def _minor_version(library: str) -> str:
    for distribution in metadata.distributions(name=library):
        return ".".join(distribution.version.split(".")[:2])
    return ""


def _source_digest(file: Path) -> str:
    source = file.read_bytes()
    exact = hashlib.sha256(source).hexdigest()[:16]
    if exact not in known_digests:
        try:
            essence = _without_remarks(source) if file.suffix == ".py" else source
        except SyntaxError as error:
            raise FaceparityError(f"{file}, line {error.lineno}: {error.msg}.") from error
        known_digests[exact] = hashlib.sha256(essence).hexdigest()[:8]
    return known_digests[exact]


def _without_remarks(source: bytes) -> bytes:
    tree = ast.parse(source)
    bodies = [tree.body]
    while bodies:
        body = bodies.pop()
        body[:] = [statement for statement in body if not _is_docstring(statement)]
        bodies += [getattr(statement, "body", []) for statement in body]
    return ast.unparse(tree).encode()


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _users_code(plugins: Iterable[str]) -> dict[str, str]:
    """Users' own modules. No list can name their files, so each counts with what it imports from
    its package and from the working folder."""
    code: dict[str, str] = {}
    for plugin in plugins:
        package = plugin.partition(".")[0]
        if not _users_file(plugin, package):
            raise no_module(plugin)
        pending = [plugin]
        while pending:
            module = pending.pop()
            file = _users_file(module, package)
            if file and module not in code:
                code[module] = _source_digest(file)
                pending += _imports_of(module, file)
    return code


def _users_file(module: str, package: str) -> Path | None:
    """Nothing is imported, as that would load the user's numerical libraries."""
    roots = [Path.cwd()]
    installed = find_spec(package) if module.partition(".")[0] == package else None
    if installed:
        places = installed.submodule_search_locations or [installed.origin or "."]
        roots += [Path(place).parent for place in places]
    for root in roots:
        stem = root.joinpath(*module.split("."))
        for file in (stem.with_suffix(".py"), stem / "__init__.py"):
            if file.is_file():
                return file
    return None


def _imports_of(module: str, file: Path) -> list[str]:
    parent = module.rpartition(".")[0]
    imports = [parent] if parent else []
    package = module if file.stem == "__init__" else parent
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
            source = resolve_name("." * node.level + (node.module or ""), package)
            imports += [source, *(f"{source}.{alias.name}" for alias in node.names)]
    return imports
