"""The words of an answer, in a form in which two spellings of the same thing are equal."""

import functools
import re
import unicodedata
from decimal import Decimal

import regex
from text_to_num import alpha2digit

from ..core.excerpts import UNSPACED

_MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
MONTHS = frozenset(_MONTH_NAMES)
_SHORT_MONTHS = {name[:3]: name for name in _MONTH_NAMES} | {"sept": "september"}
_MULTIPLIERS = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
#: Stands between two clauses, which a negation does not reach across.
BREAK = "|"
_LETTER = rf"[[\p{{L}}\p{{M}}]--[{UNSPACED}\p{{Hangul}}]]"
_TOKEN = regex.compile(
    # A minus sign, unless it joins two words or numbers; then the number.
    r"(?P<number>(?:(?<![\w)%]|\d\s)-)?(?:\d+(?:\.\d+)*|(?<![\w.])\.\d+))(?:(?:st|nd|rd|th)\b)?"
    # A word, with the signs of C++, C#, O+ and O-.
    rf"|(?P<word>{_LETTER}+(?:\+\+|(?<=\b\w{{1,2}})[+#-](?![\w-]))?)"
    rf"|(?P<word>[{UNSPACED}\p{{Hangul}}]\p{{M}}*)"
    r"|(?P<break>[,;:!?()\n。，]|\.(?!\w))",
    regex.VERSION1,
)


def _without_accents(text: str) -> str:
    """In Latin, Greek, Cyrillic, Hebrew and Arabic, marks are often left out. In other scripts they are vowels."""
    optional = r"(?<=[\p{Latin}\p{Greek}\p{Cyrillic}\p{Hebrew}\p{Arabic}])\p{Mn}+"
    return unicodedata.normalize("NFC", regex.sub(optional, "", unicodedata.normalize("NFKD", text)))


def _iso_date(found: re.Match[str]) -> str:
    return f"{found[3]} {_MONTH_NAMES[int(found[2]) - 1]} {found[1]}"


def _multiplied(found: re.Match[str]) -> str:
    return f"{Decimal(found[1]).scaleb(_MULTIPLIERS[found[2]]):f}"


def _with_plain_numbers(text: str) -> str:
    """Numbers in digits without separators, and dates with the name of their month."""
    text = re.sub(r"\b(\d{4})-(0[1-9]|1[0-2])-(\d\d)\b", _iso_date, text)
    text = re.sub(r"(?<=\d)(?:,|\{,\})(?=\d{3}(?!\d))", "", text)
    text = re.sub(rf"(\d+(?:\.\d+)?) ({'|'.join(_MULTIPLIERS)})\b", _multiplied, text)
    text = alpha2digit(re.sub(r"\bno one\b", "nobody", text), "en", threshold=0)
    return re.sub(r"(?<![\d%] )\b(?:minus|negative) (?=\d)|(?<!\w)-[$€£](?=\d)", "-", text)


def _number(text: str) -> str:
    """29.00 and 029 are 29. A version such as 1.2.3 stays as it is."""
    return text if text.count(".") > 1 else f"{Decimal(text):f}".rstrip("0" * ("." in text)).rstrip(".") or "0"


def is_number(word: str) -> bool:
    return word.lstrip("-")[:1].isdigit()


@functools.lru_cache(maxsize=1024)
def tokens(text: str) -> tuple[str, ...]:
    """Words in lower case, numbers, and ``BREAK``. In a script without spaces, each character is a word."""
    plain = _without_accents(text.encode(errors="replace").decode().replace("−", "-").replace("’", "'")).casefold()
    plain = re.sub(r"n't\b|(?<=\bcan)not\b", " not", plain)
    found = []
    for token in _TOKEN.finditer(_with_plain_numbers(plain)):
        word = token["word"]
        found.append(_number(token["number"]) if token["number"] else _SHORT_MONTHS.get(word, word) if word else BREAK)
    return tuple(found)
