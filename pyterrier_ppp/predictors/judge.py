"""Predicting a measure from a model's own relevance judgments, as QPP-GenRE does (Meng et al., 2025)."""

import os
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyterrier as pt
from ir_measures import Measure

from ..core.base import at_least
from ..core.documents import RANKED, ReadsDocuments
from ..core.frames import Queries, id_strings, with_column
from ..core.targets import DEFAULT_MEASURE, as_measure, true_values
from ..neural.devices import Runtime
from ..neural.encoder import Encoder, Kind
from ..neural.inference import encode
from ..neural.network import BLOCK
from ..neural.predictor import CROSS_ENCODER, ModelName, UsesEncoders
from ..neural.tokens import Parts


def pairs(queries: Queries, documents: list[list[str]]) -> list[list[Parts]]:
    return [[(query, text) for text in texts] for query, texts in zip(queries.text, documents, strict=True)]


def trained_judge(encoder: Encoder, name: ModelName) -> Encoder:
    if not encoder.trained_judge:
        raise RuntimeError(
            f"model={str(name)!r} has no trained relevance head, so it cannot judge documents as it is. "
            f"Name a cross-encoder such as {CROSS_ENCODER!r}, or fit an NNQPP."
        )
    return encoder


def logits(encoder: Encoder, rows: list[list[Parts]], runtime: Runtime) -> np.ndarray:
    """The relevance logit of each row, flat."""
    flat = [parts for query in rows for parts in query]
    blocks = [encode(encoder, flat[i : i + BLOCK], runtime)[:, -1].clone().numpy() for i in range(0, len(flat), BLOCK)]
    return np.concatenate(blocks)


@dataclass(eq=False, repr=False)
class RelevanceJudge(UsesEncoders, ReadsDocuments):
    """``measure``, computed as if the top documents that ``model`` scores above ``threshold`` were the relevant ones.

    ``model`` is a cross-encoder's name, or any PyTerrier reranker. A reranker gets the frame's own columns.
    """

    model: ModelName | pt.Transformer = CROSS_ENCODER
    measure: Measure | str = DEFAULT_MEASURE
    depth: int = at_least(1, 10)
    threshold: float = 0.0

    def _inputs(self) -> list[list[str]]:
        return RANKED if isinstance(self.model, pt.Transformer) else super()._inputs()

    def _frozen(self) -> list[tuple[ModelName, Kind]]:
        return [(self.model, "judge")] if isinstance(self.model, str | os.PathLike) else []

    def _judge(self, queries: Queries) -> pd.DataFrame:
        tops = queries.top_rows(self.depth)
        rows = np.concatenate(tops)
        top = queries.frame.iloc[rows].reset_index(drop=True)
        top = top.assign(
            qid=queries.keys[queries.codes[rows]],
            query=np.array(queries.text, dtype=object)[queries.codes[rows]],
            docno=id_strings(top["docno"]),
            rank=np.concatenate([np.arange(len(best)) for best in tops]),
        )
        if not isinstance(self.model, pt.Transformer):
            encoder = trained_judge(self._encoder(self.model, "judge"), self.model)
            scores = logits(encoder, pairs(queries, self._documents(queries, self.depth)), self._runtime())
            return top[["qid", "docno", "rank"]].assign(judgment=scores)
        if self.text is not None:
            top = with_column(top, "text", [text for texts in self._documents(queries, self.depth) for text in texts])
        reranked = self.model.transform(top)[["qid", "docno", "score"]].rename(columns={"score": "judgment"})
        judged = top[["qid", "docno", "rank"]].merge(reranked, how="left", on=["qid", "docno"])
        return judged.assign(judgment=Queries(judged).numbers("judgment"))

    def judgments(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The model's score for each top document: qid, docno, rank and judgment."""
        return self._judge(self._queries(frame))

    def _predict(self, queries: Queries) -> np.ndarray:
        judged = self._judge(queries)
        measure = as_measure(self.measure)
        grade = measure.params.get("rel", 1)  # RR(rel=2) would count nothing among labels of 1
        qrels = judged[["qid", "docno"]].assign(label=(judged["judgment"] > self.threshold) * grade)
        return true_values(Queries(judged), qrels, measure).loc[queries.keys].to_numpy()
