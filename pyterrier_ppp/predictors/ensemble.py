"""A learned combination of predictors."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..core.arguments import at_least
from ..core.predictor import Learned, Predictor
from ..core.queries import Queries
from ..core.splits import assign_folds
from ..core.targets import Labelled
from ..learning.linear import Block, fit_logistic

#: The prior variance of the weights, and the standard errors of cross-validated gain for which another is taken.
_VARIANCE, _EVIDENCE = 0.1, 0.5


@dataclass(eq=False, repr=False)
class Ensemble(Learned):
    """Logistic regression on the predictions of ``predictors``.

    Copies of the learned ones are fitted. The weights come from their out-of-fold predictions, so that a member earns
    nothing by memorising.

    Args:
        predictors: The members.
        folds: The folds for those predictions.

    Attributes:
        members_: The fitted copy of each member, or None for one that learns nothing.
        model_: The regression.
    """

    predictors: list[Predictor]
    folds: int = at_least(2, 3)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.predictors or not all(isinstance(member, Predictor) for member in self.predictors):
            raise TypeError("Ensemble takes a list of one or more predictors.")

    def input_columns(self) -> list[list[str]]:
        options: list[list[str]] = [[]]
        for member in self.predictors:
            merged = (list(dict.fromkeys(have + more)) for have in options for more in member._accepted())
            options = list({frozenset(columns): columns for columns in merged}.values())
        return sorted(options, key=len)

    def _remedy(self, missing: list[str]) -> str:
        return max((member._remedy(missing) for member in self.predictors), key=len)

    def _fitted(self, member: Learned, data: Labelled) -> Learned:
        return member.clone(measure=self.measure, query=member.query or self.query).fit(data.queries.frame, data.truth)

    def learn(self, train: Labelled, valid: Labelled) -> np.ndarray:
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
        block = Block(width=table.shape[1], variance=_VARIANCE, evidence=_EVIDENCE)
        self.model_, _ = fit_logistic(table, train.labels, [block], train.groups, self.seed)
        return self.compute(valid.queries)

    def compute(self, queries: Queries) -> np.ndarray:
        members = (fitted or member for fitted, member in zip(self.members_, self.predictors, strict=True))
        return self.model_(np.stack([member._values(queries) for member in members], 1))

    @classmethod
    def _restore(cls, state: dict[str, Any]) -> Self:
        # The fitted copies hold the pretrained models, which a later fit can then use without a download.
        for i, fitted in enumerate(state.get("members_", [])):
            if hasattr(fitted, "backbones_"):
                state["predictors"][i].backbones_ = fitted.backbones_
        return super()._restore(state)
