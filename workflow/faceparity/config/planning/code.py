"""A fingerprint of a module and all it imports, blind to comments, docstrings and formatting."""

import ast
import hashlib
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from faceparity.errors import FaceparityError

LIBRARY = Path(__file__).parents[2]


def code_digest(modules: Iterable[str]) -> str:
    """A user's own module counts with what it imports from its package and the working folder."""
    closure: dict[str, str] = {}
    pending: list[tuple[str, tuple[Path, ...]]] = []
    for module in modules:
        package = module.partition(".")[0]
        roots = () if package == LIBRARY.name else _roots_of(package)
        if roots and not _source_of(module, package, roots):
            raise FaceparityError(
                f"There is no module {module}. Install it, or put it in this folder."
            )
        pending.append((module, roots))
        own = package
        while pending:
            name, roots = pending.pop()
            if name not in closure and (path := _source_of(name, own, roots)):
                closure[name], imports = _scan(name + ".__init__" * (path.stem == "__init__"), path)
                in_library = name.partition(".")[0] == LIBRARY.name
                parent = [] if in_library else [name.rpartition(".")[0]]
                pending += [
                    (imported, () if in_library else roots) for imported in imports + parent
                ]
    return hashlib.sha256(repr(sorted(closure.items())).encode()).hexdigest()


def _roots_of(package: str) -> tuple[Path, ...]:
    """The working folder, and the folder that the package is installed in. It is not imported."""
    found = find_spec(package)
    places = [*(found.submodule_search_locations or [found.origin or "."])] if found else []
    return Path.cwd(), *(Path(place).parent for place in places)


@cache
def _source_of(module: str, own: str, roots: tuple[Path, ...]) -> Path | None:
    package, *parts = module.split(".")
    if package == LIBRARY.name:
        candidates = [LIBRARY.joinpath(*parts).with_suffix(".py")]
    else:
        stems = [
            root.joinpath(package, *parts)
            for root in (roots if package == own else roots[:1])
            if package
        ]
        candidates = [
            path for stem in stems for path in (stem.with_suffix(".py"), stem / "__init__.py")
        ]
    return next((path for path in candidates if path.is_file()), None)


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
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError as error:
        raise FaceparityError(f"{path}, line {error.lineno}: {error.msg}.") from error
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
