"""What NNQPP's default gives its judge to read, and the evidence that goes with it."""

from typing import Any

import numpy as np

from ...core.excerpts import question_in
from ...core.frames import regroup
from ...core.queries import Queries
from ...neural.network import Examples
from ...neural.tokens import Parts
from ..rerankers import ROOM, OutsideJudge, top_results
from .evidence import evidence
from .rules import PRETRAINED

#: Of a longer query, only the question gives terms.
_QUERY_CHARACTERS = 1000


def _ask_outside_judge(qpp: Any, queries: Queries) -> tuple[list[list[str]], Examples]:
    """The passages, and examples that already hold the judge's logits for them."""
    top = top_results(queries, qpp._documents_read, qpp.text, with_text=True)
    sizes = np.minimum(queries.sizes, qpp._documents_read)
    passages = ROOM.passages(queries.text, regroup(top["text"].tolist(), sizes))
    rows: list[list[Parts]] = [[(q, text) for text in texts] for q, texts in zip(queries.text, passages, strict=True)]
    return passages, Examples(rows, np.zeros((len(rows), 0)), regroup(OutsideJudge(qpp.model).logits(top), sizes))


def judge_examples(qpp: Any, queries: Queries) -> Examples:
    """What an NNQPP's judge reads for each query. For the pretrained head, the side features are the evidence."""
    if (backbone := qpp._reader()) is None:
        (passages, examples), readable = _ask_outside_judge(qpp, queries), np.ones(len(queries))
    else:
        passages = qpp._passages(backbone, queries, qpp._documents_read, paired=True)
        examples = Examples.of(qpp._paired(backbone, queries, passages))
        readable = np.array([backbone.can_read(query) for query in queries.text])
    if qpp.rule != PRETRAINED:
        return examples
    questions = [question_in(query, _QUERY_CHARACTERS) for query in queries.text]
    return examples.with_side(evidence(queries, questions, passages, readable, qpp.scores))
