"""A checked, query-by-query view of a PyTerrier frame."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from .frames import Grouped, checked_texts, id_strings, object_array, regroup, text_list
from .query_text import natural_forms
from .ranking import Ranking

MAX_VARIATIONS = 100


class Queries(Grouped):
    """The queries of a query frame or a result frame, in order of first appearance. A predictor's ``compute`` gets one.

    Each part of the view is computed and checked when it is first read.

    Args:
        frame: Any frame with the column ``qid``.
        query: The column that holds the query. By default it is the last form that is natural language.

    Attributes:
        frame: The frame.
        keys: The qids as text, so that 7 and "7" join.
        sizes: The number of rows of each query.

    Example:
        >>> rows = {"qid": ["a", "a", "b"], "query": ["kite", "kite", "owl"], "docno": [1, 2, 3], "score": [1, 4, 2]}
        >>> queries = ppp.Queries(pd.DataFrame(rows))
        >>> queries.text, queries.scores(2).tolist(), queries.top_docnos(1)
        (['kite', 'owl'], [[4.0, 1.0], [2.0, nan]], [['2'], ['3']])
    """

    def __init__(self, frame: pd.DataFrame, query: str | None = None) -> None:
        super().__init__(frame)
        self._column = query
        self._edit: Callable[[str], str] | None = None

    def _reading(self, column: str | None, edit: Callable[[str], str] | None) -> Self:
        if (column, edit) == (self._column, self._edit):
            return self
        twin = copy.copy(self)
        twin._column, twin._edit = column, edit
        for name in ("text", "variations", "wordings", "_forms"):
            vars(twin).pop(name, None)
        return twin

    def from_column(self, column: str | None) -> Self:
        """Take the text of the queries from another column.

        Args:
            column: That column, or None to change nothing.

        Returns:
            A view of the same frame.
        """
        return self._reading(column or self._column, self._edit)

    def edited(self, edit: Callable[[str], str] | None) -> Self:
        """Pass each query and variation through a function before it is read.

        Args:
            edit: The function, which takes the place of any earlier one. None reads the text as it is.

        Returns:
            A view of the same frame.
        """
        return self._reading(self._column, edit)

    def subset(self, keep: np.ndarray) -> "Queries":
        """Select some of the queries.

        Args:
            keep: One truth value a query.

        Returns:
            A view of their rows.
        """
        return self if keep.all() else Queries(self.frame[self.broadcast(keep)], self._column).edited(self._edit)

    @property
    def has_text(self) -> bool:
        """Whether the frame has the queries' text."""
        return (self._column or "query") in self.frame

    @cached_property
    def _forms(self) -> list[str | None]:
        if self._column is None:
            return natural_forms(self)
        return list(checked_texts(self.constant(self._column), self.keys, self._column))

    @property
    def any_text(self) -> list[str]:
        """Text that tells the queries apart: their natural language if they have any, and else their engine syntax."""
        if None not in self._forms:
            return self._forms  # type: ignore[return-value]
        return [
            written if form is None else form for form, written in zip(self._forms, self.first("query"), strict=True)
        ]

    @cached_property
    def text(self) -> list[str]:
        """The text of each query."""
        if None in self._forms:
            place = self._forms.index(None)
            raise ValueError(
                f"Query {self.keys[place]!r} is a search engine's syntax ({self.any_text[place]!r:.60}), and no "
                "earlier form in 'query_0' is natural language. Keep that column, or name another with query=."
            )
        return self.any_text if self._edit is None else list(map(self._edit, self.any_text))

    @cached_property
    def variations(self) -> list[list[str]]:
        """Each query's ``qvariations``, without blank ones."""
        if "qvariations" not in self.frame:
            return [[] for _ in self.keys]
        lists = [text_list(cell) for cell in self.first("qvariations")]
        owners = []
        for qid, texts in zip(self.keys, lists, strict=True):
            if len(texts) > MAX_VARIATIONS:
                raise ValueError(f"Query {qid!r} has {len(texts):,} 'qvariations'. Keep at most {MAX_VARIATIONS}.")
            owners += [qid] * len(texts)
        flat = checked_texts((text for texts in lists for text in texts), owners, "qvariations")
        flat = flat if self._edit is None else list(map(self._edit, flat))
        return [[text for text in texts if text.strip()] for texts in regroup(flat, map(len, lists))]

    @cached_property
    def wordings(self) -> list[list[str]]:
        """Each query's text, and then its distinct variations."""
        return [list(dict.fromkeys([text, *others])) for text, others in zip(self.text, self.variations, strict=True)]

    def topics(self) -> pd.DataFrame:
        """Drop the documents.

        Returns:
            One row a query, with the query-level columns: those whose names start with "q".
        """
        columns = [n for n in self.frame.columns if (str(n).startswith("q") or n == self._column) and n != "qid"]
        return pd.DataFrame({"qid": self.qids, **{name: self.first(name) for name in columns}}).infer_objects()

    def phrasings(self) -> pd.DataFrame:
        """Make a query of each variation.

        Returns:
            One row for each query and each of its variations, with the other phrasings as its ``qvariations``. A
            variation's qid is its query's, with "#" and a number. ``qsource`` is the position of its query.
        """
        lists = self.wordings
        source = np.repeat(np.arange(len(self)), [len(texts) for texts in lists])
        table = self.topics().iloc[source].reset_index(drop=True)
        places = [(qid, i, texts) for qid, texts in zip(self.keys, lists, strict=True) for i in range(len(texts))]
        own = pd.Series(self.keys[source])
        return table.assign(
            qid=[f"{qid}#{i}" if i else qid for qid, i, _ in places],
            **dict.fromkeys(["query", self._column or "query"], [texts[i] for _, i, texts in places]),
            qvariations=object_array([texts[:i] + texts[i + 1 :] for _, i, texts in places]),
            qgroup=table["qgroup"].where(table["qgroup"].notna(), own) if "qgroup" in table else own,
            qsource=source,
        )

    @cached_property
    def ranking(self) -> Ranking:
        """The order of each query's documents."""
        return Ranking(self)

    def scores(self, depth: int) -> np.ndarray:
        """Read the best scores.

        Args:
            depth: How many to read for each query.

        Returns:
            A [query, rank] matrix of falling scores, no wider than the longest list. Short lists are padded with NaN.
        """
        if "qscores" in self.frame:  # collect() keeps the scores of the rows that it drops in this column
            lists = [np.asarray(scores)[:depth] for scores in self.first("qscores")]
            sizes, merit = np.array([len(scores) for scores in lists]), np.concatenate(lists, dtype=np.float64)
            starts = np.cumsum(sizes) - sizes
        else:
            self.ranking.refuse_duplicates()
            sizes, starts, merit = self.sizes, self.starts, self.ranking.merit
        if (sizes == sizes[0]).all():
            return merit.reshape(len(self), -1)[:, :depth]
        ranks = np.arange(min(depth, sizes.max()))
        return np.where(ranks < sizes[:, None], merit.take(starts[:, None] + ranks, mode="clip"), np.nan)

    def list_mean(self, absolute: bool = False) -> np.ndarray:
        """Average all of each query's scores, however many there are.

        Args:
            absolute: Whether to average their absolute values.

        Returns:
            One mean a query.
        """
        if "qscores" in self.frame:
            raise ValueError(
                "collect() kept only the top of each list, and this predictor needs the whole. Give it results."
            )
        merit = self.ranking.merit
        if absolute and merit[self.starts + self.sizes - 1].min() < 0:
            merit = np.abs(merit)
        return np.add.reduceat(merit, self.starts) / self.sizes

    def top_rows(self, depth: int) -> list[np.ndarray]:
        """Find the best documents. Ties go to the greater docno, as in trec_eval.

        Args:
            depth: How many to find for each query.

        Returns:
            For each query, the positions of their rows in the frame, best first.
        """
        return regroup(*self.ranking.top(depth))

    def top_docnos(self, depth: int) -> list[list[str]]:
        """Name the best documents.

        Args:
            depth: How many to name for each query.

        Returns:
            For each query, their docnos as text, best first.
        """
        rows, sizes = self.ranking.top(depth)
        return regroup(id_strings(self.frame["docno"].array.take(rows)), sizes)
