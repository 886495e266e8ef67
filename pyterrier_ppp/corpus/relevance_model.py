"""RM1, which the feedback predictors share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from ..core.queries import Queries
from .protocol import Corpus
from .retrieval import background, likelihood


@dataclass
class RelevanceModel:
    """P(w|R) = sum of a_i tf(w, d_i) / len(d_i), over the top documents of one query."""

    corpus: Corpus
    scores: np.ndarray
    lengths: np.ndarray
    #: The terms that occur, with their probabilities.
    terms: np.ndarray
    probabilities: np.ndarray
    #: Each posting's document, its position in ``terms`` and its count.
    postings: tuple[np.ndarray, np.ndarray, np.ndarray]

    @classmethod
    def each(cls, corpus: Corpus, queries: Queries, depth: int, weights: str) -> Iterator[Self]:
        """a_i follows the score ("score") or its exponential ("softmax"). "auto" is the first if all are positive."""
        for qid, docnos, padded in zip(queries.keys, queries.top_docnos(depth), queries.scores(depth), strict=True):
            scores, counts = padded[: len(docnos)], corpus.vectors(docnos)
            if weights == "score" and scores[-1] <= 0:
                raise ValueError(f"Query {qid!r} has a 'score' that is not positive. Use weights='softmax' or 'auto'.")
            shares = scores / scores.sum() if weights != "softmax" and scores[-1] > 0 else softmax(scores)
            rows = np.repeat(np.arange(len(docnos)), np.diff(counts.indptr))
            lengths = np.bincount(rows, counts.data, len(docnos))
            terms, places = np.unique(counts.indices, return_inverse=True)
            probabilities = np.bincount(places, shares[rows] * counts.data / lengths[rows])
            yield cls(corpus, scores, lengths, terms, probabilities, (rows, places, counts.data))

    def _best(self, count: int) -> np.ndarray:
        best = np.argsort(-self.probabilities, kind="stable")[:count]
        return best[self.probabilities[best] > 0]

    def top(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The most probable terms, and their probabilities renormalised."""
        best = self._best(count)
        return self.terms[best], self.probabilities[best] / self.probabilities[best].sum()

    def rescore(self, count: int, mu: float) -> np.ndarray:
        """Each document's likelihood under the ``count`` most probable terms."""
        best, (terms, weights) = self._best(count), self.top(count)
        prior, (rows, places, counts) = background(self.corpus, terms), self.postings
        position = np.full(len(self.terms), -1)
        position[best] = np.arange(len(best))
        kept = position[places] >= 0
        term = position[places[kept]]
        matched = np.bincount(rows[kept], weights[term] * np.log1p(counts[kept] / (mu * prior[term])), len(self.scores))
        return likelihood(matched, self.lengths, weights, prior, mu)
