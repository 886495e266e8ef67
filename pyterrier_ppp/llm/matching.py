"""Whether an answer says what a gold answer says."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from ..core.excerpts import UNSPACED
from .choices import choice
from .words import BREAK, MONTHS, is_number, tokens

#: Takes an answer and one gold answer, and gives a truth value or a number in [0, 1].
Match = Callable[[str, str], float]

_ARTICLES = ("a", "an", "the")
_NEGATIONS = frozenset(("not", "no", "never", "non", "neither", "nor", "不", "没", "非"))
#: Words that may stand between a negation and what it denies.
_AFTER_NEGATION = frozenset((*_ARTICLES, "in", "at", "on", "by", "from", "be", "been", "found", "actually", "是"))
#: A word such as the A of "vitamin A" or the II of "Charles II", which tells one of a series from the others.
_SERIAL = re.compile(r"[a-z]|[ivx]{2,4}|\w+[+#-]")
_DIRECTIONS = frozenset(("north", "south", "east", "west"))
_VERDICTS = {"yes": True, "true": True, "no": False, "false": False}


def _words(text: str, series: Sequence[str] = ()) -> list[str]:
    """The tokens without articles. A text that is only articles keeps them.

    "a" is no article at the end of a clause, or after one of the words in ``series``.
    """
    found = tokens(text)
    neighbours = zip((BREAK, *found), found, (*found[1:], BREAK), strict=False)
    kept = [
        w for before, w, after in neighbours if w not in _ARTICLES or w == "a" and (after == BREAK or before in series)
    ]
    return [w for w in kept if w != BREAK] or [w for w in found if w != BREAK] or text.split()


def _both(answer: str, gold: str) -> tuple[list[str], list[str]]:
    """The words of an answer and of a gold answer. A capital A inside the gold answer names one of a series."""
    series = [word for before in re.findall(r"(\w+) A\b", gold) for word in tokens(before)[-1:]]
    wanted = _words(gold, series)
    series += [before for before, word in zip(wanted, wanted[1:], strict=False) if word == "a"]
    return _words(answer, series), wanted


def _verdict(answer: str) -> bool | None:
    """The first yes or no that stands as an answer. The "no" of "no information" does not."""
    found = (BREAK, *tokens(answer), BREAK)
    for before, word, after in zip(found, found[1:], found[2:], strict=False):
        determines = word == "no" and after not in (BREAK, "it", "he", "she", "they", "there", "the", "i", "because")
        if word in _VERDICTS and not determines:
            return _VERDICTS[word] != (before == "not")
    return None


def _denies(answer: str, wanted: list[str]) -> bool:
    """Whether the answer names the gold answer's first word only after a negation."""
    if not _NEGATIONS.isdisjoint(wanted):
        return False
    found = [BREAK, *(word for word in tokens(answer) if word not in _AFTER_NEGATION or word in wanted)]
    first = next((word for word in wanted if word in found), None)
    return first is not None and all(found[i - 1] in _NEGATIONS for i, word in enumerate(found) if word == first)


def _holds_in_order(said: list[str], wanted: list[str]) -> bool:
    return f" {' '.join(wanted)} " in f" {' '.join(said)} "


def _lacks_a_key_word(said: list[str], wanted: list[str]) -> bool:
    """Numbers, months, negations, directions and serial letters change the meaning. An initial does not."""
    missing = set(wanted).difference(said)
    if any(is_number(word) or word in MONTHS or word in _NEGATIONS for word in missing):
        return True
    if missing & _DIRECTIONS and _DIRECTIONS.intersection(said).difference(wanted):
        return True
    # A fraction or a score, such as 1/2 or 3-2, means something else the other way round.
    numbers = [pair for pair in zip(wanted, wanted[1:], strict=False) if all(map(is_number, pair))]
    said_pairs = set(zip(said, said[1:], strict=False))
    if len(wanted) == 2 and any(pair not in said_pairs and pair[::-1] in said_pairs for pair in numbers):
        return True
    after = {(before, word) for before, word in said_pairs if _SERIAL.fullmatch(word)}
    for i, word in enumerate(wanted):
        if _SERIAL.fullmatch(word) and word != "s" and (pair := tuple(wanted[i - 1 : i + 1])) not in after and i:
            replaced = any(before == pair[0] and other != "s" for before, other in after)
            if replaced or (word in missing and i == len(wanted) - 1):
                return True
    return False


def _by_kind(answer: str, gold: str, by_words: Callable[[list[str], list[str]], bool]) -> bool:
    """A choice and a yes or no are read as such. Any other gold answer is looked for ``by_words``."""
    said, wanted = _both(answer, gold)
    if len(wanted) == 1 and re.fullmatch(r"[a-j]", wanted[0]):
        return choice(answer) == wanted[0]
    if len(wanted) == 1 and wanted[0] in _VERDICTS:
        return _verdict(answer) == _VERDICTS[wanted[0]]
    return by_words(said, wanted) and not _denies(answer, wanted)


def _overlaps(said: list[str], wanted: list[str]) -> bool:
    if any(re.match(rf"[{UNSPACED}\uac00-\ud7a3]", word) for word in wanted):
        return _holds_in_order(said, wanted)  # a character is less than a word, so two of three prove nothing
    distinct = set(wanted)
    return 3 * len(distinct.difference(said)) <= len(distinct) and not _lacks_a_key_word(said, wanted)


def overlap(answer: str, gold: str) -> bool:
    """The answer has two thirds of the gold answer's words, and all of those that decide its meaning."""
    return _by_kind(answer, gold, _overlaps)


def contains(answer: str, gold: str) -> bool:
    return _by_kind(answer, gold, _holds_in_order)


def exact(answer: str, gold: str) -> bool:
    said, wanted = _both(answer, gold)
    return said == wanted


def token_f1(answer: str, gold: str) -> float:
    said, wanted = map(Counter, _both(answer, gold))
    return 2 * (said & wanted).total() / (said.total() + wanted.total())


MATCHES: dict[str, Match] = {"overlap": overlap, "exact": exact, "contains": contains, "f1": token_f1}
