"""The text of each query's top documents."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyterrier as pt

from .base import Predictor, runtime
from .frames import Queries, checked_texts, id_strings, regroup, with_column

RANKED = [["qid", "query", "docno", "score"], ["qid", "query", "docno", "rank"]]


def load_text(rows: pd.DataFrame, source: Any) -> pd.DataFrame:
    """Add ``text`` to result rows from an index, a data set or a text-loading transformer, each document once."""
    loader = source.text_loader("text") if hasattr(source, "text_loader") else source
    if not isinstance(loader, pt.Transformer):
        raise TypeError(f"text= takes an index, a data set or a transformer that loads text, not {source!r:.60}.")
    docnos = id_strings(rows["docno"])
    loaded = loader.transform(pd.DataFrame({"qid": "0", "docno": list(dict.fromkeys(docnos))}))
    texts = dict(zip(loaded["docno"], loaded["text"], strict=True))
    return with_column(rows, "text", [texts.get(docno) for docno in docnos])


@dataclass(eq=False, repr=False, kw_only=True)
class ReadsDocuments(Predictor):
    """A predictor that reads documents, from the ``text`` column or else from ``text=``."""

    text: Any = runtime(None)

    def _inputs(self) -> list[list[str]]:
        return RANKED if self.text is not None else [[*columns, "text"] for columns in RANKED]

    def _remedy(self, missing: list[str]) -> str:
        if "text" not in missing:
            return super()._remedy(missing)
        name = type(self).__name__
        return (
            f"Either load the text first, as in bm25 >> index.text_loader() >> {name}(), "
            f"or name its source, as in {name}(text=index_or_dataset)."
        )

    def _documents(self, queries: Queries, depth: int) -> list[list[str]]:
        """The texts of each query's best ``depth`` documents."""
        tops = queries.top_rows(depth)
        rows, frame = np.concatenate(tops), queries.frame
        if self.text is not None and ("text" not in frame or frame["text"].iloc[rows].isna().any()):
            texts = load_text(frame.iloc[rows], self.text)["text"].array
        else:
            texts = frame["text"].array.take(rows).tolist()
        return regroup(checked_texts(texts, queries.keys.to_numpy()[queries.codes[rows]], "text"), map(len, tops))
