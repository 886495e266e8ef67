"""The gradients of one batch, with or without an FGSM attack."""

from dataclasses import dataclass

import numpy as np
import torch

from ..batches import Batch
from ..devices import Runtime, to_device
from ..encoder import Encoder
from ..network import Examples, Head, arrange, slots


@dataclass
class StepInput:
    batch: Batch
    places: torch.Tensor
    side: torch.Tensor
    target: torch.Tensor
    #: Each query's share of the step's loss.
    share: float


class Feed:
    """Tokenised training examples, from which steps are cut."""

    def __init__(self, encoder: Encoder, head: Head, examples: Examples, targets: np.ndarray, runtime: Runtime) -> None:
        self.backbone, self.runtime = encoder.backbone, runtime
        self.side, self.targets = examples.side, targets.astype(np.float32)
        self.rows = self.backbone.layout.rows(examples.flat(), self.backbone.max_length(runtime))
        self.counts = examples.counts()
        self.starts = np.cumsum(self.counts) - self.counts
        #: The tokens of each query's longest row.
        self.longest = np.maximum.reduceat(self.rows.lengths, self.starts)
        self.width = max(head.depth, int(self.counts.max()))

    def _padding(self, queries: np.ndarray) -> int | None:
        return self.backbone.padding(int(self.longest[queries].max()), self.runtime)

    def tokens_a_query(self, queries: np.ndarray) -> int:
        """The most tokens that one of these queries can take in a batch, padding included."""
        return int(self.counts[queries].max() * (self._padding(queries) or self.longest[queries].max()))

    def cut(self, queries: np.ndarray, total: int) -> StepInput:
        """The input for some of the ``total`` queries of a step."""
        counts, device = self.counts[queries], self.runtime.device
        places = slots(counts, self.width)
        index = (self.starts[queries, None] + np.arange(self.width))[places >= 0]
        order = np.argsort(self.rows.lengths[index], kind="stable")
        places = np.where(places >= 0, np.argsort(order)[places], -1)
        index = index[order]
        batch = self.rows.batch(index, device, self._padding(queries))
        where, side, target = (to_device(x, device) for x in (places, self.side[queries], self.targets[queries]))
        # No place points to the row that rounding adds, so that row has no effect.
        return StepInput(batch.rounded(), where, side, target, 1 / total)


@dataclass
class Step:
    """Adds to the gradients those of L + adversarial * L_adv (equations 5 to 8 of the VAP3 paper)."""

    encoder: Encoder
    head: Head
    runtime: Runtime
    epsilon: float = 0.0
    adversarial: float = 0.0

    def loss(self, step: StepInput, embedded: torch.Tensor | None = None) -> torch.Tensor:
        with self.encoder.backbone.autocast(self.runtime, training=True):
            outputs = self.encoder(step.batch, embedded)
        return self.head.loss(arrange(outputs, step.places, step.side), step.target).sum() * step.share

    def __call__(self, step: StepInput) -> torch.Tensor:
        """Returns the clean loss and the adversarial loss."""
        if not (self.epsilon and self.adversarial):
            (clean := self.loss(step)).backward()
            return clean.detach().repeat(2)
        # The clean pass's own backward gives the direction of the attack, so there is no third pass.
        embedded = self.encoder.embed(step.batch)
        tokens = embedded.detach().requires_grad_()
        (clean := self.loss(step, tokens)).backward()
        assert tokens.grad is not None
        attacked = self.loss(step, tokens + self.epsilon * tokens.grad.sign())
        (self.adversarial * attacked).backward()
        embedded.backward(tokens.grad)
        return torch.stack([clean, attacked]).detach()
