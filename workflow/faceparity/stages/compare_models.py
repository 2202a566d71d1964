from dataclasses import dataclass
from pathlib import Path

from faceparity.auditing.comparison import comparison, scores_by_row
from faceparity.stages import Output
from faceparity.storage import read_table, write_table


@dataclass(frozen=True)
class Settings:
    models: list[str]
    fmr: list[float]
    seed: int


def compare_models(
    *, images: Path, pairs: Path, scores: list[Path], settings: Settings, out: Output
) -> None:
    listed, by_model = read_table(pairs), {}
    for model, path in zip(settings.models, scores, strict=True):
        by_model[model] = scores_by_row(read_table(path, ["row", "score", "counted"]), len(listed))
    table = comparison(listed, read_table(images), by_model, fmr=settings.fmr, seed=settings.seed)
    write_table(out, table)
