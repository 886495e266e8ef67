"""Reranking with the judge, so that the documents which a predictor has read are not read again."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyterrier as pt

from ..core.arguments import at_least
from ..core.ranking import positions
from .judging import Judges


@dataclass(eq=False, repr=False)
class Reranker(Judges):
    """Puts each query's top documents in the order of a relevance model's scores. The rest follow as they were.

    As a branch of a ``Route`` or an option of a ``Select``, it reuses the judgments that their predictor has made with
    the same model. So with ``NNQPP()`` there, ``Reranker(depth=7)`` is free.

    Args:
        model: A cross-encoder's name or folder, an LLM, or a PyTerrier reranker that scores each document on its own.
        depth: The documents that are reranked. One that the model cannot read goes below the others.

    Example:
        >>> texts = ["A dune is a hill of sand.", "Frank Herbert wrote Dune."]
        >>> results = pd.DataFrame({"qid": "1", "query": "who wrote Dune", "docno": ["a", "b"], "text": texts})
        >>> ppp.Reranker()(results.assign(score=[2, 1])).docno.tolist()
        ['b', 'a']
    """

    depth: int = at_least(1, 100)

    def transform(self, inp: pd.DataFrame) -> pd.DataFrame:
        """Rerank.

        Args:
            inp: Results.

        Returns:
            The same rows, best first, with a new ``score`` and ``rank``. Rows that were not judged have scores that
            fall by 1 from the lowest of those that were.
        """
        queries = self._queries(inp)
        if not len(queries):
            return inp.assign(score=0.0, rank=0)
        rows, sizes = queries.ranking.top(int(queries.sizes.max()))
        ranks, scores = positions(sizes), np.full(len(rows), np.nan)
        scores[ranks < self.depth] = self._scored(queries, self.depth)[1]
        lowest = np.nan_to_num(np.fmin.reduceat(scores, queries.starts)).repeat(sizes)
        scores = np.where(np.isnan(scores), lowest - 1 - ranks, scores)
        order = np.lexsort((-scores, queries.codes[rows]))
        return (
            inp.iloc[rows[order]].reset_index(drop=True).assign(score=scores[order], rank=ranks + pt.model.FIRST_RANK)
        )
