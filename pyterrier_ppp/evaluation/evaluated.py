"""The queries that a comparison is made on, and the parts in which they are scored."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from ir_measures import Measure

from ..core.frames import Grouped
from ..core.queries import Queries
from ..core.targets import Labelled, Truth, as_labels, checked_truth, respellings
from .statistics import require_varied
from .validation import fold_indices


def _without_results(queries: Queries, truth: pd.DataFrame, asked: pd.Index | None) -> pd.Series:
    """The true values of the judged queries that were run and retrieved nothing."""
    judged = truth.drop_duplicates("qid").set_index("qid")["label"] * ("docno" not in truth)
    absent = judged[~judged.index.isin(queries.keys)]
    if asked is not None:
        return absent[absent.index.isin(asked)]
    if "docno" not in truth or "docno" not in queries.frame:
        return absent[:0]
    if 2 * len(absent) >= len(judged):
        warnings.warn(
            f"{len(absent):,} of the {len(judged):,} judged queries are not in the results, so they are taken as not "
            "run, and left out. Pass topics= to say which were run.",
            stacklevel=5,
        )
        return absent[:0]
    return absent


@dataclass
class Evaluated:
    """The judged queries that have results, followed by those that retrieved nothing."""

    #: The first kind.
    data: Labelled
    #: The true value and the group of each query, of both kinds.
    true: np.ndarray
    groups: np.ndarray
    unjudged: int

    @classmethod
    def of(cls, results: pd.DataFrame, truth: Truth, topics: pd.DataFrame | None, measure: Measure | str) -> Self:
        queries, asked = Queries(results), None
        truth = checked_truth(as_labels(truth, queries, measure), queries)
        if topics is not None:
            keys = Grouped(topics).keys
            spelling = respellings(keys, queries.keys.union(pd.Index(truth["qid"].unique())))
            asked = pd.Index([spelling.get(qid, qid) for qid in keys])
        data = Labelled.join(queries if asked is None else queries.subset(queries.keys.isin(asked)), truth, measure)
        empty = _without_results(queries, truth, asked)
        true, groups = (
            np.r_[data.labels, empty.to_numpy()],
            np.r_[data.groups, data.groups.max() + 1 + np.arange(len(empty))],
        )
        require_varied(true)
        if len(np.unique(groups)) < 2:
            raise ValueError("All the queries share one 'qgroup' or one text, so there is nothing to resample.")
        return cls(data, true, groups, int((~(queries.keys if asked is None else asked).isin(truth["qid"])).sum()))

    def counts(self) -> dict[str, int]:
        return {"queries": len(self.true), "no results": len(self.true) - len(self.data), "unjudged": self.unjudged}

    def is_binary(self, wanted: bool | None) -> bool:
        zeros_and_ones = bool(np.isin(self.true, (0, 1)).all())
        if wanted and not zeros_and_ones:
            raise ValueError("binary=True needs true values of 0 and 1 only.")
        return zeros_and_ones and "docno" not in self.data.truth if wanted is None else wanted

    def parts(self, folds: int | None, repeats: int, strata: str | None, seed: int) -> list[np.ndarray]:
        """The positions of the queries that are scored together: all of them, each fold, or each stratum."""
        empty = np.arange(len(self.data), len(self.true))
        if strata is None:
            splits = fold_indices(self.data.groups, folds, repeats, seed)
            return [np.r_[index, empty[fold :: folds or 1]] for fold, index in splits]
        if folds is not None or len(empty) or strata not in self.data.queries.frame:
            raise ValueError("strata= names a column, and needs predictions for all queries without folds=.")
        stratum = pd.factorize(self.data.queries.constant(strata), use_na_sentinel=False)[0]
        return [np.flatnonzero(stratum == k) for k in np.unique(stratum)]
