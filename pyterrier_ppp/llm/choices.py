"""Which option of a multiple-choice question an answer chooses."""

import re

#: Markup in front of an option's letter, such as **, ( or \boxed{.
_MARKUP = r"[\s*_$\"'(\[{]*(?:\\(?:boxed|text)\{)*(?:(?i:option|choice) )?\(?"
#: A capital that is no part of C++, "I'm" or "A.D.", or a small letter that no word follows.
_LETTER = r"([A-J]\b(?![+#'’]|-\w|\.\w)|[a-j](?=\s*$|[.)\]*]))"
#: "The answer is B", "Answer: (b)".
_STATED = re.compile(rf"(?i:answer|option|choice|答案)(?:\s*(?i:is|would be|should be|是)|\W*:)\W*?{_MARKUP}{_LETTER}")
#: "B. Paris", but not the article of "A cat" or the pronoun of "I think".
_OPENING = re.compile(rf"{_MARKUP}{_LETTER}(?:(?<![AI])|(?! [a-z])|(?= is\b))")
_TAKEN_BACK = re.compile(r"\W* (?:or|and|is (?:not|wrong|incorrect))\b")
#: A letter anywhere else, unless "not" stands before it, or it is the article or the pronoun.
_MENTIONED = re.compile(
    r"(?<![\w'’.-])(?<!not )(?<!not \()(?<!not option )"
    r"([B-HJ]\b|(?<!^)(?<![.!?] )A\b|[AI]\b(?! [a-z])|(?<=\()[a-j](?=\)))"
)


def choice(answer: str) -> str | None:
    """The small letter of the chosen option. An answer that names several without deciding chooses none."""
    answer = answer.strip()
    if stated := _STATED.findall(answer):
        return stated[-1].casefold()
    opening = _OPENING.match(answer)
    rest = answer[opening.end() :] if opening else answer
    if opening and not _TAKEN_BACK.match(rest):
        return opening[1].casefold()
    named = {letter.casefold() for letter in _MENTIONED.findall(rest)}
    return named.pop() if len(named) == 1 and " or " not in answer else None
