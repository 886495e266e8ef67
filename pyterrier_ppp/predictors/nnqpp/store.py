"""The query store: past queries with known effectiveness, searched by cosine (equation 2 of the NN-QPP paper)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ...core.frames import regroup, same_text
from ...core.saveable import Saveable
from .index import Exact, Graph, from_array

#: A search asks for this many more than it needs: one may be hidden, and ties must break alike in any batch.
_SPARE = 4


@dataclass
class Neighbours:
    """[query, k] arrays, nearest first. Where there are fewer than k, ``rows`` is -1 and the others are 0."""

    rows: np.ndarray
    similarity: np.ndarray
    labels: np.ndarray


@dataclass(eq=False)
class QueryStore(Saveable):
    """Queries with the same text share one entry, which has their mean label. A store never changes once made."""

    index: Exact | Graph
    texts: list[str]
    #: For each query that was added: its qid, its entry and its label.
    qids: list[str]
    entries: np.ndarray
    known: np.ndarray

    def __post_init__(self) -> None:
        self.labels = (
            np.bincount(self.entries, self.known) / np.bincount(self.entries) if len(self.qids) else self.known
        )

    @classmethod
    def empty(cls, width: int) -> Self:
        return cls(Exact(np.zeros((0, width), np.float32)), [], [], np.zeros(0, np.int64), np.zeros(0))

    def __len__(self) -> int:
        return len(self.texts)

    def with_queries(
        self, qids: Sequence[str], texts: Sequence[str], vectors: np.ndarray, labels: np.ndarray
    ) -> "QueryStore":
        """A store that also has these queries. ``vectors`` have unit length."""
        numbers = {same_text(text): entry for entry, text in enumerate(self.texts)}
        entries = np.array([numbers.setdefault(same_text(text), len(numbers)) for text in texts])
        distinct, first = np.unique(entries, return_index=True)
        new = first[distinct >= len(self)]
        return QueryStore(
            self.index.extended(vectors if len(new) == len(vectors) else vectors[new]),
            [*self.texts, *(texts[i] for i in new)],
            [*self.qids, *qids],
            np.r_[self.entries, entries],
            np.r_[self.known, labels],
        )

    def own_entries(self, qids: Sequence[str], texts: Sequence[str]) -> np.ndarray:
        """The entry of each query that is itself in the store, with the same qid and text, else -1."""
        if not hasattr(self, "_by_qid"):
            self._by_qid = dict(zip(self.qids, self.entries.tolist(), strict=True))
        entries = [self._by_qid.get(qid, -1) for qid in qids]
        same = [e >= 0 and same_text(self.texts[e]) == same_text(t) for e, t in zip(entries, texts, strict=True)]
        return np.where(same, entries, -1)

    def search(self, vectors: np.ndarray, k: int, hidden: np.ndarray, excluded: np.ndarray | None = None) -> Neighbours:
        """The k nearest entries to each vector, other than its own ``hidden`` entry and those ``excluded`` for all."""
        similarity, rows = self.index.search(vectors, k + _SPARE, excluded)
        absent = (rows < 0) | (rows == hidden[:, None])
        order = np.lexsort((rows, -similarity, absent))[:, :k]
        similarity, rows, absent = (np.take_along_axis(x, order, 1) for x in (similarity, rows, absent))
        return Neighbours(
            np.where(absent, -1, rows), np.where(absent, 0, similarity), np.where(absent, 0, self.labels[rows])
        )

    def search_other_groups(self, vectors: np.ndarray, k: int, own: np.ndarray, groups: np.ndarray) -> Neighbours:
        """For stored queries, whose entries are ``own``: the k nearest entries outside each one's group."""
        found, order = self.search(vectors, k, own), np.argsort(groups, kind="stable")
        group_of = np.full(len(self) + 1, -1)  # the last is for a neighbour that is absent
        group_of[own] = groups
        members = regroup(order, np.bincount(groups))
        for group in np.unique(groups[(group_of[found.rows] == groups[:, None]).any(1)]):
            rows = members[group]
            others = self.search(vectors[rows], k, own[rows], excluded=own[rows])
            found.rows[rows], found.similarity[rows], found.labels[rows] = others.rows, others.similarity, others.labels
        return found

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"index": self.index.as_array()}

    @classmethod
    def _restore(cls, state: dict[str, Any]) -> Self:
        return super()._restore(state | {"index": from_array(state["index"])})

    def _contents(self) -> str:
        return f"the text and labels of {len(self):,} training queries"
