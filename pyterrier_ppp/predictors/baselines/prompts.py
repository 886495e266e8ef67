"""Prompt baselines that need no encoder."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.arguments import at_least
from ...core.predictor import Predictor
from ...core.queries import Queries
from ...llm.asking import ask, report
from ...llm.protocol import fill

#: The probability of a word that a variation lacks.
_UNSEEN = 1e-10
#: The bytes of a digest that make a random value. A float holds them exactly.
_BYTES = 6


@dataclass(eq=False, repr=False)
class Random(Predictor):
    """A uniform value that depends only on the seed and the qid.

    Args:
        seed: Gives other values.
    """

    seed: int = at_least(0, 0)

    def input_columns(self) -> list[list[str]]:
        return [["qid"]]

    def compute(self, queries: Queries) -> np.ndarray:
        digests = (hashlib.sha256(ascii((self.seed, qid)).encode()).digest() for qid in queries.keys)
        return np.array([int.from_bytes(digest[:_BYTES]) / 256**_BYTES for digest in digests])


def _unigrams(text: str) -> dict[str, float]:
    counts = Counter(re.findall(r"\w+", text.casefold()))
    total = counts.total()
    return {word: count / total for word, count in counts.items()}


@dataclass(eq=False, repr=False)
class PromptClarity(Predictor):
    """Minus the mean KL divergence of the prompt's unigrams from each variation's. Without variations, 0."""

    def input_columns(self) -> list[list[str]]:
        return [["qid", "query", "qvariations"]]

    def compute(self, queries: Queries) -> np.ndarray:
        values = []
        for prompt, variations in zip(map(_unigrams, queries.text), queries.variations, strict=True):
            own = np.array(list(prompt.values()))
            others = [[model.get(word, _UNSEEN) for word in prompt] for model in map(_unigrams, variations)]
            values.append(-np.mean(np.log(own / others) @ own) if others else 0.0)
        return np.array(values)


def confidence(reply: str) -> float:
    """1 for yes, 0 for no, a stated probability or percentage as it is, and 0.5 for anything else."""
    found = re.match(r"\W*?(?:(yes)\b|(no)\b|(\d*\.\d+|\d+(?=\s*%)|[01]\W*$)\s*(%)?)", reply.strip(), re.IGNORECASE)
    if not found:
        return 0.5
    if not found[3]:
        return float(bool(found[1]))
    value = float(re.findall(r"\d*\.\d+|\d+", found[3])[0]) / (100 if found[4] else 1)
    return value if value <= 1 else 0.5


@dataclass(eq=False, repr=False)
class SelfEvaluation(Predictor):
    """Asks the LLM whether it can answer. Yes is 1, no is 0, a stated probability is itself, and anything else is 0.5.

    Args:
        llm: A ``HuggingFaceLLM``, an ``OpenAILLM``, a pyterrier_rag backend, or anything else that is an ``LLM``.
        template: The request, with ``{query}`` where the prompt goes.
    """

    llm: Any
    template: str = "Question: {query}\n\nCan you answer this question correctly? Reply with yes or no."

    def compute(self, queries: Queries) -> np.ndarray:
        replies = ask(self.llm, [fill(self.template, query=text) for text in queries.text])
        report(queries.keys, replies, "get the value 0.5", usable=[bool(reply.text) for reply in replies])
        return np.array([confidence(reply.text) for reply in replies])
