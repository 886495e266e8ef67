"""A relevance model's opinion of passages, whether it is a cross-encoder of ours, a PyTerrier reranker or an LLM."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from more_itertools import sliced

from ..core.frames import regroup
from ..core.queries import Queries
from ..core.ranking import positions
from ..neural import hub
from ..neural.backbone import Backbone, Task
from ..neural.devices import Runtime
from ..neural.encoder import Encoder
from ..neural.hub import ModelName
from ..neural.inference import encode
from ..neural.network import BLOCK
from ..neural.readouts import Judgment
from . import scales
from .nnqpp.rules import NOTHING
from .pairs import ReadsPairs, trained_judge
from .rerankers import OutsideJudge, is_outside_judge, top_results


@functools.lru_cache(maxsize=4)
def common_scale(backbone: Backbone) -> list[float]:
    """The slope and intercept from a judge's logits to those of the default judge."""
    if backbone.traits.name == hub.CROSS_ENCODER:
        return [1.0, 0.0]
    runtime = Runtime(torch.device("cpu"), "fp32", backbone.traits.limit)
    # Unprepared, so that no second copy of the model is kept for this one use.
    return scales.line_for(
        encode(Encoder(backbone, Judgment()), scales.plain_pairs(), runtime, prepare=False).logits.numpy()
    )


class Verdict(NamedTuple):
    """For one query: the passages as they were read, their logits on the common scale, and the judge's vectors."""

    passages: list[str]
    logits: np.ndarray
    vectors: np.ndarray


@dataclass(eq=False, repr=False, kw_only=True)
class Judges(ReadsPairs):
    """A stage whose ``model`` is a relevance model of any kind."""

    model: Any = dataclasses.field(default=hub.CROSS_ENCODER, kw_only=False)

    def _frozen(self) -> list[tuple[ModelName, Task]]:
        return [] if is_outside_judge(self.model) else [(self.model, "classifier")]

    def _own_judge(self) -> Backbone | None:
        return None if is_outside_judge(self.model) else trained_judge(self._encoder(self.model, Judgment())).backbone

    def _scored(self, queries: Queries, depth: int) -> tuple[pd.DataFrame, np.ndarray]:
        """The top rows and the model's own score for each. It is NaN where the model cannot read the script."""
        backbone = self._own_judge()
        top = top_results(queries, depth, self.text, with_text=backbone is None)
        if backbone is None:
            return top, OutsideJudge(self.model).scores(top)
        self._readable(backbone, queries.text)
        pairs, encoder = (
            [pair for rows in self._pairs(backbone, queries, depth) for pair in rows],
            Encoder(backbone, Judgment()),
        )
        logits = np.concatenate([encode(encoder, part, self._runtime()).logits for part in sliced(pairs, BLOCK)])
        return top, np.where([bool(text) for _, text in pairs], logits, np.nan)

    def _outside_logits(self, queries: Queries, texts: list[list[str]], sizes: np.ndarray) -> np.ndarray:
        if "docno" in queries.frame:  # a reranker may need the frame's other columns
            return OutsideJudge(self.model).logits(top_results(queries, sizes.max(), self.text, with_text=True))
        qids, ranks = queries.keys.repeat(sizes), positions(sizes)
        rows = {
            "qid": qids,
            "query": np.array(queries.text, dtype=object).repeat(sizes),
            "text": [t for own in texts for t in own],
        }
        docnos = [f"{qid}-{rank}" for qid, rank in zip(qids, ranks, strict=True)]
        return OutsideJudge(self.model).logits(pd.DataFrame(rows).assign(docno=docnos, rank=ranks, score=-1.0 * ranks))

    def _verdicts(self, queries: Queries, texts: list[list[str]]) -> Iterator[Verdict]:
        """The judge's reading of each query's ``texts``. A blank or unreadable passage is as good as none."""
        sizes, backbone = np.array([len(own) for own in texts]), self._own_judge()
        if backbone is None or not sizes.any():
            logits = self._outside_logits(queries, texts, sizes) if sizes.any() else np.zeros(0)
            yield from map(Verdict, texts, regroup(logits, sizes), (np.zeros((size, 0)) for size in sizes))
            return
        texts, (slope, intercept) = self._excerpts(backbone, queries, texts, paired=True), common_scale(backbone)
        pairs = [pair for rows in self._paired(backbone, queries, texts) for pair in rows]
        blocks = (encode(Encoder(backbone, Judgment()), part, self._runtime()) for part in sliced(pairs, BLOCK))
        rows = (row for block in blocks for row in zip(block.vectors.numpy(), block.logits.tolist(), strict=True))
        for own, read in zip(texts, regroup([bool(text.strip()) for _, text in pairs], sizes), strict=True):
            vectors, raw = zip(*itertools.islice(rows, len(own)), strict=True) if own else ((), ())
            yield Verdict(own, np.where(read, slope * np.array(raw) + intercept, NOTHING), np.array(vectors))
