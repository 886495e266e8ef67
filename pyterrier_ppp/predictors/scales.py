"""Putting any relevance model's scores on one scale: that of the default judge's logits.

Each model scores the same few built-in pairs, once. A line then gives its scores the default judge's mean and spread.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import logit

#: Questions, each with a passage that answers it, one that is only on its topic, and one on something else.
PLAIN_CASES = [
    (
        "what is the boiling point of water",
        "The boiling point of water is 100 degrees Celsius, or 212 degrees Fahrenheit, at sea level.",
        "Water covers most of the planet, and is stored in oceans, lakes and ice.",
        "The violin has four strings, and is played with a bow.",
    ),
    (
        "how many legs does a spider have",
        "A spider has eight legs, while an insect has six.",
        "Many spiders spin webs of silk to catch their prey.",
        "The bridge was closed for repairs in the autumn, and traffic went by ferry.",
    ),
    (
        "why do leaves change colour in autumn",
        "Leaves change colour in autumn because their green chlorophyll breaks down and shows other pigments.",
        "Fallen leaves can be raked up in autumn and turned into compost.",
        "A spreadsheet adds up a column of numbers with a simple formula.",
    ),
    (
        "when did the second world war end",
        "The Second World War ended in September 1945, when Japan surrendered.",
        "Food was rationed in many countries during the war.",
        "Knead the dough for ten minutes, and leave it to rise in a warm place.",
    ),
    (
        "symptoms of iron deficiency",
        "Iron deficiency causes tiredness, pale skin, shortness of breath and brittle nails.",
        "Iron is a metal that is found in red meat, beans and spinach.",
        "The last train leaves the station shortly before midnight.",
    ),
    (
        "what is the capital of australia",
        "Canberra is the capital of Australia, and the seat of its parliament.",
        "Australia is known for its beaches, its deserts and its wildlife.",
        "A chess game begins with sixteen pieces on each side.",
    ),
]
#: The mean and the deviation of the default judge's logits for those pairs. A test keeps them true.
REFERENCE = (-2.784, 9.160)
#: A model that gives probabilities is this sure of the answers and of the unrelated passages. Cosines are less so.
_SURE = 0.9
#: Probabilities are kept this far from 0 and 1, which is about where the default judge's logits end.
_MARGIN = 1e-5
#: For each kind of score: how it becomes a logit, and the score that stands for even odds.
KINDS: dict[str, tuple[Callable[[np.ndarray], np.ndarray], float]] = {
    "probability": (lambda scores: logit(scores.clip(_MARGIN, 1 - _MARGIN)), 0.5),
    "log probability": (lambda scores: logit(np.exp(scores).clip(_MARGIN, 1 - _MARGIN)), math.log(0.5)),
    "logit": (lambda scores: scores, 0.0),
}


def plain_pairs() -> list[tuple[str, str]]:
    return [(query, text) for query, *texts in PLAIN_CASES for text in texts]


def kind_of(scores: np.ndarray) -> str | None:
    """Which of ``KINDS`` a model's scores for the plain pairs are, if they are plainly one of them."""
    answers, _, unrelated = np.median(scores.reshape(len(PLAIN_CASES), -1), 0)
    if scores.min() >= 0 and scores.max() <= 1:
        return "probability" if answers >= _SURE and unrelated <= 1 - _SURE else None
    if scores.max() <= 0 and answers >= math.log(_SURE) and unrelated <= math.log(1 - _SURE):
        return "log probability"
    return "logit" if answers > 0 and unrelated < -1 else None


def as_logits(scores: np.ndarray, kind: str | None) -> np.ndarray:
    return KINDS[kind or "logit"][0](scores)


def line_for(logits: np.ndarray) -> list[float]:
    """The slope and intercept that put a model on the common scale, from its logits for the plain pairs."""
    slope = REFERENCE[1] / logits.std() if np.ptp(logits) > 0 else 1.0
    return [float(slope), float(REFERENCE[0] - slope * logits.mean())]
