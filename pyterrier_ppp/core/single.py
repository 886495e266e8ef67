"""One question and its passages, as the queries that a predictor reads."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .conversations import Prompt, as_messages, question_of
from .documents import named_columns
from .frames import object_array
from .queries import Queries
from .stage import Stage

#: The start of the question serves as its qid, so that an error names it.
_QID_CHARACTERS = 60


class _OneQuery(Queries):
    """A view of columns that were made for one query, which skips the work of grouping a user's frame."""

    def __init__(self, cells: dict[str, Sequence[Any]]) -> None:
        table = np.column_stack([object_array(column) for column in cells.values()])
        self.frame = pd.DataFrame(table, columns=pd.Index(cells, dtype=object), dtype=object, copy=False)
        self.keys = pd.Index(cells["qid"][:1], dtype=object, name="qid")
        self.sizes = self._run_sizes = np.array([len(table)])
        self.starts = self._run_starts = self._run_codes = np.zeros(1, np.intp)
        self._cells, self._column, self._edit = cells, "query", None

    def first(self, column: str) -> np.ndarray:
        return object_array(self._cells[column][:1])

    constant = first

    def top_docnos(self, depth: int) -> list[list[str]]:
        raise ValueError("This predictor looks documents up by 'docno', which passages lack. Call predict on results.")

    def numbers(self, column: str) -> np.ndarray:
        return np.array(self._cells[column], dtype=np.float64)


def _passage_columns(stage: Stage, passages: Sequence[str], scores: Sequence[float] | None) -> dict[str, Sequence[Any]]:
    # A tie goes to the greater docno, so docnos that fall keep tied passages in the order given.
    count = len(passages)
    *titles, body = named_columns(getattr(stage, "text", None)) or ["text"]
    columns: dict[str, Sequence[Any]] = {"docno": [f"{count - i:09d}" for i in range(count)]}
    columns |= dict.fromkeys(titles, [None] * count) | {body: passages}
    return columns | ({"rank": range(count)} if scores is None else {"score": scores})


def one_query(
    stage: Stage, question: Prompt, passages: Sequence[str], scores: Sequence[float] | None
) -> Queries | None:
    """None means that the stage needs results, and there are none."""
    if not isinstance(question, str | list | tuple):
        raise TypeError(f"The question must be a text or a list of chat messages, not {question!r:.60}.")
    passages = passages if isinstance(passages, str) else list(passages)
    if isinstance(passages, str) or not all(isinstance(passage, str) for passage in passages):
        raise TypeError("passages must be a list of texts, best first.")
    if scores is not None:
        if len(scores := [float(score) for score in scores]) != len(passages):
            raise ValueError(f"There are {len(passages)} passages, but {len(scores)} scores.")
        if not all(map(math.isfinite, scores)) or scores != sorted(scores, reverse=True):
            raise ValueError("The passages are best first, so their scores must be finite and fall. Negate distances.")
    prompt = question if isinstance(question, str) else as_messages(question)
    text, results = question_of(prompt), _passage_columns(stage, passages, scores)
    asked: dict[str, Any] = {"qid": text[:_QID_CHARACTERS], "query": text, stage.query or "query": text}
    if not isinstance(prompt, str):
        asked["qmessages"] = prompt
    lacking = [set(columns).difference(asked) for columns in stage._accepted()]
    if not passages and all(lacking) and any(columns <= {"score", *results} for columns in lacking):
        return None
    results = results if passages else {"qcontext": [[]]}
    if missing := min((columns.difference(results) for columns in lacking), key=len):
        remedy = "Pass scores=." if missing == {"score"} else "Put them in a frame, and call predict."
        raise ValueError(f"{type(stage).__name__} needs {sorted(missing)} too. {remedy}")
    return _OneQuery({name: [value] * max(1, len(passages)) for name, value in asked.items()} | results)
