"""The query store: past queries with known effectiveness, searched by cosine (equation 2 of the NN-QPP paper)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import faiss
import numpy as np

from ...core.frames import regroup, same_text
from ...storage.saving import Saveable

#: A larger store is searched through an HNSW graph, in half precision, which is quicker from about this size on.
MAX_EXACT = 6000
_LINKS, _BUILD_BREADTH, _SEARCH_BREADTH = 32, 64, 192


@dataclass
class Neighbours:
    """[query, k] arrays, nearest first. Where there are fewer than k, ``rows`` is -1 and the others are 0."""

    rows: np.ndarray
    similarity: np.ndarray
    labels: np.ndarray


@dataclass(eq=False)
class QueryStore(Saveable):
    """Queries with the same text share one entry, which has their mean label. A store never changes once made."""

    index: Any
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
        return cls(faiss.IndexFlatIP(width), [], [], np.zeros(0, np.int64), np.zeros(0))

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
        index: Any
        if len(numbers) > MAX_EXACT and isinstance(self.index, faiss.IndexFlat):
            index = faiss.IndexHNSWSQ(self.index.d, faiss.ScalarQuantizer.QT_fp16, _LINKS, faiss.METRIC_INNER_PRODUCT)  # type: ignore[arg-type]
            index.hnsw.efConstruction, index.hnsw.efSearch = _BUILD_BREADTH, _SEARCH_BREADTH
            index.train(vectors[:1])
            index.add(self.index.reconstruct_n(0, len(self)))
        else:
            index = faiss.clone_index(self.index)
        index.add(vectors if len(new) == len(vectors) else vectors[new])
        return QueryStore(
            index,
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

    def search(self, vectors: np.ndarray, k: int, hidden: np.ndarray, among: Any = None) -> Neighbours:
        """The k nearest entries to each vector, other than its ``hidden`` entry. ``among`` is a faiss selector."""
        # An exact index ignores the breadth. There are spare results, so that ties break the same way in any batch.
        only = among and faiss.SearchParametersHNSW(sel=among, efSearch=_SEARCH_BREADTH)  # type: ignore[call-arg]
        similarity, rows = self.index.search(vectors, k + 4, params=only)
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
            others = self.search(vectors[rows], k, own[rows], faiss.IDSelectorNot(faiss.IDSelectorBatch(own[rows])))
            found.rows[rows], found.similarity[rows], found.labels[rows] = others.rows, others.similarity, others.labels
        return found

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"index": faiss.serialize_index(self.index)}

    @classmethod
    def _restore(cls, state: dict[str, Any]) -> Self:
        data, place = memoryview(state["index"]), 0

        def take(size: int) -> bytes:
            nonlocal place
            return bytes(data[place : (place := place + size)])

        return super()._restore(state | {"index": faiss.read_index(faiss.PyCallbackIOReader(take))})  # type: ignore[attr-defined]

    def _contents(self) -> str:
        return f"the text and labels of {len(self):,} training queries"
