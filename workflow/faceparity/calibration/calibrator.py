"""A fitted method with its threshold, to take into production."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone

from faceparity.arrays import Bools, Floats, Ints, unit_length
from faceparity.calibration import clustering as mixture
from faceparity.calibration.auto import Auto
from faceparity.calibration.clustering import Clustering, assign, fit_clusters
from faceparity.calibration.cohort import IMAGES_AT_ONCE, STRANGER_SHARE
from faceparity.calibration.erasure import Erase
from faceparity.calibration.inputs import (
    BAD_EMBEDDING,
    EmbeddingProfile,
    GivenPairs,
    Groups,
    ScoreProfile,
    by_attribute,
    checked_embeddings,
)
from faceparity.calibration.maps import COSINE, MapFitter, are_cosines, range_of
from faceparity.calibration.method import NotApplicable, Options, Pairs
from faceparity.calibration.saving import load_state, save_state
from faceparity.config.load import check_method
from faceparity.config.registry import PRESETS, method_entry, method_options
from faceparity.data.splits import inner_splits
from faceparity.errors import FaceparityError
from faceparity.metrics.pairs import has_both_classes
from faceparity.metrics.predictions import Prediction
from faceparity.metrics.rates import Rate, SharedPeople
from faceparity.metrics.roc import Roc
from faceparity.runtime import load_plugin

# A fitted method with its threshold, to take into production.

STRICT = PRESETS["strict"]
FITTED = (
    "method_",
    "threshold_",
    "fitted_fmr_",
    "dimensions_",
    "from_embeddings_",
    "people_",
    "groups_",
    "centres_",
    "components_",
)
FITTED_SINCE_VERSION_2 = (
    "chosen_",
    "choice_",
    "attribute_",
    "embedding_profile_",
    "score_profile_",
)
ENOUGH_FALSE_MATCHES = 10
APPLIED_WITH_GROUPS = ("oracle", "gst")
APPLIED_WITHOUT_EMBEDDINGS = ("baseline", *APPLIED_WITH_GROUPS)
APPLIED_WITHOUT_SCORES = ("asnorm", "erase", "agenda", "pass", "ftc")


class Calibrator(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Turns comparisons into probabilities and decisions, under the `strict` protocol.

    Args:
        method: A calibration method's name, as in a study's `methods`.
        target_fmr: The false match rate that `threshold_` is set for.
        clusters: How many clusters the method uses. `None` sizes them to the data.
        distance: Whether lower scores mean more alike.
        settings: The method's own settings, as under a config's `methods`.
        random_state: The seed of the clustering and of any training.

    `X` is either one score per pair, or an array of shape (pairs, 2) of rows of `embeddings`.
    Every method takes the same keywords beside it:

    - `embeddings`: one row per image.
    - `scores`: one per pair, to use instead of the embeddings' cosine.
    - `identities`: one per row of `embeddings`.
    - `groups`: one per pair, or two, for its two sides. `None` or "" is unknown. For several
      attributes, a mapping from each one's name to such groups; the first is the main one.

    After `fit`, `threshold_` is the lowest decision score that keeps the FMR of the fitted pairs
    at or under `target_fmr`, and `fitted_fmr_` is the rate that it gives there. `chosen_` is the
    method in use, which for `auto` is the one that it chose, and `choice_` then says why.
    `attribute_` names the attribute whose groups it must be given, if `fit` knew that name.

    Input that seems to come from another model is refused. With `allow_mismatch=True` it gets a
    warning instead.
    """

    method_: Any
    threshold_: float
    fitted_fmr_: float
    chosen_: str
    choice_: str | None
    attribute_: str | None
    embedding_profile_: EmbeddingProfile | None
    score_profile_: ScoreProfile | None

    def __init__(
        self,
        method: str = "faircal",
        *,
        target_fmr: float = 1e-3,
        clusters: int | None = None,
        distance: bool = False,
        settings: Mapping[str, Any] | None = None,
        random_state: int = 0,
    ) -> None:
        self.method = method
        self.target_fmr = target_fmr
        self.clusters = clusters
        self.distance = distance
        self.settings = settings
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, **given: Groups | None) -> Self:
        """Fit the method, and then its threshold. If that fails, the calibrator stays as it was.

        Args:
            X: The calibration pairs' scores, or their rows of `embeddings`.
            y: For each pair, 1 if it is genuine and 0 if it is an impostor.
            **given: `embeddings`, `scores`, `identities` and `groups`.
        """
        fresh = clone(self)
        fresh._fit(X, y, given)
        for name in FITTED + FITTED_SINCE_VERSION_2:
            setattr(self, name, getattr(fresh, name))
        return self

    def _fit(self, X: ArrayLike, y: ArrayLike, given: Mapping[str, Any]) -> None:
        check_method(self.method, self.settings or {}, "")
        if not 0 < self.target_fmr < 1:
            raise FaceparityError(
                f"The target FMR is {self.target_fmr}, but must be a share, such as 0.001."
            )
        data, labels = GivenPairs.of(X, distance=self.distance, **given), np.asarray(y)
        if (
            labels.shape != data.score.shape
            or not np.isin(labels, (0, 1)).all()
            or not has_both_classes(labels == 1)
        ):
            raise FaceparityError(
                "The labels must be one 1 (genuine) or 0 (impostor) per pair, with some of each."
            )
        labels, entry = labels == 1, method_entry(self.method)
        if data.identities is not None and data.identities.isna().any():
            raise FaceparityError("Some identities are missing. Give them all, or none.")
        self.dimensions_ = None if data.embeddings is None else data.embeddings.shape[1]
        self.from_embeddings_ = data.from_embeddings
        self.people_: list[str] = (
            [] if data.identities is None else pd.unique(data.identities.dropna()).tolist()
        )
        self.groups_ = data.group_names()
        self.centres_: Floats | None = None
        self.components_: list[mixture.Component] = []
        if entry.clustering and data.embeddings is not None:
            self._cluster(unit_length(data.used_embeddings), entry.clustering)
        pairs = self._pairs(data)
        bounds = COSINE if are_cosines(data.score) and not self.distance else range_of(data.score)
        chosen = method_options(self.method, STRICT, self.settings or {}, self.random_state)
        options = Options(MapFitter(bounds=bounds), target_fpr=self.target_fmr, **chosen)
        try:
            self.method_ = load_plugin(entry.plugin).fit(pairs, labels, options)
        except NotApplicable as reason:
            raise FaceparityError(f"{self.method} cannot be fitted, as {reason}.") from None
        self.chosen_, self.choice_ = self.method, options.notes.get("choice")
        if isinstance(auto := self.method_, Auto):
            # Unwrapped, it keeps the chosen method's own scores, such as erasure's plain cosine.
            self.chosen_, self.method_, self.centres_ = auto.name, auto.method, auto.centres
            pairs = self._pairs(data)
        self.attribute_ = None
        if self.method in APPLIED_WITH_GROUPS:
            self.attribute_ = next(iter(data.attributes)) or None
        self._record_profiles(data, pairs, labels)
        if not hasattr(self.method_, "cohort"):
            self.people_ = []
        roc = Roc.of(self.method_.predict(pairs).score, labels)
        self.threshold_ = roc.threshold_for_fpr(self.target_fmr)
        self.fitted_fmr_ = roc.rates_at(self.threshold_)["fpr"]
        if roc.impostors * self.target_fmr < ENOUGH_FALSE_MATCHES:
            message = (
                f"{roc.impostors:,} impostor pairs are too few to set a threshold for "
                f"{self.target_fmr:g} reliably."
            )
            warnings.warn(message, stacklevel=3)

    def _record_profiles(self, data: GivenPairs, pairs: Pairs, labels: Bools) -> None:
        self.score_profile_ = ScoreProfile.fit(data.score, labels, distance=self.distance)
        self.embedding_profile_ = None
        if data.embeddings is not None and self.needs_embeddings:
            some, others = (
                data.embeddings[pairs.take(rows).distinct_images()]
                for rows in inner_splits(*pairs.people(), labels, 3, self.random_state)[0]
            )
            self.embedding_profile_ = EmbeddingProfile.fit(some, others)

    @property
    def classes_(self) -> Ints:
        """0 for an impostor and 1 for a genuine pair, in the order of `predict_proba`."""
        if not hasattr(self, "threshold_"):
            raise AttributeError("A calibrator has no `classes_` until it is fitted.")
        return np.array([0, 1])

    @property
    def needs_embeddings(self) -> bool:
        """Whether the fitted calibrator is applied to embeddings."""
        return self.from_embeddings_ or self.chosen_ not in APPLIED_WITHOUT_EMBEDDINGS

    @property
    def needs_scores(self) -> bool:
        """Whether the fitted calibrator must be given scores, which embeddings cannot replace."""
        return not self.from_embeddings_ and self.chosen_ not in APPLIED_WITHOUT_SCORES

    def decision_function(self, X: ArrayLike, **given: Groups | None) -> Floats:
        """The scores that `threshold_` applies to, for `X` and `given` as in `fit`.

        Higher means more alike.
        """
        return self.score_and_probability(X, **given).score

    def predict_proba(self, X: ArrayLike, **given: Groups | None) -> Floats:
        """For each pair of `X`, as in `fit`: the probability of an impostor, then of a match.

        They hold at the mix of genuine and impostor pairs that was fitted on.
        """
        probability = self.score_and_probability(X, **given).probability
        return np.c_[1 - probability, probability]

    def predict(self, X: ArrayLike, **given: Groups | None) -> Bools:
        """Whether each pair of `X`, as in `fit`, is accepted at `threshold_`."""
        return self.score_and_probability(X, **given).score >= self.threshold_

    def transform(self, embeddings: ArrayLike, *, allow_mismatch: bool = False) -> Floats:
        """The embeddings with the groups erased: float32, of unit length and of the same size.

        Their cosine is the decision score. Only `erase` has them, or an `auto` that chose it.
        """
        self._require_fit()
        if not isinstance(self.method_, Erase):
            raise FaceparityError(
                f"Only erase makes new embeddings. This calibrator uses {self.chosen_}, which "
                "scores pairs. Fit one with the method erase."
            )
        vectors = checked_embeddings(embeddings)
        if not vectors.any(axis=1).all():
            raise FaceparityError(BAD_EMBEDDING)
        self._check_input(vectors, None, allow_mismatch)
        erased = np.empty_like(vectors)
        for start in range(0, len(vectors), IMAGES_AT_ONCE):
            part = slice(start, start + IMAGES_AT_ONCE)
            erased[part] = self.method_.erasure.transform(vectors[part])
        return erased

    def save(self, path: str | Path) -> None:
        """Write the fitted calibrator to the file `path`."""
        self._require_fit()
        fitted = {name: getattr(self, name) for name in FITTED + FITTED_SINCE_VERSION_2}
        save_state(Path(path), {"parameters": self.get_params(), **fitted})

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """The calibrator that `save` wrote to the file `path`."""
        state = load_state(Path(path))
        calibrator = cls(**state["parameters"])
        state = dict.fromkeys(FITTED_SINCE_VERSION_2) | {"chosen_": calibrator.method} | state
        for name in FITTED + FITTED_SINCE_VERSION_2:
            setattr(calibrator, name, state[name])
        return calibrator

    def _require_fit(self) -> None:
        if not hasattr(self, "threshold_"):
            raise FaceparityError("The calibrator is not fitted. Call `fit` or `load` first.")

    def _cluster(self, points: Floats, algorithm: Literal["kmeans", "gmm"]) -> None:
        if self.clusters and not 0 < self.clusters <= len(points):
            raise FaceparityError(
                f"{self.clusters} clusters cannot be made of {len(points)} images. Ask for fewer."
            )
        how = Clustering(
            algorithm, self.clusters or "auto", self.random_state, True, STRICT.gmm_regularisation
        )
        self.centres_, self.components_, _ = fit_clusters(points, how)

    def _pairs(self, data: GivenPairs) -> Pairs:
        pairs = data.coded(self.people_, self.groups_)
        if self.centres_ is None or data.embeddings is None:
            return pairs
        clusters = assign(unit_length(data.embeddings), self.centres_, self.components_)
        return replace(
            pairs, images=replace(pairs.images, cluster=clusters, clusters=len(self.centres_))
        )

    def _check_input(self, vectors: Floats | None, scores: Floats | None, allow: bool) -> None:
        if vectors is not None and self.dimensions_ not in (None, vectors.shape[1]):
            raise FaceparityError(
                f"The calibrator was fitted on embeddings of size {self.dimensions_}, but these "
                f"have size {vectors.shape[1]}. Use the model that it was fitted for."
            )
        mismatch = None
        if vectors is not None and self.embedding_profile_:
            mismatch = self.embedding_profile_.mismatch(vectors)
        if not mismatch and scores is not None and self.score_profile_:
            mismatch = self.score_profile_.mismatch(scores)
        if not mismatch:
            return
        message = f"This input does not look like what the calibrator was fitted on, as {mismatch}."
        if not allow:
            raise FaceparityError(
                f"{message} Its threshold would not hold. Use the same model and scale, or fit "
                "again. To go on anyway, add --allow-mismatch (`allow_mismatch=True` in Python)."
            )
        warnings.warn(message, stacklevel=4)

    def score_and_probability(self, X: ArrayLike, **given: Any) -> Prediction:
        self._require_fit()
        allow_mismatch = bool(given.pop("allow_mismatch", False))
        if self.attribute_ and isinstance(groups := given.get("groups"), Mapping):
            if self.attribute_ not in groups:
                raise FaceparityError(f"The calibrator needs the groups by {self.attribute_}.")
            given["groups"] = groups[self.attribute_]
        no_scores = given.get("embeddings") is not None and given.get("scores") is None
        data = GivenPairs.of(X, distance=self.distance and not no_scores, **given)
        if data.from_embeddings and self.needs_scores:
            raise FaceparityError(
                "The calibrator was fitted on given scores, not on cosines. Give the same scores."
            )
        uses_scores = not data.from_embeddings and self.chosen_ not in APPLIED_WITHOUT_SCORES
        self._check_input(
            None if data.embeddings is None else data.used_embeddings,
            data.score if uses_scores else None,
            allow_mismatch,
        )
        pairs = self._pairs(data)
        try:
            prediction = self.method_.predict(pairs)
        except NotApplicable as reason:
            raise FaceparityError(f"{self.chosen_} cannot be applied, as {reason}.") from None
        if hasattr(self.method_, "cohort"):
            self._warn_of_members(pairs)
        if self.chosen_ in APPLIED_WITH_GROUPS and (new := {*data.group_names()} - {*self.groups_}):
            warnings.warn(
                f"Groups not seen in fitting count as unknown: {', '.join(sorted(new))}.",
                stacklevel=3,
            )
        return prediction

    def _warn_of_members(self, pairs: Pairs) -> None:
        cohort, rows, vectors = (
            self.method_.cohort,
            pairs.distinct_images(),
            pairs.images.embeddings,
        )
        own = cohort.members(pairs.images.identity, len(vectors))[rows]
        matches = int((cohort.nearest(vectors[rows], own, 1)[0] > cohort.match_level).sum())
        expected = STRANGER_SHARE * len(rows)
        if matches > expected + 3 * expected**0.5:
            warnings.warn(
                f"{matches:,} of {len(rows):,} images match a person whom the calibrator was "
                "fitted on, which can shift their scores. Give their identities, spelt as in "
                "fitting.",
                stacklevel=4,
            )


# The error rates that a way of fitting reaches on people whom it has not seen.

PARTS = 3


def held_out_rates(
    calibrator: Calibrator, labels: Bools, people: tuple[Ints, Ints], given: Mapping[str, Any]
) -> tuple[Rate, Rate]:
    """The FMR and the FNMR over each third of the people, with the method and its threshold
    fitted on the other two. A method that trains a network is tested on one third only.

    `given` holds the arguments of `Calibrator.fit`, but for the labels.
    """
    splits = inner_splits(*people, labels, PARTS, calibrator.random_state)
    margin = np.full(len(labels), np.nan)
    for seen, test in splits[: 1 if method_entry(calibrator.method).learned else PARTS]:
        if not (has_both_classes(labels[seen]) and has_both_classes(labels[test])):
            raise FaceparityError("There are too few people to leave a third of them out.")
        # Whatever there is to warn of, the fit on all the pairs has done so.
        with warnings.catch_warnings(action="ignore"):
            fitted = clone(calibrator).fit(y=labels[seen], **_of_pairs(given, seen))
            scores = fitted.decision_function(**_of_pairs(given, test), allow_mismatch=True)
        margin[test] = scores - fitted.threshold_
    impostors, genuine = (np.flatnonzero(kind & ~np.isnan(margin)) for kind in (~labels, labels))
    among_impostors, among_genuine = (
        SharedPeople(people[0][rows], people[1][rows]) for rows in (impostors, genuine)
    )
    return (
        among_impostors.rate(margin[impostors] >= 0, margin[impostors]),
        among_genuine.rate(margin[genuine] < 0, -margin[genuine]),
    )


def _of_pairs(given: Mapping[str, Any], rows: Bools) -> dict[str, Any]:
    part = dict(given) | {name: given[name][rows] for name in ("X", "scores") if name in given}
    groups = by_attribute(given.get("groups"))
    return part | {"groups": {name: np.asarray(sides)[rows] for name, sides in groups.items()}}
