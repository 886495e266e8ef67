"""Variations of a prompt, written by an LLM (section 2 of the VAP3 paper)."""

import re
from dataclasses import KW_ONLY, dataclass
from typing import Any

import pandas as pd

from ..core.base import at_least
from ..core.frames import MAX_VARIATIONS, Queries, object_array, regroup, with_column
from ..neural.encoder import Kind
from ..neural.inference import unit_vectors
from ..neural.predictor import SENTENCE_ENCODER, ModelName, UsesEncoders
from .protocol import ask, fill

# One request a variation, each worded differently: that works on small models too, and needs no sampling.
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


def _request(number: int) -> str:
    rounds, style = divmod(number, len(_INSTRUCTIONS))
    version = f" (version {rounds + 1})" if rounds else ""
    instruction = f"{_INSTRUCTIONS[style]}{version}. Keep its meaning, and do not answer it."
    return f"{instruction}\n\nQuestion: {{query}}\n\nRewritten question:"


def _tidy(reply: str) -> str:
    """The first line that is not a preamble, without a label, a bullet or quotation marks around it."""
    line = next((line for line in map(str.strip, reply.splitlines()) if line and not line.endswith(":")), "")
    line = re.sub(r"^(?:[-*]\s|\d[.)]\s|(?:rewritten )?question:)\s*", "", line, flags=re.IGNORECASE)
    return re.sub(r'^["“]([^"“”]*)["”]$', r"\1", line)


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", text.casefold()))


@dataclass(eq=False, repr=False)
class Paraphrase(UsesEncoders):
    """Adds ``qvariations``: up to ``n`` different rewordings whose cosine to the prompt is above ``min_similarity``."""

    llm: Any
    n: int = at_least(1, 9)
    min_similarity: float = 0.7
    _: KW_ONLY
    model: ModelName = SENTENCE_ENCODER

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n > MAX_VARIATIONS:
            raise ValueError(f"n= is at most {MAX_VARIATIONS}, not {self.n}.")

    def _frozen(self) -> list[tuple[ModelName, Kind]]:
        return [(self.model, "mean")]

    def _variations(self, prompts: list[str]) -> list[list[str]]:
        replies = ask(self.llm, [fill(_request(i), prompt) for prompt in prompts for i in range(self.n)])
        lists = []
        for prompt, written in zip(prompts, regroup(replies, [self.n] * len(prompts)), strict=True):
            distinct = {_words(prompt): prompt}
            for text in filter(_words, map(_tidy, written)):
                distinct.setdefault(_words(text), text)
            lists.append(list(distinct.values()))
        vectors = unit_vectors(
            self._encoder(self.model, "mean"), [t for texts in lists for t in texts], self._runtime()
        )
        return [
            [text for text, cosine in zip(texts[1:], v[1:] @ v[0], strict=True) if cosine > self.min_similarity]
            for texts, v in zip(lists, regroup(vectors, map(len, lists)), strict=True)
        ]

    def transform(self, inp: pd.DataFrame) -> pd.DataFrame:
        self._validate(inp)
        queries = Queries(inp)
        variations = self._variations(queries.text) if len(queries) else []
        return with_column(inp, "qvariations", queries.broadcast(object_array(variations)))
