"""What an audit or a fit is given, from their options: tables, photographs, or functions."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from faceparity.auditing.accounting import used_images
from faceparity.auditing.images import Photographs, read_detections
from faceparity.config import load
from faceparity.config.schema import Config
from faceparity.data import dataset as datasets
from faceparity.data import image_files, tables
from faceparity.data.budget import pairs_within_budget
from faceparity.data.dataset import Dataset, Embeddings, InMemory, Input, Source, table_input
from faceparity.data.embedding_files import embeddings_input
from faceparity.data.reading import read_dataset, read_embeddings
from faceparity.errors import FaceparityError
from faceparity.faces.images import NO_FACE
from faceparity.jobs.photographs import Photographed, embed_photographs
from faceparity.metrics.pairs import SCORE
from faceparity.runtime import Progress

Options = Mapping[str, Any]
"""The keywords of `faceparity.audit`, or those of them that a command has."""
USUAL_BUDGET = 10_000
FILE_OPTIONS = ("pairs", "images", "impostors", "reviewed", "embeddings", "model")
JOINED_OPTIONS = ("attributes", "mean", "std")
FIT_OPTIONS = [*FILE_OPTIONS, *JOINED_OPTIONS, "score", "distance", "failed_score", "weight"]
FIT_OPTIONS += ["seed", "empty_is_rejection", "columns", "missing", "bins", "between", "channels"]
NO_DATA = "Give a file of pairs or scores, a folder of photographs, or --images and --embeddings."


@dataclass(frozen=True)
class Inputs:
    """A data set and its models, before any table is read."""

    name: str
    source: Source
    models: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Their entries in a config."""
    embeddings: Mapping[str, Input] = field(default_factory=dict)
    """The user's, by model."""
    photographed: Mapping[str, Photographed] = field(default_factory=dict)
    """What the workflow made of photographs, by model."""
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """The user's, by model: from a path to a vector, or from two paths to a score."""
    folder: Path | None = None
    """Of the photographs."""
    warnings: Sequence[str] = ()
    sha256: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, options: Options) -> Self:
        given = options.get
        source = source_of(options)
        scale = {key: given(key, False) for key in ("distance", "empty_is_rejection")}
        scale["failed_score"] = numbers_of(options, "failed_score")
        pixels = {"channels": given("channels")} if given("channels") else {}
        for key in ("mean", "std"):
            if numbers := numbers_of(options, key):
                pixels[key] = numbers[0] if len(numbers) == 1 else numbers
        images = given("images")
        if isinstance(source.pairs, Path) and source.pairs.is_dir():
            inputs = cls._in_folder(source.pairs, source, as_input(images, "images"))
        else:
            images = images if "image" in source.columns else _numbered(images, given("embeddings"))
            inputs = cls._in_tables(source, as_input(images, "images"))

        models, embeddings = each(given("model")), _by_model(given("embeddings"))
        embedders, scorers = (_functions(given(key), key) for key in ("model", "score"))
        if (models or scorers) and (embeddings or source.scores or (models and scorers)):
            raise FaceparityError("Give one of --model, --embeddings and --score.")
        if scorers:
            return inputs._with_scorers(scorers, scale, given("budget") or USUAL_BUDGET)
        if not (models or pixels or inputs.folder) and (source.scores or not embeddings):
            return inputs._with_columns(embeddings, scale)
        if scale["failed_score"] or scale["empty_is_rejection"]:
            raise FaceparityError("--failed-score and --empty-is-rejection are about a --score.")
        if embedders or (embeddings and not (pixels or inputs.folder)):
            files = {model: str(embeddings.get(model, model)) for model in embedders or embeddings}
            entries = {m: {"kind": "precomputed", "embeddings": file} for m, file in files.items()}
            inputs = replace(inputs._with_embeddings(entries, embeddings), functions=embedders)
        else:
            inputs = inputs._with_networks([*map(str, models)], pixels, given("protocol", "strict"))
        if scale["distance"]:
            for entry in inputs.models.values():
                entry["distance"] = True
        return inputs

    @classmethod
    def _in_folder(cls, folder: Path, source: Source, table: Input | None) -> Self:
        if source.impostors or source.scores:
            raise FaceparityError("Photographs take a --model, and no --impostors or --score.")
        images, warnings = image_files.image_table(folder, table, source.columns, source.missing)
        matched = InMemory(images, "photographs", f"{table or folder}, by photograph")
        source = replace(source, pairs=None, images=matched, columns={}, draw_pairs=True)
        hashes = {table.name: datasets.sha256_of(table)} if table else {}
        name = load.name_from(folder.resolve().name)
        return cls(name, source, folder=folder, warnings=warnings, sha256=hashes)

    @classmethod
    def _in_tables(cls, source: Source, images: Input | None) -> Self:
        source = replace(source, images=images, draw_pairs=not source.pairs)
        main = source.pairs or source.images
        if not main or (not source.pairs and source.impostors):
            raise FaceparityError(NO_DATA)
        if source.clusters and not source.images:
            raise FaceparityError("Given clusters are a column of a table of images. Add --images.")
        return cls(load.name_from(Path(main.name).stem), source)

    def _with_embeddings(self, models: dict[str, Any], embeddings: Mapping[str, Input]) -> Self:
        source = replace(self.source, embeddings=list(dict.fromkeys(embeddings.values())))
        return replace(self, source=source, models=models, embeddings=embeddings)

    def _with_columns(self, embeddings: Mapping[str, Input], scale: Options) -> Self:
        """Each column of scores is a model. One file of embeddings serves their methods."""
        pairs = self.source.pairs
        if not pairs:
            raise FaceparityError(NO_DATA)
        if len(embeddings) > 1:
            raise FaceparityError("Give several --embeddings or several --score columns, not both.")
        columns = self.source.scores or tables.score_columns(pairs, self.source.columns)
        entries = {load.name_from(c): {"kind": "scores", "column": c, **scale} for c in columns}
        if len(entries) < len(columns):
            raise FaceparityError(f"The scores {', '.join(columns)} need more distinct names.")
        if "score" in entries:  # that says nothing of the model, and the file's name may
            entries["score"]["title"] = Path(pairs.name).stem
        for shared in embeddings.values():
            for entry in entries.values():
                entry["embeddings"] = str(shared)
            embeddings = dict.fromkeys(entries, shared)
        source = replace(self.source, scores=sorted(columns))
        return replace(self, source=source)._with_embeddings(entries, embeddings)

    def _with_networks(self, models: Sequence[str], pixels: Options, protocol: str) -> Self:
        """The workflow detects and embeds the faces, and keeps them for the next audit."""
        if not self.folder:
            raise FaceparityError("--model embeds photographs. Give their folder as PAIRS.")
        if not models:
            raise FaceparityError(f"{self.folder} is a folder. Name a --model, such as webface.")
        assert isinstance(self.source.images, InMemory)
        names = pd.DataFrame(self.source.images.content).image
        embedded = embed_photographs(self.folder, names, models, pixels, protocol)
        entries = {m: one.entry.model_dump(exclude_defaults=True) for m, one in embedded.items()}
        return replace(self, models=entries, photographed=embedded)

    def _with_scorers(
        self, scorers: Mapping[str, Callable[..., Any]], scale: Options, budget: int
    ) -> Self:
        """Each call may be paid for, so without a pair file only so many pairs are drawn."""
        source = replace(self.source, embeddings=[])
        if not source.pairs:
            images = read_dataset("table", replace(source, draw_pairs=False)).images
            if images.identity.isna().any():
                raise FaceparityError("To draw the pairs, the images need a column `identity`.")
            pairs = InMemory(pairs_within_budget(images, budget, source.seed), "drawn pairs")
            source = replace(source, pairs=pairs, between={}, draw_pairs=False)
        entries = {model: {"kind": "scores", "column": model, **scale} for model in scorers}
        return replace(self, source=source, models=entries, functions=scorers)

    def dataset_entry(self) -> dict[str, Any]:
        """The data set as a config would describe it."""
        source = self.source
        entry = {"format": "scores" if source.pairs else "table"}
        for key in ("pairs", "images", "impostors", "reviewed"):
            if table := getattr(source, key):
                entry[key] = str(table)
        keys = ("attributes", "columns", "missing", "bins", "quality", "clusters", "between")
        return entry | {key: getattr(source, key) for key in keys}

    def read(self, *, folds: bool = True) -> Dataset:
        """With a column of scores from each function that gives them."""
        dataset = read_dataset(self.dataset_entry()["format"], self.source, folds=folds)
        pa.default_memory_pool().release_unused()  # the file's text, which can be gigabytes
        scorers = [model for model in self.functions if self.models[model]["kind"] == "scores"]
        if scorers and dataset.drawn:
            raise FaceparityError("`score` needs impostor pairs too. List them, or list no pairs.")
        for model in scorers:
            paths = self._paths(dataset)[dataset.pairs[["first", "second"]].to_numpy()].tolist()
            scores = _called(self.functions[model], paths, f"pairs scored by {model}")
            dataset.pairs[SCORE + model] = _as_scores(scores, model)
        warnings, hashes = [*self.warnings, *dataset.warnings], {**dataset.sha256, **self.sha256}
        return replace(dataset, warnings=warnings, sha256=hashes)

    def _paths(self, dataset: Dataset) -> np.ndarray[Any, Any]:
        if not dataset.has_images:
            raise FaceparityError("A function needs the images' paths, as `image1` and `image2`.")
        names = dataset.images.image
        paths = [str(self.folder / name) for name in names] if self.folder else names
        return np.array(paths, object)

    def embeddings_of(self, model: str, dataset: Dataset) -> Embeddings | None:
        names = dataset.images.image
        if model in self.photographed:
            return Embeddings.load(self.photographed[model].embeddings, names)
        if model in self.embeddings:
            return read_embeddings(self.embeddings[model], self.source).of(names)
        if self.models[model]["kind"] == "scores":
            return None
        is_used = used_images(dataset)
        paths = [(path,) for path in self._paths(dataset)[is_used]]
        vectors = _called(self.functions[model], paths, f"images embedded by {model}")
        try:
            rows = [None if one is None else np.asarray(one, np.float32).ravel() for one in vectors]
        except (TypeError, ValueError) as error:
            raise FaceparityError(f"{model} must return a vector of numbers, or None.") from error
        table = pd.DataFrame({"image": names[is_used], "embedding": rows})
        embedded = read_embeddings(InMemory(table, model, f"What {model} returned"))
        embedded.images["problem"] = embedded.images.problem.where(embedded.present, NO_FACE)
        return embedded.of(names)

    def photographs_of(self, model: str, dataset: Dataset, *, shown: bool) -> Photographs:
        photos, detections, locations = self.photographed.get(model), None, None
        if photos and photos.chosen_face:
            detections = read_detections(photos.faces, **photos.chosen_face)
        if shown:
            files = {"file": self._paths(dataset), "offset": 0, "length": 0}
            locations = pd.DataFrame(files, dataset.images.image)
        return Photographs(detections, locations)

    def fit_arguments(self, options: Options, model: str) -> list[str]:
        """Those by which `faceparity fit` reads what this model was audited on. A table that is in
        memory gets a placeholder."""
        given = {**options, "embeddings": self.embeddings.get(model), "model": None}
        given["score"] = self.models[model].get("column")
        if model in self.photographed:
            given["model"] = each(options["model"])[list(self.models).index(model)]
        elif model in self.functions:
            given |= {"pairs": "PAIRS", "embeddings": None if given["score"] else "EMBEDDINGS"}
        if given["score"] == "score" and not self.embeddings:
            given["score"] = None
        given["seed"] = given["seed"] or None
        arguments = [word for key in FIT_OPTIONS for word in _as_arguments(key, given[key])]
        if given["max_lost_share"] != Config().max_lost_share:
            arguments += _as_arguments("max_lost_share", given["max_lost_share"])
        return arguments


def _as_arguments(key: str, value: Any) -> list[str]:
    """An option as the command takes it."""
    flag = _flag(key)
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if key in FILE_OPTIONS:
        texts = [str(value) if isinstance(value, str | PathLike) else key.upper()]
    elif isinstance(value, Mapping):
        texts = [f"{name}={','.join(map(str, each(parts)))}" for name, parts in value.items()]
    else:
        texts = list(map(str, each(value)))
        texts = [",".join(texts)] if key in JOINED_OPTIONS else texts
    return texts if key == "pairs" else [f"{flag}={text}" for text in texts]


def source_of(options: Options) -> Source:
    given = options.get
    columns = _assignments(options, "columns", "ours=theirs, such as score=Similarity", str)
    edges = partial(_numbers, option="--bins")
    return Source(
        pairs=as_input(given("pairs"), "pairs"),
        impostors=as_input(given("impostors"), "impostors"),
        reviewed=as_input(given("reviewed"), "reviewed"),
        attributes=None if given("attributes") is None else names_of(options, "attributes"),
        missing=[str(word) for word in each(given("missing"))],
        quality=names_of(options, "quality"),
        clusters=given("clusters_from"),
        scores=[] if _functions(given("score"), "score") else names_of(options, "score"),
        seed=given("seed", 0),
        columns={str(ours): str(theirs) for ours, theirs in columns.items()},
        bins=_assignments(options, "bins", "age=30,60", edges),
        between=_assignments(options, "between", "kind=document,selfie", _names),
    )


def each(value: Any) -> list[Any]:
    """An option's values, whether it has none, one or several."""
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, list | tuple | set | pd.Index):
        return list(value)
    return [] if value is None else [value]


def _texts(options: Options, key: str) -> list[str]:
    value = options.get(key)
    texts = each(value.tolist() if isinstance(value, np.ndarray | pd.Series) else value)
    if not all(isinstance(text, str) for text in texts):
        raise FaceparityError(f"`{key}` takes text, or a list of texts, and not {value!r:.60}.")
    return texts


def _names(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def names_of(options: Options, key: str) -> list[str]:
    return _names(",".join(_texts(options, key)))


def _numbers(text: str, option: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        message = f"{option} takes numbers with commas between them, not {text!r}."
        raise FaceparityError(message) from None


def numbers_of(options: Options, key: str) -> list[float]:
    value = options.get(key)
    parts = [] if value is None else np.atleast_1d(value).tolist()
    return [number for part in parts for number in _numbers(str(part), _flag(key))]


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def _assignments(options: Options, key: str, example: str, parse: Callable[[str], Any]) -> Options:
    """A comma starts the next `name=value` only where one follows, so a value may hold commas."""
    if isinstance(options.get(key), Mapping):
        return options[key]
    values = {}
    for text in _texts(options, key):
        for part in re.split(r",(?=[^,=]*=)", text):
            name, _, value = (piece.strip() for piece in part.partition("="))
            if not (name and value):
                raise FaceparityError(f"--{key} cannot read {part!r}. Write it as {example}.")
            if name in values:
                raise FaceparityError(f"--{key} names {name} twice.")
            values[name] = parse(value)
    return values


def as_input(table: Any, name: str) -> Input | None:
    return None if table is None else _absolute(table_input(table, name))


def _functions(given: Any, key: str) -> dict[str, Callable[..., Any]]:
    """By the names of a dict, or else by their own. Empty if none is given."""
    functions = each(given)
    if not any(map(callable, functions)):
        return {}
    own_names = [getattr(function, "__name__", key) for function in functions]
    names = given if isinstance(given, Mapping) else own_names
    named = dict(zip((load.name_from(str(name)) for name in names), functions, strict=True))
    if len(named) < len(functions) or not all(map(callable, functions)):
        raise FaceparityError(f"For several functions, give `{key}` a dict of them alone, by name.")
    return named


def _called(function: Callable[..., Any], calls: Sequence[Iterable[str]], unit: str) -> list[Any]:
    progress, results = Progress(len(calls), unit), []
    for paths in calls:
        results.append(function(*paths))
        progress.advance()
    return results


def _as_scores(returned: Sequence[Any], model: str) -> pd.Series:
    try:
        scores = pd.Series([np.nan if one is None else float(one) for one in returned])
    except (TypeError, ValueError) as error:
        raise FaceparityError(f"{model} must return one number, or None.") from error
    if np.isinf(scores).any():
        raise FaceparityError(f"{model} returned an infinite score. Return None for a failure.")
    return scores


def _by_model(vectors: Any) -> dict[str, Input]:
    if not isinstance(vectors, Mapping):
        several, inputs = _as_several(vectors), []
        for number, one in enumerate(several, 1):
            title = f"embeddings{number}" if len(several) > 1 else "embeddings"
            inputs.append(_absolute(embeddings_input(one, title)))
        names = load.by_name([one if isinstance(one, Path) else Path(one.name) for one in inputs])
        return dict(zip(names, inputs, strict=True))
    if any(not isinstance(one, str | PathLike) and np.ndim(one) < 2 for one in vectors.values()):
        by_image = pd.DataFrame({"image": list(vectors), "embedding": list(vectors.values())})
        return _by_model(by_image)
    named = {load.name_from(name): one for name, one in vectors.items()}
    if len(named) < len(vectors):
        raise FaceparityError(f"The models {', '.join(vectors)} need more distinct names.")
    return {m: _absolute(embeddings_input(one, f"embeddings-{m}")) for m, one in named.items()}


def _absolute(table: Input) -> Input:
    return table.absolute() if isinstance(table, Path) else table


def _numbered(images: Any, vectors: Any) -> Any:
    """Where arrays of embeddings come with no names, an image is called by its row number."""
    several = vectors.values() if isinstance(vectors, Mapping) else _as_several(vectors)
    arrays = [one for one in several if not isinstance(one, pd.DataFrame) and np.ndim(one) == 2]
    if arrays and images is None:
        return pd.DataFrame({"image": np.arange(len(arrays[0]))})
    if arrays and isinstance(images, pd.DataFrame) and len(images) == len(arrays[0]):
        headers = [str(name).casefold() for name in (*images, *images.index.names)]
        if "image" not in headers:
            return images.assign(image=np.arange(len(images)))
    return images


def _as_several(vectors: Any) -> list[Any]:
    """A list of rows of numbers is one model's embeddings."""
    if not isinstance(vectors, list | tuple):
        return [] if vectors is None else [vectors]
    return [vectors] if vectors and np.ndim(vectors[0]) == 1 else list(vectors)
