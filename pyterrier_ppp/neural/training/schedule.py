"""How long, how fast and in what batches a network learns."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import numpy as np

#: This many batches are cut from one pool of queries that is sorted by length.
_POOL_BATCHES = 32
#: One step in this many warms the learning rate up.
_WARM_UP_PART = 10
#: An automatic batch grows only while an epoch keeps this many steps, and only to this many queries a process.
MIN_STEPS, MAX_BATCH = 64, 256


@dataclass(frozen=True, kw_only=True)
class Schedule:
    epochs: int
    learning_rate: float
    batch_size: int
    seed: int
    #: The size and the weight of an FGSM attack on the embeddings.
    epsilon: float = 0.0
    adversarial: float = 0.0
    #: The encoder's dropout. None keeps its own.
    dropout: float | None = None
    #: Whether only the upper half of the encoder learns.
    upper_half: bool = False

    def widened(self, queries: int, processes: int = 1) -> Self:
        """The schedule for a GPU, which a small batch leaves idle.

        The batch doubles while there are enough queries. The rate grows with its square root, which keeps Adam's
        progress for each query the same.
        """
        factor = 1
        while 2 * factor * self.batch_size <= min(MAX_BATCH * processes, queries // MIN_STEPS):
            factor *= 2
        return dataclasses.replace(
            self, batch_size=self.batch_size * factor, learning_rate=self.learning_rate * factor**0.5
        )

    def rate(self, step: int, steps: int) -> float:
        """The learning rate rises linearly, and then falls linearly to 0."""
        warm_up = max(1, steps // _WARM_UP_PART)
        return self.learning_rate * min((step + 1) / warm_up, (steps - step) / max(1, steps - warm_up))

    def plan(self, lengths: np.ndarray) -> list[np.ndarray]:
        """The queries of each step of each epoch, in shuffled batches of like length."""
        rng, size, steps = np.random.default_rng(self.seed), self.batch_size, []
        for _ in range(self.epochs):
            order = rng.permutation(len(lengths))
            pools = np.split(order, range(size * _POOL_BATCHES, len(order), size * _POOL_BATCHES))
            order = np.concatenate([pool[np.argsort(lengths[pool], kind="stable")] for pool in pools])
            batches = np.split(order, range(size, len(order), size))
            steps += [batches[i] for i in rng.permutation(len(batches))]
        return steps
