"""Predictors that are a calibrated logistic regression on their features."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..core.predictor import Learned
from ..core.queries import Queries
from ..core.targets import Labelled
from .calibration import apply_platt, best_threshold, fit_platt
from .features import Features
from .linear import Logistic


def fit_calibrated(
    features: Features, labels: np.ndarray, groups: np.ndarray, seed: int
) -> tuple[Logistic, np.ndarray]:
    """``Features.fit``, with the log odds rescaled on the cross-validated predictions."""
    model, unseen = features.fit(labels, groups, seed)
    slope, intercept = line = fit_platt(unseen, labels)
    rescaled = dataclasses.replace(model, weights=model.weights * slope, bias=model.bias * slope + intercept)
    return rescaled, apply_platt(unseen, line)


@dataclass(eq=False, repr=False, kw_only=True)
class Regression(Learned):
    """A calibrated logistic regression on a predictor's features.

    Attributes:
        model_: The regression.
        threshold_: The probability above which predicting "correct" was most accurate on held-out queries.
    """

    if TYPE_CHECKING:  # declared for the type checker only, or it would become an argument
        model_: Logistic = dataclasses.field(init=False)

    def _features(self, queries: Queries) -> Features:
        raise NotImplementedError

    def _fit_features(self, features: Features, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Set the model. Returns a prediction for each query from one that had not learned from it."""
        self.model_, unseen = fit_calibrated(features, labels, groups, self.seed)
        return unseen

    def _apply(self, features: Features) -> np.ndarray:
        return self.model_(features.values)

    def learn(self, train: Labelled, valid: Labelled) -> np.ndarray:
        features, held = self._features(train.queries), self._features(valid.queries)
        labels = np.r_[train.labels, valid.labels]
        if valid.spare:
            unseen = self._fit_features(features.followed_by(held), labels, np.r_[train.groups, valid.groups])
        else:
            unseen = np.r_[self._fit_features(features, train.labels, train.groups), self._apply(held)]
        self.threshold_ = best_threshold(unseen, labels)
        return unseen[-len(valid) :]
