"""Figure 6: identity features by t-SNE."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from faceparity.arrays import Floats
from faceparity.metrics.similarity import unit_length
from faceparity.report import style
from faceparity.report.debface.labels import MARKERS, model_title

PEOPLE_PER_GROUP = 50
PERPLEXITY = 30
MIN_PEOPLE = 5


def draw(
    pool: pd.DataFrame, features: dict[str, Floats], attributes: list[str], seed: int
) -> Figure:
    roles = list(features)
    models = {role: unit_length(vectors) for role, vectors in features.items()}
    found = pool[np.all([vectors.any(axis=1) for vectors in models.values()], axis=0)]
    figure, panels = style.panels(len(roles) * len(attributes), len(attributes), 2.5)
    told = ["Scatter plots in which nearby points have similar identity features."]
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
            axes.set(title=f"{model_title(role)}, by {attribute}", xticks=[], yticks=[])
            axes.set(xlabel="t-SNE 1 (no unit)", ylabel="t-SNE 2 (no unit)")
            if len(shown) < MIN_PEOPLE:
                continue
            tsne = TSNE(
                perplexity=min(PERPLEXITY, (len(shown) - 1) / 3), init="pca", random_state=seed
            )
            points = tsne.fit_transform(vectors[shown.index])
            groups = shown.groupby(attribute).indices.items()
            for (group, rows), look, marker in zip(
                groups, style.line_styles(), cycle(MARKERS), strict=False
            ):
                axes.scatter(
                    points[rows, 0],
                    points[rows, 1],
                    s=14,
                    color=look["color"],
                    marker=marker,
                    label=group,
                    linewidth=0,
                )
            share = _beside_their_own(points, shown[attribute].to_numpy())
            told.append(
                f"{axes.get_title()}: of {len(shown)} people in {len(groups)} groups, {share:.0%} "
                "lie nearest to one of their own group."
            )
            if role == roles[-1]:
                axes.legend(
                    loc="upper center",
                    bbox_to_anchor=(0.5, -0.1),
                    ncols=3,
                    columnspacing=0.6,
                    handletextpad=0,
                )
    figure.set_label(" ".join(told))
    return figure


def _beside_their_own(points: Floats, groups: np.ndarray) -> float:
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    np.fill_diagonal(distances, np.inf)
    return float(np.mean(groups[distances.argmin(axis=1)] == groups))
