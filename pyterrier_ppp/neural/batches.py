"""Rows of token ids, and the batches that are cut from them."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from ..core.ranking import positions
from .devices import to_device

#: Between one power of two and the next, a rounded count takes one of 2 ** this many values.
_ROUNDING_BITS = 3


@dataclass
class Batch:
    """Rows laid end to end. Each block is a number of rows of one width, and only ``mask`` marks padding."""

    ids: torch.Tensor
    types: torch.Tensor
    positions: torch.Tensor
    #: 0 in a row's first segment and 1 in its second, which ``types`` does not say for every model.
    segments: torch.Tensor
    blocks: list[tuple[int, int]]
    #: A padded batch is one block, and this [row, token] matrix is 1 for its real tokens.
    mask: torch.Tensor | None

    def split(self, tokens: torch.Tensor) -> list[torch.Tensor]:
        """One [rows, width, ...] view a block."""
        pieces = tokens.split([rows * width for rows, width in self.blocks])
        return [piece.unflatten(0, block) for piece, block in zip(pieces, self.blocks, strict=True)]

    def firsts(self, tokens: torch.Tensor) -> torch.Tensor:
        """The vector of each row's first token."""
        return torch.cat([block[:, 0] for block in self.split(tokens)])

    def lasts(self, tokens: torch.Tensor) -> torch.Tensor:
        """The vector of each row's last real token."""
        if self.mask is None:
            return torch.cat([block[:, -1] for block in self.split(tokens)])
        return self.split(tokens)[0].take_along_dim(self.mask.sum(1)[:, None, None] - 1, 1)[:, 0]

    def means(self, tokens: torch.Tensor) -> torch.Tensor:
        """The mean vector of each row's real tokens."""
        blocks = self.split(tokens.float())
        if self.mask is None:
            return torch.cat([block.mean(1) for block in blocks])
        return (blocks[0] * self.mask[..., None]).sum(1) / self.mask.sum(1, keepdim=True)

    def segment_means(self, tokens: torch.Tensor) -> torch.Tensor:
        """For each row, the mean vector of its first segment and then that of its second."""
        weights = torch.stack([1 - self.segments, self.segments], 1).float()
        if self.mask is not None:
            weights = weights * self.mask.reshape(-1, 1)
        pairs = zip(self.split(weights), self.split(tokens.float()), strict=True)
        with torch.autocast(tokens.device.type, enabled=False):
            return torch.cat([(w.mT @ x / w.sum(1).clamp(min=1)[..., None]).flatten(1) for w, x in pairs])

    def rounded(self, step: int | None = None) -> "Batch":
        """An unpadded batch with one more row at its end, which brings its tokens to a multiple of ``step``.

        oneDNN compiles and keeps kernels for each count of tokens, so memory would grow with every new count.
        By default the step grows with the batch, and adds at most an eighth.
        """
        extra = -len(self.ids) % (step or 1 << max(0, len(self.ids).bit_length() - 1 - _ROUNDING_BITS))
        if self.mask is not None or not extra:
            return self
        table = torch.stack([self.ids, self.types, self.positions, self.segments])
        ids, types, places, segments = functional.pad(table, (0, extra))
        return Batch(ids, types, places, segments, [*self.blocks, (1, extra)], None)


@dataclass
class Rows:
    """The token ids of many rows, end to end."""

    ids: np.ndarray
    lengths: np.ndarray
    #: The length of each row's first segment.
    firsts: np.ndarray
    #: The token type of the second segment, and the token that fills a short row.
    second_type: int
    pad: int = 0

    def __post_init__(self) -> None:
        self.starts = np.cumsum(self.lengths) - self.lengths

    def batch(self, index: np.ndarray, device: torch.device, width: int | None) -> Batch:
        """The rows ``index``, padded to ``width``. Without one they are not padded, and should be sorted by length."""
        lengths = self.lengths[index]
        widths = lengths if width is None else np.full(len(index), width)
        places = positions(widths)
        real = places < lengths.repeat(widths)
        ids = np.where(real, self.ids.take(self.starts[index].repeat(widths) + places, mode="clip"), self.pad)
        segments = places >= self.firsts[index].repeat(widths)
        table = to_device(np.stack([ids, segments * self.second_type, places, segments, real]), device)
        blocks = [(len(list(same)), size) for size, same in itertools.groupby(widths.tolist())]
        mask = None if width is None else table[4].view(len(index), -1)
        return Batch(table[0], table[1], table[2], table[3], blocks, mask)


def by_length(lengths: np.ndarray, budget: int, padded: Callable[[int], int | None]) -> list[np.ndarray]:
    """Row numbers in batches of like length, longest first. Each has at most ``budget`` tokens after padding."""
    order, batches, start = np.argsort(-lengths, kind="stable"), [], 0
    if padded(1) is None and lengths.sum() <= budget:  # as one query's documents often are
        return [order]
    while start < len(order):
        longest = int(lengths[order[start]])
        batches.append(order[start : (start := start + max(1, budget // (padded(longest) or longest)))])
    return batches
