"""Predictors that build a relevance model from the top documents."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ...core.arguments import at_least, one_of
from ...core.predictor import Predictor
from ...core.queries import Queries
from ...corpus.relevance_model import RelevanceModel
from ...corpus.retrieval import background, search
from ...corpus.terrier import as_corpus
from .scores import NQC, ROUNDING


@dataclass(eq=False, repr=False)
class FeedbackPredictor(Predictor):
    """A predictor that builds a relevance model (RM1) from the top documents.

    Args:
        corpus: A Terrier index with a direct index, or a ``MemoryCorpus``.
        depth: The documents that the model is built from.
        terms: The most probable terms that it keeps.
        weights: A document's weight follows its "score", or that score's exponential ("softmax"). "auto" takes the
            first if all the scores are positive.
    """

    corpus: Any
    _: KW_ONLY
    depth: int = at_least(1, 100)
    terms: int = at_least(1, 100)
    weights: str = one_of("auto", "score", "softmax")

    def input_columns(self) -> list[list[str]]:
        return [["qid", "docno", "score"]]

    def _models(self, queries: Queries) -> Iterator[RelevanceModel]:
        return RelevanceModel.each(as_corpus(self.corpus), queries, self.depth, self.weights)


@dataclass(eq=False, repr=False)
class Clarity(FeedbackPredictor):
    """Cronen-Townsend, Zhou and Croft: the divergence of the relevance model from the collection."""

    def compute(self, queries: Queries) -> np.ndarray:
        tops = ((model.corpus, *model.top(self.terms)) for model in self._models(queries))
        return np.array([p @ np.log(p / background(corpus, terms)) for corpus, terms, p in tops])


@dataclass(eq=False, repr=False, kw_only=True)
class QF(FeedbackPredictor):
    """Query feedback (Zhou and Croft): the share of the top documents that the relevance model retrieves again.

    Args:
        overlap: The documents of each ranking that are compared.
        mu: The Dirichlet smoothing of the second retrieval.
    """

    overlap: int = at_least(1, 25)
    mu: float = 1000.0

    def compute(self, queries: Queries) -> np.ndarray:
        again = (
            search(model.corpus, *model.top(self.terms), self.overlap, self.mu)[0] for model in self._models(queries)
        )
        both = zip(queries.top_docnos(self.overlap), again, strict=True)
        return np.array([len(set(first) & set(second)) / self.overlap for first, second in both])


@dataclass(eq=False, repr=False)
class UEF(FeedbackPredictor):
    """The utility estimation framework (Shtok, Kurland and Carmel).

    It is another predictor's value, times the correlation of the scores with those that the relevance model gives.
    Where either kind of score is constant, it is 0.

    Args:
        base: That other predictor. By default it is NQC.
        mu: The Dirichlet smoothing of the relevance model's scores.
    """

    base: Predictor | None = None
    _: KW_ONLY
    mu: float = 1000.0

    def input_columns(self) -> list[list[str]]:
        return [list(dict.fromkeys([*columns, "docno", "score"])) for columns in (self.base or NQC())._accepted()]

    def compute(self, queries: Queries) -> np.ndarray:
        lists = ((model.scores, model.rescore(self.terms, self.mu)) for model in self._models(queries))
        agreement = [np.corrcoef(a, b)[0, 1] if np.ptp(a) > 0 and np.ptp(b) > ROUNDING else 0.0 for a, b in lists]
        return np.array(agreement) * (self.base or NQC(self.depth))._values(queries)
