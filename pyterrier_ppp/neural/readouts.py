"""What an encoder gives for each row that it reads. A new way of reading a backbone is one more class here."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch.nn import functional

from ..core.saveable import Saveable
from .backbone import Task, Traits
from .backends.protocol import States
from .batches import Batch


@dataclass(frozen=True)
class Readout(Saveable):
    task: ClassVar[Task] = "text"
    #: Whether it reads the layers before the last, and all the tokens of the last.
    reads_inner: ClassVar[bool] = False
    reads_all_tokens: ClassVar[bool] = False
    #: The width of its vector, in widths of the backbone.
    widths: ClassVar[int] = 1
    #: The name of its progress bar.
    step: ClassVar[str] = "embedding texts"

    def __call__(self, states: States, batch: Batch, traits: Traits) -> torch.Tensor:
        """One vector a row."""
        raise NotImplementedError

    def extensions(self) -> list["Readout"]:
        """Other readouts whose vectors begin with this one's."""
        return []


class Summary(Readout):
    """The vector that a classifier would read: the first token's, or in a decoder the last token's."""

    def __call__(self, states: States, batch: Batch, traits: Traits) -> torch.Tensor:
        return states.summary


class SentenceVector(Readout):
    """The vector that sentence-transformers gives, before it is normalised."""

    reads_all_tokens = True

    def __call__(self, states: States, batch: Batch, traits: Traits) -> torch.Tensor:
        poolings = {"mean": batch.means, "cls": batch.firsts, "lasttoken": batch.lasts}
        if traits.pooling not in poolings:
            raise ValueError(
                f"model={traits.name!r} pools its tokens by {traits.pooling!r}, which this package cannot do. "
                f"Choose a sentence encoder that pools by one of {list(poolings)}."
            )
        return poolings[traits.pooling](states.last)


class LayerMean(Readout):
    """The mean over the tokens, and over the layers at a half, three quarters and all of the depth."""

    reads_inner = reads_all_tokens = True
    step = "embedding prompts"

    def __call__(self, states: States, batch: Batch, traits: Traits) -> torch.Tensor:
        layers, depth = [*states.inner, states.last], len(states.inner)
        chosen = [layers[-(-depth * quarters // 4)] for quarters in (2, 3, 4)]  # rounded up
        return batch.means(torch.stack([functional.layer_norm(x, x.shape[-1:]) for x in chosen]).mean(0))


class Judgment(Summary):
    """A relevance model's logit, with the vector that it came from."""

    task = "classifier"
    step = "judging documents"

    def extensions(self) -> list[Readout]:
        return [ProbedJudgment()] if type(self) is Judgment else []


class ProbedJudgment(Judgment):
    """A judge's last vector keeps little but its verdict, so three more are added: the first token's one layer
    earlier, and the means of the query and of the document at two thirds of the depth."""

    reads_inner = True
    widths = 4

    def __call__(self, states: States, batch: Batch, traits: Traits) -> torch.Tensor:
        means = batch.segment_means(states.inner[2 * len(states.inner) // 3])
        return torch.cat([states.summary.float(), batch.firsts(states.inner[-1]).float(), means], 1)
