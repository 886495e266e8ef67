"""A learned combination of predictors."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from ..core.base import Learned, Predictor, at_least
from ..core.frames import Queries
from ..core.targets import Labelled, assign_folds
from ..learning.linear import Block, fit_logistic


@dataclass(eq=False, repr=False)
class Ensemble(Learned):
    """Logistic regression on the predictions of ``predictors``.

    Copies of the learned ones are fitted. The weights come from their out-of-fold predictions, in ``folds`` folds,
    so that a member earns nothing by memorising.
    """

    predictors: list[Predictor]
    folds: int = at_least(2, 3)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.predictors or not all(isinstance(member, Predictor) for member in self.predictors):
            raise TypeError("Ensemble takes a list of one or more predictors.")

    def _inputs(self) -> list[list[str]]:
        options: list[list[str]] = [[]]
        for member in self.predictors:
            merged = (list(dict.fromkeys(have + more)) for have in options for more in member._inputs())
            options = list({frozenset(columns): columns for columns in merged}.values())
        return sorted(options, key=len)

    def _remedy(self, missing: list[str]) -> str:
        return max((member._remedy(missing) for member in self.predictors), key=len)

    def _fitted(self, member: Learned, data: Labelled) -> Learned:
        return dataclasses.replace(member, measure=self.measure).fit(data.queries.frame, data.truth)

    def _fit(self, train: Labelled, valid: Labelled) -> np.ndarray:
        table, fold = np.empty((len(train), len(self.predictors))), assign_folds(train.groups, self.folds, self.seed)
        self.members_: list[Predictor | None] = []  # None stands for a member that learns nothing
        for i, member in enumerate(self.predictors):
            if not isinstance(member, Learned):
                table[:, i] = member._values(train.queries)
                self.members_.append(None)
                continue
            for held in (fold == k for k in np.unique(fold)):
                table[held, i] = self._fitted(member, train.subset(~held))._values(train.queries.subset(held))
            self.members_.append(self._fitted(member, train))
        self.model_, _ = fit_logistic(table, train.labels, [Block(table.shape[1], 0.1, 0.5)], train.groups, self.seed)
        return self._predict(valid.queries)

    def _predict(self, queries: Queries) -> np.ndarray:
        members = (fitted or member for fitted, member in zip(self.members_, self.predictors, strict=True))
        return self.model_(np.stack([member._values(queries) for member in members], 1))
