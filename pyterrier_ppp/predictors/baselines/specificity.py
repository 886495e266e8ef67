"""Specificity from the neighbourhoods of term embeddings (our reading of Arabzadeh et al.)."""

import re
import threading
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from scipy.sparse.csgraph import dijkstra
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from ...core.arguments import one_of
from ...core.predictor import Predictor
from ...core.queries import Queries
from ...neural.backbone import Backbone, Task
from ...neural.hub import SENTENCE_ENCODER, ModelName
from ...neural.predictor import UsesEncoders
from .terms import aggregate

MAX_NEIGHBOURS = 30
#: The cosines that are held at once.
_CELLS = 10_000_000
#: The least length of a vector, cosine of a neighbour and length of an edge. They keep divisions finite.
_MIN_NORM, _MIN_COSINE, _MIN_DISTANCE = 1e-12, 1e-6, 1e-6
#: PageRank's chance of following an edge.
_DAMPING = 0.85


class TermGraph:
    """Joins each word to those whose cosine is at least ``epsilon`` times that of its nearest word."""

    def __init__(self, words: list[str], vectors: np.ndarray, epsilon: float) -> None:
        self.numbers, self.epsilon = {word: i for i, word in enumerate(words)}, epsilon
        self.vectors = vectors / np.maximum(
            np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True), _MIN_NORM
        )
        self.neighbours: dict[int, list[int]] = {}

    def expand(self, terms: set[int]) -> set[int]:
        """Find the neighbours of these terms, and return them all."""
        new, step = sorted(terms - self.neighbours.keys()), max(1, _CELLS // len(self.vectors))
        for block in (new[i : i + step] for i in range(0, len(new), step)):
            for term, cosines in zip(block, self.vectors[block] @ self.vectors.T, strict=True):
                cosines[term] = -1
                near = np.flatnonzero(cosines >= max(self.epsilon * cosines.max(), _MIN_COSINE))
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
    """The centrality of node 0 in a connected, undirected network."""
    size, degree = len(weights), np.count_nonzero(weights[0])
    if metric == "DC" or size == 1:
        return float(degree)
    if metric == "IEF":
        return float(np.log(np.count_nonzero(weights) / 2 / degree))
    if metric == "CC":
        return float(
            (size - 1) / dijkstra(np.where(weights > 0, np.maximum(1 - weights, _MIN_DISTANCE), 0), indices=0).sum()
        )
    return float(
        np.linalg.solve(np.eye(size) - _DAMPING * weights / weights.sum(0), np.full(size, (1 - _DAMPING) / size))[0]
    )


def whole_words(backbone: Backbone) -> tuple[list[str], np.ndarray]:
    """The words that the tokeniser keeps in one piece, with their input embeddings."""
    tokenizer = backbone.layout.text.tokenizer
    pieces = (tokenizer.decode([i]).strip() for i in range(tokenizer.get_vocab_size()))
    words = sorted({piece for piece in pieces if piece.isalpha() and piece.islower() and len(piece) > 1})
    found = {
        word: ids[0]
        for word, ids in zip(words, backbone.layout.text.ids([f" {w}" for w in words]), strict=True)
        if len(ids) == 1
    }
    return list(found), backbone.model.get_input_embeddings().weight.numpy()[list(found.values())]


_lock = threading.Lock()


@dataclass(eq=False, repr=False)
class Specificity(UsesEncoders, Predictor):
    """A term's centrality in its ego network, aggregated over the query's known words other than stop words.

    Args:
        metric: Closeness ("CC"), degree ("DC"), inverse edge frequency ("IEF") or "PageRank".
        aggregate: How the words' centralities are combined: "mean", "max" or "sum".
        epsilon: A word's neighbours are those whose cosine is at least this share of its nearest word's.
        model: The model whose input embeddings stand for words.
        vectors: Word vectors to use instead, such as word2vec's, as a mapping from word to vector.
    """

    metric: str = one_of("CC", "DC", "IEF", "PageRank")
    _: KW_ONLY
    aggregate: str = one_of("mean", "max", "sum")
    epsilon: float = 0.9
    model: ModelName = SENTENCE_ENCODER
    vectors: Mapping[str, Any] | None = None

    def _frozen(self) -> list[tuple[ModelName, Task]]:
        return [(self.model, "text")] if self.vectors is None else []

    def _graph(self) -> TermGraph:
        source = self._backbone(self.model, "text") if self.vectors is None else self.vectors
        kept: tuple[Any, TermGraph] | None = getattr(self, "_kept", None)
        if kept is None or kept[0] is not source or kept[1].epsilon != self.epsilon:
            words = (
                whole_words(source) if isinstance(source, Backbone) else (list(source), np.array(list(source.values())))
            )
            self._kept = kept = source, TermGraph(*words, self.epsilon)
        return kept[1]

    def compute(self, queries: Queries) -> np.ndarray:
        with _lock:
            graph = self._graph()
            words = (sorted(set(re.findall(r"\w+", text.lower())) - ENGLISH_STOP_WORDS) for text in queries.text)
            terms = [[graph.numbers[word] for word in query if word in graph.numbers] for query in words]
            distinct = {term for query in terms for term in query}
            graph.expand(graph.expand(distinct))
        values = {term: centrality(graph.ego_network(term), self.metric) for term in distinct}
        return np.array([aggregate(np.array([values[term] for term in query]), self.aggregate) for query in terms])
