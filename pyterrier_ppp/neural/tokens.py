"""From users' text to rows of token ids."""

import itertools
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from ..core.excerpts import MAX_CHARACTERS_A_TOKEN, Passage, Room, question_in
from .batches import Rows

#: One input of an encoder: a text, a pair, or four parts that make a pair of two parts each.
Parts = tuple[str, ...]
#: The inputs that are tokenised at once.
_CHUNK = 8192
#: From this many texts on, tokenising each distinct word once is quicker than tokenising each text.
_MANY_TEXTS = 256
#: Ids are kept as bytes, which join far quicker than lists do. This is the size of one.
_ID_BYTES = 4


def _packed(ids: Sequence[int]) -> bytes:
    return array("i", ids).tobytes()


class PlainText:
    """A tokeniser that never makes a control token of users' text."""

    def __init__(self, source: str) -> None:
        self._source, self.tokenizer = source, Tokenizer.from_str(source)
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.tokenizer.encode_special_tokens = True
        added = self.tokenizer.get_added_tokens_decoder()
        # SentencePiece vocabularies hold their control tokens as ordinary pieces too. Those are spelt in two halves.
        specials = {i: t.content for i, t in added.items() if t.special and "unk" not in t.content.lower()}
        halves = {i: sum(self._raw([text[:1], text[1:]]), []) for i, text in specials.items()}
        self._spelt = {i: [j for j in ids if j not in halves] for i, ids in halves.items()}
        #: Whether a word has the same tokens wherever it stands.
        self._by_word = (
            isinstance(self.tokenizer.model, models.WordPiece)
            and isinstance(self.tokenizer.normalizer, normalizers.BertNormalizer)
            and isinstance(self.tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
            and not any(" " in token.content for token in added.values())
        )

    def __reduce__(self) -> tuple[type, tuple[str]]:
        # A pickled Tokenizer forgets encode_special_tokens.
        return PlainText, (self._source,)

    def _raw(self, texts: Sequence[str]) -> list[list[int]]:
        # Encoding with "replace" removes lone surrogates, which the tokeniser refuses.
        texts = [text if text.isascii() else text.encode(errors="replace").decode() for text in texts]
        return [encoding.ids for encoding in self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        clean = self._spelt.keys().isdisjoint
        return [ids if clean(ids) else [j for i in ids for j in self._spelt.get(i, [i])] for ids in self._raw(texts)]

    def packed(self, texts: Sequence[str], known_words: dict[str, bytes]) -> list[bytes]:
        """The ids of each text as bytes. ``known_words`` is filled in, to be passed again with more texts."""
        if not self._by_word or len(texts) < _MANY_TEXTS:
            return list(map(_packed, self.ids(texts)))
        words = [text.split(" ") for text in texts]
        new = list(set(itertools.chain.from_iterable(words)).difference(known_words))
        known_words.update(zip(new, map(_packed, self.ids(new)), strict=True))
        return [b"".join(map(known_words.__getitem__, text)) for text in words]

    def count(self, texts: Sequence[str]) -> list[int]:
        return [len(ids) // _ID_BYTES for ids in self.packed(texts, {})]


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


def _gaps(encoding: Any) -> list[list[int]]:
    """The control tokens before, between and after the segments of an encoded text or pair."""
    tokens = list(zip(encoding.ids, encoding.special_tokens_mask, encoding.sequence_ids, strict=True))
    gaps: list[list[int]] = [[]]
    for (special, _), run in itertools.groupby(tokens, key=lambda t: (t[1], None if t[1] else t[2])):
        if special:
            gaps[-1] += [token for token, _, _ in run]
        else:
            gaps.append([])
    return gaps


class Layout:
    """Lays parts out as the model's tokeniser lays out one text or a pair.

    ``prompt`` is for a model that reads a pair as one text. It has the words before, between and after the two parts.
    """

    def __init__(self, source: str, pad: int = 0, token_types: bool = True, prompt: Sequence[str] = ()) -> None:
        self.text, self._pad = PlainText(source), pad
        example = self.text.tokenizer.encode("a", "a")
        self._second_type = example.type_ids[-1] * token_types
        single, pair = _gaps(self.text.tokenizer.encode("a")), _gaps(example)
        if prompt:
            before, between, after = self.text.ids(prompt)
            pair = [single[0] + before, between, after + single[1]]
            single = [pair[0], pair[2]]
        start, middle, end = pair
        self.control_tokens = {token for gap in pair + single for token in gap}
        by_parts = {1: single, 2: pair, 4: [start, end, middle, end, end]}
        self._gaps = {parts: list(map(_packed, gaps)) for parts, gaps in by_parts.items()}
        self._overhead = {parts: sum(map(len, gaps)) for parts, gaps in by_parts.items()}

    def room(self, max_length: int, parts: int = 2) -> Room:
        """What is left of an input for users' text."""
        return Room(max_length - self._overhead[parts], self.text.count)

    def _shortened(self, parts: Parts, pieces: list[bytes], room: int) -> list[bytes]:
        """Parts that are too long together. A prompt is cut to its question, and a passage loses its end."""
        sizes = allot([len(piece) // _ID_BYTES for piece in pieces], room)
        for i, (text, size) in enumerate(zip(parts, sizes, strict=True)):
            tokens, seen = len(pieces[i]) // _ID_BYTES, min(len(text), room * MAX_CHARACTERS_A_TOKEN)
            if (tokens > size or seen < len(text)) and not isinstance(text, Passage):
                [pieces[i]] = self.text.packed([question_in(text, size * seen // max(1, tokens))], {})
        sizes = allot([len(piece) // _ID_BYTES for piece in pieces], room)
        for i, (text, piece, size) in enumerate(zip(parts, pieces, sizes, strict=True)):
            if len(piece) > size * _ID_BYTES:
                from_end = 0 if isinstance(text, Passage) else size // 2
                pieces[i] = piece[: (size - from_end) * _ID_BYTES] + piece[len(piece) - from_end * _ID_BYTES :]
        return pieces

    def rows(self, inputs: Sequence[Parts], max_length: int) -> Rows:
        """Tokenise inputs, each to at most ``max_length`` tokens."""
        rows, firsts = [], []
        known_words: dict[str, bytes] = {}
        limit = (max_length - self._overhead[1]) * MAX_CHARACTERS_A_TOKEN
        for start in range(0, len(inputs), _CHUNK):
            chunk = inputs[start : start + _CHUNK]
            texts = list(dict.fromkeys(itertools.chain.from_iterable(chunk)))
            ids = dict(zip(texts, self.text.packed([text[:limit] for text in texts], known_words), strict=True))
            unread = {text for text in texts if len(text) > limit}
            for parts in chunk:
                pieces, gaps = [ids[text] for text in parts], self._gaps[len(parts)]
                room = max_length - self._overhead[len(parts)]
                if sum(map(len, pieces)) > room * _ID_BYTES or not unread.isdisjoint(parts):
                    pieces = self._shortened(parts, pieces, room)
                filled = [piece + gap for piece, gap in zip(pieces, gaps[1:], strict=True)]
                first = gaps[0] + b"".join(filled[: (len(parts) + 1) // 2])
                rows.append(first + b"".join(filled[(len(parts) + 1) // 2 :]) or _packed([self._pad]))
                firsts.append(len(first))
        lengths = np.fromiter(map(len, rows), np.int64, len(rows)) // _ID_BYTES
        flat = np.frombuffer(b"".join(rows), np.int32)
        return Rows(flat, lengths, np.array(firsts) // _ID_BYTES, self._second_type, self._pad)
