"""Predicting a measure from a model's own relevance judgments, as QPP-GenRE does (Meng et al., 2025)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyterrier as pt
from ir_measures import Measure

from ..core.arguments import at_least
from ..core.documents import RANKED
from ..core.frames import Table
from ..core.predictor import Predictor
from ..core.queries import Queries
from ..core.targets import DEFAULT_MEASURE, as_measure, true_values
from ..neural import hub
from .judging import Judges
from .rerankers import OutsideJudge


@dataclass(eq=False, repr=False)
class RelevanceJudge(Judges, Predictor):
    """Computes a measure as if the top documents that a model finds relevant were the relevant ones.

    A document in a script that the model cannot read has no judgment, and counts as not relevant.

    Args:
        model: A cross-encoder's name or folder, an LLM, or any PyTerrier reranker. A reranker gets the frame's own
            columns, with the query in natural language and the title in front of the text.
        measure: The measure to compute.
        depth: The documents that are judged.
        threshold: A document is relevant if its score is above this. By default it is even odds: 0 for logits, 0.5 for
            probabilities and log(0.5) for their logarithms. A reranker on any other scale needs a number.
    """

    model: Any = hub.CROSS_ENCODER
    measure: Measure | str = DEFAULT_MEASURE
    depth: int = at_least(1, 10)
    threshold: float | None = None

    def input_columns(self) -> list[list[str]]:
        return RANKED if isinstance(self.model, pt.Transformer) and self.text is None else super().input_columns()

    def _judge(self, queries: Queries) -> pd.DataFrame:
        top, scores = self._scored(queries, self.depth)
        return top[["qid", "docno", "rank"]].assign(judgment=scores)

    def judgments(self, frame: Table) -> pd.DataFrame:
        """Judge the top documents.

        Args:
            frame: Results.

        Returns:
            The model's score for each: qid, docno, rank and judgment. A ``fit`` takes this in place of qrels.
        """
        return self._judge(self._queries(frame))

    def compute(self, queries: Queries) -> np.ndarray:
        judged, measure, threshold = self._judge(queries), as_measure(self.measure), self.threshold
        if threshold is None:
            threshold = OutsideJudge(self.model).threshold(judged["judgment"])
        grade = measure.params.get("rel", 1)  # RR(rel=2) would count nothing among labels of 1
        qrels = judged[["qid", "docno"]].assign(label=(judged["judgment"] > threshold) * grade)
        return true_values(Queries(judged), qrels, measure).loc[queries.keys].to_numpy()
