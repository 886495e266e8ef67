"""What ``estimate`` knows of one system: for each query that was asked, a prediction and perhaps a true value."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyterrier as pt
from ir_measures import Measure

from ..core.queries import Queries
from ..core.splits import groups
from ..core.targets import as_labels, checked_truth, judges_outputs, require_overlap, respellings, true_values
from .predictions import predictions_of

#: Two rankings are the same if this many first documents are.
_COMPARED = 3


def own(given: Any, name: str, argument: str) -> Any:
    """An argument may be one value for all systems, or a dict with one for each."""
    if isinstance(given, Mapping) and name not in given:
        raise ValueError(f"{argument}= is a dict, and has no entry for {name!r}.")
    return given[name] if isinstance(given, Mapping) else given


def results_of(system: pd.DataFrame | pt.Transformer, topics: pd.DataFrame | None) -> pd.DataFrame:
    if isinstance(system, pd.DataFrame):
        return system
    if topics is None:
        raise ValueError("A retriever needs topics= to run on.")
    return system(topics)


def _refuse_learned_labels(predictor: Any, queries: Queries) -> None:
    """Errors on queries that a predictor has learned from are too small. Only NNQPP keeps a list of those."""
    store = getattr(predictor, "store_", None)
    if store is not None and len(queries):
        queries = predictor._as_read(queries)
        if (known := store.own_entries(list(queries.keys), queries.text) >= 0).any():
            raise ValueError(
                f"The predictor was fitted on query {queries.keys[known][0]!r}, so that query cannot show its error. "
                "Fit it on other judged queries than these, or use it unfitted."
            )


@dataclass
class System:
    #: The queries that have results, and those that were asked.
    queries: Queries
    asked: Queries
    #: By qid. Only queries with results have a prediction, and only judged ones a true value.
    predicted: pd.Series
    true: pd.Series
    #: Whether the true values are labels as they were given, which belong to one system alone.
    has_labels: bool

    @classmethod
    def of(
        cls,
        name: str,
        frame: pd.DataFrame,
        topics: pd.DataFrame | None,
        predictor: Any,
        truth: Any,
        measure: Measure | str,
    ) -> Self:
        queries = Queries(frame)
        asked = queries if topics is None else Queries(topics)
        if spelling := respellings(asked.keys, queries.keys):
            asked = Queries(asked.frame.assign(qid=[spelling.get(qid, qid) for qid in asked.keys[asked.codes]]))
        if len(queries) and not (inside := queries.keys.isin(asked.keys)).all():
            if not inside.any():
                raise ValueError(f"The results of {name!r} share no 'qid' with topics=.")
            queries = queries.subset(inside)
        predicted = pd.Series(predictions_of(name, predictor, queries) if len(queries) else [], queries.keys, float)
        if truth is None or not len(queries):
            return cls(queries, asked, predicted, predicted[:0], False)
        if isinstance(truth, pd.DataFrame) and name in truth and "label" not in truth:  # a column for each system
            truth, shared = truth[["qid"]].assign(label=truth[name]).dropna(), False
        else:
            shared = not judges_outputs(truth)
        truth = checked_truth(as_labels(truth, queries, measure), queries)
        judged = queries.subset(queries.keys.isin(truth["qid"]))
        require_overlap(judged if len(judged) else queries, truth)
        _refuse_learned_labels(predictor, judged)
        return cls(queries, asked, predicted, true_values(judged, truth, measure), shared)

    def groups(self) -> pd.Series:
        return pd.Series(groups(self.asked), self.asked.keys)

    def outputs(self) -> dict[str, Any]:
        """What it gave for each query, by the query's text if there is any."""
        queries, frame = self.queries, self.queries.frame
        if not len(queries):
            return {}
        given = queries.top_docnos(_COMPARED) if "docno" in frame else queries.first_or_none("qanswer")
        return dict(zip(queries.any_text if queries.has_text else queries.keys, given, strict=True))

    def differs_from(self, other: "System") -> bool:
        """Whether the two answer mostly the same queries, and mostly in different ways."""
        mine, theirs = self.outputs(), other.outputs()
        different = sum(mine[query] != theirs[query] for query in mine.keys() & theirs.keys())
        return 2 * different > min(len(mine), len(theirs))

    def filled(self, qids: pd.Index) -> np.ndarray:
        """A prediction for each of these. One that retrieved nothing has 0, or the lowest if some are negative."""
        return self.predicted.reindex(qids).fillna(self.predicted.to_numpy().min(initial=0.0)).to_numpy()
