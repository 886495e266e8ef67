"""Judges that are no backbone of ours: a PyTerrier reranker, or an LLM."""

import functools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyterrier as pt

from ..core.documents import text_columns, texts_of
from ..core.excerpts import Room, count_words, question_in
from ..core.frames import Grouped, id_strings
from ..core.jobs import once_each, present_call
from ..core.queries import Queries
from ..core.ranking import positions
from ..llm.asking import ask
from ..llm.local import HuggingFaceLLM
from ..llm.protocol import fill
from . import scales

_YES_OR_NO = "Passage: {passage}\n\nQuery: {query}\n\nDoes the passage answer the query? Reply with Yes or No."
_GRADE = (
    "Passage: {passage}\n\nQuery: {query}\n\nHow well does the passage answer the query? Reply with one digit, "
    "from 0 (it is on something else) through 4 (it is on the topic) to 9 (it holds the answer)."
)
#: The grade that stands for even odds.
_MIDDLE_GRADE = 4.5
#: What an LLM reads of a query and a passage together, in words. A short text needs no counting.
ROOM = Room(200, count_words, min_characters_a_token=2)
_QUERY_CHARACTERS = 600


def is_outside_judge(model: Any) -> bool:
    return isinstance(model, pt.Transformer) or hasattr(model, "generate")


def top_results(queries: Queries, depth: int, source: Any, with_text: bool) -> pd.DataFrame:
    """Each query's best rows, with text ids, the query in natural language, and perhaps the documents' whole text."""
    rows, sizes = queries.ranking.top(depth)
    top = queries.frame.iloc[rows].reset_index(drop=True)
    query = np.array(queries.text, dtype=object).repeat(sizes)
    top = top.assign(qid=queries.keys.repeat(sizes), query=query, docno=id_strings(top["docno"]), rank=positions(sizes))
    if with_text and (source is not None or text_columns(top)):
        top["text"] = texts_of(queries, rows, source)
    return top


def _llm_scores(llm: Any, top: pd.DataFrame) -> np.ndarray:
    """A local model's log odds of yes. A server need not give probabilities, so any other is asked for a grade."""
    queries = [question_in(query, _QUERY_CHARACTERS) for query in top["query"]]
    pairs = zip(queries, ROOM.passages(queries, [[text] for text in top["text"]]), strict=True)
    local = isinstance(llm, HuggingFaceLLM)
    prompts = [fill(_YES_OR_NO if local else _GRADE, query=query, passage=passage) for query, [passage] in pairs]
    if local:
        return scales.as_logits(llm.preference(prompts, "Yes", "No"), "probability")
    replies = ask(llm, prompts)
    grades = [re.search(r"\b\d\b", reply.text) for reply in replies]
    for qid, reply, grade in zip(top["qid"], replies, grades, strict=True):
        if grade is None:
            raise ValueError(f"The LLM gave no grade for a document of query {qid!r}: {reply!r:.200}.")
    return np.array([int(grade[0]) for grade in grades if grade]) - _MIDDLE_GRADE


@dataclass(eq=False)
class OutsideJudge:
    model: Any

    def __hash__(self) -> int:  # a transformer need not be hashable
        return id(self.model)

    def __eq__(self, other: Any) -> bool:
        return self.model is other.model

    def scores(self, top: pd.DataFrame) -> np.ndarray:
        """The model's own score for each row. Within one call of ours, it is asked once for each."""
        read = [name for name in ("qid", "query", "docno", "text", "score", "features") if name in top]
        rows = list(zip(*(top[name].tolist() for name in read), strict=True))
        places = {id(row): place for place, row in enumerate(rows)}

        def compute(new: list[tuple[Any, ...]]) -> list[float]:
            return self._scores(top.iloc[[places[id(row)] for row in new]]).tolist()

        return np.array(once_each(present_call(), self, rows, compute))

    def _scores(self, top: pd.DataFrame) -> np.ndarray:
        if not isinstance(self.model, pt.Transformer):
            return _llm_scores(self.model, top)
        reranked = self.model.transform(top)[["qid", "docno", "score"]].rename(columns={"score": "judgment"})
        return Grouped(top[["qid", "docno"]].merge(reranked, how="left", on=["qid", "docno"])).numbers("judgment")

    def threshold(self, scores: pd.Series) -> float:
        """The score above which it finds a document relevant. ``scores`` are those that it has just given."""
        if not isinstance(self.model, pt.Transformer):
            return 0.0
        try:
            kind = scales.kind_of(_plain_scores(self))
        except Exception:  # it needs more than text, such as documents of its own index
            kind = None
        if kind is None and not (scores.min() <= -1 and scores.max() > 0):  # only logits lie so on both sides of 0
            raise ValueError(
                f"The scores of {self.model!r:.60} (here {scores.min():.3g} to {scores.max():.3g}) do not show which "
                "documents it finds relevant. Pass threshold=: 0 for logits, 0.5 for probabilities, or -0.69 for "
                "their logarithms."
            )
        return scales.KINDS[kind or "logit"][1]

    def logits(self, top: pd.DataFrame) -> np.ndarray:
        """Its score for each row, on the common scale."""
        plain = _plain_scores(self)
        kind = scales.kind_of(plain)
        slope, intercept = scales.line_for(scales.as_logits(plain, kind))
        return slope * scales.as_logits(self.scores(top), kind) + intercept


@functools.lru_cache(maxsize=8)
def _plain_scores(judge: OutsideJudge) -> np.ndarray:
    pairs = pd.DataFrame(scales.plain_pairs(), columns=["query", "text"])
    qids, ranks = "ppp-" + pairs.groupby("query").ngroup().astype(str), pairs.groupby("query").cumcount()
    return judge.scores(pairs.assign(qid=qids, docno=qids + "-" + ranks.astype(str), score=-1.0 * ranks, rank=ranks))
