"""Predicting a measure from a model's own relevance judgments, as QPP-GenRE does (Meng et al., 2025)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyterrier as pt
from ir_measures import Measure
from more_itertools import sliced

from ..core.arguments import at_least
from ..core.documents import RANKED
from ..core.frames import Table
from ..core.predictor import Predictor
from ..core.queries import Queries
from ..core.targets import DEFAULT_MEASURE, as_measure, true_values
from ..neural import hub
from ..neural.backbone import Task
from ..neural.hub import ModelName
from ..neural.inference import encode
from ..neural.network import BLOCK
from ..neural.readouts import Judgment
from .pairs import ReadsPairs, trained_judge
from .rerankers import OutsideJudge, is_outside_judge, top_results


@dataclass(eq=False, repr=False)
class RelevanceJudge(ReadsPairs, Predictor):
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

    def _frozen(self) -> list[tuple[ModelName, Task]]:
        return [] if is_outside_judge(self.model) else [(self.model, "classifier")]

    def _logits(self, queries: Queries) -> np.ndarray:
        encoder = trained_judge(self._encoder(self.model, Judgment()))
        self._readable(encoder.backbone, queries.text)
        pairs = [pair for rows in self._pairs(encoder.backbone, queries, self.depth) for pair in rows]
        logits = np.concatenate([encode(encoder, part, self._runtime()).logits for part in sliced(pairs, BLOCK)])
        return np.where([bool(text) for _, text in pairs], logits, np.nan)

    def _judge(self, queries: Queries) -> pd.DataFrame:
        outside = is_outside_judge(self.model)
        top = top_results(queries, self.depth, self.text, with_text=outside)
        judgments = OutsideJudge(self.model).scores(top) if outside else self._logits(queries)
        return top[["qid", "docno", "rank"]].assign(judgment=judgments)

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
