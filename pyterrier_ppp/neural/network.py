"""A network is an encoder, which reads some rows for each query, and a head, which makes one number of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ..core.predictor import PROBABILITY_MARGIN
from ..core.saveable import Saveable
from .devices import Runtime, seeded
from .encoder import Encoder, Outputs
from .inference import encode
from .tokens import Parts

#: The rows whose outputs are held at once while predicting.
BLOCK = 16_384


@dataclass
class Examples:
    """For each query, the rows that the encoder reads and the numbers that go straight to the head."""

    rows: list[list[Parts]]
    side: np.ndarray
    #: For a network without an encoder: each query's logits, if another judge has read its rows.
    logits: list[np.ndarray] | None = None

    def __post_init__(self) -> None:
        self.side = np.array(self.side, dtype=np.float32)

    @classmethod
    def of(cls, rows: list[list[Parts]]) -> "Examples":
        return cls(rows, np.zeros((len(rows), 0)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: np.ndarray) -> "Examples":
        return Examples(
            [self.rows[i] for i in index], self.side[index], self.logits and [self.logits[i] for i in index]
        )

    def with_side(self, *more: np.ndarray) -> "Examples":
        return Examples(self.rows, np.hstack([self.side, *more]), self.logits)

    def flat(self) -> list[Parts]:
        return [parts for rows in self.rows for parts in rows]

    def counts(self) -> np.ndarray:
        return np.array([len(rows) for rows in self.rows])


@dataclass
class Reading:
    """What a head gets. Where a query has no row, its vector and its logit are 0."""

    #: [query, row, width]
    vectors: torch.Tensor
    #: [query, row]
    logits: torch.Tensor
    present: torch.Tensor
    #: [query, feature]
    side: torch.Tensor

    def map(self, function: Callable[[torch.Tensor], torch.Tensor]) -> "Reading":
        return Reading(*map(function, vars(self).values()))


def slots(counts: np.ndarray, width: int) -> np.ndarray:
    """[query, row] positions in a flat list of rows, with -1 where a query has fewer."""
    ranks = np.arange(width)
    return np.where(ranks < counts[:, None], (np.cumsum(counts) - counts)[:, None] + ranks, -1)


def arrange(outputs: Outputs, places: torch.Tensor, side: torch.Tensor) -> Reading:
    """The outputs for a flat list of rows, put in the ``places`` that ``slots`` gives."""
    present, rows = places >= 0, places.clamp(min=0)
    vectors, logits = (functional.embedding(rows, table) for table in (outputs.vectors, outputs.logits[:, None]))
    return Reading(vectors * present[..., None], logits[..., 0] * present, present, side)


def read(
    encoder: Encoder | None, examples: Examples, width: int, runtime: Runtime, prepare: bool = True
) -> Iterator[Reading]:
    """The readings of the examples, a block at a time. Each has at least ``width`` rows a query."""
    width = max(width, int(examples.counts().max()))
    step = max(1, BLOCK // width)
    for start in range(0, len(examples), step):
        block = examples[np.arange(start, min(start + step, len(examples)))]
        if encoder is not None:
            outputs = encode(encoder, block.flat(), runtime, prepare)
        else:
            logits = torch.tensor(np.concatenate(block.logits or [np.zeros(1)]), dtype=torch.float32)
            outputs = Outputs(torch.zeros(len(logits), 1), logits)
        yield arrange(outputs, torch.from_numpy(slots(block.counts(), width)), torch.from_numpy(block.side))


def cross_entropy(probability: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Binary cross-entropy with soft targets. Scaling keeps it finite, where clipping would stop the gradient."""
    probability = probability * (1 - 2 * PROBABILITY_MARGIN) + PROBABILITY_MARGIN
    return -(target * probability.log() + (1 - target) * (1 - probability).log())


class Head(nn.Module, Saveable):
    """Makes one number a query of a ``Reading``. ``sizes`` are a subclass's arguments, kept for loading."""

    #: Rows a query that the head needs room for.
    depth = 1

    def __init__(self, **sizes: Any) -> None:
        super().__init__()
        self.sizes = sizes
        self.eval()

    def loss(self, reading: Reading, target: torch.Tensor) -> torch.Tensor:
        """One loss a query."""
        return cross_entropy(self(reading), target)

    def _state(self) -> dict[str, Any]:
        return {"sizes": self.sizes, "weights": {name: weight.numpy() for name, weight in self.state_dict().items()}}

    @classmethod
    def _restore(cls, state: dict[str, Any]) -> Self:
        with seeded(0):
            head = cls(**state["sizes"])
        head.load_state_dict({name: torch.from_numpy(weight) for name, weight in state["weights"].items()})
        return head.eval()


@dataclass(eq=False)
class Network(Saveable):
    encoder: Encoder | None
    head: Head

    def apply(self, function: Callable[[Reading], torch.Tensor], examples: Examples, runtime: Runtime) -> np.ndarray:
        blocks = read(self.encoder, examples, self.head.depth, runtime)
        return np.concatenate([torch.inference_mode()(function)(block).numpy() for block in blocks])

    def predict(self, examples: Examples, runtime: Runtime) -> np.ndarray:
        return self.apply(self.head, examples, runtime).astype(np.float64)
