"""Synthetic embeddings at the sizes of BFW and RFW, with their pair files in the real layouts.

    python benchmarks/synthetic.py FOLDER

writes them with a config.yaml, so that `faceparity run faircal` in FOLDER runs the paper's study.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import yaml

from faceparity.arrays import Floats, Ints
from faceparity.storage import vector_column

DIMENSIONS = 512
BFW_PEOPLE, BFW_SHOTS, BFW_PAIRS = 800, 25, 924_000
RFW_PEOPLE, RFW_IMAGES = 2_850, 10_150


def embeddings(person: Ints, group: Ints, seed: int) -> Floats:
    """Unit vectors with a falling spectrum. Later groups are more crowded, so they err more."""
    random = np.random.default_rng(seed)
    spectrum = (1 + np.arange(DIMENSIONS) / 12.0) ** -1
    crowding = np.linspace(0.2, 0.7, group.max() + 1)[:, None]
    vectors = (crowding * random.normal(size=(len(crowding), DIMENSIONS)))[group]
    vectors += random.normal(size=(person.max() + 1, DIMENSIONS))[person]
    vectors += random.uniform(0.5, 1.4, (len(person), 1)) * random.normal(size=vectors.shape)
    vectors *= spectrum
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def write_embeddings(path: Path, images: pd.DataFrame, seed: int) -> None:
    vectors = embeddings(images.person.to_numpy(), images.group.to_numpy(), seed)
    pq.write_table(pa.table({"image": images.image, "embedding": vector_column(vectors)}), path)


def bfw(pair_count: int = BFW_PAIRS) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The images, and pairs of their rows: 26% genuine, and half the impostors within a group."""
    random = np.random.default_rng(0)
    person = np.repeat(np.arange(BFW_PEOPLE), BFW_SHOTS)
    images = pd.DataFrame({"person": person, "group": person // 100, "fold": person % 5 + 1})
    images["e"] = np.array(list("ABCD"))[images.group // 2]
    images["g"] = np.array(list("XY"))[images.group % 2]
    images["att"] = images.e + "_" + images.g
    images["image"] = images.att + [
        f"/n{p:06d}/{n % BFW_SHOTS:04d}_01.jpg" for n, p in enumerate(person)
    ]
    own = random.integers(BFW_PEOPLE, size=pair_count)
    kind = random.choice(3, pair_count, p=[0.26, 0.37, 0.37])
    within = own // 100 * 100 + (own + 5 * random.integers(1, 20, pair_count)) % 100
    across = (own + 5 * random.integers(1, BFW_PEOPLE // 5, pair_count)) % BFW_PEOPLE
    shot = random.integers(BFW_SHOTS, size=pair_count)
    other_shot = (shot + random.integers(1, BFW_SHOTS, pair_count)) % BFW_SHOTS
    second = np.choose(kind, [own, within, across]) * BFW_SHOTS + other_shot
    pairs = {
        "first": own * BFW_SHOTS + shot,
        "second": second,
        "label": (kind == 0) * 1,
        "fold": own % 5 + 1,
    }
    return images, pd.DataFrame(pairs)


def datatable(images: pd.DataFrame, pairs: pd.DataFrame) -> pd.DataFrame:
    table = pairs[["fold", "label"]].copy()
    columns = {"p": "image", "id": "person", "att": "att", "g": "g", "e": "e"}
    for number, side in enumerate(("first", "second"), 1):
        for name, column in columns.items():
            table[f"{name}{number}"] = images[column].astype("category").array[pairs[side]]
    return table


def write_csv(path: Path, table: pd.DataFrame) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    pyarrow.csv.write_csv(pa.Table.from_pandas(table), path, options)


def write_bfw(folder: Path, pair_count: int = BFW_PAIRS) -> pd.DataFrame:
    images, pairs = bfw(pair_count)
    write_csv(folder / "bfw.csv", datatable(images, pairs))
    return images


def write_rfw(folder: Path) -> pd.DataFrame:
    """6,000 pairs for each of four groups, which between them use every one of 40,600 images."""
    random, parts = np.random.default_rng(1), []
    person = np.arange(RFW_IMAGES) * RFW_PEOPLE // RFW_IMAGES
    shot = np.arange(RFW_IMAGES) - np.searchsorted(person, person) + 1
    for index, group in enumerate("ABCD"):
        names, lines = [f"m.{group}{p}" for p in person], []
        for block in np.array_split(np.arange(RFW_IMAGES), 10):
            starts = block[:-1][(shot[block[:-1]] % 2 == 1) & (np.diff(person[block]) == 0)]
            starts = random.choice(starts, 300, replace=False)
            lines += [f"{names[a]}\t{shot[a]}\t{shot[a] + 1}" for a in starts]
            unused = np.setdiff1d(block, np.r_[starts, starts + 1])
            rest = np.sort(np.r_[unused, random.choice(starts, 600 - len(unused), replace=False)])
            lines += [
                f"{names[a]}\t{shot[a]}\t{names[b]}\t{shot[b]}" for a, b in rest.reshape(2, -1).T
            ]
        (folder / "txts" / group).mkdir(parents=True, exist_ok=True)
        (folder / "txts" / group / f"{group}_pairs.txt").write_text("\n".join(lines))
        files = [f"{group}/{name}/{name}_{n:04d}.jpg" for name, n in zip(names, shot, strict=True)]
        parts.append(
            pd.DataFrame({"image": files, "person": person + index * RFW_PEOPLE, "group": index})
        )
    return pd.concat(parts, ignore_index=True)


def write_papers_data(folder: Path, **settings: object) -> None:
    """Both data sets with two models each, and the config under which `faircal` reads them."""
    images = {"bfw": write_bfw(folder / "data/bfw"), "rfw": write_rfw(folder / "data/rfw")}
    grid = {"vggface2": ["rfw"], "webface": ["rfw", "bfw"], "arcface": ["bfw"]}
    models = {}
    for seed, (model, datasets) in enumerate(grid.items()):
        files = {dataset: f"{dataset}-{model}.parquet" for dataset in datasets}
        for dataset, name in files.items():
            write_embeddings(folder / name, images[dataset], seed)
        models[model] = {"kind": "precomputed", "embeddings": files}
    config = {"datasets": {name: {"synthetic": True} for name in images}, "models": models}
    (folder / "config.yaml").write_text(yaml.safe_dump(config | settings))


if __name__ == "__main__":
    write_papers_data(Path(sys.argv[1]))
