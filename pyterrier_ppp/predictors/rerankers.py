"""Using a PyTerrier reranker as a judge of relevance."""

import functools
import math
from typing import Any

import numpy as np
import pandas as pd
import pyterrier as pt

from ..core.documents import text_columns, texts_of
from ..core.frames import Grouped, id_strings
from ..core.queries import Queries
from ..core.ranking import positions

#: Questions with an answer and with a passage on something else. A reranker's scores for them show its scale.
PLAIN_CASES = [
    (
        "what is the boiling point of water",
        "The boiling point of water is 100 degrees Celsius, or 212 degrees Fahrenheit, at sea level.",
        "The violin has four strings, and is played with a bow.",
    ),
    (
        "how many legs does a spider have",
        "A spider has eight legs, while an insect has six.",
        "The bridge was closed for repairs in the autumn, and traffic went by ferry.",
    ),
]
#: A model that gives probabilities is at least this sure of the plain cases. Cosines are less far apart.
_SURE = 0.9


def top_results(queries: Queries, depth: int, source: Any, with_text: bool) -> pd.DataFrame:
    """Each query's best rows, with text ids, the query in natural language, and perhaps the documents' whole text."""
    rows, sizes = queries.ranking.top(depth)
    top = queries.frame.iloc[rows].reset_index(drop=True)
    query = np.array(queries.text, dtype=object).repeat(sizes)
    top = top.assign(qid=queries.keys.repeat(sizes), query=query, docno=id_strings(top["docno"]), rank=positions(sizes))
    if with_text and (source is not None or text_columns(top)):
        top["text"] = texts_of(queries, rows, source)
    return top


def reranker_scores(reranker: pt.Transformer, top: pd.DataFrame) -> np.ndarray:
    """The reranker's score for each row."""
    reranked = reranker.transform(top)[["qid", "docno", "score"]].rename(columns={"score": "judgment"})
    return Grouped(top[["qid", "docno"]].merge(reranked, how="left", on=["qid", "docno"])).numbers("judgment")


def scores_of_plain_cases(reranker: pt.Transformer) -> np.ndarray | None:
    """[case, answer or not] scores, or None if the reranker needs more than text, such as documents of its own index."""
    rows = [
        {"qid": f"ppp-{i}", "query": query, "docno": f"ppp-{i}-{rank}", "text": text, "score": -rank, "rank": rank}
        for i, (query, *texts) in enumerate(PLAIN_CASES)
        for rank, text in enumerate(texts)
    ]
    try:
        return reranker_scores(reranker, pd.DataFrame(rows)).reshape(-1, 2)
    except Exception:
        return None


def even_odds(scores: np.ndarray | None) -> float | None:
    """The score that stands for even odds, if the plain cases show probabilities, their logarithms or logits."""
    if scores is None:
        return None
    answers, others = scores.T
    for probabilities, even in ((scores, 0.5), (np.exp(scores.clip(max=1)), math.log(0.5))):
        chances_of_being_right = np.r_[probabilities[:, 0], 1 - probabilities[:, 1]]
        if chances_of_being_right.min() >= _SURE and chances_of_being_right.max() <= 1:
            return even
    return 0.0 if answers.min() > 1 and others.max() < -1 else None


@functools.lru_cache(maxsize=8)
def _even_odds_of(key: "_ByIdentity") -> float | None:
    return even_odds(scores_of_plain_cases(key.value))


class _ByIdentity:
    """Lets a cache hold a transformer, which need not be hashable."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: Any) -> bool:
        return self.value is other.value


def threshold_of(reranker: pt.Transformer, scores: pd.Series) -> float:
    """The score above which a reranker finds a document relevant. ``scores`` are those that it has just given."""
    if (even := _even_odds_of(_ByIdentity(reranker))) is not None:
        return even
    if scores.min() <= -1 and scores.max() > 0:  # only logits reach so far below zero and also above it
        return 0.0
    raise ValueError(
        f"The scores of {reranker!r:.60} (here {scores.min():.3g} to {scores.max():.3g}) do not show which documents "
        "it finds relevant. Pass threshold=: 0 for logits, 0.5 for probabilities, or -0.69 for their logarithms."
    )
