"""Dirichlet query likelihood on corpus statistics. Queries are weighted terms, so no query language is involved."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..core.arguments import at_least
from ..core.stage import Stage
from .protocol import Corpus
from .terrier import as_corpus


def background(corpus: Corpus, terms: np.ndarray) -> np.ndarray:
    """Each term's probability in the whole corpus, P(w|C)."""
    return corpus.frequencies(terms)[1] / corpus.num_tokens


def likelihood(
    matched: np.ndarray, lengths: np.ndarray, weights: np.ndarray, prior: np.ndarray, mu: float
) -> np.ndarray:
    """Sum of weight * log((tf + mu P(w|C)) / (length + mu)), given the sum of weight * log(1 + tf / (mu P(w|C)))."""
    return matched + weights @ np.log(mu * prior) - weights.sum() * np.log(lengths + mu)


def search(
    corpus: Corpus, terms: np.ndarray, weights: np.ndarray, count: int, mu: float
) -> tuple[list[str], np.ndarray]:
    """The best of the documents that hold any of the terms, and their scores."""
    if not len(terms):
        return [], np.zeros(0)
    prior, matched = background(corpus, terms), np.zeros(corpus.num_documents)
    for term, weight, probability in zip(terms, weights, prior, strict=True):
        documents, counts = corpus.postings(term)
        matched[documents] += weight * np.log1p(counts / (mu * probability))
    documents = np.flatnonzero(matched)
    scores = likelihood(matched[documents], corpus.lengths(documents), weights, prior, mu)
    best = np.argsort(-scores, kind="stable")[:count]
    return corpus.docnos(documents[best]), scores[best]


@dataclass(eq=False, repr=False)
class QueryLikelihood(Stage):
    """A small retriever that needs no index files. Its scores are on the scale of ``corpus_score="ql"``.

    Args:
        corpus: A ``MemoryCorpus`` or a Terrier index.
        num_results: The most documents a query.
        mu: The Dirichlet smoothing.
    """

    corpus: Any
    num_results: int = at_least(1, 1000)
    mu: float = 1000.0

    def transform(self, inp: pd.DataFrame) -> pd.DataFrame:
        """Retrieve.

        Args:
            inp: Queries.

        Returns:
            Their results, with docno, score and rank.
        """
        queries, corpus = self._queries(inp), as_corpus(self.corpus)
        found = [
            search(corpus, *np.unique(corpus.terms(q), return_counts=True), self.num_results, self.mu)
            for q in queries.text
        ]
        rows = [
            (i, docno, score, rank)
            for i, hits in enumerate(found)
            for rank, (docno, score) in enumerate(zip(*hits, strict=True))
        ]
        results = pd.DataFrame(rows, columns=["i", "docno", "score", "rank"])
        return pd.concat([queries.topics().iloc[results.pop("i")].reset_index(drop=True), results], axis=1)
