"""What NNQPP's default gives its judge to read, and the evidence that goes with it."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...core.excerpts import question_in
from ...core.frames import regroup
from ...core.queries import Queries
from ...neural import hub
from ...neural.backbone import Backbone
from ...neural.devices import Runtime
from ...neural.encoder import Encoder
from ...neural.inference import encode
from ...neural.network import Examples
from ...neural.readouts import Judgment
from ...neural.tokens import Parts
from .. import scales
from ..rerankers import ROOM, OutsideJudge, top_results
from .evidence import evidence

#: Of a longer query, only the question gives terms.
_QUERY_CHARACTERS = 1000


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


@dataclass
class Judging:
    #: The NNQPP, which holds the arguments.
    qpp: Any

    def examples(self, queries: Queries, with_evidence: bool) -> Examples:
        """A backbone gets pairs to read. Any other judge is asked now, and the examples hold its logits."""
        qpp, depth, backbone = self.qpp, self.qpp._documents_read, self.qpp._reader()
        if backbone is None:
            top = top_results(queries, depth, qpp.text, with_text=True)
            sizes = np.minimum(queries.sizes, depth)
            passages, logits = (
                ROOM.passages(queries.text, regroup(top["text"].tolist(), sizes)),
                OutsideJudge(qpp.model).logits(top),
            )
            rows: list[list[Parts]] = [
                [(query, text) for text in texts] for query, texts in zip(queries.text, passages, strict=True)
            ]
            readable, examples = np.ones(len(queries)), Examples(rows, np.zeros((len(rows), 0)), regroup(logits, sizes))
        else:
            passages = qpp._passages(backbone, queries, depth, paired=True)
            readable = np.array([backbone.can_read(query) for query in queries.text])
            examples = Examples.of(qpp._paired(backbone, queries, passages))
        if not with_evidence:
            return examples
        questions = [question_in(q, _QUERY_CHARACTERS) for q in queries.text]
        return examples.with_side(evidence(queries, questions, passages, readable, qpp.scores))
