"""Lay a user's settings over the defaults, and check the result."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from faceparity.config import registry, schema
from faceparity.config.registry import FORMATS, METHODS, PRESETS, is_plugin, method_entry
from faceparity.config.schema import Config, DebFaceStudy, Decoders, Download, Drawn, Training
from faceparity.errors import FaceparityError, suggest

_PACKAGE = Path(__file__).parents[1]
HOME = _PACKAGE / "_workflow" if (_PACKAGE / "_workflow").is_dir() else _PACKAGE.parents[1]
SNAKEFILE = HOME / "Snakefile"
PYCAVE_SCRIPT = HOME / "workflow" / "scripts" / "cluster_pycave.py"
PYCAVE_ENVIRONMENT = HOME / "envs" / "pycave.yaml"
CAPTIONS = _PACKAGE / "report" / "captions"
CONFIG = Path("config.yaml")
YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

SECTIONS: dict[str, type[BaseModel]] = {
    "datasets": schema.DatasetEntry,
    "models": schema.Model,
    "trainings": Training,
    "studies": schema.Study,
}
NESTED: dict[str, type[BaseModel]] = {"drawn": Drawn, "downloads": Download, "decoders": Decoders}
UNION_TAG = re.compile(r"\[|^constrained-|^str$")  # pydantic puts a union's branch in the path
# Setting the first field discards what the default entry said in the others.
SUPERSEDES = {
    "weights": ("sha256", "training"),
    "training": ("weights", "sha256"),
    "root": ("drawn",),
}
OWN_TO_A_FORMAT = ("format", "images", "pairs", "impostors", "clusters", "same_as")
"""The keys that `same_as` does not take over."""


def refuse_repeated_keys(path: Path) -> None:
    """YAML's readers let the later of two equal keys win, which could undo a limit unseen."""
    try:
        waiting, visited = [yaml.compose(path.read_bytes(), YAML_LOADER)], set()
    except (OSError, yaml.YAMLError):
        return  # whoever loads the file says what is wrong with it
    while waiting:
        node = waiting.pop()
        if node in visited:  # by an alias
            continue
        visited.add(node)
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
        elif isinstance(node, yaml.MappingNode):
            lines: dict[str, int] = {}
            for key, value in node.value:
                name, line = str(key.value), key.start_mark.line + 1
                if name in lines and name != "<<":
                    problem = f"line {line}: the key {name!r} is given on line {lines[name]}"
                    raise FaceparityError(f"{path}, {problem} already. Keep one, or join them.")
                lines[name] = line
                waiting.append(value)


def read_yaml(path: Path) -> dict[str, Any]:
    refuse_repeated_keys(path)
    try:
        settings = yaml.load(path.read_bytes(), YAML_LOADER)
    except (OSError, yaml.YAMLError) as error:
        raise FaceparityError(f"{path} cannot be read:", *str(error).splitlines()) from error
    if not isinstance(settings, dict | None):
        raise FaceparityError(f"{path} must hold `key: value` lines.")
    return settings or {}


def read_configs(configfile: Path) -> dict[str, Any]:
    """The file laid over config.yaml at every depth, as Snakemake does with `--configfile`."""
    usual = read_yaml(CONFIG) if CONFIG.exists() else {}
    return usual if configfile == CONFIG else updated(usual, read_yaml(configfile))


def updated(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: updated(old.get(key), value) for key, value in new.items()}


@cache
def defaults() -> dict[str, Any]:
    return read_yaml(Path(__file__).with_name("defaults.yaml"))


def load_config(user: Mapping[str, Any], *, alone: bool = False) -> Config:
    """With `alone`, the packaged data sets, models and studies are left out."""
    try:
        config = Config.model_validate(user if alone else _overlay(user))
    except ValidationError as error:
        raise _explained(error, Config) from error
    _check_names(config)
    for name, entry in (user.get("datasets") or {}).items():
        root = (entry or {}).get("root")
        if root is not None and not Path(str(root)).expanduser().is_dir():
            problem = f"there is no folder {root}. Correct the path."
            raise config_error(f"datasets.{name}.root", problem)
    return config


def _overlay(user: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(defaults())
    for key, value in user.items():
        if key in SECTIONS and isinstance(value, Mapping):
            entries = dict(defaults().get(key, {}))
            for name, entry in value.items():
                entries[name] = _merge_entry(entries.get(name), entry)
            merged[key] = {name: entry for name, entry in entries.items() if entry is not None}
        elif value is not None or key not in Config.model_fields:
            merged[key] = value
    if isinstance(datasets := merged["datasets"], dict):
        merged["datasets"] = {name: _with_same_as(name, datasets) for name in datasets}
    return merged


def _with_same_as(name: str, datasets: Mapping[str, Any]) -> Any:
    entry = datasets[name]
    other = datasets.get(str(entry.get("same_as"))) if isinstance(entry, dict) else None
    if not isinstance(other, dict):
        return entry
    shared = {key: value for key, value in other.items() if key not in OWN_TO_A_FORMAT}
    if other.get("format") == "table" and other.get("images"):  # that says who the people are
        return shared | entry | {"format": "table", "images": other["images"]}
    return shared | entry


def _merge_entry(default: Mapping[str, Any] | None, entry: Any) -> Any:
    if not isinstance(entry, Mapping):
        return entry
    inherited = dict(default or {})
    if "weights" in inherited and entry.get("kind", inherited["kind"]) != inherited["kind"]:
        inherited = {key: inherited[key] for key in ("title",) if key in inherited}
    for field, superseded in SUPERSEDES.items():
        if field in entry and entry[field] != inherited.get(field):
            inherited = {key: value for key, value in inherited.items() if key not in superseded}
    return {key: value for key, value in (inherited | dict(entry)).items() if value is not None}


def config_error(place: str, problem: str) -> FaceparityError:
    return FaceparityError(f"In the config, {place}: {problem}")


def _explained(error: ValidationError, model: type[BaseModel], within: str = "") -> FaceparityError:
    # A misspelt key also shows as a missing one, and the misspelling is the cause.
    first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    path = [str(part) for part in first["loc"] if not UNION_TAG.search(str(part))]
    if first["type"] == "extra_forbidden":
        if len(path) > 1:
            model = NESTED[path[2]] if len(path) > 3 else SECTIONS[path[0]]
            model = DebFaceStudy if "[debface]" in first["loc"] and len(path) == 3 else model
        problem = f"no such setting. {suggest(path[-1], model.model_fields)}"
    elif first["loc"][-1] == "[key]" and len(path) == 2:
        problem = "a name holds up to 48 letters, digits, `-` and `_`."
    elif path[-1] in ("mean", "std") or path[-2:-1] in (["mean"], ["std"]):
        path, problem = path[:3], "give one number, or a list of three. `std` must be above 0."
    else:
        problem = first["msg"].removeprefix("Value error, ") + "."
    return config_error(within + ".".join(path), problem)


def require_names(place: str, names: Iterable[str], known: Iterable[str]) -> None:
    choices, given = list(known), list(names)
    for name in given:
        if name not in choices:
            raise config_error(place, f"{name!r} is unknown. {suggest(name, choices)}")
        if given.count(name) > 1:
            raise config_error(place, f"{name!r} is listed twice.")


def check_method(name: str, settings: Mapping[str, Any], within: str) -> None:
    require_names(within + "method", [name], [*METHODS, *filter(is_plugin, [name])])
    try:
        method_entry(name).settings(**settings)
    except ValidationError as error:
        raise _explained(error, method_entry(name).settings, f"{within}{name}.") from error


def _check_names(config: Config) -> None:
    """Check what the schema cannot. References between entries are checked when a study is
    wanted, so that removing an entry breaks only the studies that use it."""
    if re.search("[{}]", config.results):
        problem = "Snakemake takes braces for wildcards. Choose another folder."
        raise config_error("results", problem)
    for name, dataset in config.datasets.items():
        require_names(f"datasets.{name}.format", [dataset.format], FORMATS)
        if dataset.same_as and name not in defaults()["datasets"]:
            require_names(f"datasets.{name}.same_as", [dataset.same_as], config.datasets)
        for key in ("images", "pairs"):
            if getattr(dataset, key) and key not in FORMATS[dataset.format].files:
                problem = f"the format {dataset.format} finds its own. Remove it, or use `table`."
                raise config_error(f"datasets.{name}.{key}", problem)
    for name, model in config.models.items():
        kinds = [*registry.EMBEDDERS, "precomputed", "scores", *filter(is_plugin, [model.kind])]
        require_names(f"models.{name}.kind", [model.kind], kinds)
    for name, study in config.studies.items():
        if isinstance(study, DebFaceStudy):
            continue
        require_names(f"studies.{name}.protocol", study.protocol, PRESETS)
        methods = [*METHODS, *filter(is_plugin, study.methods)]
        require_names(f"studies.{name}.methods", study.methods, methods)
        for method, settings in study.method_settings.items():
            check_method(method, settings, f"studies.{name}.method_settings.")
        for listed in study.runs.values():
            require_names(f"studies.{name}.runs", listed, listed)
        try:
            study.settings_of("strict")
        except ValidationError as error:
            raise _explained(error, registry.Protocol, f"studies.{name}.overrides.") from error


def name_from(text: str) -> str:
    """As a config may name a data set or model."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", text).strip("-_")[:40] or "data"


def by_name(paths: Sequence[Path]) -> dict[str, Path]:
    """By their stems or, where those are alike, with their folders or endings."""
    stems = [path.stem for path in paths]
    with_folders = [f"{path.absolute().parent.name[-15:]}-{path.stem}" for path in paths]
    for names in (stems, with_folders, [path.name for path in paths]):
        named = dict(zip(map(name_from, names), paths, strict=True))
        if len(named) == len(paths):
            return named
    raise FaceparityError(f"{', '.join(map(str, paths))} need more distinct names.")


def _or_null(schema: dict[str, Any]) -> dict[str, Any]:
    schema.pop("title", None)
    if "type" in schema:
        schema["type"] = list(dict.fromkeys([*registry.as_list(schema["type"]), "null"]))
        if "const" in schema:
            schema["enum"] = [schema.pop("const")]
        schema.get("enum", []).append(None)
        return schema
    options = schema.pop("anyOf", None) or schema.pop("oneOf", None)
    options = options or [{"$ref": schema.pop("$ref")}]
    null = {"type": "null"}
    return schema | {"anyOf": options if null in options else [*options, null]}


def user_schema() -> dict[str, Any]:
    """A user's file is laid over the defaults: an entry may be partial, and anything null."""
    schema = Config.model_json_schema(union_format="primitive_type_array")
    entries = ("DatasetEntry", "Model", "Training", "Study", "DebFaceStudy")
    for entry in [schema, *(schema["$defs"][name] for name in entries)]:
        entry.pop("required", None)
        entry["properties"] = {key: _or_null(value) for key, value in entry["properties"].items()}
    for section in SECTIONS:
        names = schema["properties"][section]["patternProperties"]
        names |= {pattern: _or_null(entry) for pattern, entry in names.items()}
    return schema


def schema_text() -> str:
    """What `make schema` writes to workflow/schemas/. A list of plain values stays on one line."""
    text = json.dumps(user_schema(), indent=2)
    return re.sub(r"\[\n[^][{}]*\]", lambda values: json.dumps(json.loads(values[0])), text)
