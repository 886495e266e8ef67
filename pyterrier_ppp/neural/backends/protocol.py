"""What a back end does, and what it gives to a readout."""

import copy
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from ..batches import Batch
from ..devices import Runtime


@dataclass
class States:
    """The result of one forward pass. The vectors of tokens are [token, width], laid out as the batch is."""

    #: The tokens before each layer, if they were asked for.
    inner: list[torch.Tensor]
    #: The tokens after the last layer. Unless all were asked for, there may be only each row's first.
    last: torch.Tensor
    #: The one vector a row that a classifier would read, and [row, class] logits if the model is one.
    summary: torch.Tensor
    logits: Any


@dataclass
class BackEnd:
    classifies: bool

    #: Whether the rows of a batch must have one width on a CPU too.
    pads: ClassVar[bool]

    def run(self, model: Any, batch: Batch, embedded: torch.Tensor | None, *, inner: bool, all_tokens: bool) -> States:
        """One forward pass. ``embedded`` takes the place of the tokens' embeddings, for an attack on them."""
        raise NotImplementedError

    def _for_cpu(self, model: Any, precision: str, tolerates_int8: bool) -> Any:
        raise NotImplementedError

    def prepare(self, model: Any, runtime: Runtime, tolerates_int8: bool) -> Any:
        """A copy of a model that no longer changes, ready to predict on the device."""
        if runtime.precision == "int8" and (self.pads or runtime.on_gpu):
            raise ValueError(
                "precision='int8' is for BERT, ELECTRA, RoBERTa, XLM-R and MPNet models on a CPU. "
                "Use 'auto', 'bf16' or 'fp32'."
            )
        if runtime.on_gpu:
            return copy.deepcopy(model).to(runtime.device)
        return self._for_cpu(model, runtime.precision, tolerates_int8)
