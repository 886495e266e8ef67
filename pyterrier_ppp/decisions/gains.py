"""Labels that say how much a costly branch helps each query."""

from collections.abc import Callable

import pandas as pd
import pyterrier as pt
from ir_measures import Measure

from ..core.frames import id_strings
from ..core.queries import Queries
from ..core.targets import Truth, true_values

#: A measure, or a function from a branch's output and the truth to its quality in [0, 1] by qid.
Quality = Measure | str | Callable[[pd.DataFrame, Truth], pd.Series]


def _quality(quality: Quality, output: pd.DataFrame, truth: Truth) -> pd.Series:
    if isinstance(quality, Measure | str):
        return true_values(Queries(output), truth, quality)
    values = quality(output, truth)
    return pd.Series(values.to_numpy(float), id_strings(values.index))


def gain_labels(
    quality: Quality, hard: pt.Transformer, easy: pt.Transformer | None, frame: pd.DataFrame, truth: Truth
) -> pd.Series:
    """(1 - gain) / 2 by qid, so that the queries that ``hard`` helps most have the lowest labels."""
    if isinstance(quality, Measure | str) and not {"docno", "doc_id"} & set(pd.DataFrame(truth).columns):
        raise ValueError(
            "The gain in a measure is computed from qrels (qid, docno, label), not from one label a query."
        )
    gain = _quality(quality, hard(frame), truth) - _quality(quality, frame if easy is None else easy(frame), truth)
    return ((1 - gain) / 2).dropna()
