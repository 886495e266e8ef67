"""The first half of a comparison: each predictor's values, as a long table.

The table has a row for each query of each part, with the columns part, position, predicted, threshold and seconds.
A query that retrieved nothing has no prediction there.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyterrier as pt
from ir_measures import Measure

from ..core.jobs import cold_clock
from ..core.predictor import Predictor
from ..core.queries import Queries
from .evaluated import Evaluated
from .statistics import is_probability
from .validation import Grid, held_out_predictions

#: A predictor or a pipeline that holds one, the name of a column of the frame, or predictions by qid.
Source: TypeAlias = pt.Transformer | str | pd.Series


def _predictor_in(source: Any) -> Any:
    """The stage whose predictions a pipeline gives, or the predictor in an artifact."""
    if isinstance(source, pt.Compose):
        stages = [_predictor_in(stage) for stage in source]
        return next((stage for stage in reversed(stages) if hasattr(stage, "column")), None)
    return source.predictor if isinstance(source, pt.Artifact) and hasattr(source, "predictor") else source


def predictions_of(name: str, source: Source, queries: Queries) -> np.ndarray:
    if isinstance(source, str):
        found = queries.predictions(source)
    elif isinstance(source, pd.Series) or hasattr(source, "predict"):
        given = source if isinstance(source, pd.Series) else source.predict(queries.frame)
        found = Queries(pd.DataFrame({"qid": given.index, name: given.to_numpy()})).predictions(name)
    elif isinstance(source, pt.Transformer):
        found = Queries(source(queries.frame)).predictions(getattr(_predictor_in(source), "column", "qpp"))
    else:
        raise TypeError(f"{name!r} must be a predictor, a column's name or a Series by qid, not {source!r:.60}.")
    if len(lacking := queries.keys.difference(found.index)):
        raise ValueError(f"{name!r} has no prediction for query {lacking[0]!r} ({len(lacking):,} in all).")
    return found.loc[queries.keys].to_numpy()


@dataclass
class Collector:
    evaluated: Evaluated
    parts: list[np.ndarray]
    measure: Measure | str
    folds: int | None
    repeats: int
    seed: int

    def _table(self, predicted: list[np.ndarray], thresholds: Any, seconds: float) -> pd.DataFrame:
        """``predicted`` has each part's values, which may end before its queries without results."""
        sizes = [len(part) for part in self.parts]
        padded = [
            np.r_[values, np.full(size - len(values), np.nan)] for values, size in zip(predicted, sizes, strict=True)
        ]
        columns = {
            "part": np.repeat(np.arange(len(sizes)), sizes),
            "position": np.concatenate(self.parts),
            "predicted": np.concatenate(padded),
            "threshold": np.repeat(np.broadcast_to(np.array(thresholds, dtype=float), len(sizes)), sizes),
        }
        return pd.DataFrame(columns).assign(seconds=seconds)

    def _cross_validated(self, predictor: Predictor, grid: Grid | None) -> pd.DataFrame:
        assert self.folds is not None
        data = self.evaluated.data
        held = held_out_predictions(predictor, data, self.measure, self.folds, self.repeats, grid, self.seed)
        by_fold = held.groupby(["repeat", "fold"])
        predicted = [rows["qpp"].to_numpy() for _, rows in by_fold]
        return self._table(predicted, by_fold["threshold"].first(), held["seconds"].mean())

    def predictions(self, name: str, source: Source, grid: Grid | None) -> pd.DataFrame:
        if self.folds is not None and isinstance(source, Predictor):
            return self._cross_validated(source, grid)
        if (
            self.folds is not None
            and isinstance(source, pt.Compose)
            and any(isinstance(s, pt.Estimator) for s in source)
        ):
            raise ValueError(f"{name!r} is a pipeline, which folds= cannot refit. Run its first stages on the frame.")
        start, count = cold_clock(), len(self.evaluated.data)
        values = predictions_of(name, source, self.evaluated.data.queries)
        seconds = (cold_clock() - start) / count * isinstance(source, pt.Transformer)
        threshold = getattr(_predictor_in(source), "threshold_", 0.5 if is_probability(values) else np.nan)
        return self._table([values[part[part < count]] for part in self.parts], threshold, seconds)

    def constant(self) -> pd.DataFrame:
        """The predictor that always gives the mean true value: with folds, that of the other folds."""
        true = self.evaluated.true
        means = [true.mean() if self.folds is None else np.delete(true, part).mean() for part in self.parts]
        return self._table([np.full(len(part), mean) for part, mean in zip(self.parts, means, strict=True)], 0.5, 0.0)
