"""Each option's quality on the training queries, and a model of it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from ir_measures import Measure

from ..core.queries import Queries
from ..core.saveable import Saveable
from ..core.targets import Truth, checked_truth, judges_outputs, require_overlap
from ..learning.features import Features
from ..learning.linear import Logistic
from .branches import Branch
from .gains import Quality, branch_quality


def _judged_qids(truth: pd.DataFrame, queries: Queries) -> pd.Index:
    qids = truth["qid" if "qid" in truth else "query_id"].drop_duplicates()
    listed = pd.DataFrame({"qid": qids, "label": 0})
    require_overlap(queries, listed)
    return queries.keys.intersection(checked_truth(listed, queries)["qid"], sort=False)


def outcomes_of(queries: Queries, truth: Truth, options: Mapping[str, Branch], measure: Quality) -> pd.DataFrame:
    """A column for each option and a row for each judged query: as given, or found by running the options."""
    if isinstance(truth, pd.DataFrame) and not {"qid", "query_id"} & set(truth) and truth.index.name == "qid":
        truth = truth.reset_index()
    columns = set(truth.columns) if isinstance(truth, pd.DataFrame) else set()
    if columns >= {"qid", *options}:
        for name in options:
            if len(lacking := truth["qid"][pd.to_numeric(truth[name], errors="coerce").isna()]):
                raise ValueError(f"Option {name!r} has no number for query {lacking.iloc[0]!r}. Fill or drop that row.")
        given = {name: checked_truth(truth[["qid"]].assign(label=truth[name]), queries) for name in options}
        return pd.DataFrame({name: table.set_index("qid")["label"] for name, table in given.items()}).loc[
            _judged_qids(truth, queries)
        ]
    runnable = judges_outputs(truth) or not isinstance(measure, Measure | str)
    if not (runnable and columns & {"qid", "query_id"}):
        raise ValueError(
            f"Select learns from a frame with the columns qid and {list(options)}, one for each option's quality. Or "
            "give it qrels or gold answers, and it runs the options."
        )
    judged = queries.subset(queries.keys.isin(_judged_qids(truth, queries)))
    found = {name: branch_quality(measure, option, judged, truth) for name, option in options.items()}
    return pd.DataFrame(found).reindex(judged.keys).dropna()


@dataclass(eq=False)
class OutcomeModel(Saveable):
    """One regression for a query's mean quality, and one for each option's difference from that mean.

    A choice rests on the differences alone. Learned apart, they are not drowned by what makes a query hard for all.
    """

    level: Logistic
    differences: list[Logistic]
    #: The lowest and the highest outcome, between which the regressions work on a scale from 0 to 1.
    bounds: list[float]

    @classmethod
    def fit(
        cls, features: Features, outcomes: np.ndarray, groups: np.ndarray, seed: int
    ) -> tuple["OutcomeModel", np.ndarray]:
        """The model, and each query's expected qualities from one that had not learned from it."""
        scaled = (outcomes - outcomes.min()) / np.ptp(outcomes)
        mean = scaled.mean(1)
        targets = [mean, *((1 + column - mean) / 2 for column in scaled.T)]
        (level, *differences), unseen = zip(*(features.fit(y, groups, seed) for y in targets), strict=True)
        model = cls(level, differences, [float(outcomes.min()), float(outcomes.max())])
        return model, model._qualities(np.column_stack(unseen))

    def _qualities(self, predicted: np.ndarray) -> np.ndarray:
        differences = 2 * (predicted[:, 1:] - predicted[:, 1:].mean(1, keepdims=True))
        # The level gives way to keep the qualities within the bounds, as clipping them would change the differences.
        level = np.minimum(np.maximum(predicted[:, 0], -differences.min(1)), 1 - differences.max(1))
        return self.bounds[0] + (level[:, None] + differences).clip(0, 1) * (self.bounds[1] - self.bounds[0])

    def __call__(self, features: Features) -> np.ndarray:
        return self._qualities(np.column_stack([model(features.values) for model in (self.level, *self.differences)]))
