"""How far an answer can be trusted, from the LLM that gave it."""

from dataclasses import KW_ONLY, dataclass
from statistics import fmean
from typing import Any, ClassVar

import numpy as np

from ...core.conversations import Prompt, question_of, with_question
from ...core.frames import regroup
from ...core.queries import Queries
from ...learning.features import Features
from ...learning.regression import Regression
from ...llm.answers import as_answer, prompts_in, replies_in
from ...llm.asking import ask, report
from ...llm.matching import token_f1
from ...llm.protocol import Reply

#: The columns of the features. The first is the unfitted value.
NAMES = ("confidence", "agreement", "mean", "least", "first", "whole", "log length", "cut off", "empty")
_VARIANCE = 0.3
#: Servers give -9999 for a token that they call impossible.
_LOWEST_LOGPROB = -20.0


def _reworded(prompt: Prompt, question: str, variation: str) -> Prompt | None:
    """The prompt with a variation in the question's place: its last, as passages and examples stand in front."""
    before, found, after = question_of(prompt).rpartition(question) if question else ("", "", "")
    return with_question(prompt, before + variation + after) if found else None


def _describe(answer: Reply, own: Reply, others: list[Reply]) -> list[float]:
    """The columns ``NAMES``. ``own`` is the answer itself, or the reply when the LLM was asked again."""
    if not answer.text:
        return [0.0, *[np.nan] * (len(NAMES) - 2), 1.0]
    matches = [token_f1(reply.text, answer.text) if reply.text else 0.0 for reply in others if reply.state != "failed"]
    repeats = 1.0 if own.text == answer.text or own.state == "failed" else token_f1(own.text, answer.text)
    probabilities = [np.nan] * 4
    if own.logprobs:
        values = np.maximum(own.logprobs, _LOWEST_LOGPROB)
        probabilities = [repeats * p for p in np.exp([values.mean(), values.min(), values[0], values.sum()])]
    confidence = fmean([repeats, *matches]) * (probabilities[0] if own.logprobs else 1.0)
    shape = [np.log1p(len(answer.text.split())), answer.state == "cut off", 0.0]
    return [confidence, fmean(matches) if matches else np.nan, *probabilities, *shape]


@dataclass(eq=False, repr=False)
class Confidence(Regression):
    """Says how likely each ``qanswer`` is to be right, from its log-probabilities and from its agreement with the
    answers to the ``qvariations``.

    Unfitted, it is the tokens' geometric mean probability times the mean word overlap (F1) with the answers to all the
    phrasings. That ranks answers. ``fit`` makes it a calibrated probability. An empty or failed answer has 0.

    Args:
        llm: The LLM that answered, or the ``Answer`` that holds it. It answers each variation, in the prompt that
            ``Answer`` or pyterrier_rag's ``Reader`` recorded. It is asked again for any log-probabilities that the
            frame lacks.
        variations: Whether to answer the ``qvariations``, at one more reply each.
    """

    llm: Any
    _: KW_ONLY
    variations: bool = True

    works_unfitted: ClassVar[bool] = True

    def input_columns(self) -> list[list[str]]:
        return [["qid", "query", "qanswer"]]

    def _remedy(self, missing: list[str]) -> str:
        return "Put ppp.Answer(llm) in front of it."

    def _prompts(self, queries: Queries) -> list[list[Prompt]]:
        """For each query, the prompt behind its answer, and then those of its variations."""
        if not {"qprompt", "prompt"} & set(queries.frame):
            return as_answer(self.llm)._prompts(queries, self.variations)
        lists = []
        for prompt, (question, *others) in zip(prompts_in(queries), queries.wordings, strict=True):
            reworded = [_reworded(prompt, question, other) for other in others] if prompt and self.variations else []
            lists.append(list(filter(None, [prompt, *reworded])))
        return lists

    def _features(self, queries: Queries) -> Features:
        queries = queries.from_column(self.query)
        llm, answers = as_answer(self.llm).llm, replies_in(queries)
        # A query that was given a stock answer, as by a branch that abstains, has no prompt and counts as unanswered.
        prompts = [own if answer.text else [] for own, answer in zip(self._prompts(queries), answers, strict=True)]
        answers = [answer if own else Reply("") for own, answer in zip(prompts, answers, strict=True)]
        lacking = [i for i, answer in enumerate(answers) if answer.text and answer.logprobs is None]
        again = dict(zip(lacking, ask(llm, [prompts[i][0] for i in lacking], logprobs=True), strict=True))
        sizes = [len(own[1:]) for own in prompts]
        others = ask(llm, [prompt for own in prompts for prompt in own[1:]])
        report(queries.keys.repeat(sizes), others, "are compared with fewer answers")
        for i, reply in again.items():
            if not (reply.logprobs or sizes[i]):
                raise ValueError(
                    f"{llm!r:.60} gave no log-probabilities for query {queries.keys[i]!r}, which has no 'qvariations' "
                    "either, so there is nothing to judge its answer by. Put ppp.Paraphrase(llm) in front."
                )
        rows = [_describe(answers[i], again.get(i, answers[i]), own) for i, own in enumerate(regroup(others, sizes))]
        return Features.of(np.array(rows, dtype=float), _VARIANCE)

    def _apply(self, features: Features) -> np.ndarray:
        return super()._apply(features) * (1 - features.values[:, NAMES.index("empty")])

    def compute(self, queries: Queries) -> np.ndarray:
        features = self._features(queries)
        return self._apply(features) if self.fitted else features.values[:, 0]
