"""A digest of the code that decides a stage's numbers.

It covers the modules that the stage imports and the minor versions of their numerical libraries.
It is blind to comments, docstrings, formatting, and the wording of errors and log lines.
"""

import ast
import hashlib
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from faceparity.config.registry import FORMATS, embedder_of, method_entry
from faceparity.errors import FaceparityError

LIBRARY = Path(__file__).parents[1]
NOT_KEYED = ("download", "unpack")
"""Stages that only move bytes."""
ONLY_WORDS = ("faceparity.errors", "faceparity.runtime")
NUMERICAL = {
    **{name: [name] for name in ("numpy", "scipy", "pandas", "torch", "betacal", "matplotlib")},
    "sklearn": ["scikit-learn"],
    "faiss": ["faiss-cpu"],
    "PIL": ["pillow"],
    "facenet_pytorch": ["facenet-pytorch"],
    "onnxruntime": ["onnxruntime", "onnxruntime-gpu"],
}
"""The distributions that each import may come from."""


def stage_digest(stage: str, settings: Mapping[str, Any]) -> str:
    named = list(settings.get("modules", ()))
    if stage in ("read_dataset", "list_pictures") and "format" in settings:
        named.append(FORMATS[settings["format"]].reader)
    if stage == "embed" and "kind" in settings:
        named.append(embedder_of(settings["kind"]))
    if "method" in settings:
        named.append(method_entry(settings["method"]).plugin)
    return _stage_digest(stage, tuple(name.partition(":")[0] for name in named))


@cache
def _stage_digest(stage: str, modules: tuple[str, ...]) -> str:
    if stage in NOT_KEYED:
        return ""
    if stage == "write_page":  # it names the results that earlier code made, in any stage
        files = [p for p in LIBRARY.glob("*/**/*.py") if p.parent.name not in ("cli", "config")]
        names = [".".join(p.relative_to(LIBRARY.parent).with_suffix("").parts) for p in files]
        modules += tuple(name for name in names if "._" not in name)
    return _digest([f"faceparity.stages.{stage}", *modules])


def _digest(modules: Iterable[str]) -> str:
    """A user's own module counts with what it imports from its package and the working folder."""
    found: dict[str, str] = {}
    for module in modules:
        package = module.partition(".")[0]
        if package != LIBRARY.name and not _source_of(module, package):
            raise FaceparityError(
                f"There is no module {module}. Install it, or put it in this folder."
            )
        pending = [(module, package)]
        while pending:
            name, own = pending.pop()
            top = name.partition(".")[0]
            if top in NUMERICAL:
                found[top] = _minor_version(top)
            elif name not in found and (path := _source_of(name, own)):
                found[name], imports = _scan(name, path)
                if top == LIBRARY.name:
                    pending += [(imported, top) for imported in imports]
                else:
                    pending += [(imported, own) for imported in [*imports, name.rpartition(".")[0]]]
    return hashlib.sha256(repr(sorted(found.items())).encode()).hexdigest()[:16]


@cache
def _minor_version(package: str) -> str:
    for name in NUMERICAL[package]:
        for distribution in metadata.distributions(name=name):
            return ".".join(distribution.version.split(".")[:2])
    return ""


@cache
def _source_of(module: str, own: str) -> Path | None:
    """`own` is the package of the user's module that led here. It is not imported."""
    package, *parts = module.split(".")
    if package == LIBRARY.name:
        path = LIBRARY.joinpath(*parts).with_suffix(".py")
        return path if module not in ONLY_WORDS and path.is_file() else None
    if own == LIBRARY.name or not package:
        return None
    roots = [Path.cwd()]
    if package == own and (installed := find_spec(package)):
        places = installed.submodule_search_locations or [installed.origin or "."]
        roots += [Path(place).parent for place in places]
    for root in roots:
        stem = root.joinpath(package, *parts)
        for path in (stem.with_suffix(".py"), stem / "__init__.py"):
            if path.is_file():
                return path
    return None


@cache
def _scan(module: str, path: Path) -> tuple[str, list[str]]:
    """The module's own digest and the names it imports. Files that match the patterns in a
    module's `ASSETS`, such as templates, count as its code."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError as error:
        raise FaceparityError(f"{path}, line {error.lineno}: {error.msg}.") from error
    digest, imports = hashlib.sha256(), []
    package = module.split(".") if path.stem == "__init__" else module.split(".")[:-1]
    bodies = [tree.body]
    while bodies:
        body = bodies.pop()
        body[:] = [s for s in body if not _is_only_words(s, module.startswith(LIBRARY.name))]
        for statement in body:
            for field in ("body", "orelse", "finalbody", "handlers", "cases"):
                bodies.append(getattr(statement, field, []))
            match statement:
                case ast.Import(names):
                    imports += [alias.name for alias in names]
                case ast.ImportFrom(source, names, level):
                    parents = package[: len(package) + 1 - level] if level else []
                    base = ".".join([*parents, *filter(None, [source])])
                    imports += [base, *(f"{base}.{alias.name}" for alias in names)]
                case ast.Assign([ast.Name("ASSETS")], patterns):
                    for pattern in ast.literal_eval(patterns):
                        for asset in sorted(path.parent.glob(pattern)):
                            digest.update(asset.read_bytes())
                case ast.Raise(ast.Call() as raised):
                    raised.args, raised.keywords = [], []
                case ast.Expr(ast.Call(ast.Attribute(_, "refuse" | "fail")) as check):
                    check.args = check.args[:-1]
    digest.update(ast.unparse(tree).encode())
    return digest.hexdigest(), imports


def _is_only_words(statement: ast.stmt, is_ours: bool) -> bool:
    match statement:
        case ast.Expr(ast.Constant()):
            return True
        case ast.Expr(ast.Call(ast.Attribute(ast.Name("log" | "logger" | "logging")))):
            return True
        case ast.Assign([ast.Name("problem" | "remedy")], ast.Constant() | ast.JoinedStr()):
            return is_ours
    return False
