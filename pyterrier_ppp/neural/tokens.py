"""From users' text to rows of token ids, and from rows to batches."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from tokenizers import Tokenizer

#: One input of an encoder: a text, a pair, or four parts that make a pair of two parts each.
Parts = tuple[str, ...]
_CHUNK = 8192


class PlainText:
    """A tokeniser that never makes a control token of users' text."""

    def __init__(self, source: str) -> None:
        self.tokenizer = Tokenizer.from_str(source)
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.tokenizer.encode_special_tokens = True
        # SentencePiece vocabularies hold their control tokens as ordinary pieces too. Those are spelt in two halves.
        specials = {i: t.content for i, t in self.tokenizer.get_added_tokens_decoder().items() if t.special}
        halves = {
            i: sum(self._raw([text[:1], text[1:]]), []) for i, text in specials.items() if "unk" not in text.lower()
        }
        self._spelt = {i: [j for j in ids if j not in halves] for i, ids in halves.items()}

    def _raw(self, texts: Sequence[str]) -> list[list[int]]:
        texts = [
            text if text.isascii() else text.encode(errors="replace").decode() for text in texts
        ]  # lone surrogates
        return [encoding.ids for encoding in self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        clean = self._spelt.keys().isdisjoint
        return [ids if clean(ids) else [j for i in ids for j in self._spelt.get(i, [i])] for ids in self._raw(texts)]


@dataclass
class Batch:
    """Rows laid end to end. Each block is some rows of one width, and only ``mask`` marks padding."""

    ids: torch.Tensor
    types: torch.Tensor
    positions: torch.Tensor
    #: 0 in a row's first segment and 1 in its second, which ``types`` does not say for every model.
    segments: torch.Tensor
    blocks: list[tuple[int, int]]
    mask: torch.Tensor | None

    def split(self, tokens: torch.Tensor) -> list[torch.Tensor]:
        """One [rows, width, ...] view a block."""
        pieces = tokens.split([rows * width for rows, width in self.blocks])
        return [piece.unflatten(0, block) for piece, block in zip(pieces, self.blocks, strict=True)]

    def firsts(self, tokens: torch.Tensor) -> torch.Tensor:
        return torch.cat([block[:, 0] for block in self.split(tokens)])

    def segment_means(self, tokens: torch.Tensor) -> torch.Tensor:
        """For each row, the mean vector of its first segment and then that of its second."""
        weights = torch.stack([1 - self.segments, self.segments], 1).float()
        if self.mask is not None:
            weights = weights * self.mask.reshape(-1, 1)
        pairs = zip(self.split(weights), self.split(tokens.float()), strict=True)
        return torch.cat([(w.mT @ x / w.sum(1).clamp(min=1)[..., None]).flatten(1) for w, x in pairs])

    def rounded(self) -> "Batch":
        """An unpadded batch with one more row, which brings its tokens to one of eight counts in each doubling."""
        extra = -len(self.ids) % max(1, 1 << len(self.ids).bit_length() >> 4)
        if self.mask is not None or not extra:
            return self
        table = torch.stack([self.ids, self.types, self.positions, self.segments])
        ids, types, positions, segments = torch.nn.functional.pad(table, (0, extra))
        return Batch(ids, types, positions, segments, [*self.blocks, (1, extra)], None)


@dataclass
class Rows:
    """Token ids of many rows. ``firsts`` is the length of each row's first segment."""

    ids: np.ndarray
    lengths: np.ndarray
    firsts: np.ndarray
    second_type: int

    def __post_init__(self) -> None:
        self.starts = np.cumsum(self.lengths) - self.lengths

    def batch(self, index: np.ndarray, device: torch.device, width: int | None) -> Batch:
        """The rows ``index``, padded to ``width``. Without one they are not padded, and should be sorted by length."""
        lengths = self.lengths[index]
        widths = lengths if width is None else np.full(len(index), width)
        row = np.repeat(np.arange(len(index)), widths)
        positions = np.arange(len(row)) - (np.cumsum(widths) - widths)[row]
        real = positions < lengths[row]
        ids = self.ids[self.starts[index][row] + positions * real]
        segments = positions >= self.firsts[index][row]
        table = to_device(np.stack([ids, segments * self.second_type, positions, segments, real]), device)
        blocks = [(len(list(same)), size) for size, same in itertools.groupby(widths.tolist())]
        mask = None if width is None else table[4].view(len(index), -1)
        return Batch(table[0], table[1], table[2], table[3], blocks, mask)


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Pinned memory lets the host prepare the next batch while the device works on this one."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def allot(lengths: list[int], room: int) -> list[int]:
    """How many tokens of each part fit.

    The last part, the passage, is cut first, down to half of the room. After that the two queries give way.
    The third of four parts, the neighbour's score, is never cut.
    """
    if sum(lengths) <= room or len(lengths) == 1:
        return [min(length, room) for length in lengths]
    kept = lengths[2:-1]
    room -= sum(kept)
    queries = lengths[: len(lengths) // 2]
    passage = min(lengths[-1], max(room // 2, room - sum(queries)))
    room -= passage
    query = min(queries[0], max(room // len(queries), room - sum(queries[1:])))
    return [query, *(min(length, room - query) for length in queries[1:]), *kept, passage]


class Layout:
    """Lays parts out as the model's tokeniser lays out one text or a pair."""

    def __init__(self, source: str) -> None:
        self.text = PlainText(source)
        pair = self.text.tokenizer.encode("a", "a")
        self._single, self._pair = self._gaps(self.text.tokenizer.encode("a")), self._gaps(pair)
        self._second_type = pair.type_ids[-1]

    @staticmethod
    def _gaps(encoding: object) -> list[list[int]]:
        """The control tokens before, between and after the segments."""
        tokens = list(zip(encoding.ids, encoding.special_tokens_mask, encoding.sequence_ids, strict=True))  # type: ignore[attr-defined]
        gaps: list[list[int]] = [[]]
        for (special, _), run in itertools.groupby(tokens, key=lambda t: (t[1], None if t[1] else t[2])):
            if special:
                gaps[-1] += [token for token, _, _ in run]
            else:
                gaps.append([])
        return gaps

    def _row(self, parts: list[list[int]], max_length: int) -> tuple[list[int], int]:
        gaps = self._single if len(parts) == 1 else self._pair
        if len(parts) == 4:
            gaps = [gaps[0], gaps[2], gaps[1], gaps[2], gaps[2]]
        sizes = allot([len(part) for part in parts], max_length - sum(map(len, gaps)))
        row, first = list(gaps[0]), 0
        for i, (part, size) in enumerate(zip(parts, sizes, strict=True)):
            row += part[:size] + gaps[i + 1]
            if i == (len(parts) - 1) // 2:
                first = len(row)
        return row or [0], first

    def rows(self, inputs: Sequence[Parts], max_length: int) -> Rows:
        chunks, lengths, firsts = [], [], []
        for start in range(0, len(inputs), _CHUNK):
            chunk = inputs[start : start + _CHUNK]
            texts = list(dict.fromkeys(text for parts in chunk for text in parts))
            ids = dict(zip(texts, self.text.ids(texts), strict=True))
            rows = [self._row([ids[text] for text in parts], max_length) for parts in chunk]
            chunks.append(np.fromiter(itertools.chain.from_iterable(row for row, _ in rows), np.int32))
            lengths += [len(row) for row, _ in rows]
            firsts += [first for _, first in rows]
        return Rows(np.concatenate(chunks), np.array(lengths), np.array(firsts), self._second_type)


def by_length(lengths: np.ndarray, budget: int) -> list[np.ndarray]:
    """Row numbers in batches of like length, each within ``budget`` tokens when padded. The longest come first."""
    order, batches, start = np.argsort(-lengths, kind="stable"), [], 0
    while start < len(order):
        batches.append(order[start : (start := start + max(1, budget // int(lengths[order[start]])))])
    return batches
