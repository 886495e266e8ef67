"""Choosing among the phrasings of a prompt or the rewrites of a query."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyterrier as pt

from ..core.base import Predictor, Stage
from ..core.frames import Queries


def best_variation(predictor: Predictor, frame: pd.DataFrame, retriever: pt.Transformer | None = None) -> pd.DataFrame:
    """``BestVariation(predictor, retriever)`` applied to ``frame``."""
    return BestVariation(predictor, retriever).transform(frame)


@dataclass(eq=False, repr=False)
class BestVariation(Stage):
    """Replaces each ``query`` with the one of it and its ``qvariations`` that has the highest prediction.

    The output has one row a query, with the original in ``query_0``. A tie keeps the original. For a predictor that
    reads results, ``retriever`` is run on every phrasing; if none retrieves anything, the prediction is missing.
    """

    predictor: Predictor
    retriever: pt.Transformer | None = None

    def _inputs(self) -> list[list[str]]:
        return [["qid", "query", "qvariations"]]

    def transform(self, inp: pd.DataFrame) -> pd.DataFrame:
        self._validate(inp)
        queries = Queries(inp)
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
