"""Specificity from the neighbourhoods of term embeddings (our reading of Arabzadeh et al.)."""

import re
import threading
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from scipy.sparse.csgraph import dijkstra
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from ...core.base import Predictor, one_of
from ...core.frames import Queries
from ...neural.encoder import Encoder, Kind
from ...neural.predictor import SENTENCE_ENCODER, ModelName, UsesEncoders
from .terms import aggregate

MAX_NEIGHBOURS = 30


class TermGraph:
    """Joins each word to those whose cosine is at least ``epsilon`` times that of its nearest word."""

    def __init__(self, words: list[str], vectors: np.ndarray, epsilon: float) -> None:
        self.numbers, self.epsilon = {word: i for i, word in enumerate(words)}, epsilon
        self.vectors = vectors / np.maximum(np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True), 1e-12)
        self.neighbours: dict[int, list[int]] = {}

    def expand(self, terms: set[int]) -> set[int]:
        """Find the neighbours of these terms, and return them all."""
        new, step = sorted(terms - self.neighbours.keys()), max(1, 10_000_000 // len(self.vectors))
        for block in (new[i : i + step] for i in range(0, len(new), step)):
            for term, cosines in zip(block, self.vectors[block] @ self.vectors.T, strict=True):
                cosines[term] = -1
                near = np.flatnonzero(cosines >= max(self.epsilon * cosines.max(), 1e-6))
                self.neighbours[term] = near[np.argsort(-cosines[near], kind="stable")[:MAX_NEIGHBOURS]].tolist()
        return {other for term in terms for other in self.neighbours[term]}

    def ego_network(self, term: int) -> np.ndarray:
        """Edge weights among the term (node 0), its neighbours and theirs."""
        edges = [(a, b) for a in [term, *self.neighbours[term]] for b in self.neighbours[a]]
        nodes = {node: i for i, node in enumerate(dict.fromkeys([term, *(b for _, b in edges)]))}
        weights = np.zeros((len(nodes), len(nodes)))
        for a, b in edges:
            weights[nodes[a], nodes[b]] = weights[nodes[b], nodes[a]] = self.vectors[a] @ self.vectors[b]
        return weights


def centrality(weights: np.ndarray, metric: str) -> float:
    """Of node 0 in a connected, undirected network."""
    size, degree = len(weights), np.count_nonzero(weights[0])
    if metric == "DC" or size == 1:
        return float(degree)
    if metric == "IEF":
        return float(np.log(np.count_nonzero(weights) / 2 / degree))
    if metric == "CC":
        return float((size - 1) / dijkstra(np.where(weights > 0, np.maximum(1 - weights, 1e-6), 0), indices=0).sum())
    return float(np.linalg.solve(np.eye(size) - 0.85 * weights / weights.sum(0), np.full(size, 0.15 / size))[0])


def whole_words(encoder: Encoder) -> tuple[list[str], np.ndarray]:
    """The words that the tokeniser keeps in one piece, with their input embeddings."""
    tokenizer = encoder.layout.text.tokenizer
    pieces = (tokenizer.decode([i]).strip() for i in range(tokenizer.get_vocab_size()))
    words = sorted({piece for piece in pieces if piece.isalpha() and piece.islower() and len(piece) > 1})
    found = {
        word: ids[0]
        for word, ids in zip(words, encoder.layout.text.ids([f" {w}" for w in words]), strict=True)
        if len(ids) == 1
    }
    return list(found), encoder.model.get_input_embeddings().weight.numpy()[list(found.values())]


_lock = threading.Lock()


@dataclass(eq=False, repr=False)
class Specificity(UsesEncoders, Predictor):
    """A term's centrality in its ego network, aggregated over the query's known words other than stop words.

    Args:
        metric: Closeness ("CC"), degree ("DC"), inverse edge frequency ("IEF") or "PageRank".
        model: The model whose input embeddings stand for words.
        vectors: Word vectors to use instead, such as word2vec's, as a mapping from word to vector.
    """

    metric: str = one_of("CC", "DC", "IEF", "PageRank")
    _: KW_ONLY
    aggregate: str = one_of("mean", "max", "sum")
    epsilon: float = 0.9
    model: ModelName = SENTENCE_ENCODER
    vectors: Mapping[str, Any] | None = None

    def _frozen(self) -> list[tuple[ModelName, Kind]]:
        return [(self.model, "mean")] if self.vectors is None else []

    def _graph(self) -> TermGraph:
        source = self._encoder(self.model, "mean") if self.vectors is None else self.vectors
        kept: tuple[Any, TermGraph] | None = getattr(self, "_kept", None)
        if kept is None or kept[0] is not source or kept[1].epsilon != self.epsilon:
            words = (
                whole_words(source) if isinstance(source, Encoder) else (list(source), np.array(list(source.values())))
            )
            self._kept = kept = source, TermGraph(*words, self.epsilon)
        return kept[1]

    def _predict(self, queries: Queries) -> np.ndarray:
        with _lock:
            graph = self._graph()
            words = (sorted(set(re.findall(r"\w+", text.lower())) - ENGLISH_STOP_WORDS) for text in queries.text)
            terms = [[graph.numbers[word] for word in query if word in graph.numbers] for query in words]
            distinct = {term for query in terms for term in query}
            graph.expand(graph.expand(distinct))
        values = {term: centrality(graph.ego_network(term), self.metric) for term in distinct}
        return np.array([aggregate(np.array([values[term] for term in query]), self.aggregate) for query in terms])
