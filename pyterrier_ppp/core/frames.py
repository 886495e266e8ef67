"""A checked, query-by-query view of a PyTerrier frame."""

import warnings
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

MAX_CHARACTERS = 100_000
MAX_VARIATIONS = 100
#: The scores that NNQPP reads, and the least depth to which lists are checked for repeated documents.
SCORE_DEPTH = 100


def id_strings(ids: Iterable[Any]) -> list[str]:
    """Identifiers as text, so that 7, 7.0 and "7" join while "007" stays itself."""
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    return [i if type(i) is str else str(int(i)) if isinstance(i, float) and i.is_integer() else str(i) for i in ids]


def same_text(text: str) -> str:
    """The form in which two queries count as identical."""
    return " ".join(text.casefold().split())


def checked_texts(values: Iterable[Any], qids: Iterable[Any], column: str) -> list[str]:
    """Refuse what is not text, and cut what is past the limit."""
    texts = list(values)
    for text, qid in zip(texts, qids, strict=True):
        if not isinstance(text, str):
            raise ValueError(f"Column {column!r} of query {qid!r} holds {text!r:.40}, not text. Fill or drop that row.")
    if max(map(len, texts), default=0) > MAX_CHARACTERS:
        warnings.warn(f"Text in column {column!r} was cut to {MAX_CHARACTERS:,} characters.", stacklevel=2)
        texts = [text[:MAX_CHARACTERS] for text in texts]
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


def _runs(column: pd.Series) -> np.ndarray:
    """Where each run of equal values starts. Missing values may each be a run."""
    if len(column) > 2000 and getattr(column.dtype, "storage", None) == "pyarrow":  # spares making every string
        changes = pd.array(column.array[1:] != column.array[:-1], "boolean").to_numpy(bool, na_value=True)
    else:
        values = np.asarray(column)
        try:
            changes = values[1:] != values[:-1]
        except TypeError:  # pd.NA does not compare
            return np.arange(len(values))
    return np.flatnonzero(np.r_[len(column) > 0, changes])


class Queries:
    """The queries of a query frame or a result frame, in order of first appearance.

    Each part of the view is computed and checked when it is first read.
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame, self._distinct_to = frame, 0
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
        #: Rows a query, and where they begin once the rows are grouped by query.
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

    def broadcast(self, values: np.ndarray) -> np.ndarray:
        """One value a query, repeated for each row of the frame."""
        return np.repeat(values[self._run_codes], self._run_sizes)

    @cached_property
    def codes(self) -> np.ndarray:
        """The position of each row's query."""
        return self.broadcast(np.arange(len(self)))

    def subset(self, keep: np.ndarray) -> "Queries":
        """The queries where the mask ``keep`` is true."""
        return self if keep.all() else Queries(self.frame[self.broadcast(keep)])

    def _first_among(self, column: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each query's first value in these rows, or None; then the rows' values and their queries, without gaps."""
        cells = self.frame[column].array.take(rows)
        filled = np.asarray(pd.notna(cells))
        values = np.asarray(cells, dtype=object)[filled]
        codes = self._run_codes[np.searchsorted(self._run_starts, rows[filled], "right") - 1]
        first = np.full(len(self), None)
        first[codes[::-1]] = values[::-1]
        return first, values, codes

    def first(self, column: str) -> np.ndarray:
        """Each query's first value in a query-level column, or None. Sums of retrievers leave gaps."""
        first = self._first_among(column, self._run_starts)[0]
        return self._first_among(column, np.arange(len(self.frame)))[0] if pd.isna(first).any() else first

    def constant(self, column: str) -> np.ndarray:
        """Like ``first``, but a query may not have two different values."""
        first, values, codes = self._first_among(column, np.union1d(self._run_starts, _runs(self.frame[column])))
        if len(clashes := codes[values != first[codes]]):
            raise ValueError(
                f"Query {self.keys[clashes[0]]!r} has two different values in column {column!r}. "
                "A query has only one: give different queries different qids."
            )
        return first

    @cached_property
    def text(self) -> list[str]:
        return checked_texts(self.constant("query"), self.keys, "query")

    @cached_property
    def variations(self) -> list[list[str]]:
        """Each query's variations. Blank ones are dropped."""
        if "qvariations" not in self.frame:
            return [[] for _ in self.keys]
        lists = [text_list(cell) for cell in self.first("qvariations")]
        owners = []
        for qid, texts in zip(self.keys, lists, strict=True):
            if len(texts) > MAX_VARIATIONS:
                raise ValueError(f"Query {qid!r} has {len(texts):,} 'qvariations'. Keep at most {MAX_VARIATIONS}.")
            owners += [qid] * len(texts)
        flat = iter(checked_texts((text for texts in lists for text in texts), owners, "qvariations"))
        return [[text for _ in texts if (text := next(flat)).strip()] for texts in lists]

    def topics(self) -> pd.DataFrame:
        """One row a query, with the query-level columns."""
        columns = [name for name in self.frame.columns if str(name).startswith("q") and name != "qid"]
        return pd.DataFrame({"qid": self.qids, **{name: self.first(name) for name in columns}}).infer_objects()

    def phrasings(self) -> pd.DataFrame:
        """One row for each query and each of its variations, with the rest of them as its ``qvariations``.

        ``qsource`` is the position of the query. A variation's qid is its query's, with "#" and a number.
        """
        lists = [list(dict.fromkeys([text, *others])) for text, others in zip(self.text, self.variations, strict=True)]
        source = np.repeat(np.arange(len(self)), [len(texts) for texts in lists])
        table = self.topics().iloc[source].reset_index(drop=True)
        places = [(qid, i, texts) for qid, texts in zip(self.keys, lists, strict=True) for i in range(len(texts))]
        own = pd.Series(self.keys[source])
        return table.assign(
            qid=[f"{qid}#{i}" if i else qid for qid, i, _ in places],
            query=[texts[i] for _, i, texts in places],
            qvariations=object_array([texts[:i] + texts[i + 1 :] for _, i, texts in places]),
            qgroup=table["qgroup"].where(table["qgroup"].notna(), own) if "qgroup" in table else own,
            qsource=source,
        )

    def numbers(self, column: str) -> np.ndarray:
        """A column as finite floats, one a row."""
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
        """A column of predictions, one a query, by qid as text. Rows that a later stage added may lack it."""
        if column not in self.frame:
            raise ValueError(f"The frame has no column {column!r}. Put a predictor in front, or name its column.")
        single = Queries(pd.DataFrame({"qid": self.keys, column: self.constant(column)}))
        return pd.Series(single.numbers(column), self.keys, name=column)

    @cached_property
    def _ranking(self) -> tuple[np.ndarray | None, np.ndarray]:
        """The row order that groups by query and puts the best first (None if they stand so), and the sorted merit."""
        merit = self.numbers("score") if "score" in self.frame else -self.numbers("rank")
        if len(self._run_codes) == len(self):
            rises = merit[1:] > merit[:-1]
            rises[self.starts[1:] - 1] = False
            if not rises.any():
                return None, merit
        order = np.argsort(-merit)
        order = order[np.argsort(self.codes[order].astype(np.min_scalar_type(len(self))), kind="stable")]
        return order, merit[order]

    def _refuse_duplicates(self, depth: int) -> None:
        """In each query's best ``depth`` rows."""
        if depth <= self._distinct_to:
            return
        order, sizes = self._ranking[0], np.minimum(self.sizes, depth)
        rows = np.arange(sizes.sum()) + np.repeat(self.starts - np.cumsum(sizes) + sizes, sizes)
        docnos = np.asarray(self.frame["docno"].array.take(rows if order is None else order[rows])).tolist()
        for qid, listed in zip(self.keys.tolist(), regroup(docnos, sizes), strict=True):
            if len(set(listed)) < len(listed):
                raise ValueError(
                    f"Query {qid!r} has the same 'docno' twice. Keep one row a document: "
                    "frame.drop_duplicates(['qid', 'docno']), or pt.text.max_passage() for passages."
                )
        self._distinct_to = depth

    def scores(self, depth: int) -> np.ndarray:
        """The best ``depth`` scores of each query, falling. Short lists are padded with NaN."""
        if "qscores" in self.frame:  # left by collect() in place of the rows that it dropped
            lists = [np.asarray(scores)[:depth] for scores in self.first("qscores")]
            sizes, merit = np.array([len(scores) for scores in lists]), np.concatenate(lists, dtype=np.float64)
            starts = np.cumsum(sizes) - sizes
        else:
            self._refuse_duplicates(SCORE_DEPTH)
            sizes, starts, merit = self.sizes, self.starts, self._ranking[1]
        if (sizes == sizes[0]).all():
            return merit.reshape(len(self), -1)[:, :depth]
        ranks = np.arange(min(depth, sizes.max()))
        return np.where(ranks < sizes[:, None], merit.take(starts[:, None] + ranks, mode="clip"), np.nan)

    def list_mean(self, absolute: bool = False) -> np.ndarray:
        """The mean of each query's scores, however many there are."""
        if "qscores" in self.frame:
            raise ValueError(
                "collect() kept only the top of each list, and this predictor needs the whole. Give it results."
            )
        merit = self._ranking[1]
        if absolute and merit[self.starts + self.sizes - 1].min() < 0:
            merit = np.abs(merit)
        return np.add.reduceat(merit, self.starts) / self.sizes

    def contenders(self, depth: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows that can be among a query's best ``depth``, however ties are broken, and their merit."""
        self._refuse_duplicates(max(depth, SCORE_DEPTH))
        order, merit = self._ranking
        kept = np.flatnonzero(merit >= np.repeat(merit[self.starts + np.minimum(self.sizes, depth) - 1], self.sizes))
        return kept if order is None else order[kept], merit[kept]

    def top_rows(self, depth: int) -> list[np.ndarray]:
        """The positions of each query's best rows. Ties go to the greater docno, as in trec_eval."""
        rows, merit = self.contenders(depth)
        keys = list(zip(merit.tolist(), id_strings(self.frame["docno"].array.take(rows)), strict=True))
        spans = regroup(range(len(rows)), np.bincount(self.codes[rows]))
        return [rows[sorted(span, key=keys.__getitem__, reverse=True)[:depth]] for span in spans]

    def top_docnos(self, depth: int) -> list[list[str]]:
        tops = self.top_rows(depth)
        return regroup(id_strings(self.frame["docno"].array[np.concatenate(tops)]), map(len, tops))


def regroup(flat: Sequence[Any] | np.ndarray, sizes: Iterable[int]) -> list[Any]:
    """Cut a flat sequence into consecutive pieces."""
    ends = np.cumsum(list(sizes)).tolist()
    return [flat[start:end] for start, end in zip([0, *ends], ends, strict=False)]
