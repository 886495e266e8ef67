"""A learned combination of predictors."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..core.arguments import at_least
from ..core.jobs import own_job
from ..core.predictor import Learned, Predictor
from ..core.queries import Queries
from ..core.targets import Labelled
from ..learning.features import Features
from ..learning.stacking import fitted_copy, out_of_fold

#: The prior variance of the weights, and the standard errors of cross-validated gain for which another is taken.
_VARIANCE, _EVIDENCE = 0.1, 0.5


def _values_of(member: Predictor | str, queries: Queries) -> np.ndarray:
    return queries.predictions(member).to_numpy() if isinstance(member, str) else member._values(queries)


@dataclass(eq=False, repr=False)
class Ensemble(Learned):
    """Logistic regression on the predictions of ``predictors``.

    Copies of the learned ones are fitted. The weights come from their out-of-fold predictions, so that a member earns
    nothing by memorising.

    Args:
        predictors: The members: predictors, or the names of query-level columns that hold numbers.
        folds: The folds for those predictions.

    Attributes:
        members_: The fitted copy of each member, or None for one that learns nothing.
        model_: The regression.
    """

    predictors: list[Any]
    folds: int = at_least(2, 3)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.predictors or not all(isinstance(member, Predictor | str) for member in self.predictors):
            raise TypeError("Ensemble takes a list of one or more predictors, or names of columns.")

    def input_columns(self) -> list[list[str]]:
        options: list[list[str]] = [[]]
        for member in self.predictors:
            needs = [["qid", member]] if isinstance(member, str) else member._accepted()
            merged = (list(dict.fromkeys(have + more)) for have in options for more in needs)
            options = list({frozenset(columns): columns for columns in merged}.values())
        return sorted(options, key=len)

    def _remedy(self, missing: list[str]) -> str:
        remedies = [member._remedy(missing) for member in self.predictors if not isinstance(member, str)]
        return max([*remedies, super()._remedy(missing)], key=len)

    @own_job()
    def learn(self, train: Labelled, valid: Labelled) -> np.ndarray:
        columns = []
        self.members_: list[Predictor | None] = []  # None stands for a member that learns nothing
        for member in self.predictors:
            if isinstance(member, Learned):
                member = member.clone(measure=self.measure, query=member.query or self.query)
                columns.append(out_of_fold(member, train, self.folds, self.seed))
                self.members_.append(fitted_copy(member, train))
            else:
                columns.append(_values_of(member, train.queries))
                self.members_.append(None)
        features = Features.of(np.stack(columns, 1), _VARIANCE, _EVIDENCE)
        self.model_, _ = features.fit(train.labels, train.groups, self.seed)
        return self.compute(valid.queries)

    @own_job()
    def compute(self, queries: Queries) -> np.ndarray:
        members = (fitted or member for fitted, member in zip(self.members_, self.predictors, strict=True))
        return self.model_(np.stack([_values_of(member, queries) for member in members], 1))

    @classmethod
    def _restore(cls, state: dict[str, Any]) -> Self:
        # The fitted copies hold the pretrained models, which a later fit can then use without a download.
        for i, fitted in enumerate(state.get("members_", [])):
            if hasattr(fitted, "backbones_"):
                state["predictors"][i].backbones_ = fitted.backbones_
        return super()._restore(state)
