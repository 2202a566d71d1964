from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from faceparity.data.image_files import read_locations
from faceparity.debface.pools import pool_vectors, read_pool
from faceparity.files import atomic
from faceparity.metrics.predictions import HeldOut
from faceparity.report.debface import figures as charts
from faceparity.report.debface import figures as heatmaps
from faceparity.report.faircal import figures as group_curves
from faceparity.report.faircal import figures as montage
from faceparity.report.faircal import figures as sweep
from faceparity.report.faircal import figures as violins
from faceparity.report.faircal.figures import FoldScores
from faceparity.report.page import picture
from faceparity.report.style import as_png, notice, save_figure
from faceparity.report.summary import Summary
from faceparity.report.tables import distinct, read_caption
from faceparity.stages import Output
from faceparity.storage import read_notes, read_table


@dataclass(frozen=True)
class Settings:
    paper: str
    figure: str
    kind: str
    synthetic: bool = False
    lacks: str = ""
    """Why it cannot be drawn."""
    subject: str = ""
    fold: int = 0
    names: tuple[str, ...] = ()
    """Of the methods, models or labellers that it shows."""
    attributes: tuple[str, ...] = ()
    seed: int = 0


def plot(
    *,
    sources: list[Path],
    root: Path | None,
    settings: Settings,
    out_pdf: Path,
    out_png: Path,
    out_block: Output,
) -> None:
    figure = notice(settings.lacks) if settings.lacks else _draw(sources, root, settings)
    if settings.synthetic and not settings.lacks:
        title = figure.get_suptitle()
        figure.suptitle(f"{title} (synthetic)" if title else "Synthetic data")
    for path in (out_pdf, out_png):
        save_figure(figure, path)
    title, caption = read_caption(settings.paper, settings.figure)
    alt = f"{title} {text_alternative(figure)}"
    block = picture(as_png(figure), title, caption, alt=alt, name=settings.figure)
    with atomic(out_block) as scratch:
        scratch.write_text(block, encoding="utf-8")


def text_alternative(figure: Figure) -> str:
    """A figure says what it shows with `set_label`. One that does not is read out by its parts."""
    texts = [text.get_text().rstrip(".") for text in figure.texts]
    if label := figure.get_label():
        return " ".join(
            [*(f"{text}." for text in texts if text == figure.get_suptitle()), str(label)]
        )
    parts = {
        "Panels": [axes.get_title() for axes in figure.axes],
        "Axes": [name for axes in figure.axes for name in (axes.get_ylabel(), axes.get_xlabel())],
        "Series": [text.get_text() for legend in figure.legends for text in legend.get_texts()],
    }
    texts += [
        f"{part}: {'; '.join(distinct(names))}" for part, names in parts.items() if any(names)
    ]
    return " ".join(f"{text}." for text in texts)


def _draw(sources: list[Path], root: Path | None, settings: Settings) -> Figure:
    first, *others = sources
    attributes, names = list(settings.attributes), list(settings.names)
    match settings.kind:
        case "violins" | "group_curves":
            fitted = map(HeldOut.read, others[: len(names)], others[len(names) :])
            methods = dict(zip(names, fitted, strict=True))
            fold = FoldScores.of(settings.subject, read_table(first), methods, settings.fold)
            return (
                violins.draw_violins(fold)
                if settings.kind == "violins"
                else group_curves.draw_group_curves(fold)
            )
        case "montage":
            assert root
            clusters, images, locations = others
            return montage.draw_montage(
                settings.subject,
                settings.fold,
                scored=read_table(first),
                clusters=read_table(clusters),
                images=read_table(images),
                locations=read_locations(locations, root),
            )
        case "sweep":
            return sweep.draw_sweep(Summary.load(first).results)
        case "projection":
            from faceparity.report.debface import figures as projection

            pool, shards = read_pool(first, others, names)
            features = {role: pool_vectors(pool, shards[role]) for role in names}
            return projection.draw_projection(pool, features, attributes, settings.seed)
        case "labellers":
            counts = (pd.DataFrame(read_notes(history)["classes"]) for history in sources)
            return charts.labellers(dict(zip(names, counts, strict=True)))
        case "cohort_aucs":
            return heatmaps.cohort_aucs(read_table(first), attributes)
        case "group_aucs":
            return charts.group_aucs(read_table(first), attributes)
        case "estimation":
            return heatmaps.estimation(read_table(first), attributes)
        case "false_accepts":
            return heatmaps.false_accepts(read_table(first))
        case "reconstructions":
            return charts.reconstructions(read_table(first))
        case _:
            return charts.impostors(read_table(first))
