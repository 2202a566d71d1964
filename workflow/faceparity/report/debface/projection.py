"""Figure 6: identity features by t-SNE."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from faceparity.arrays import Floats
from faceparity.metrics.similarity import unit_length
from faceparity.report import style
from faceparity.report.debface.findings import TITLES

PEOPLE_PER_GROUP = 50
PERPLEXITY = 30
MIN_PEOPLE = 5


def draw(
    pool: pd.DataFrame, features: dict[str, Floats], attributes: list[str], seed: int
) -> Figure:
    roles = list(features)
    models = {role: unit_length(vectors) for role, vectors in features.items()}
    found = pool[np.all([vectors.any(axis=1) for vectors in models.values()], axis=0)]
    figure, panels = style.panels(len(roles) * len(attributes), len(attributes), 2.4)
    for column, attribute in enumerate(attributes):
        people = (
            found.dropna(subset=attribute)
            .sample(frac=1, random_state=seed)
            .drop_duplicates("person")
        )
        shown = people.groupby(attribute).head(PEOPLE_PER_GROUP)
        for axes, (role, vectors) in zip(
            panels[column :: len(attributes)], models.items(), strict=True
        ):
            axes.set(title=f"{TITLES[role]}: {attribute}", xticks=[], yticks=[])
            if len(shown) < MIN_PEOPLE:
                continue
            tsne = TSNE(
                perplexity=min(PERPLEXITY, (len(shown) - 1) / 3), init="pca", random_state=seed
            )
            points = tsne.fit_transform(vectors[shown.index])
            groups = shown.groupby(attribute).indices.items()
            for (group, rows), look, marker in zip(
                groups, style.line_styles(), "os^Dv*PX" * 9, strict=False
            ):
                axes.scatter(
                    points[rows, 0],
                    points[rows, 1],
                    s=7,
                    color=look["color"],
                    marker=marker,
                    label=group,
                    linewidth=0,
                )
            if role == roles[-1]:
                axes.legend(
                    loc="upper center",
                    bbox_to_anchor=(0.5, 0),
                    ncols=3,
                    columnspacing=0.6,
                    handletextpad=0,
                )
    return figure
