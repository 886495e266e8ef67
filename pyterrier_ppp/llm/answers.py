"""Asking an LLM, and labelling its answers against gold answers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ..core.base import Stage
from ..core.frames import Queries, object_array, text_list, with_column
from .protocol import LLM, ask, fill

TEMPLATE = "Answer the question briefly.\n\nQuestion: {query}\n\nAnswer:"
#: Takes an answer and one gold answer, and gives a truth value or a number in [0, 1].
Match = Callable[[str, str], float]


def _words(text: str) -> list[str]:
    """Without case, accents, punctuation and articles. A text that is only those keeps them."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c))
    words = re.findall(r"\d+(?:\.\d+)+|\w+", re.sub(r"(?<=\d),(?=\d{3})", "", plain))
    return [word for word in words if word not in ("a", "an", "the")] or words or plain.split()


def exact(answer: str, gold: str) -> bool:
    return _words(answer) == _words(gold)


def contains(answer: str, gold: str) -> bool:
    return f" {' '.join(_words(gold))} " in f" {' '.join(_words(answer))} "


def token_f1(answer: str, gold: str) -> float:
    said, wanted = Counter(_words(answer)), Counter(_words(gold))
    return 2 * (said & wanted).total() / (said.total() + wanted.total())


def overlap(answer: str, gold: str) -> bool:
    """The answer has two thirds of the gold answer's words, and all of its numbers."""
    wanted = set(_words(gold))
    missing = wanted.difference(_words(answer))
    return 3 * len(missing) <= len(wanted) and not any(word[0].isdigit() for word in missing)


MATCHES: dict[str, Match] = {"overlap": overlap, "exact": exact, "contains": contains, "f1": token_f1}


def _gold_answers(queries: Queries) -> list[list[str]]:
    if "gold_answer" not in queries.frame:
        raise ValueError("Labelling needs the column 'gold_answer': one answer or a list of them for each query.")
    lists = [
        [str(g) for g in text_list(cell) if g is not None and str(g).strip()] for cell in queries.first("gold_answer")
    ]
    for qid, answers in zip(queries.keys, lists, strict=True):
        if not answers:
            raise ValueError(f"Query {qid!r} has no 'gold_answer'. Give it one, or drop it.")
    return lists


def _matcher(match: str | Match) -> Match:
    if isinstance(match, str) and match not in MATCHES:
        raise ValueError(f"match= must be a function or one of {list(MATCHES)}, not {match!r}.")
    return MATCHES[match] if isinstance(match, str) else match


def label_answers(frame: pd.DataFrame, match: str | Match = "overlap") -> pd.DataFrame:
    """One label a query: how well ``qanswer`` matches the best of its ``gold_answer``s. No answer is wrong."""
    queries, matches = Queries(frame), _matcher(match)
    if "qanswer" not in frame:
        raise ValueError("Labelling needs the column 'qanswer'. Put ppp.Answer(llm) in front.")
    both = zip(queries.first("qanswer"), _gold_answers(queries), strict=True)
    labels = [
        0.0 if answer is None else max(float(matches(str(answer), gold)) for gold in golds) for answer, golds in both
    ]
    return pd.DataFrame({"qid": queries.qids, "label": labels})


@dataclass(eq=False, repr=False)
class Answer(Stage):
    """Adds ``qanswer``, the LLM's reply to each query."""

    llm: Any
    template: str = TEMPLATE

    def transform(self, inp: pd.DataFrame) -> pd.DataFrame:
        self._validate(inp)
        queries = Queries(inp)
        answers = ask(self.llm, [fill(self.template, query) for query in queries.text])
        return with_column(inp, "qanswer", queries.broadcast(object_array(answers)))


def training_set(
    questions: pd.DataFrame, llm: LLM, *, match: str | Match = "overlap", template: str = TEMPLATE
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Equation 3 of the VAP3 paper: each prompt and each of its ``qvariations``, answered and labelled.

    Returns the prompts and their labels, ready for ``fit``. A question's phrasings share a ``qgroup``.
    """
    answer, queries, matches = Answer(llm, template), Queries(questions), _matcher(match)
    answer._validate(questions)
    gold = _gold_answers(queries)  # checked before anything is paid for
    prompts = queries.phrasings().assign(gold_answer=lambda table: object_array(gold)[table["qsource"]])
    prompts = answer(prompts.drop(columns="qsource"))
    return prompts, label_answers(prompts, matches)
