"""Figures 3 and 4: the images in the first five clusters."""

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from faceparity.faces.images import Unreadable, load_row
from faceparity.report import style
from faceparity.report.faircal.fold_scores import nearest_fold

CLUSTERS, SIDE, TILE = 5, 10, 64


def _sheet(images: pd.DataFrame) -> Image.Image:
    sheet = Image.new("RGB", (SIDE * TILE,) * 2, "#eeeeee")
    for place, row in enumerate(images.head(SIDE**2).itertuples()):
        image = load_row(row)
        if not isinstance(image, Unreadable):
            sheet.paste(
                ImageOps.fit(image, (TILE, TILE)), (place % SIDE * TILE, place // SIDE * TILE)
            )
    return sheet


def draw(
    subject: str,
    wanted_fold: int,
    *,
    clusters: pd.DataFrame,
    scored: pd.DataFrame,
    images: pd.DataFrame,
    locations: pd.DataFrame,
) -> Figure:
    fold = nearest_fold([int(name) for name in clusters], wanted_fold)
    images = images[["image"]].assign(cluster=clusters[str(fold)])
    used = images[images.index.isin(scored["first"]) | images.index.isin(scored["second"])]
    located = used.merge(locations).sort_values("image")
    first = list(located.groupby("cluster"))[:CLUSTERS]
    figure, panels = style.panels(len(first), 3, 2.45)
    for axes, (cluster, members) in zip(panels, first, strict=True):
        axes.imshow(_sheet(members))
        axes.set_title(f"Cluster {cluster + 1}: {len(members):,} images")
        axes.set_axis_off()
    figure.suptitle(f"{subject}, fold {fold}")
    sizes = "; ".join(axes.get_title() for axes in panels)
    figure.set_label(f"A grid of up to {SIDE**2} faces from each of these clusters. {sizes}.")
    return figure
