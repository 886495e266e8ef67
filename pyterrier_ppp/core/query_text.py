"""Which text is the query.

A PyTerrier rewriter puts its output in ``query`` and moves the earlier forms to ``query_0``, ``query_1`` and so on.
RM3, SDM and the like write a search engine's syntax, which means nothing to a language model or to corpus statistics.
"""

import itertools
import re

from .frames import Grouped, checked_texts

#: Terrier's controls, Terrier's and Indri's operators, and Lucene's weighted fields. No sentence holds these.
_OPERATOR = re.compile(
    r"(?<!\S)applypipeline:(?:on|off)\b"
    r"|(?<![\w#])#(?:combine|weight|syn|band|base64|tag|prefix|fuzzy|(?:uw|od)\d+)(?::[^\s(]*)?\("
    r"|(?<![\w#])#\d+\([^\s()]+ "
    r"|\(\w+:[^\s()]+\)\^\d"
)
_WEIGHTED_TERM = re.compile(r"([^\s^]+)\^(\d+(?:\.\d*)?(?:[eE]-?\d+)?)")


def _is_engine_syntax(text: str, earlier: str | None) -> bool:
    """A weight such as ``cat^2`` may also be a power, so a rewriter must have added it, or every word have one."""
    if "#" not in text and "^" not in text and "applypipeline" not in text:
        return False
    if _OPERATOR.search(text):
        return True
    words = text.split()
    weighted = [found for word in words if "^" in word and (found := _WEIGHTED_TERM.fullmatch(word))]
    # Variables and numbers are short, and search terms are words.
    has_word = any(sum(map(str.isalpha, found[1])) > 2 for found in weighted)
    if earlier is not None and "^" not in earlier:
        return has_word or len(weighted) == len(words) > 0
    return has_word and len(weighted) == len(words)


def natural_forms(groups: Grouped) -> list[str | None]:
    """Each query's last form that is natural language, or None if it has none."""
    names = itertools.takewhile(groups.frame.__contains__, (f"query_{i}" for i in itertools.count()))
    columns = [checked_texts(groups.constant("query"), groups.keys, "query"), *map(groups.first, names)]
    chosen = []
    for forms in zip(*columns, strict=True):
        texts = [form for form in forms if isinstance(form, str)]
        with_earlier = zip(texts, [*texts[1:], None], strict=True)
        chosen.append(next((text for text, earlier in with_earlier if not _is_engine_syntax(text, earlier)), None))
    return chosen
