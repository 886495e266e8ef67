"""Predictors that need no retrieval, only the corpus statistics of the query's terms."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.arguments import one_of
from ...core.frames import regroup
from ...core.predictor import Predictor
from ...core.queries import Queries
from ...corpus.protocol import Corpus
from ...corpus.retrieval import background
from ...corpus.terrier import as_corpus


def aggregate(values: np.ndarray, how: str) -> float:
    """The "max", "mean" or "sum" of a query's term values, or 0 if it has no known term."""
    return float(getattr(values, how)()) if len(values) else 0.0


@dataclass(eq=False, repr=False)
class TermPredictor(Predictor):
    """One value for each distinct query term that the corpus holds, aggregated. A query with none has 0.

    Args:
        corpus: A Terrier index or a ``MemoryCorpus``.
        aggregate: How the terms' values are combined: "max", "mean" or "sum".
    """

    corpus: Any
    aggregate: str = one_of("max", "mean", "sum")

    def _term_values(self, corpus: Corpus, terms: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def compute(self, queries: Queries) -> np.ndarray:
        corpus = as_corpus(self.corpus)
        terms = [np.unique(corpus.terms(text)) for text in queries.text]
        distinct, places = np.unique(np.concatenate(terms), return_inverse=True)
        values = self._term_values(corpus, distinct)[places]
        return np.array([aggregate(part, self.aggregate) for part in regroup(values, map(len, terms))])


@dataclass(eq=False, repr=False)
class IDF(TermPredictor):
    """Inverse document frequency: log(documents / documents with the term)."""

    def _term_values(self, corpus: Corpus, terms: np.ndarray) -> np.ndarray:
        return np.log(corpus.num_documents / corpus.frequencies(terms)[0])


@dataclass(eq=False, repr=False)
class ICTF(TermPredictor):
    """Inverse collection term frequency: log(tokens / occurrences of the term)."""

    def _term_values(self, corpus: Corpus, terms: np.ndarray) -> np.ndarray:
        return -np.log(background(corpus, terms))


@dataclass(eq=False, repr=False)
class SCQ(TermPredictor):
    """Similarity of collection and query (Zhao, Scholer and Tsegay): (1 + log cf) log(1 + N / df)."""

    def _term_values(self, corpus: Corpus, terms: np.ndarray) -> np.ndarray:
        df, cf = corpus.frequencies(terms)
        return (1 + np.log(cf)) * np.log1p(corpus.num_documents / df)


@dataclass(eq=False, repr=False)
class VAR(TermPredictor):
    """The deviation of (1 + log tf) log(1 + N / df) over the term's documents (Zhao, Scholer and Tsegay)."""

    def _term_values(self, corpus: Corpus, terms: np.ndarray) -> np.ndarray:
        spread = np.array([np.log(corpus.postings(term)[1]).std() for term in terms])
        return spread * np.log1p(corpus.num_documents / corpus.frequencies(terms)[0])


@dataclass(eq=False, repr=False)
class SCS(TermPredictor):
    """Simplified clarity (He and Ounis): P(w|q) log(P(w|q) / P(w|C)). The sum is the published predictor."""

    aggregate: str = one_of("sum", "max", "mean")

    def compute(self, queries: Queries) -> np.ndarray:
        corpus, values = as_corpus(self.corpus), []
        for text in queries.text:
            terms, counts = np.unique(corpus.terms(text), return_counts=True)
            shares = counts / counts.sum()
            values.append(aggregate(shares * np.log(shares / background(corpus, terms)), self.aggregate))
        return np.array(values)
