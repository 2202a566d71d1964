"""A fitted method with its threshold, to take into production."""

import warnings
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone

from faceparity.arrays import Bools, Floats, Ints, slices, unit_length
from faceparity.calibration import cohort, erasure, inputs, maps, methods
from faceparity.calibration.clustering import Mixture, fit_clusters
from faceparity.calibration.inputs import EmbeddingProfile, Groups, Roster, ScoreProfile
from faceparity.calibration.method import NotApplicable, Options, Pairs
from faceparity.calibration.saving import load_state, save_state
from faceparity.config.load import check_method
from faceparity.config.registry import METHODS, PRESETS, method_entry
from faceparity.config.studies import Clustering, fitting_of
from faceparity.data.splits import inner_splits
from faceparity.errors import FaceparityError
from faceparity.metrics.pairs import has_both_classes
from faceparity.metrics.predictions import Prediction
from faceparity.metrics.roc import threshold_for_fmr
from faceparity.runtime import load_plugin

STRICT = PRESETS["strict"]
ENOUGH_FALSE_MATCHES = 10
PARTS = 3
WITH_COHORT = ("asnorm", "cohortcal")
RANKED_BY_PROBABILITY = ("faircal", "faircal-gmm", "oracle")
APPLIED_WITH_GROUPS = ("oracle", "gst")
APPLIED_WITHOUT_EMBEDDINGS = ("baseline", *APPLIED_WITH_GROUPS)
APPLIED_WITHOUT_SCORES = ("asnorm", "erase", "agenda", "pass", "ftc")


class _Saved:
    """All that a calibrator's file holds, beside the parameters."""

    method_: Any
    threshold_: float
    fitted_fmr_: float
    dimensions_: int | None
    from_embeddings_: bool
    people_: list[str]  # the names by which a cohort of version 1 or 2 knows its members
    roster_: Roster
    groups_: list[str]
    centres_: Floats | None
    components_: Mixture
    chosen_: str
    choice_: str | None
    attribute_: str | None
    embedding_profile_: EmbeddingProfile | None
    score_profile_: ScoreProfile | None


@dataclass(eq=False, repr=False)
class Calibrator(_Saved, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A calibration method with a threshold, which turns comparisons into decisions.

    It works under the `strict` protocol, and refuses input that seems to come from another model.

    Args:
        method: A calibration method's name, as in a study's `methods`. `auto` chooses one.
        target_fmr: The false match rate that `threshold_` is set for.
        clusters: How many clusters the method uses. `None`, like `auto`, sizes them to the data.
        distance: Whether lower scores mean more alike.
        settings: The method's own settings, as under a config's `method_settings`.
        random_state: The seed of the clustering and of any training.

    Attributes:
        threshold_: The lowest decision score that keeps the FMR at or under `target_fmr`, both on
            held-out people and on the fitted pairs.
        fitted_fmr_: The FMR that it gives on the fitted pairs.
        held_out_scores_: For each fitted pair, the decision score from a fit without its people,
            or NaN if there was none. They are not saved.
        chosen_: The method in use, which for `auto` is the one that it chose.
        choice_: For `auto`, why it chose that.
        attribute_: The attribute whose groups it must be given, if `fit` knew that name.
    """

    method: str = "auto"
    _: KW_ONLY
    target_fmr: float = 1e-3
    clusters: int | None = None
    distance: bool = False
    settings: Mapping[str, Any] | None = None
    random_state: int = 0

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        embeddings: ArrayLike | None = None,
        scores: ArrayLike | None = None,
        identities: ArrayLike | None = None,
        groups: Groups | None = None,
        names: Iterable[str] = (),
    ) -> Self:
        """Fit the method, and then its threshold. If that fails, the calibrator stays as it was.

        Args:
            X: One score per pair or, with shape (pairs, 2), each pair's rows of `embeddings`.
            y: For each pair, 1 if it is genuine and 0 if it is an impostor.
            embeddings: One row per image.
            scores: One per pair, to use instead of the embeddings' cosine.
            identities: One per row of `embeddings` or, without those, two per pair.
            groups: One per pair, or two, for its two sides. `None` or "" is unknown. For several
                attributes, a mapping from each one's name to such groups; the first is the main
                one.
            names: More names for `fitted_among` to know, such as those of the images.
        """
        check_method(self.method, self.settings or {}, "")
        if not 0 < self.target_fmr < 1:
            problem = f"The target FMR is {self.target_fmr}"
            raise FaceparityError(f"{problem}, but must be a share, such as 0.001.")
        new = clone(self)
        new.__dict__.update(dict.fromkeys(_Saved.__annotations__), components_=[], people_=[])
        new.from_embeddings_ = embeddings is not None and scores is None
        if self.distance and new.from_embeddings_:
            raise FaceparityError("`distance` is for given scores, not for cosines of embeddings.")
        people = [] if identities is None else inputs.distinct_names(identities)
        new.groups_ = inputs.main_groups(groups)
        pairs = inputs.as_pairs(X, embeddings, scores, distance=self.distance)
        pairs = inputs.with_people(pairs, identities, people)
        pairs = inputs.with_groups(pairs, groups, new.groups_)
        if pairs.images.identity is not None:
            if (pairs.images.identity < 0).any():
                raise FaceparityError("Some identities are missing. Give them all, or none.")
            people = [people[code] for code in np.unique(pairs.people())]
        labels = np.asarray(y)
        if labels.shape != pairs.score.shape or set(pd.unique(labels)) != {0, 1}:
            rule = "one 1 (genuine) or 0 (impostor) per pair, with some of each"
            raise FaceparityError(f"The labels must be {rule}.")
        known = [*people, *map(str, names)]
        if not known and embeddings is not None:
            known = inputs.vector_names(pairs.compact().images.embeddings)
        new.roster_ = Roster.of(known, self.random_state)
        new._fit(pairs, labels == 1)
        if self.method in APPLIED_WITH_GROUPS:
            new.attribute_ = next(iter(inputs.by_attribute(groups)), "") or None
        elif self.method in METHODS:
            new.groups_ = []  # it has no use for them, and a group may be named after a person
        self.__dict__.update(new._fitted(), held_out_scores_=new.held_out_scores_)
        return self

    def score_and_probability(
        self,
        X: ArrayLike,
        *,
        embeddings: ArrayLike | None = None,
        scores: ArrayLike | None = None,
        identities: ArrayLike | None = None,
        groups: Groups | None = None,
        allow_mismatch: bool = False,
    ) -> Prediction:
        """Each pair's decision score, and the probability that it is genuine.

        `threshold_` applies to the score, and higher means more alike. The probability holds at
        the mix of genuine and impostor pairs that was fitted on.

        Args:
            X, embeddings, scores, groups: As in `fit`.
            identities: Only for a calibrator that `needs_identities`.
            allow_mismatch: Only warn of input that seems to come from another model.
        """
        return self._predict(X, embeddings, scores, identities, groups, allow_mismatch)

    def decision_function(
        self,
        X: ArrayLike,
        *,
        embeddings: ArrayLike | None = None,
        scores: ArrayLike | None = None,
        identities: ArrayLike | None = None,
        groups: Groups | None = None,
        allow_mismatch: bool = False,
    ) -> Floats:
        """Each pair's decision score. The arguments are those of `score_and_probability`."""
        return self._predict(X, embeddings, scores, identities, groups, allow_mismatch).score

    def predict_proba(
        self,
        X: ArrayLike,
        *,
        embeddings: ArrayLike | None = None,
        scores: ArrayLike | None = None,
        identities: ArrayLike | None = None,
        groups: Groups | None = None,
        allow_mismatch: bool = False,
    ) -> Floats:
        """Each pair's probabilities of `classes_`. See `score_and_probability`."""
        _, probability = self._predict(X, embeddings, scores, identities, groups, allow_mismatch)
        return np.c_[1 - probability, probability]

    def predict(
        self,
        X: ArrayLike,
        *,
        embeddings: ArrayLike | None = None,
        scores: ArrayLike | None = None,
        identities: ArrayLike | None = None,
        groups: Groups | None = None,
        allow_mismatch: bool = False,
    ) -> Bools:
        """Whether each pair is accepted at `threshold_`. See `score_and_probability`."""
        score, _ = self._predict(X, embeddings, scores, identities, groups, allow_mismatch)
        return score >= self.threshold_

    def transform(self, embeddings: ArrayLike, *, allow_mismatch: bool = False) -> Floats:
        """The embeddings with the groups erased: float32, of unit length and of the same size.

        Their cosine is the decision score. Only `erase` has them, or an `auto` that chose it.
        """
        self._require_fit()
        if not isinstance(self.method_, erasure.Erase):
            problem = f"Only erase makes new embeddings, and this calibrator uses {self.chosen_}"
            raise FaceparityError(f"{problem}. Fit one with the method erase.")
        vectors = inputs.checked_embeddings(embeddings)
        if not vectors.any(axis=1).all():
            raise FaceparityError(inputs.BAD_EMBEDDING)
        self._check_model(vectors, None, allow_mismatch)
        erased = np.empty_like(vectors)
        for part in slices(len(vectors), cohort.IMAGES_AT_ONCE):
            erased[part] = self.method_.erasure.transform(vectors[part])
        return erased

    def fitted_among(self, names: Iterable[str]) -> list[str]:
        """Those of these people or images that it was fitted on, even if they were retyped."""
        return self.roster_.among(names)

    def save(self, path: str | Path) -> None:
        """Write the fitted calibrator to the file `path`."""
        self._require_fit()
        save_state(Path(path), {"parameters": self.get_params(), **self._fitted()})

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """The calibrator that `save` wrote to the file `path`."""
        state = load_state(Path(path))
        calibrator = cls(**state["parameters"])
        state.setdefault("chosen_", calibrator.method)  # version 1 lacks this and the rest
        calibrator.__dict__.update({name: state.get(name) for name in _Saved.__annotations__})
        if calibrator.roster_ is None:  # before version 3, only a cohort recorded its people
            members = calibrator.method_.cohort.people if calibrator.chosen_ in WITH_COHORT else []
            calibrator.roster_ = Roster.of([calibrator.people_[code] for code in members], 0)
        return calibrator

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

    @property
    def needs_identities(self) -> bool:
        """Whether it can score the fitted people lower unless they are named, as one with a cohort
        from before version 3 of the file does."""
        return self.chosen_ in WITH_COHORT and not self.method_.cohort.by_face

    def _fitted(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _Saved.__annotations__}

    def _require_fit(self) -> None:
        if not hasattr(self, "threshold_"):
            raise FaceparityError("The calibrator is not fitted. Call `fit` or `load` first.")

    def _fit(self, pairs: Pairs, labels: Bools) -> None:
        self.chosen_ = self.method
        if self.method == "auto":
            options = replace(self._options(methods.BASELINE, pairs), seed=self.random_state)
            choice = methods.Auto.trial(pairs, labels, options)
            self.chosen_, self.choice_ = choice.method, methods.explain([choice])
        scores = self.held_out_scores_ = self._fit_method(pairs, labels, pairs)
        splits = []
        if self.dimensions_ or not self.method_.works_unfitted:
            splits = inner_splits(*pairs.people(), labels, PARTS, self.random_state)
        self.score_profile_ = ScoreProfile.fit(pairs.score, labels, distance=self.distance)
        if self.dimensions_ and self.needs_embeddings:
            some, others = (pairs.take(rows).compact().images.embeddings for rows in splits[0])
            self.embedding_profile_ = EmbeddingProfile.fit(some, others)
        if not self.method_.works_unfitted:
            self.held_out_scores_ = self._held_out(pairs, labels, scores, splits)

        tested, target = ~np.isnan(self.held_out_scores_), self.target_fmr
        on_held_out = threshold_for_fmr(self.held_out_scores_[tested], labels[tested], target)
        # The fitted pairs flatter a method, so it is only by chance that they ask for more.
        self.threshold_ = float(np.fmax(on_held_out, threshold_for_fmr(scores, labels, target)))
        self.fitted_fmr_ = float(np.mean(scores[~labels] >= self.threshold_))
        impostors = np.count_nonzero(tested & ~labels)
        if impostors * target < ENOUGH_FALSE_MATCHES:
            too_few = f"{impostors:,} impostor pairs of held-out people are too few"
            warnings.warn(f"{too_few} to set a threshold for {target:g} reliably.", stacklevel=3)

    def _options(self, method: str, pairs: Pairs) -> Options:
        are_cosines = maps.are_cosines(pairs.score) and not self.distance
        fitter = maps.MapFitter(bounds=maps.COSINE if are_cosines else maps.range_of(pairs.score))
        fitting = fitting_of(method, STRICT, dict(self.settings or {}), self.random_state)
        return Options(fitter, fitting.protocol, fitting.settings, self.target_fmr, fitting.seed)

    def _fit_method(self, pairs: Pairs, labels: Bools, scored: Pairs) -> Floats:
        """Fit on `pairs`, and give the decision scores of all that are `scored`."""
        entry, options = method_entry(self.chosen_), self._options(self.chosen_, pairs)
        if self.chosen_ in WITH_COHORT:
            fewest = cohort.MIN_PEOPLE // (1 if pairs is scored else PARTS)
            options = replace(options, settings={"by_face": True, "fewest_people": fewest})
        if pairs.images.load_embeddings:
            self.dimensions_ = pairs.images.embeddings.shape[1]
        if self.dimensions_ and entry.clustering:
            points = unit_length(pairs.compact().images.embeddings)
            count = None if self.method == "auto" else self.clusters  # as it was tried
            if count and not 0 < count <= len(points):
                problem = f"{count} clusters cannot be made of {len(points)} images"
                raise FaceparityError(f"{problem}. Ask for fewer.")
            seed, ridge = self.random_state, STRICT.gmm_regularisation
            clustering = Clustering(entry.clustering, count or "auto", seed, True, ridge)
            self.centres_, self.components_, _ = fit_clusters(points, clustering)
        images = methods.with_clusters(pairs, self.centres_, self.components_).images
        try:
            method = load_plugin(entry.plugin)
            self.method_ = method.fit(replace(pairs, images=images), labels, options)
        except NotApplicable as reason:
            raise FaceparityError(f"{self.chosen_} cannot be fitted, as {reason}.") from None
        if images.identity is not None:  # as in use, where nobody is known by name
            images = replace(images, identity=np.full_like(images.identity, -1))
        return self.method_.predict(replace(scored, images=images)).score.astype(np.float64)

    def _held_out(
        self, pairs: Pairs, labels: Bools, scores: Floats, splits: list[tuple[Bools, Bools]]
    ) -> Floats:
        """Each third of the people, scored by a fit on the rest, on the scale of these `scores`.

        A probability means the same in every fit. Any other scale is a fit's own, so on the pairs
        that both were fitted on, scores of equal rank are taken as equal. A method that trains a
        network is tested on one third only.
        """
        held_out = np.full(len(labels), np.nan)
        usable = [
            (seen, test) for seen, test in splits if has_both_classes(labels[seen]) and test.any()
        ]
        for seen, test in usable[: 1 if method_entry(self.chosen_).learned else PARTS]:
            try:
                own = copy(self)._fit_method(pairs.take(seen), labels[seen], pairs)
            except FaceparityError as why:
                warnings.warn(f"A third of the people could not be held out: {why}", stacklevel=4)
                continue
            held_out[test] = own[test]
            if self.chosen_ not in RANKED_BY_PROBABILITY:
                held_out[test] = np.interp(own[test], np.sort(own[seen]), np.sort(scores[seen]))
        return held_out

    def _predict(
        self,
        X: ArrayLike,
        embeddings: ArrayLike | None,
        scores: ArrayLike | None,
        identities: ArrayLike | None,
        groups: Groups | None,
        allow_mismatch: bool,
    ) -> Prediction:
        self._require_fit()
        if self.attribute_ and isinstance(groups, Mapping):
            if self.attribute_ not in groups:
                raise FaceparityError(f"The calibrator needs the groups by {self.attribute_}.")
            groups = groups[self.attribute_]
        pairs = inputs.as_pairs(X, embeddings, scores, distance=self.distance)
        pairs = inputs.with_people(pairs, identities, self.people_)
        pairs = inputs.with_groups(pairs, groups, self.groups_)
        from_embeddings = embeddings is not None and scores is None
        if from_embeddings and self.needs_scores:
            problem = "The calibrator was fitted on given scores, not on cosines"
            raise FaceparityError(f"{problem}. Give the same scores.")
        uses_scores = not from_embeddings and self.chosen_ not in APPLIED_WITHOUT_SCORES
        vectors = None if embeddings is None else pairs.compact().images.embeddings
        self._check_model(vectors, pairs.score if uses_scores else None, allow_mismatch)
        if embeddings is not None:
            pairs = methods.with_clusters(pairs, self.centres_, self.components_)
        try:
            prediction = self.method_.predict(pairs)
        except NotApplicable as reason:
            raise FaceparityError(f"{self.chosen_} cannot be applied, as {reason}.") from None
        if self.needs_identities:
            self.method_.cohort.warn_of_unnamed_members(pairs.compact())
        if self.chosen_ in APPLIED_WITH_GROUPS:
            new = ", ".join(name for name in inputs.main_groups(groups) if name not in self.groups_)
            if new:
                warnings.warn(f"Groups not seen in fitting count as unknown: {new}.", stacklevel=3)
        return prediction

    def _check_model(self, vectors: Floats | None, scores: Floats | None, allow: bool) -> None:
        """Refuse, or with `allow` only warn of, input that seems to come from another model."""
        if vectors is not None and self.dimensions_ not in (None, vectors.shape[1]):
            sizes = f"embeddings of size {self.dimensions_}, but these have size {vectors.shape[1]}"
            raise FaceparityError(f"The calibrator was fitted on {sizes}. Use the same model.")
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
                "again. `apply` and `transform` take --allow-mismatch (`allow_mismatch=True`)."
            )
        warnings.warn(message, stacklevel=4)
