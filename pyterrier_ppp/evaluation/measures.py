"""Measures of prediction quality for ``pt.Experiment`` and ``pt.GridSearch``."""

import sys
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np
import pandas as pd
import pyterrier as pt
from ir_measures import Measure, Metric

from ..core.arguments import Documented
from ..core.frames import id_strings
from ..core.gold import reads_answers
from ..core.queries import Queries
from ..core.targets import DEFAULT_MEASURE, as_labels, as_measure, require_overlap, respellings, true_values
from .jackknife import pseudo_values
from .statistics import ranked_lowest, require_varied, unweighted


def _in_batches() -> bool:
    """Whether ``pt.Experiment`` has a batch size. It hands a measure one batch as if that were the whole run, so this
    looks at the variables of the functions that are calling."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith("pyterrier._evaluation") and frame.f_locals.get("batch_size"):
            return True
        frame = frame.f_back
    return False


class PredictionMeasure(Measure, Documented):
    """Compares predictions with the true values, over all the judged queries.

    Args:
        measure: The measure whose values are the truth: one of rankings, or pyterrier_rag's F1 or EM.
        column: The column that holds the predictions.
    """

    QREL_INPUTS = ["query_id", "doc_id", "relevance"]

    def __init__(self, measure: Measure | str = DEFAULT_MEASURE, column: str = "qpp") -> None:
        super().__init__()
        self.measure, self.column, self.NAME = as_measure(measure), column, type(self).__name__
        self.RUN_INPUTS = ["query_id", "doc_id", "score", column]
        if reads_answers(self.measure):
            self.QREL_INPUTS, self.RUN_INPUTS = ["query_id", "gold_answer"], ["query_id", "qanswer", column]

    def __repr__(self) -> str:
        return f"{self.NAME}({self.measure}{'' if self.column == 'qpp' else f', column={self.column!r}'})"

    def __eq__(self, other: object) -> bool:
        # GridSearch looks its measure up among name strings.
        return isinstance(other, Measure | str) and str(other) == repr(self)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __call__(self, **arguments: Any) -> "PredictionMeasure":
        return type(self)(self.measure(**arguments), self.column)

    def _by_query(self, predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
        if np.ptp(predicted) == 0:
            warnings.warn(
                f"Column {self.column!r} is constant, so {self} is undefined. It is given as 0.", stacklevel=1
            )
        return pseudo_values(type(self).__name__.lower(), predicted, true)

    def runtime_impl(self, qrels: pd.DataFrame, run: pd.DataFrame) -> Iterator[Metric]:
        """Compute the measure. ir_measures calls this.

        Args:
            qrels: The judgments.
            run: The results, with the predictions.

        Returns:
            One value for each judged query. Their mean is the statistic.
        """
        if _in_batches():
            raise ValueError(
                f"{self} needs all the queries at once, and batch_size= would average it over batches. "
                "Leave batch_size= out, or pass results: pd.concat(pipeline.transform_gen(topics, batch_size))."
            )
        if self.column not in run:
            raise ValueError(
                f"{self} needs the column {self.column!r}. End each pipeline with a predictor. "
                "With save_dir=, pass save_format=pickle: TREC files drop the column."
            )
        queries, truth = Queries(pt.model.from_ir_measures(run)), pt.model.from_ir_measures(qrels)
        truth = as_labels(truth, queries, self.measure)
        spelling = respellings(id_strings(qrels["query_id"].unique()), queries.keys)
        require_overlap(queries, truth)
        true = true_values(queries, truth, self.measure)
        require_varied(true.to_numpy())
        predicted = ranked_lowest(queries.predictions(self.column).reindex(true.index).to_numpy())
        values = dict(zip(true.index, self._by_query(predicted, true.to_numpy()).tolist(), strict=True))
        qids = qrels["query_id"].unique()
        # A query whose reply failed has no true value. It gets the statistic itself, which leaves the mean as it is.
        mean, keys = float(np.mean(list(values.values()))), [spelling.get(key, key) for key in id_strings(qids)]
        return (Metric(qid, self, values.get(key, mean)) for qid, key in zip(qids, keys, strict=True))


class Pearson(PredictionMeasure):
    """The linear correlation of predictions with the truth, for ``pt.Experiment``.

    Its per-query values are jackknife pseudo-values, which make the test against ``baseline=`` valid.
    """


class Kendall(PredictionMeasure):
    """Kendall's tau-b between predictions and the truth, for ``pt.Experiment``.

    Its per-query values are jackknife pseudo-values, which make the test against ``baseline=`` valid.
    """


class Spearman(PredictionMeasure):
    """The rank correlation of predictions with the truth, for ``pt.Experiment``.

    Its per-query values are jackknife pseudo-values, which make the test against ``baseline=`` valid.
    """


class sMARE(PredictionMeasure):
    """Scaled mean absolute rank error, with average ranks for ties. Lower is better."""

    def _by_query(self, predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
        return unweighted(predicted, true).rank_errors()[:, 0]
