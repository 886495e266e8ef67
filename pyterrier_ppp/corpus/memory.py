"""Corpus statistics that need no Java."""

import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import Stemmer
from scipy.sparse import csr_array

from ..core.documents import joined, named_columns, text_columns
from ..core.frames import id_strings
from ..core.saveable import Saveable
from .protocol import Corpus, unknown_document


class MemoryCorpus(Saveable, Corpus):
    """Statistics of some documents, held in memory at about 16 bytes a posting.

    Args:
        documents: A frame or dicts, with a docno and text.
        fields: The text fields to read. By default they are the title, if there is one, and the text.
        stopwords: Words to drop. The default is scikit-learn's English list.
        stemmer: A PyStemmer algorithm, or None.
        pattern: What a word is, in lower-cased text.
    """

    def __init__(
        self,
        documents: Iterable[Mapping[str, Any]],
        fields: str | Sequence[str] | None = None,
        *,
        stopwords: Iterable[str] | None = None,
        stemmer: str | None = "porter",
        pattern: str = r"[^\W_]+",
    ) -> None:
        if stopwords is None:
            from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

            stopwords = ENGLISH_STOP_WORDS
        self.stopwords, self.stemmer, self.pattern = frozenset(stopwords or ()), stemmer, pattern
        self.vocabulary: dict[str, int] = {}
        self.names: list[str] = []
        known: dict[str, int] = dict.fromkeys(self.stopwords, -1)
        terms, counts, ends = array("i"), array("i"), [0]
        for document in documents.to_dict("records") if hasattr(documents, "to_dict") else documents:
            names = named_columns(fields) or text_columns(document) or ["text"]
            if not isinstance(text := joined([document.get(name) for name in names]), str):
                raise ValueError(
                    f"Document {document.get('docno')!r} has no text in {names!r}. Name its fields with fields=."
                )
            words = self._words(text)
            new = sorted(set(words).difference(known))
            for word, stem in zip(new, self._stems(new), strict=True):
                known[word] = self.vocabulary.setdefault(stem, len(self.vocabulary))
            tally = Counter(map(known.__getitem__, words))
            del tally[-1]
            terms.extend(tally)
            counts.extend(tally.values())
            ends.append(len(terms))
            self.names.append(document["docno"])
        self.names = id_strings(self.names)
        self._set_counts(np.asarray(counts), np.asarray(terms), np.array(ends))

    def _set_counts(self, counts: np.ndarray, terms: np.ndarray, ends: np.ndarray) -> None:
        self._numbers = {docno: i for i, docno in enumerate(self.names)}
        if len(self._numbers) < len(self.names) or not len(terms):
            raise ValueError("A corpus needs some text, and a different 'docno' for each document.")
        self.counts = csr_array((counts, terms, ends), shape=(len(self.names), len(self.vocabulary)))
        self._lengths, self._cf, self._df = self.counts.sum(1), self.counts.sum(0), np.bincount(terms)
        self.num_documents, self.num_tokens = len(self.names), int(self._lengths.sum())

    def _words(self, text: str) -> list[str]:
        return re.findall(self.pattern, unicodedata.normalize("NFC", text.lower()))

    def _stems(self, words: list[str]) -> list[str]:
        # A stemmer is cheap to make, and must not be shared between threads.
        stems = Stemmer.Stemmer(self.stemmer, 0).stemWords(words) if self.stemmer and words else words
        # As in Porter's own program and Terrier's, "is" does not become "i".
        return [stem if len(word) > 2 else word for word, stem in zip(words, stems, strict=True)]

    def terms(self, text: str) -> np.ndarray:
        stems = self._stems([word for word in self._words(text) if word not in self.stopwords])
        return np.array([self.vocabulary[stem] for stem in stems if stem in self.vocabulary], dtype=np.int64)

    def frequencies(self, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._df[terms], self._cf[terms]

    @cached_property
    def _inverted(self) -> Any:
        return self.counts.tocsc()

    def postings(self, term: int) -> tuple[np.ndarray, np.ndarray]:
        span = slice(*self._inverted.indptr[term : term + 2])
        return self._inverted.indices[span], self._inverted.data[span]

    def vectors(self, docnos: Sequence[str]) -> csr_array:
        try:
            return self.counts[[self._numbers[docno] for docno in docnos]]
        except KeyError as error:
            raise unknown_document(error.args[0]) from None

    def lengths(self, documents: np.ndarray) -> np.ndarray:
        return self._lengths[documents]

    def docnos(self, documents: np.ndarray) -> list[str]:
        return [self.names[i] for i in documents]

    def __repr__(self) -> str:
        return f"MemoryCorpus({self.num_documents:,} documents, {self.num_tokens:,} tokens)"

    def _state(self) -> dict[str, Any]:
        return {
            "stopwords": sorted(self.stopwords),
            "stemmer": self.stemmer,
            "pattern": self.pattern,
            "vocabulary": list(self.vocabulary),
            "names": self.names,
            "counts": [self.counts.data, self.counts.indices, self.counts.indptr],
        }

    @classmethod
    def _restore(cls, state: dict[str, Any]) -> Self:
        corpus = cls.__new__(cls)
        corpus.stopwords, corpus.stemmer, corpus.pattern = (
            frozenset(state["stopwords"]),
            state["stemmer"],
            state["pattern"],
        )
        corpus.vocabulary, corpus.names = {term: i for i, term in enumerate(state["vocabulary"])}, state["names"]
        corpus._set_counts(*state["counts"])
        return corpus

    def _contents(self) -> str:
        return f"the words and word counts of {self.num_documents:,} documents"
