"""Helpers for PyTerrier's frames, and the grouping of their rows by query."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

#: A frame, or its rows as dicts.
Table: TypeAlias = pd.DataFrame | Iterable[Mapping[str, Any]]
MAX_CHARACTERS = 10_000_000
#: From this many rows on, comparing an Arrow column with itself is quicker than making a Python string of each cell.
_MANY_ROWS = 2000


def id_strings(ids: Iterable[Any]) -> list[str]:
    """Identifiers as text, so that 7, 7.0 and "7" join while "007" stays itself."""
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    return [i if type(i) is str else str(int(i)) if isinstance(i, float) and i.is_integer() else str(i) for i in ids]


def same_text(text: str) -> str:
    """The form in which two queries count as identical."""
    return " ".join(text.casefold().split())


def checked_texts(values: Iterable[Any], qids: Iterable[Any], column: str) -> list[str]:
    """The values as a list. What is not text, or is past the limit, is refused."""
    texts = list(values)
    for text, qid in zip(texts, qids, strict=True):
        if not isinstance(text, str):
            raise ValueError(f"Column {column!r} of query {qid!r} holds {text!r:.40}, not text. Fill or drop that row.")
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"Column {column!r} of query {qid!r} is past the limit of {MAX_CHARACTERS:,} characters.")
    return texts


def text_list(cell: Any) -> list[Any]:
    """A cell that holds nothing, one value or several, as a list."""
    if pd.api.types.is_list_like(cell):
        return list(cell)
    return [] if pd.isna(cell) else [cell]


def object_array(values: Sequence[Any]) -> np.ndarray:
    """One element a value, even where the values are lists of one length."""
    return np.fromiter(values, dtype=object, count=len(values))


def with_column(frame: pd.DataFrame, name: str, values: Any) -> pd.DataFrame:
    """A new frame that shares the other columns' memory."""
    result = frame.copy(deep=False)
    result[name] = values
    return result


def regroup(flat: Sequence[Any] | np.ndarray, sizes: Iterable[int]) -> list[Any]:
    """Cut a flat sequence into consecutive pieces."""
    ends = np.cumsum(list(sizes)).tolist()
    return [flat[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _runs(column: pd.Series) -> np.ndarray:
    """Where each run of equal values starts. Missing values may each be a run."""
    if len(column) > _MANY_ROWS and getattr(column.dtype, "storage", None) == "pyarrow":
        changes = pd.array(column.array[1:] != column.array[:-1], "boolean").to_numpy(bool, na_value=True)
    else:
        values = np.asarray(column)
        try:
            changes = values[1:] != values[:-1]
        except TypeError:  # pd.NA does not compare
            return np.arange(len(values))
    return np.flatnonzero(np.r_[len(column) > 0, changes])


class Grouped:
    """The rows of a frame, grouped by qid in order of first appearance."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        column = frame["qid"]
        # A query's rows nearly always stand together, so only the first of each run is hashed.
        starts = _runs(column)
        heads = column.array.take(starts)
        if heads.isna().any():
            raise ValueError("Column 'qid' has missing values. Give every row a qid.")
        keys: dict[str, int] = {}
        run_codes = np.array([keys.setdefault(qid, len(keys)) for qid in id_strings(heads)], np.intp)
        run_sizes = np.diff(np.r_[starts, len(column)])
        #: The qids as text, for joining.
        self.keys = pd.Index(list(keys), dtype=object, name="qid")
        #: The number of rows of each query, and where its rows would begin if they were sorted by query.
        self.sizes = np.bincount(run_codes, run_sizes, len(keys)).astype(np.intp)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self._run_starts, self._run_codes, self._run_sizes = starts, run_codes, run_sizes

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def qids(self) -> pd.Index:
        """The qids as the frame has them."""
        firsts = self._run_starts[np.unique(self._run_codes, return_index=True)[1]]
        return pd.Index(self.frame["qid"].iloc[firsts], name="qid")

    @property
    def rows_stand_together(self) -> bool:
        """Whether each query's rows follow one another in the frame."""
        return len(self._run_codes) == len(self)

    def broadcast(self, values: np.ndarray) -> np.ndarray:
        """Repeat each query's value for all of its rows.

        Args:
            values: One value a query.

        Returns:
            One value for each row of the frame.
        """
        return np.repeat(values[self._run_codes], self._run_sizes)

    @cached_property
    def codes(self) -> np.ndarray:
        """The position of each row's query."""
        return self.broadcast(np.arange(len(self)))

    def _first_among(self, column: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Look at some rows of a column. Returns each query's first value there (or None), all the values that are
        not missing, and the position of the query that each of those belongs to."""
        cells = self.frame[column].array.take(rows)
        filled = np.asarray(pd.notna(cells))
        values = np.asarray(cells, dtype=object)[filled]
        codes = self._run_codes[np.searchsorted(self._run_starts, rows[filled], "right") - 1]
        first = np.full(len(self), None)
        first[codes[::-1]] = values[::-1]
        return first, values, codes

    def first(self, column: str) -> np.ndarray:
        """Read a query-level column. Missing values, which a sum of retrievers leaves, are skipped.

        Args:
            column: The column's name.

        Returns:
            Each query's first value, or None if it has none.
        """
        first = self._first_among(column, self._run_starts)[0]
        return self._first_among(column, np.arange(len(self.frame)))[0] if pd.isna(first).any() else first

    def first_or_none(self, column: str) -> np.ndarray:
        """Read a query-level column that the frame need not have.

        Args:
            column: The column's name.

        Returns:
            Each query's first value, or None if it has none.
        """
        return self.first(column) if column in self.frame else np.full(len(self), None)

    def constant(self, column: str) -> np.ndarray:
        """Read a query-level column, and refuse a query that has two different values in it.

        Args:
            column: The column's name.

        Returns:
            Each query's value, or None if it has none.
        """
        first, values, codes = self._first_among(column, np.union1d(self._run_starts, _runs(self.frame[column])))
        if len(clashes := codes[values != first[codes]]):
            raise ValueError(
                f"Query {self.keys[clashes[0]]!r} has two different values in column {column!r}. "
                "A query has only one: give different queries different qids."
            )
        return first

    def numbers(self, column: str) -> np.ndarray:
        """Read a numeric column, and refuse what is not a finite number.

        Args:
            column: The column's name.

        Returns:
            One float for each row of the frame.
        """
        series = self.frame[column]
        if series.dtype != np.float64:
            series = pd.to_numeric(series, errors="coerce").astype(np.float64)
        values = np.asarray(series)
        if not np.isfinite(values).all():
            row = int(np.argmin(np.isfinite(values)))
            raise ValueError(
                f"Column {column!r} of query {self.keys[self.codes[row]]!r} holds {self.frame[column].iloc[row]}, "
                "not a finite number. Fill or drop that row."
            )
        return values

    def predictions(self, column: str) -> pd.Series:
        """Read the column that a predictor added. Rows that a later stage added may lack a value.

        Args:
            column: The column's name.

        Returns:
            One prediction a query, indexed by qid as text.
        """
        if column not in self.frame:
            raise ValueError(f"The frame has no column {column!r}. Put a predictor in front, or name its column.")
        single = Grouped(pd.DataFrame({"qid": self.keys, column: self.constant(column)}))
        return pd.Series(single.numbers(column), self.keys, name=column)
