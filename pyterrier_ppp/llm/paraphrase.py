"""Variations of a prompt, written by an LLM (section 2 of the VAP3 paper)."""

import re
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..core.arguments import at_least
from ..core.frames import object_array, regroup, with_column
from ..core.queries import MAX_VARIATIONS, Queries
from ..neural.backbone import Task
from ..neural.encoder import Encoder
from ..neural.hub import SENTENCE_ENCODER, ModelName
from ..neural.inference import unit_vectors
from ..neural.predictor import UsesEncoders
from ..neural.readouts import SentenceVector
from .asking import ask, report
from .protocol import Reply, fill

# Each variation has a request of its own, worded differently. That works on small models too, and needs no sampling.
_INSTRUCTIONS = (
    "Paraphrase this question",
    "Ask the same question in other words",
    "Rewrite this question more formally",
    "Rewrite this question more casually",
    "Rewrite this question with a different word order",
    "Rewrite this question more briefly",
    "Rewrite this question using synonyms",
    "Rewrite this question as an instruction",
    "Rewrite this question in simpler words",
)
#: By default a variation's cosine must be above this. Some encoders give such cosines even to unrelated questions, so
#: it must also be this share of the way from their cosine to 1.
_MIN_COSINE, _MIN_SHARE = 0.7, 0.6
_UNRELATED = (
    "Who painted the ceiling of the chapel?",
    "How far is the moon from the earth?",
    "When should tomatoes be planted?",
    "What causes inflation?",
    "Which team won the cup last year?",
    "Why does my laptop overheat?",
)


def _request(number: int) -> str:
    rounds, style = divmod(number, len(_INSTRUCTIONS))
    version = f" (version {rounds + 1})" if rounds else ""
    instruction = f"{_INSTRUCTIONS[style]}{version}. Keep its meaning, and do not answer it."
    return f"{instruction}\n\nQuestion: {{query}}\n\nRewritten question:"


def _tidy(reply: Reply) -> str:
    """The first whole line that is not a preamble, without a label, a bullet or quotation marks around it."""
    lines = reply.text.splitlines()[: -1 if reply.state == "cut off" and not reply.text.endswith("?") else None]
    line = next((line for line in map(str.strip, lines) if line and not line.endswith(":")), "")
    line = re.sub(r"^(?:[-*]\s|\d[.)]\s|(?:rewritten )?question:)\s*", "", line, flags=re.IGNORECASE)
    return re.sub(r'^["“]([^"“”]*)["”]$', r"\1", line)


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", text.casefold()))


@dataclass(eq=False, repr=False)
class Paraphrase(UsesEncoders):
    """Adds ``qvariations``: different rewordings of each prompt, written by an LLM.

    Args:
        llm: A ``HuggingFaceLLM``, an ``OpenAILLM``, a pyterrier_rag backend, or anything else that is an ``LLM``.
        n: The rewordings that are asked for. Repeats, and those too far from the prompt, are dropped.
        min_similarity: The cosine to the prompt that a rewording must exceed. By default it is 0.7, or more for an
            encoder such as E5, whose cosines are all high.
        model: The sentence encoder for those cosines.
    """

    llm: Any
    n: int = at_least(1, 9)
    min_similarity: float | None = None
    _: KW_ONLY
    model: ModelName = SENTENCE_ENCODER

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n > MAX_VARIATIONS:
            raise ValueError(f"n= is at most {MAX_VARIATIONS}, not {self.n}.")

    def _frozen(self) -> list[tuple[ModelName, Task]]:
        return [(self.model, "text")]

    def _threshold(self, encoder: Encoder) -> float:
        if self.min_similarity is not None:
            return self.min_similarity
        vectors = unit_vectors(encoder, _UNRELATED, self._runtime())
        unrelated = float((vectors @ vectors.T)[np.triu_indices(len(vectors), 1)].mean())
        return max(_MIN_COSINE, unrelated + _MIN_SHARE * (1 - unrelated))

    def _variations(self, queries: Queries) -> list[list[str]]:
        prompts, encoder = queries.text, self._encoder(self.model, SentenceVector())
        self._readable(encoder.backbone, prompts)
        replies = ask(self.llm, [fill(_request(i), query=prompt) for prompt in prompts for i in range(self.n)])
        report(queries.keys.repeat(self.n), replies, "have fewer variations", [bool(_tidy(r)) for r in replies])
        lists = []
        for prompt, written in zip(prompts, regroup(replies, [self.n] * len(prompts)), strict=True):
            distinct = {_words(prompt): prompt}
            for text in filter(_words, map(_tidy, written)):
                distinct.setdefault(_words(text), text)
            lists.append(list(distinct.values()))
        vectors = unit_vectors(encoder, [text for texts in lists for text in texts], self._runtime())
        threshold = self._threshold(encoder)
        return [
            [text for text, cosine in zip(texts[1:], v[1:] @ v[0], strict=True) if cosine > threshold]
            for texts, v in zip(lists, regroup(vectors, map(len, lists)), strict=True)
        ]

    def transform(self, inp: pd.DataFrame) -> pd.DataFrame:
        """Reword the prompts.

        Args:
            inp: Prompts.

        Returns:
            The same rows, with a list in ``qvariations``.
        """
        queries = self._queries(inp)
        variations = self._variations(queries) if len(queries) else []
        return with_column(inp, "qvariations", queries.broadcast(object_array(variations)))
