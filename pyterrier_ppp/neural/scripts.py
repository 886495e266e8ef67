"""Whether a model can read the script that a text is written in.

An English model has single letters of Cyrillic or Chinese in its vocabulary, so such text gives no error.
But the model has never learned to read it, and its output is noise that looks confident.
"""

import functools
import unicodedata
from collections import Counter
from collections.abc import Iterable

from tokenizers import Tokenizer

from ..core.excerpts import question_in

#: A model that was trained on a script has at least this many distinct pieces of it. English BERT has 244 of Chinese.
_MIN_PIECES = 300
#: One character of these scripts says as much as this many letters.
_DENSE_SCRIPTS, _LETTERS_A_CHARACTER = ("CJK", "HANGUL", "HIRAGANA", "KATAKANA"), 2.5
#: A text with fewer foreign letters, such as a formula, counts as readable.
_FEW_LETTERS = 4
#: The characters of a text that are looked at.
_SAMPLE = 1000


@functools.lru_cache(maxsize=65_536)
def _script(character: str) -> str | None:
    """The first word of a letter's Unicode name, such as LATIN or CJK."""
    return unicodedata.name(character, "LATIN").split()[0].partition("-")[0] if character.isalpha() else None


def known_scripts(tokenizer: Tokenizer) -> set[str | None]:
    """The scripts that a vocabulary was made for. Every model is taken to read Latin letters."""
    pieces = tokenizer.decode_batch([[i] for i in range(tokenizer.get_vocab_size())])
    distinct = {piece.strip(" #▁") for piece in pieces if not piece.isascii()}
    counts = Counter(_script(piece[0]) for piece in distinct if piece)
    return {"LATIN", *(script for script, count in counts.items() if count >= _MIN_PIECES)}


def foreign_letters(text: str) -> Counter[str | None]:
    """The letters of each script in a text, or nothing if it is mostly in Latin letters."""
    if text.isascii():
        return Counter()
    counts = Counter(filter(None, map(_script, unicodedata.normalize("NFKC", question_in(text, _SAMPLE)))))
    weights = Counter({s: round(n * (_LETTERS_A_CHARACTER if s in _DENSE_SCRIPTS else 1)) for s, n in counts.items()})
    return weights if weights.total() - weights["LATIN"] > max(weights["LATIN"], _FEW_LETTERS) else Counter()  # type: ignore[return-value]


def mostly_in(letters: Counter[str | None], scripts: Iterable[str | None]) -> bool:
    return 2 * sum(letters[script] for script in scripts) >= letters.total()
