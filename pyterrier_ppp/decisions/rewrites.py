"""Choosing among the phrasings of a prompt or the rewrites of a query."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyterrier as pt

from ..core.predictor import Predictor
from ..core.stage import Stage


def best_variation(predictor: Predictor, frame: pd.DataFrame, retriever: pt.Transformer | None = None) -> pd.DataFrame:
    """Choose the best phrasing of each query, as ``BestVariation`` does.

    Args:
        predictor: Predicts how well each phrasing will do.
        frame: Queries with ``qvariations``.
        retriever: Is run on every phrasing, for a predictor that reads results.

    Returns:
        One row a query, with the best phrasing in ``query`` and the original in ``query_0``.
    """
    return BestVariation(predictor, retriever).transform(frame)


@dataclass(eq=False, repr=False)
class BestVariation(Stage):
    """Replaces each ``query`` with the one of it and its ``qvariations`` that has the highest prediction.

    A tie keeps the original.

    Args:
        predictor: Predicts how well each phrasing will do.
        retriever: Is run on every phrasing, for a predictor that reads results. If no phrasing of a query retrieves
            anything, its prediction is missing.
    """

    predictor: Predictor
    retriever: pt.Transformer | None = None

    def input_columns(self) -> list[list[str]]:
        return [["qid", "query", "qvariations"]]

    def transform(self, inp: pd.DataFrame) -> pd.DataFrame:
        """Choose among the phrasings.

        Args:
            inp: Queries with ``qvariations``.

        Returns:
            One row a query, with the best phrasing in ``query``, its prediction, and the original in ``query_0``.
        """
        queries = self._queries(inp).from_column(self.predictor.query)
        chosen = pt.model.push_queries(queries.topics(), keep_original=True).assign(**{self.predictor.column: 0.0})
        if not len(queries):
            return chosen
        phrasings = queries.phrasings()
        source = phrasings.pop("qsource")
        phrasings["qid"] = phrasings["qid"].mask(
            phrasings["qid"].duplicated(keep=False), "#" + phrasings.index.astype(str)
        )
        predicted = self.predictor.predict(phrasings if self.retriever is None else self.retriever(phrasings))
        values = pd.Series(predicted.reindex(phrasings["qid"]).to_numpy())
        best = values.fillna(-np.inf).groupby(source).idxmax().to_numpy()
        columns = {name: phrasings[name].to_numpy()[best] for name in ("query", "qvariations")}
        return chosen.assign(**columns, **{self.predictor.column: values.to_numpy()[best]})
