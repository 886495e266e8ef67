"""QPP-PRP: agreement between the ranking and a pairwise reranker."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.base import at_least, runtime
from ...core.documents import ReadsDocuments
from ...core.frames import Queries, regroup
from ...llm.local import HuggingFaceLLM


def _cut(text: str, words: int) -> str:
    return " ".join(text.split(maxsplit=words)[:words])


@dataclass(eq=False, repr=False, kw_only=True)
class QPPPRP(ReadsDocuments):
    """Our reading of Singh, Ganguly, Datta and Macdonald: the mean over i < j of P(d_i is preferred to d_j).

    Each pair is asked in both orders. A list of one document gives 0.5.

    Args:
        model: duoT5, or another model with a ``template`` and two ``answers`` to suit it.
        template: Takes the query and two documents.
        answers: The words for "the first" and for "the second".
        words: Each document is cut to this many words.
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

    def _predict(self, queries: Queries) -> np.ndarray:
        prompts = [
            [
                self.template.format(_cut(query, self.words), _cut(first, self.words), _cut(second, self.words))
                for pair in itertools.combinations(texts, 2)
                for first, second in (pair, pair[::-1])
            ]
            for query, texts in zip(queries.text, self._documents(queries, self.depth), strict=True)
        ]
        first_wins = self._llm().preference([prompt for asked in prompts for prompt in asked], *self.answers)
        return np.array(
            [(p[::2] + 1 - p[1::2]).mean() / 2 if len(p) else 0.5 for p in regroup(first_wins, map(len, prompts))]
        )
