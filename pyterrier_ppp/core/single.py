"""One question and its passages, as the queries that a predictor reads."""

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


def _passage_columns(stage: Stage, passages: Sequence[str], scores: Sequence[float] | None) -> dict[str, Sequence[Any]]:
    # A tie goes to the greater docno, so docnos that fall keep tied passages in the order given.
    count = len(passages)
    *titles, body = named_columns(getattr(stage, "text", None)) or ["text"]
    columns: dict[str, Sequence[Any]] = {"docno": [f"{count - i:09d}" for i in range(count)], "rank": range(count)}
    columns |= dict.fromkeys(titles, [None] * count) | {body: passages}
    return columns if scores is None else columns | {"score": scores}


def one_query(
    stage: Stage, question: Prompt, passages: Sequence[str], scores: Sequence[float] | None
) -> Queries | None:
    """None means that the stage needs results, and there are none."""
    if not isinstance(question, str | list | tuple):
        raise TypeError(f"The question must be a text or a list of chat messages, not {question!r:.60}.")
    passages = passages if isinstance(passages, str) else list(passages)
    if isinstance(passages, str) or not all(isinstance(passage, str) for passage in passages):
        raise TypeError("passages must be a list of texts, best first.")
    if scores is not None and len(scores := list(scores)) != len(passages):
        raise ValueError(f"There are {len(passages)} passages, but {len(scores)} scores.")
    prompt = question if isinstance(question, str) else as_messages(question)
    text, results = question_of(prompt), _passage_columns(stage, passages, scores)
    asked: dict[str, Any] = {"qid": text[:_QID_CHARACTERS], "query": text, stage.query or "query": text}
    if not isinstance(prompt, str):
        asked["qmessages"] = prompt
    lacking = [set(columns).difference(asked) for columns in stage._accepted()]
    if not passages and all(lacking) and any(columns <= {"score", *results} for columns in lacking):
        return None
    results = results if passages else {}
    if missing := min((columns.difference(results) for columns in lacking), key=len):
        remedy = "Pass scores=." if missing == {"score"} else "Put them in a frame, and call predict."
        raise ValueError(f"{type(stage).__name__} needs {sorted(missing)} too. {remedy}")
    cells = {name: [value] * max(1, len(passages)) for name, value in asked.items()} | results
    table = np.column_stack([object_array(column) for column in cells.values()])
    return Queries(pd.DataFrame(table, columns=pd.Index(cells, dtype=object), dtype=object), "query")
