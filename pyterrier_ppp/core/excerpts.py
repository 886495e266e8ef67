"""What a model reads of a text that is longer than its input: the question of a prompt, the best part of a document."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import Stemmer

#: The characters of scripts that are written without spaces: Thai to Khmer, and Chinese and Japanese.
UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u2fdf\u3040-\u9fff"
#: No text has more characters a token than this, so a tokeniser never needs to see more than a model can read.
MAX_CHARACTERS_A_TOKEN = 16
#: The tokens of the part of a long document that is read. With more, the rest of the text blurs the part that matches.
WINDOW_TOKENS = 112
#: A first line no longer than this is the document's title, and is read with any part of it.
_MAX_TITLE = 200
#: A window moves in steps of one block. These are its blocks' weights, which put the matches near its middle.
_BLOCK_WEIGHTS = np.array([0.7, 0.9, 1.0, 1.0, 1.0, 0.9, 0.8, 0.6])
#: A term's further matches in a window count for less, as in BM25. This is the count at which it has half its weight.
_SATURATION = 1.0
#: The query terms that are looked for, and the letters of each that must match.
_MAX_TERMS, _TERM_LETTERS = 32, 6
_STOP_WORDS = frozenset(
    """a about an and any are as at be been but by can could did do does for from had has have how i if in into is it
    its many me much my not of on or should so some than that the their them there these they this to was we were what
    when where which who whom whose why will with would you your""".split()  # noqa: SIM905
)
_STEM_LETTERS = 5
_WORD, _CHARACTER_PAIR = re.compile(rf"[^\W_{UNSPACED}]{{2,}}"), re.compile(rf"(?=([{UNSPACED}]{{2}}))")
_SENTENCE_END = re.compile(r"(?<=[.?!؟])[\"')\]]*\s+|(?<=[。？！])|\s*\n\s*")
_ASKS = re.compile(
    r"^\W*(?:question|query|user|human|q)\s*:"
    r"|^(?:what|who|whom|whose|when|where|why|which|how|is|are|was|were|does|did|can)\b(?!.*[.!:,]\W*$)"
    r"|[?？؟][\"')\]]*$",
    re.IGNORECASE,
)
_ENDS_A_SENTENCE = re.compile(r"[.?!:。？！؟][\"')\]]*$")


def question_in(prompt: str, characters: int) -> str:
    """The part of a prompt that asks, if the whole has more than this many characters.

    That is the last question near the end, with all that follows it. Failing that, it is a question at the start or
    else the last one further in. A prompt that asks nothing keeps its beginning and its end.
    """
    if len(prompt) <= characters:
        return prompt
    prompt = prompt.strip()
    starts = [0, *(end.end() for end in _SENTENCE_END.finditer(prompt) if end.end() < len(prompt))]
    sentences = [prompt[start:end].strip() for start, end in zip(starts, [*starts[1:], len(prompt)], strict=True)]
    asking = [i for i, sentence in enumerate(sentences) if len(sentence) <= characters and _ASKS.search(sentence)]
    if not asking:
        head, tail = prompt[:characters], prompt[-characters:]  # more than fits: the token ids are cut exactly
        return f"{head.rpartition(' ')[0] or head} {tail.partition(' ')[2] or tail}"
    if len(prompt) - starts[asking[-1]] <= characters // 2:
        return prompt[starts[asking[-1]] :]
    # Keywords and commands do not look like questions, but stand first, or last without a full stop.
    chosen = [0] if asking[0] == 0 else [0, asking[-1]]
    if not _ENDS_A_SENTENCE.search(sentences[-1]) and len(sentences[-1]) <= characters // 2:
        chosen.append(len(sentences) - 1)
    return " ".join(sentences[i][-characters:] for i in dict.fromkeys(chosen))


@functools.lru_cache(maxsize=16)
def _terms(query: str) -> list[str]:
    """The beginnings of the query's content words. In a script without spaces, each pair of characters is a term."""
    query = query.lower()
    words = [word for word in _WORD.findall(query) if word not in _STOP_WORDS]
    stems = Stemmer.Stemmer("english", 0).stemWords(words)
    # The stemmer turns "study" into "studi", which is no beginning of it.
    starts = [(s if word.startswith(s) else s[:-1])[:_TERM_LETTERS] for word, s in zip(words, stems, strict=True)]
    return list(dict.fromkeys([*starts, *_CHARACTER_PAIR.findall(query)]))[:_MAX_TERMS]


def content_terms(text: str) -> set[str]:
    """The beginnings of a text's content words, or its pairs of characters, as a quick stand-in for their stems."""
    text = text.lower()
    terms = {word[:_STEM_LETTERS] for word in set(_WORD.findall(text)) - _STOP_WORDS}
    return terms if text.isascii() else terms.union(_CHARACTER_PAIR.findall(text))


def _places(term: str, text: str) -> list[int]:
    """Where a word of ``text`` begins with ``term``."""
    inside_words = re.match(rf"[{UNSPACED}]", term) is not None
    places, place = [], text.find(term)
    while place >= 0:
        if inside_words or not place or not text[place - 1].isalnum():
            places.append(place)
        place = text.find(term, place + len(term))
    return places


def _best_start(query: str, body: str, characters: int) -> int:
    """Where the window with the best match begins. Terms that are rare in this document weigh most."""
    block, lowered = max(1, characters // len(_BLOCK_WEIGHTS)), body.lower()
    blocks = max(len(lowered) // block + 1, len(_BLOCK_WEIGHTS))
    scores = np.zeros(blocks - len(_BLOCK_WEIGHTS) + 1)
    for term in _terms(query):
        if places := _places(term, lowered):
            counts = np.bincount(np.array(places) // block, minlength=blocks)
            in_window = np.correlate(counts, _BLOCK_WEIGHTS)
            scores += np.log1p(blocks / np.count_nonzero(counts)) * in_window / (in_window + _SATURATION)
    start = int(np.argmax(scores)) * block
    if start <= block:
        return 0
    # Begin at the nearest start of a sentence, or else of a word.
    sentences = [end.end() for end in _SENTENCE_END.finditer(body, start - block, start + block)]
    return min(
        sentences, key=lambda place: abs(place - start), default=body.find(" ", start, start + block) + 1 or start
    )


def best_part(query: str, document: str, characters: int) -> str:
    """The title, and the part of the body that best matches the query, in about this many characters."""
    title_end = document.find("\n", 0, min(_MAX_TITLE, characters // 2)) + 1
    title, body = document[:title_end], document[title_end:]
    characters -= len(title) // 2  # a long title should not crowd the match out
    start = _best_start(query, body, characters)
    end = start + characters
    space = body.rfind(" ", end - characters // len(_BLOCK_WEIGHTS), end) if end < len(body) else -1
    return title + body[start : space if space > 0 else end]


def count_words(texts: list[str]) -> list[int]:
    return [len(text.split()) for text in texts]


class Passage(str):
    """A document, or the part of it that was chosen. If it is still too long it loses its end, unlike a prompt."""

    __slots__ = ()


@dataclass(frozen=True)
class Room:
    """How much a model can read at once: ``size`` tokens, as ``count`` counts them in each of a list of texts."""

    size: int
    count: Callable[[list[str]], list[int]]
    #: ASCII text has at least this many characters a token, so a short one fits without being counted.
    min_characters_a_token: float = 2.5

    def _surely_fits(self, query: str, document: str) -> bool:
        fits_english = len(query) + len(document) <= self.min_characters_a_token * self.size
        return fits_english and query.isascii() and document.isascii()

    def _measure(self, texts: list[str]) -> dict[str, tuple[float, float]]:
        """The tokens of each text and its characters a token, as its beginning shows them."""
        texts = list(dict.fromkeys(texts))
        heads = [text[: self.size * MAX_CHARACTERS_A_TOKEN // 2] for text in texts]
        ratios = [max(1, len(head)) / max(1, tokens) for head, tokens in zip(heads, self.count(heads), strict=True)]
        return {text: (round(len(text) / ratio), ratio) for text, ratio in zip(texts, ratios, strict=True)}

    def passages(
        self, queries: Sequence[str], documents: Sequence[list[str]], beside_query: bool = True
    ) -> list[list[str]]:
        """Each query's documents, with those that do not fit cut to their best part.

        ``beside_query`` says that the query takes up to half of the same room.
        """
        doubtful = [
            (i, rank)
            for i, (query, texts) in enumerate(zip(queries, documents, strict=True))
            for rank, text in enumerate(texts)
            if not self._surely_fits(query, text)
        ]
        sizes = self._measure([text for i, rank in doubtful for text in (queries[i], documents[i][rank])])
        fitted: list[list[str]] = [list(map(Passage, texts)) for texts in documents]
        for i, rank in doubtful:
            (query_tokens, query_ratio), (tokens, ratio) = sizes[queries[i]], sizes[documents[i][rank]]
            room = self.size - beside_query * min(query_tokens, self.size // 2)
            if tokens > room:
                asked = queries[i]
                if query_tokens > self.size // 2:
                    asked = question_in(asked, int(self.size // 2 * query_ratio))
                fitted[i][rank] = Passage(best_part(asked, documents[i][rank], int(min(room, WINDOW_TOKENS) * ratio)))
        return fitted
