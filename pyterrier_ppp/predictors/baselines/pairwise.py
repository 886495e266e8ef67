"""QPP-PRP: agreement between the ranking and a pairwise reranker."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import transformers
from scipy.special import expit

from ...core.arguments import at_least
from ...core.excerpts import Room, count_words, question_in
from ...core.frames import regroup
from ...core.predictor import Predictor
from ...core.queries import Queries
from ...llm.local import HuggingFaceLLM
from ...neural import hub
from ...neural.backbone import Task
from ...neural.hub import ModelName
from ..judging import Judges
from ..nnqpp.rules import TEMPERATURE
from ..rerankers import is_outside_judge


@functools.lru_cache(maxsize=16)
def _is_cross_encoder(name: str, revision: str | None) -> bool:
    hub.require_folder(name)
    config = transformers.AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
    return any("SequenceClassification" in architecture for architecture in config.architectures or [])


def _cut(text: str, words: int) -> str:
    return " ".join(text.split(maxsplit=words)[:words])


def _question(query: str, words: int) -> str:
    [count] = count_words([query])
    asked = (query if count <= words else question_in(query, len(query) * words // count)).split()
    return " ".join(asked if len(asked) <= words else asked[: words // 2] + asked[-(words - words // 2) :])


@dataclass(eq=False, repr=False, kw_only=True)
class QPPPRP(Judges, Predictor):
    """Our reading of Singh, Ganguly, Datta and Macdonald: the mean over i < j of P(d_i is preferred to d_j).

    A pairwise model is asked for each pair in both orders. With a relevance model, the preference is a sigmoid of the
    difference of the two documents' scores, as in the Bradley-Terry model. A list of one document gives 0.5.

    Args:
        model: duoT5, or another generative model with a ``template`` and two ``answers`` to suit it. Or any relevance
            model: a cross-encoder's name or folder, a PyTerrier reranker, or an LLM.
        revision: The commit of a pairwise model. A saved predictor records it.
        depth: The documents that are compared.
        template: Takes the query and two documents.
        answers: The words for "the first" and for "the second".
        words: The words that a pairwise model reads of each document: those that best match the query.
    """

    model: Any = "castorini/duot5-base-msmarco"
    revision: str | None = None
    depth: int = at_least(2, 5)
    template: str = "Query: {} Document0: {} Document1: {} Relevant:"
    answers: tuple[str, str] = ("true", "false")
    words: int = at_least(1, 100)

    def _llm(self) -> HuggingFaceLLM:
        return HuggingFaceLLM(self.model, revision=self.revision, device=self.device)

    @property
    def _is_pairwise(self) -> bool:
        return not (
            is_outside_judge(self.model) or self._carried() or _is_cross_encoder(str(self.model), self.revision)
        )

    def _frozen(self) -> list[tuple[ModelName, Task]]:
        return [] if self._is_pairwise else super()._frozen()

    def _state(self) -> dict[str, Any]:
        return super()._state() | ({"revision": self._llm().pinned_revision()} if self._is_pairwise else {})

    def compute(self, queries: Queries) -> np.ndarray:
        if self._is_pairwise:
            return self._ask_pairs(queries)
        verdicts = self._verdicts(queries, self.documents(queries, self.depth))
        leads = [np.subtract.outer(v.logits, v.logits)[np.triu_indices(len(v.logits), 1)] for v in verdicts]
        return np.array([expit(own / TEMPERATURE).mean() if len(own) else 0.5 for own in leads])

    def _ask_pairs(self, queries: Queries) -> np.ndarray:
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
