"""Write drawn people in the layouts of the real data sets, so that the real readers run."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from faceparity.datasets.demographics import age_groups
from faceparity.datasets.drawn import benchmark_layouts
from faceparity.datasets.drawn.crowd import Crowd, Pair, Shot
from faceparity.datasets.drawn.faces import GROUPS, STYLES

FOLDS = 5
BLOCKS = 10
SQUARE = (128, 128)


def _folded_pairs(crowd: Crowd) -> list[tuple[int, Pair]]:
    """Like BFW's: all genuine pairs, and impostors within groups and across them."""
    parts = [crowd.split(crowd.members(group), FOLDS) for group in range(len(GROUPS))]
    pairs = []
    for fold, groups in enumerate(zip(*parts, strict=True), 1):
        everyone = [person for members in groups for person in members]
        drawn = crowd.genuine(everyone)
        per_group = len(drawn)
        for members in [*groups, everyone]:
            drawn += crowd.impostors(members, per_group)
        pairs += [(fold, pair) for pair in dict.fromkeys(drawn)]
    return pairs


def write_bfw(crowd: Crowd, root: Path) -> None:
    def describe(shot: Shot) -> dict[str, object]:
        person = crowd.people[shot[0]]
        group, style = GROUPS[person.group], STYLES[person.style]
        subgroup = f"{group}_{style}".lower()
        path = f"{subgroup}/n{shot[0]:06d}/{shot[1] + 1:04d}_01.jpg"
        return {
            "p": path,
            "id": shot[0],
            "att": subgroup,
            "a": group + style,
            "g": style,
            "e": group,
        }

    described = {shot: describe(shot) for shot in crowd.shots()}
    for shot, about in described.items():
        crowd.save(shot, root / "bfw-cropped-aligned" / str(about["p"]))
    rows = [
        {"fold": fold, "label": int(pair[0][0] == pair[1][0])}
        | {f"{k}{side}": v for side, shot in enumerate(pair, 1) for k, v in described[shot].items()}
        for fold, pair in _folded_pairs(crowd)
    ]
    pd.DataFrame(rows).to_csv(root / "bfw-v0.1.5-datatable.csv", index=False)


def _write_blocks(crowd: Crowd, members: Sequence[int], folder: Path) -> list[str]:
    """Save the images as LFW and RFW name them, and return ten blocks of pair lines."""
    lines = []
    for block in crowd.split(members, BLOCKS):
        for person in block:
            for n in range(crowd.images):
                name = f"m.0_{person}"
                crowd.save((person, n), folder / name / f"{name}_{n + 1:04d}.jpg", SQUARE)
        genuine = crowd.genuine(block)
        lines += [f"m.0_{a}\t{m + 1}\t{n + 1}\n" for (a, m), (_, n) in genuine]
        impostors = crowd.impostors(block, len(genuine))
        lines += [f"m.0_{a}\t{m + 1}\tm.0_{b}\t{n + 1}\n" for (a, m), (b, n) in impostors]
    return lines


def write_rfw(crowd: Crowd, root: Path) -> None:
    for index, group in enumerate(GROUPS):
        lines = _write_blocks(crowd, crowd.members(index), root / "test" / "data" / group)
        (folder := root / "test" / "txts" / group).mkdir(parents=True)
        (folder / f"{group}_pairs.txt").write_text("".join(lines))


def write_lfw(crowd: Crowd, root: Path) -> None:
    lines = _write_blocks(crowd, crowd.random.permutation(len(crowd.people)).tolist(), root / "lfw")
    (root / "pairs.txt").write_text(f"{BLOCKS}\t{len(lines) // (2 * BLOCKS)}\n" + "".join(lines))


def write_table(crowd: Crowd, root: Path) -> None:
    rows = []
    for shot in crowd.shots():
        person, name = crowd.people[shot[0]], f"p{shot[0]:05d}/{shot[1]}.jpg"
        crowd.save(shot, root / name)
        rows.append(
            (name, f"p{shot[0]:05d}", GROUPS[person.group], STYLES[person.style], crowd.age(shot))
        )
    images = pd.DataFrame(rows, columns=["image", "identity", "race", "gender", "age"])
    images["age"] = age_groups(images.age)
    images.to_csv(root / "images.csv", index=False)


LAYOUTS: dict[str, Callable[[Crowd, Path], None]] = {
    "bfw": write_bfw,
    "rfw": write_rfw,
    "lfw": write_lfw,
    "table": write_table,
    "folders": benchmark_layouts.write_folders,
    "bupt": benchmark_layouts.write_bupt,
    "fgnet": benchmark_layouts.write_fgnet,
    "agedb": benchmark_layouts.write_agedb,
    "utkface": benchmark_layouts.write_utkface,
    "cacd-vs": benchmark_layouts.write_cacd_vs,
    "recordio": benchmark_layouts.write_recordio,
    "bin": benchmark_layouts.write_bin,
    "ijba": benchmark_layouts.write_ijba,
    "ijbc": benchmark_layouts.write_ijbc,
}
