"""Predictions that another model can learn from."""

import numpy as np

from ..core.predictor import Learned
from ..core.splits import assign_folds
from ..core.targets import Labelled


def fitted_copy(predictor: Learned, data: Labelled) -> Learned:
    return predictor.clone().fit(data.queries.frame, data.truth)


def out_of_fold(predictor: Learned, data: Labelled, folds: int, seed: int) -> np.ndarray:
    """Each query's prediction from a copy that has not learned from its group, and so earns nothing by memorising."""
    values, fold = np.empty(len(data)), assign_folds(data.groups, folds, seed)
    for held in (fold == k for k in np.unique(fold)):
        values[held] = fitted_copy(predictor, data.subset(~held))._values(data.queries.subset(held))
    return values
