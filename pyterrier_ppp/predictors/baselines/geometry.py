"""Predictors from the spread of a query's vector and those of its variations or its documents."""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr, softmax

from ...core.arguments import at_least, one_of
from ...core.frames import regroup
from ...core.predictor import Predictor
from ...core.queries import Queries
from ...neural.backbone import Task
from ...neural.hub import SENTENCE_ENCODER, ModelName
from ...neural.inference import unit_vectors
from ...neural.readouts import SentenceVector
from ..pairs import ReadsPairs

#: The queries whose vectors are held at once.
_BLOCK = 2048
#: The least length of a side of a box, which keeps its logarithm finite.
_MIN_SIDE = 1e-5


@dataclass(eq=False, repr=False, kw_only=True)
class Geometric(ReadsPairs, Predictor):
    """Reads unit vectors: the query's first, then those of its variations or its top documents.

    Args:
        over: Whether to read the "variations" or the "documents".
        model: The sentence encoder.
        depth: The most variations or documents that are read.
    """

    over: str = one_of("variations", "documents")
    model: ModelName = SENTENCE_ENCODER
    depth: int = at_least(1, 10)

    def input_columns(self) -> list[list[str]]:
        return super().input_columns() if self.over == "documents" else [["qid", "query", "qvariations"]]

    def _frozen(self) -> list[tuple[ModelName, Task]]:
        return [(self.model, "text")]

    def _formula(self, vectors: np.ndarray) -> float:
        raise NotImplementedError

    def compute(self, queries: Queries) -> np.ndarray:
        encoder = self._encoder(self.model, SentenceVector())
        self._readable(encoder.backbone, queries.text)
        others = (
            self._passages(encoder.backbone, queries, self.depth) if self.over == "documents" else queries.variations
        )
        lists = [[query, *texts[: self.depth]] for query, texts in zip(queries.text, others, strict=True)]
        values: list[float] = []
        for block in (lists[i : i + _BLOCK] for i in range(0, len(lists), _BLOCK)):
            vectors = unit_vectors(encoder, [t for texts in block for t in texts], self._runtime())
            values += map(self._formula, regroup(vectors.astype(np.float64), map(len, block)))
        return np.array(values)


def reciprocal_volumes(vectors: np.ndarray) -> np.ndarray:
    """RV(j) = -1 / sum of the log sides of the box around the first j + 1 vectors."""
    sides = np.maximum.accumulate(vectors) - np.minimum.accumulate(vectors)
    return -1 / np.log(np.maximum(sides[1:], _MIN_SIDE)).sum(1)


@dataclass(eq=False, repr=False, kw_only=True)
class Volumes(Geometric):
    """A formula of boxes' volumes. As VAP3 has them, the formulas rise with the volume.

    Args:
        invert: Whether to give 1 over the formula and over the number of dimensions, so that a small box scores high.
            By default that is done for documents, where a small box goes with a good ranking.
    """

    invert: bool | None = None

    def _directed(self, value: float, vectors: np.ndarray) -> float:
        invert = self.over == "documents" if self.invert is None else self.invert
        return 1 / (value * vectors.shape[1]) if invert and value else value


@dataclass(eq=False, repr=False, kw_only=True)
class ReciprocalVolume(Volumes):
    """Faggioli et al.: -1 over the log volume of the box around all the vectors, or 0 for a query alone."""

    def _formula(self, vectors: np.ndarray) -> float:
        return self._directed(float(reciprocal_volumes(vectors)[-1:].sum()), vectors)


@dataclass(eq=False, repr=False, kw_only=True)
class DiscountedMatryoshka(Volumes):
    """Faggioli et al.: the sum over j of the reciprocal volume of the first j + 1 vectors, divided by log(j + 1)."""

    def _formula(self, vectors: np.ndarray) -> float:
        return self._directed(
            float(reciprocal_volumes(vectors) @ (1 / np.log(np.arange(2, len(vectors) + 1)))), vectors
        )


@dataclass(eq=False, repr=False, kw_only=True)
class PromptEntropy(Geometric):
    """Minus the mean entropy of the softmax of each row of the cosine matrix."""

    def _formula(self, vectors: np.ndarray) -> float:
        return float(-entr(softmax(vectors @ vectors.T, axis=1)).sum(1).mean())
