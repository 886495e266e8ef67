"""Training data for many queries, without holding all of their results."""

from typing import Any

import numpy as np
import pandas as pd
import pyterrier as pt
from ir_measures import Measure

from .documents import load_text
from .frames import SCORE_DEPTH, Queries, object_array, with_column
from .targets import DEFAULT_MEASURE, checked_truth, true_values


def collect(
    retriever: pt.Transformer,
    topics: pd.DataFrame,
    qrels: pd.DataFrame,
    *,
    measure: Measure | str = DEFAULT_MEASURE,
    depth: int = 5,
    text: Any = None,
    chunk_size: int = 1000,
    verbose: bool = False,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Retrieve, label and reduce ``chunk_size`` topics at a time. Returns a frame and labels for ``fit``.

    The frame keeps each judged query's top ``depth`` rows, with their text from ``text`` if that is given, and its top
    100 scores in the column ``qscores``. The labels are ``measure`` on the whole ranking.
    """
    truth = checked_truth(qrels)
    rows_of, asked = truth.groupby("qid").indices, Queries(topics)
    topics = asked.subset(np.array([qid in rows_of for qid in asked.keys], dtype=bool)).frame
    frames, labels = [], []
    for start in pt.tqdm(range(0, len(topics), chunk_size), desc="collecting", disable=not verbose):
        queries = Queries(retriever(topics.iloc[start : start + chunk_size]))
        if not len(queries):
            continue
        judged = truth.iloc[np.concatenate([rows_of[qid] for qid in queries.keys])]
        labels.append(true_values(queries, judged, measure))
        rows = np.concatenate(queries.top_rows(depth))
        top = queries.frame.iloc[rows]
        if "score" in top:
            scores = object_array([row[np.isfinite(row)] for row in queries.scores(SCORE_DEPTH)])
            top = with_column(top, "qscores", scores[queries.codes[rows]])
        frames.append(top if text is None else load_text(top, text))
    if not frames:
        raise ValueError("No topic is both judged and retrieves something. Check that the topics and qrels share qids.")
    return pd.concat(frames, ignore_index=True), pd.concat(labels).reset_index()
