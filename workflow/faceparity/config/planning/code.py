"""A fingerprint of a module and all it imports, blind to comments, docstrings and formatting."""

import ast
import hashlib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

LIBRARY = Path(__file__).parents[2]


def code_digest(modules: Iterable[str]) -> str:
    closure: dict[str, str] = {}
    pending = list(modules)
    while pending:
        module = pending.pop()
        if module not in closure and (path := _source_of(module)):
            closure[module], imports = _scan(module, path)
            pending.extend(imports)
    return hashlib.sha256(repr(sorted(closure.items())).encode()).hexdigest()


@cache
def _source_of(module: str) -> Path | None:
    package, *parts = module.split(".")
    if package != LIBRARY.name:
        return None
    path = LIBRARY.joinpath(*parts).with_suffix(".py")
    return path if path.is_file() else None


def _statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Every statement at any depth. Bare strings are removed from the tree on the way."""
    body[:] = [s for s in body if not (isinstance(s, ast.Expr) and type(s.value) is ast.Constant)]
    for statement in body:
        yield statement
        for field in ("body", "orelse", "finalbody", "handlers", "cases"):
            yield from _statements(getattr(statement, field, []))


@cache
def _scan(module: str, path: Path) -> tuple[str, list[str]]:
    """The module's own digest and the names it imports. Files that match the patterns in a
    module's `ASSETS`, such as templates, count as its code."""
    tree = ast.parse(path.read_bytes())
    digest = hashlib.sha256()
    imports: list[str] = []
    for statement in _statements(tree.body):
        match statement:
            case ast.Import(names):
                imports += [alias.name for alias in names]
            case ast.ImportFrom(source, names, level):
                parents = module.split(".")[:-level] if level else []
                base = ".".join([*parents, *filter(None, [source])])
                imports += [base, *(f"{base}.{alias.name}" for alias in names)]
            case ast.Assign([ast.Name("ASSETS")], patterns):
                for pattern in ast.literal_eval(patterns):
                    for asset in sorted(path.parent.glob(pattern)):
                        digest.update(asset.read_bytes())
    digest.update(ast.unparse(tree).encode())
    return digest.hexdigest(), imports


def script_digest(path: Path) -> str:
    """The fingerprint of a script that stands alone."""
    return _scan(path.stem, path)[0]
