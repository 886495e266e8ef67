"""An encoder is a backbone with a readout."""

from typing import Any, NamedTuple, Self

import torch
from torch import nn

from ..core.saveable import Saveable
from .backbone import Backbone
from .batches import Batch
from .readouts import Readout


class Outputs(NamedTuple):
    """For each row, a vector and a relevance logit. The logit is 0 where the backbone is not a classifier."""

    vectors: torch.Tensor
    logits: torch.Tensor


class Encoder(nn.Module, Saveable):
    def __init__(self, backbone: Backbone, readout: Readout) -> None:
        super().__init__()
        self.backbone, self.readout = backbone, readout
        #: The width of its vectors.
        self.width = backbone.width * readout.widths

    def embed(self, batch: Batch) -> torch.Tensor:
        """The tokens' embeddings, which ``forward`` can take in place of their ids."""
        return self.backbone.model.get_input_embeddings()(batch.ids)

    def forward(self, batch: Batch, embedded: torch.Tensor | None = None) -> Outputs:
        backbone, readout = self.backbone, self.readout
        states = backbone.back_end.run(
            backbone.model, batch, embedded, inner=readout.reads_inner, all_tokens=readout.reads_all_tokens
        )
        vectors = readout(states, batch, backbone.traits).float()
        if states.logits is None:
            return Outputs(vectors, vectors.new_zeros(len(vectors)))
        logits = states.logits.float()
        by_margin = logits.shape[1] == 2 and backbone.traits.relevance == "margin"
        return Outputs(vectors, logits[:, 1] - logits[:, 0] if by_margin else logits[:, -1])

    def _state(self) -> dict[str, Any]:
        return {"backbone": self.backbone, "readout": self.readout}

    @classmethod
    def _restore(cls, state: dict[str, Any]) -> Self:
        return cls(**state)
