"""Training data for many queries, without holding all of their results."""

from typing import Any

import numpy as np
import pandas as pd
import pyterrier as pt
from ir_measures import Measure

from .documents import texts_of
from .frames import object_array, with_column
from .progress import progress
from .queries import Queries
from .ranking import SCORE_DEPTH
from .targets import DEFAULT_MEASURE, checked_truth, true_values


def collect(
    retriever: pt.Transformer,
    topics: pd.DataFrame,
    qrels: pd.DataFrame,
    *,
    measure: Measure | str = DEFAULT_MEASURE,
    depth: int = 7,
    text: Any = None,
    chunk_size: int = 1000,
    verbose: bool | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Retrieve for many topics, label each ranking, and keep only its top.

    Args:
        retriever: Takes topics and gives results.
        topics: The queries. Those that are not judged are left out.
        qrels: Their judgments.
        measure: The measure that becomes the label. It is computed on the whole ranking.
        depth: The rows that are kept for each query. A predictor that reads more documents refuses the frame.
        text: An index, a data set or a transformer from which to load the text of those rows.
        chunk_size: The topics that are retrieved at once.
        verbose: Whether to show progress. By default it is shown on a terminal.

    Returns:
        A frame and labels for ``fit``. The frame has each query's top 100 scores in the column ``qscores``, and the
        length of its whole list in ``qretrieved``.
    """
    asked = Queries(topics)
    truth = checked_truth(qrels, asked)
    rows_of = truth.groupby("qid").indices
    topics = asked.subset(np.array([qid in rows_of for qid in asked.keys], dtype=bool)).frame
    frames, labels, starts = [], [], range(0, len(topics), chunk_size)
    for start in progress(starts, "retrieving", len(starts), verbose):
        queries = Queries(retriever(topics.iloc[start : start + chunk_size]))
        if not len(queries):
            continue
        judged = truth.iloc[np.concatenate([rows_of[qid] for qid in queries.keys])]
        labels.append(true_values(queries, judged, measure))
        rows, sizes = queries.ranking.top(depth)
        top = with_column(queries.frame.iloc[rows], "qretrieved", queries.sizes.repeat(sizes))
        if "score" in top:
            scores = object_array([row[np.isfinite(row)] for row in queries.scores(SCORE_DEPTH)])
            top = with_column(top, "qscores", scores.repeat(sizes))
        frames.append(top if text is None else with_column(top, "text", texts_of(queries, rows, text)))
    if not frames:
        raise ValueError("No topic is both judged and retrieves something. Check that the topics and qrels share qids.")
    return pd.concat(frames, ignore_index=True), pd.concat(labels).reset_index()
