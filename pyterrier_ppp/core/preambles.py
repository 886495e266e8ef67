"""The wording that many training prompts share, such as a system prompt or worked examples.

It says nothing about which prompt will succeed, and it drowns the question in an encoder's input. So a fitted predictor
leaves it out, wherever it stands.
"""

import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .excerpts import UNSPACED
from .saveable import Saveable

#: Shared wording is found as shingles: runs of this many words.
_SHINGLE = 8
#: A shorter shared passage is kept, as it may be the template of the question itself.
MIN_WORDS = 12
#: The prompts that are looked at, and the words of each at either end.
_SAMPLE, _END_WORDS = 500, 5000
#: A passage is a template if this share of the prompts has it, and at least this many of them.
_TEMPLATE_SHARE, _MIN_PROMPTS = 0.05, 3
#: Two counts of prompts are as good as equal if the smaller is this share of the larger.
_NEARLY_ALL = 0.9
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_MULTIPLIERS = np.uint64(0x9E3779B97F4A7C15) ** np.arange(1, _SHINGLE + 1, dtype=np.uint64)


def _shingles(words: Sequence[str]) -> np.ndarray:
    """A hash of each run of words. It is the same in every process, as it is saved."""
    hashes = np.array([zlib.crc32(word.encode(errors="replace")) for word in words], np.uint64)
    return (sliding_window_view(hashes, _SHINGLE) @ _MULTIPLIERS).view(np.int64)


def _spans(mask: np.ndarray) -> Iterator[tuple[int, int]]:
    """The start and end of each run of true values."""
    edges = np.flatnonzero(np.diff(np.r_[False, mask, False])).tolist()
    return zip(edges[::2], edges[1::2], strict=True)


def _ends(words: list[str]) -> list[str]:
    return words if len(words) <= 2 * _END_WORDS else words[:_END_WORDS] + words[-_END_WORDS:]


@dataclass(eq=False)
class Preamble(Saveable):
    """Hashes of the shingles that nearly every training prompt has, and of those that only some templates have."""

    shared: np.ndarray
    templates: np.ndarray

    @classmethod
    def find(cls, prompts: Sequence[str], groups: np.ndarray) -> Self | None:
        """The preamble of these prompts, if they have one. Each group of prompts counts once."""
        firsts = np.unique(groups, return_index=True)[1]
        sample = [_WORD.findall(prompts[i]) for i in firsts[:: -(-len(firsts) // _SAMPLE)]]
        lists = [_shingles(_ends(words)) for words in sample if len(words) >= MIN_WORDS]
        if len(lists) < min(_MIN_PROMPTS, max(2, len(sample))):
            return None
        known, counts = np.unique(np.concatenate([np.unique(shingles) for shingles in lists]), return_counts=True)
        enough = max(min(_MIN_PROMPTS, len(sample)), _TEMPLATE_SHARE * len(sample))
        chosen = np.zeros(len(known), dtype=bool)
        for shingles in lists:
            # Along a template, the number of prompts that have each shingle is level. It drops where the question
            # begins, so a common opening such as "what is the" is not taken for a part of the template.
            places = np.searchsorted(known, shingles)
            pairs = sliding_window_view(counts[places], 2)
            for start, end in _spans((pairs.min(1) >= enough) & (pairs.min(1) >= _NEARLY_ALL * pairs.max(1))):
                chosen[places[start : end + 1]] |= end - start + _SHINGLE >= MIN_WORDS
        everywhere = counts >= _NEARLY_ALL * len(sample)
        return cls(known[chosen & everywhere], known[chosen & ~everywhere]) if chosen.any() else None

    def remove(self, prompt: str) -> str:
        """A prompt without the preamble. Of a template it keeps the first words, as the task may matter."""
        words = list(_WORD.finditer(prompt))
        if len(words) < MIN_WORDS:
            return prompt
        shingles = _shingles([word[0] for word in words])
        shared, template = (
            np.convolve(np.isin(shingles, known), np.ones(_SHINGLE)) > 0 for known in (self.shared, self.templates)
        )
        kept = np.ones(len(words), dtype=bool)
        for covered, first_words in ((shared, 0), (template & ~shared, _SHINGLE)):
            for start, end in _spans(covered):
                if end - start >= MIN_WORDS:
                    kept[start + first_words : end] = False
        if kept.all() or not kept.any():
            return prompt
        return "\n".join(prompt[words[start].start() : words[end - 1].end()] for start, end in _spans(kept))

    def _contents(self) -> str:
        return "hashes of the wording that its training prompts share"
