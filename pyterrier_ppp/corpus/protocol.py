"""What predictors ask of a corpus."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np
from scipy.sparse import csr_array


@runtime_checkable
class Corpus(Protocol):
    """The statistics of a corpus. Any object with these methods will do. Terms and documents are numbered from 0.

    Attributes:
        num_documents: The number of documents.
        num_tokens: The sum of their lengths.
    """

    num_documents: int
    num_tokens: int

    def terms(self, text: str) -> np.ndarray:
        """Analyse a text as the documents were analysed.

        Args:
            text: Plain text.

        Returns:
            The numbers of its terms, with repeats, without unknown ones.
        """

    def frequencies(self, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Count terms.

        Args:
            terms: Their numbers.

        Returns:
            The document frequency and the collection frequency of each.
        """

    def postings(self, term: int) -> tuple[np.ndarray, np.ndarray]:
        """Find a term.

        Args:
            term: Its number.

        Returns:
            The documents that hold it, and how often each does.
        """

    def vectors(self, docnos: Sequence[str]) -> csr_array:
        """Read documents as term counts.

        Args:
            docnos: Their names.

        Returns:
            A [document, term] matrix.
        """

    def lengths(self, documents: np.ndarray) -> np.ndarray:
        """Measure documents.

        Args:
            documents: Their numbers.

        Returns:
            The tokens of each.
        """

    def docnos(self, documents: np.ndarray) -> list[str]:
        """Name documents.

        Args:
            documents: Their numbers.

        Returns:
            The docno of each.
        """


def unknown_document(docno: str) -> ValueError:
    return ValueError(f"The 'docno' {docno!r} is not in the corpus. Use the corpus that the results came from.")
