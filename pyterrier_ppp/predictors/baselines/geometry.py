"""Predictors from the spread of a query's vector and those of its variations or its documents."""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr, softmax

from ...core.base import at_least, one_of
from ...core.documents import ReadsDocuments
from ...core.frames import Queries, regroup
from ...neural.encoder import Kind
from ...neural.inference import unit_vectors
from ...neural.predictor import SENTENCE_ENCODER, ModelName, UsesEncoders

_BLOCK = 2048


@dataclass(eq=False, repr=False, kw_only=True)
class Geometric(UsesEncoders, ReadsDocuments):
    """Reads unit vectors: the query's first, then those of up to ``depth`` variations or top documents."""

    over: str = one_of("variations", "documents")
    model: ModelName = SENTENCE_ENCODER
    depth: int = at_least(1, 10)

    def _inputs(self) -> list[list[str]]:
        return super()._inputs() if self.over == "documents" else [["qid", "query", "qvariations"]]

    def _frozen(self) -> list[tuple[ModelName, Kind]]:
        return [(self.model, "mean")]

    def _formula(self, vectors: np.ndarray) -> float:
        raise NotImplementedError

    def _predict(self, queries: Queries) -> np.ndarray:
        others = self._documents(queries, self.depth) if self.over == "documents" else queries.variations
        lists = [[query, *texts[: self.depth]] for query, texts in zip(queries.text, others, strict=True)]
        values: list[float] = []
        for block in (lists[i : i + _BLOCK] for i in range(0, len(lists), _BLOCK)):
            vectors = unit_vectors(
                self._encoder(self.model, "mean"), [t for texts in block for t in texts], self._runtime()
            )
            values += map(self._formula, regroup(vectors.astype(np.float64), map(len, block)))
        return np.array(values)


def reciprocal_volumes(vectors: np.ndarray) -> np.ndarray:
    """RV(j) = -1 / sum of the log sides of the box around the first j + 1 vectors. A side is at least 1e-5."""
    sides = np.maximum.accumulate(vectors) - np.minimum.accumulate(vectors)
    return -1 / np.log(np.maximum(sides[1:], 1e-5)).sum(1)


@dataclass(eq=False, repr=False, kw_only=True)
class ReciprocalVolume(Geometric):
    """Faggioli et al.: RV of all the vectors, or 0 for a query alone."""

    def _formula(self, vectors: np.ndarray) -> float:
        return float(reciprocal_volumes(vectors)[-1:].sum())


@dataclass(eq=False, repr=False, kw_only=True)
class DiscountedMatryoshka(Geometric):
    """Faggioli et al.: the sum of RV(j) / log(j + 1) over the nested boxes."""

    def _formula(self, vectors: np.ndarray) -> float:
        return float(reciprocal_volumes(vectors) @ (1 / np.log(np.arange(2, len(vectors) + 1))))


@dataclass(eq=False, repr=False, kw_only=True)
class PromptEntropy(Geometric):
    """Minus the mean entropy of the softmax of each row of the cosine matrix."""

    def _formula(self, vectors: np.ndarray) -> float:
        return float(-entr(softmax(vectors @ vectors.T, axis=1)).sum(1).mean())
