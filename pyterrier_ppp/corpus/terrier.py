"""Corpus statistics from a Terrier index."""

import functools
import os
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyterrier as pt
from scipy.sparse import csr_array

from .protocol import Corpus, unknown_document

#: The documents whose vectors are kept in memory, and the terms whose postings are.
_KEPT_DOCUMENTS, _KEPT_TERMS = 20_000, 256
_ADAPTERS: weakref.WeakKeyDictionary[Any, "TerrierCorpus"] = weakref.WeakKeyDictionary()


class TerrierCorpus(Corpus):
    """A Terrier index, with its own stop list and stemmer. Feedback predictors need its direct index.

    A predictor wraps an index in this class by itself, so it is needed only to name a tokeniser.

    Args:
        index: The index, or its path.
        tokeniser: The tokeniser that it was built with, which an index does not record. By default a word is read as
            Terrier's UTF tokeniser reads it if the index has that term, and else as the English one does.
    """

    def __init__(self, index: Any, tokeniser: str | None = None) -> None:
        if not pt.java.started():
            pt.java.init()
        if isinstance(index, pt.terrier.TerrierIndex):
            index = index.index_obj()
        elif not hasattr(index, "getLexicon"):
            index = pt.IndexFactory.of(os.fspath(index) if isinstance(index, os.PathLike) else index)
        self.index, self._lexicon, self._lock = index, index.getLexicon(), threading.RLock()
        statistics = index.getCollectionStatistics()
        self.num_documents, self.num_tokens = statistics.getNumberOfDocuments(), statistics.getNumberOfTokens()
        self._num_terms = statistics.getNumberOfUniqueTerms()
        kinds = pt.terrier.TerrierTokeniser
        self._tokeniser = kinds.java_tokeniser(kinds(tokeniser or "english"))
        self._unicode = None if tokeniser else kinds.java_tokeniser(kinds.utf)
        stages = pt.java.cast("org.terrier.structures.PropertiesIndex", index).getIndexProperty(
            "termpipelines", "Stopwords,PorterStemmer"
        )
        accessor = pt.java.autoclass("org.terrier.terms.BaseTermPipelineAccessor")
        # Each stage gets an accessor of its own, as jnius can pass only one name to its constructor.
        self._stages = [accessor(name) for name in stages.replace(",", " ").split()]
        for stage in self._stages:
            stage.setIndex(index)
        self._read_all = pt.java.autoclass("org.terrier.structures.postings.PostingUtil").getAllPostings
        # Every call into Java is slow, so what has been asked once is kept.
        self._frequencies = np.zeros((2, self._num_terms), np.int64)
        self._lengths = np.full(self.num_documents, -1, np.int32)
        self._vector = functools.lru_cache(_KEPT_DOCUMENTS)(self._read_vector)
        self._postings = functools.lru_cache(_KEPT_TERMS)(self._read_postings)

    def _numbers(self, words: list[str]) -> list[int]:
        for stage in self._stages:
            words = list(filter(None, map(stage.pipelineTerm, words)))
        return [entry.getTermId() for entry in map(self._lexicon.getLexiconEntry, words) if entry is not None]

    def terms(self, text: str) -> np.ndarray:
        with self._lock:
            if self._unicode is None or text.isascii():
                return np.array(self._numbers(self._tokeniser.getTokens(text)), np.int64)
            words = self._unicode.getTokens(text)
            found = [self._numbers([word]) or self._numbers(self._tokeniser.getTokens(word)) for word in words]
            return np.array([term for terms in found for term in terms], np.int64)

    def _entry(self, term: int) -> Any:
        return self._lexicon.getLexiconEntry(int(term)).getValue()

    def frequencies(self, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with self._lock:
            for term in terms[self._frequencies[0, terms] == 0]:
                entry = self._entry(term)
                self._frequencies[:, term] = entry.getDocumentFrequency(), entry.getFrequency()
            return self._frequencies[0, terms], self._frequencies[1, terms]

    def _read(self, structure: Any, entry: Any) -> np.ndarray:
        if not entry.getNumberOfEntries():
            return np.zeros((2, 0), np.int32)
        postings = structure.getPostings(entry)
        try:
            return np.array(self._read_all(postings)[:2], np.int32)
        finally:
            postings.close()

    def _read_postings(self, term: int) -> np.ndarray:
        return self._read(self.index.getInvertedIndex(), self._entry(term))

    def postings(self, term: int) -> tuple[np.ndarray, np.ndarray]:
        with self._lock:
            documents, counts = self._postings(int(term))
        return documents, counts

    @functools.cached_property
    def _structures(self) -> tuple[Any, Any, Any]:
        if not self.index.hasIndexStructure("direct"):
            raise ValueError(
                "This Terrier index has no direct index. Build it with the default indexer, or use MemoryCorpus."
            )
        return self.index.getMetaIndex(), self.index.getDocumentIndex(), self.index.getDirectIndex()

    def _read_vector(self, docno: str) -> np.ndarray:
        meta, documents, direct = self._structures
        number = meta.getDocument("docno", docno)
        if number < 0:
            raise unknown_document(docno)
        return self._read(direct, documents.getDocumentEntry(number))

    def vectors(self, docnos: Sequence[str]) -> csr_array:
        with self._lock:
            rows = [self._vector(docno) for docno in docnos]
        terms, counts = np.hstack(rows)
        return csr_array(
            (counts, terms, np.cumsum([0, *(row.shape[1] for row in rows)])), shape=(len(rows), self._num_terms)
        )

    def lengths(self, documents: np.ndarray) -> np.ndarray:
        with self._lock:
            new = documents[self._lengths[documents] < 0]
            self._lengths[new] = list(map(self.index.getDocumentIndex().getDocumentLength, new.tolist()))
            return self._lengths[documents]

    def docnos(self, documents: np.ndarray) -> list[str]:
        with self._lock:
            return list(self.index.getMetaIndex().getItems("docno", documents.tolist())) if len(documents) else []

    def __repr__(self) -> str:
        return f"TerrierCorpus({self.num_documents:,} documents)"


def as_corpus(source: Any) -> Corpus:
    """A corpus as it is, or a Terrier index wrapped once for all the predictors that use it."""
    if isinstance(source, Corpus):
        return source
    if isinstance(source, pt.terrier.TerrierIndex):
        if source not in _ADAPTERS:
            _ADAPTERS[source] = TerrierCorpus(source)
        return _ADAPTERS[source]
    if hasattr(source, "getLexicon") or type(source).__name__.endswith("IndexRef"):
        return _from_java(source)
    raise TypeError(f"corpus= takes a Terrier index or a ppp.MemoryCorpus(documents), not {source!r:.60}.")


_from_java = functools.lru_cache(4)(TerrierCorpus)
