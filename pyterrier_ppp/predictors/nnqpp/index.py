"""Finding the nearest of many unit vectors: exactly, or through a graph where there are too many for that."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from more_itertools import sliced

#: A larger store is searched through an HNSW graph, in half precision, which is quicker from about this size on.
MAX_EXACT = 6000
_LINKS, _BUILD_BREADTH, _SEARCH_BREADTH = 32, 64, 192
#: The similarities that an exact search holds at once.
_CELLS = 20_000_000
#: On macOS, faiss and torch each bring their own OpenMP library, and a process that uses both can crash.
FAISS_IS_SAFE = sys.platform != "darwin"


@dataclass
class Exact:
    vectors: np.ndarray

    def extended(self, vectors: np.ndarray) -> "Exact | Graph":
        """A new index that also has these vectors."""
        if len(self.vectors) + len(vectors) > MAX_EXACT and FAISS_IS_SAFE:
            return Graph.of([self.vectors, vectors])
        return Exact(np.concatenate([self.vectors, vectors]))

    def search(self, vectors: np.ndarray, k: int, excluded: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The cosines and the numbers of the k nearest, in any order. Where there are fewer, the number is -1."""
        similarity, rows = np.zeros((len(vectors), k), np.float32), np.full((len(vectors), k), -1)
        found = min(k, len(self.vectors))
        for part in sliced(np.arange(len(vectors)), max(1, _CELLS // len(self.vectors))):
            cosines = vectors[part] @ self.vectors.T
            if excluded is not None:
                cosines[:, excluded] = -np.inf
            nearest = np.argpartition(cosines, -found)[:, -found:]
            similarity[part, :found] = best = np.take_along_axis(cosines, nearest, 1)
            rows[part, :found] = np.where(np.isfinite(best), nearest, -1)
        return similarity, rows

    def as_array(self) -> np.ndarray:
        return self.vectors


def _faiss() -> Any:
    import faiss

    if not FAISS_IS_SAFE:  # for a graph that was built elsewhere; with one thread its OpenMP starts none
        faiss.omp_set_num_threads(1)
    return faiss


@dataclass
class Graph:
    index: Any

    @classmethod
    def of(cls, parts: list[np.ndarray]) -> "Graph":
        faiss = _faiss()
        index = faiss.IndexHNSWSQ(parts[0].shape[1], faiss.ScalarQuantizer.QT_fp16, _LINKS, faiss.METRIC_INNER_PRODUCT)
        index.hnsw.efConstruction, index.hnsw.efSearch = _BUILD_BREADTH, _SEARCH_BREADTH
        index.train(parts[-1][:1])
        for part in parts:
            index.add(part)
        return cls(index)

    def extended(self, vectors: np.ndarray) -> "Graph":
        index = _faiss().clone_index(self.index)
        index.add(vectors)
        return Graph(index)

    def search(self, vectors: np.ndarray, k: int, excluded: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        faiss = _faiss()
        if excluded is None:
            return self.index.search(vectors, k)
        others = faiss.IDSelectorNot(faiss.IDSelectorBatch(excluded))
        return self.index.search(vectors, k, params=faiss.SearchParametersHNSW(sel=others, efSearch=_SEARCH_BREADTH))

    def as_array(self) -> np.ndarray:
        return _faiss().serialize_index(self.index)


def from_array(array: np.ndarray) -> Exact | Graph:
    """The index whose ``as_array`` this is: its vectors, or the bytes of a graph."""
    if array.ndim == 2:
        return Exact(array)
    faiss, data, place = _faiss(), memoryview(array), 0  # type: ignore[arg-type]

    def take(size: int) -> bytes:  # deserialize_index would copy all the bytes once more
        nonlocal place
        return bytes(data[place : (place := place + size)])

    return Graph(faiss.read_index(faiss.PyCallbackIOReader(take)))
