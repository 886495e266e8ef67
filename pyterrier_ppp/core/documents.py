"""Which text is the document: its title and body, or the columns that the user names."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyterrier as pt

from .arguments import runtime
from .frames import checked_texts, id_strings, regroup
from .queries import Queries
from .stage import Stage

#: The names under which collections keep a document's body. The first that a frame has is read.
BODY_COLUMNS = ("text", "body", "contents", "abstract")
#: A body that begins with a title of this many words has had the title put in front of it already.
_REPEATED_WORDS = 3
RANKED = [["qid", "query", "docno", "score"], ["qid", "query", "docno", "rank"]]


def named_columns(source: Any) -> list[str]:
    """The columns that ``text=`` names, or none if it is something that loads text."""
    names = [source] if isinstance(source, str) else source
    return list(names) if isinstance(names, list | tuple) else []


def text_columns(frame: Container[str]) -> list[str]:
    """The title, if there is one, and the body. A frame without a body has none."""
    body = next((name for name in BODY_COLUMNS if name in frame), None)
    return [] if body is None else ["title", body] if "title" in frame else [body]


def joined(fields: Sequence[Any]) -> Any:
    """One field a line, so that a title stays apart. If there is no text, the body is returned for an error to show."""
    *others, body = fields
    start = body if isinstance(body, str) else ""
    titles = [title for field in others if pd.notna(field) and (title := str(field).strip())]
    titles = [title for title in titles if not (start.startswith(title) and len(title.split()) >= _REPEATED_WORDS)]
    if not titles or not (isinstance(body, str) or pd.isna(body)):
        return body
    return "\n".join(filter(None, [*titles, start]))


def _from_frame(frame: pd.DataFrame, columns: list[str], rows: np.ndarray) -> list[Any]:
    cells = [frame[name].array.take(rows).tolist() for name in columns]
    return cells[0] if len(cells) == 1 else [joined(fields) for fields in zip(*cells, strict=True)]


def _from_source(source: Any, docnos: list[str]) -> list[Any]:
    """Load each document once from an index, a data set or a transformer that loads text."""
    loader = source.text_loader("*") if hasattr(source, "text_loader") else source
    if not isinstance(loader, pt.Transformer):
        raise TypeError(
            f"text= takes column names, an index, a data set or a transformer that loads text, not {source!r:.60}."
        )
    loaded = loader.transform(pd.DataFrame({"qid": "0", "docno": list(dict.fromkeys(docnos))}))
    if not (columns := text_columns(loaded)):
        raise ValueError(
            f"text={source!r:.60} has the fields {list(loaded.columns[1:])}, and none is one of {BODY_COLUMNS}. "
            "Load the text in front of this stage, and name its columns with text=."
        )
    texts = dict(zip(loaded["docno"], _from_frame(loaded, columns, np.arange(len(loaded))), strict=True))
    return [texts.get(docno) for docno in docnos]


def texts_of(queries: Queries, rows: np.ndarray, source: Any) -> list[str]:
    """The text of the documents in some rows of a frame. ``source`` is what the user passed as ``text=``."""
    frame, named = queries.frame, named_columns(source)
    columns = named or text_columns(frame)
    texts = _from_frame(frame, columns, rows) if columns else [None] * len(rows)
    if source is not None and not named and not all(isinstance(text, str) for text in texts):
        texts = _from_source(source, id_strings(frame["docno"].array.take(rows)))
    return checked_texts(texts, queries.keys.to_numpy()[queries.codes[rows]], columns[-1] if columns else "text")


@dataclass(eq=False, repr=False, kw_only=True)
class ReadsDocuments(Stage):
    """A stage that reads the text of documents.

    Args:
        text: Where the documents' text is. By default it is the column ``text`` (or ``body``, ``contents`` or
            ``abstract``), after the column ``title`` if there is one. Give a name or a list of names to read other
            columns. Give an index, a data set or a text-loading transformer to load just the documents that are read.
    """

    text: Any = runtime(None)

    def input_columns(self) -> list[list[str]]:
        """Say which columns are needed.

        Returns:
            Lists of columns, any one of which is enough: results, with their text unless ``text=`` loads it.
        """
        texts = [[name] for name in BODY_COLUMNS] if self.text is None else [named_columns(self.text)]
        return [[*ranked, *text] for text in texts for ranked in RANKED]

    def _remedy(self, missing: list[str]) -> str:
        if "text" not in missing:
            return super()._remedy(missing)
        name = type(self).__name__
        return (
            f"Either load the text first, as in bm25 >> index.text_loader() >> {name}(), "
            f"or name its source, as in {name}(text=index_or_dataset), or its column, as in {name}(text='passage')."
        )

    def documents(self, queries: Queries, depth: int) -> list[list[str]]:
        """Read the best documents.

        Args:
            queries: Queries with their results.
            depth: How many documents to read for each.

        Returns:
            For each query, their whole texts, best first. A title is the first line.
        """
        rows, sizes = queries.ranking.top(depth)
        return regroup(texts_of(queries, rows, self.text), sizes)
