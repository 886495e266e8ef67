"""QPP-PRP: agreement between the ranking and a pairwise reranker."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.arguments import at_least, runtime
from ...core.documents import ReadsDocuments
from ...core.excerpts import Room, count_words, question_in
from ...core.frames import regroup
from ...core.predictor import Predictor
from ...core.queries import Queries
from ...llm.local import HuggingFaceLLM


def _cut(text: str, words: int) -> str:
    return " ".join(text.split(maxsplit=words)[:words])


def _question(query: str, words: int) -> str:
    [count] = count_words([query])
    asked = (query if count <= words else question_in(query, len(query) * words // count)).split()
    return " ".join(asked if len(asked) <= words else asked[: words // 2] + asked[-(words - words // 2) :])


@dataclass(eq=False, repr=False, kw_only=True)
class QPPPRP(ReadsDocuments, Predictor):
    """Our reading of Singh, Ganguly, Datta and Macdonald: the mean over i < j of P(d_i is preferred to d_j).

    Each pair is asked in both orders. A list of one document gives 0.5.

    Args:
        model: duoT5, or another model with a ``template`` and two ``answers`` to suit it.
        revision: The commit of that model. A saved predictor records it.
        depth: The documents that are compared.
        template: Takes the query and two documents.
        answers: The words for "the first" and for "the second".
        words: The words that are read of each document: those that best match the query.
        device: A torch device. By default it is a GPU if there is one.
    """

    model: str = "castorini/duot5-base-msmarco"
    revision: str | None = None
    depth: int = at_least(2, 5)
    template: str = "Query: {} Document0: {} Document1: {} Relevant:"
    answers: tuple[str, str] = ("true", "false")
    words: int = at_least(1, 100)
    device: str | None = runtime(None)

    def _llm(self) -> HuggingFaceLLM:
        return HuggingFaceLLM(self.model, revision=self.revision, device=self.device)

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"revision": self._llm().pinned_revision()}

    def compute(self, queries: Queries) -> np.ndarray:
        room = Room(self.words, count_words)
        passages = room.passages(queries.text, self.documents(queries, self.depth), beside_query=False)
        prompts = [
            [
                self.template.format(_question(query, self.words), _cut(first, self.words), _cut(second, self.words))
                for pair in itertools.combinations(texts, 2)
                for first, second in (pair, pair[::-1])
            ]
            for query, texts in zip(queries.text, passages, strict=True)
        ]
        first_wins = self._llm().preference([prompt for asked in prompts for prompt in asked], *self.answers)
        return np.array(
            [(p[::2] + 1 - p[1::2]).mean() / 2 if len(p) else 0.5 for p in regroup(first_wins, map(len, prompts))]
        )
