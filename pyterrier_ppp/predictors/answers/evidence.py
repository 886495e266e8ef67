"""What a judge's logits say of whether some passages hold an answer."""

import numpy as np
from scipy.special import expit

#: The unfitted log odds: the weights of ``best`` and ``lead``, and an intercept. benchmarks/answers.py fits them to
#: whether BM25's top five hold a relevant document, on retrieval collections that have no answers.
RULE = (0.240, 0.108, 0.40)
#: A passage loses this many logits each time its rank doubles, as the retriever's order is evidence too.
_RANK_DISCOUNT = 2.0
#: A regression can bend at these logits, through a soft step of this width at each.
_STEPS, _STEP_WIDTH = np.array([-5.0, 0.0, 5.0, 8.0]), 1.5


def rule_inputs(logits: np.ndarray) -> list[float]:
    """The best passage's discounted logit, and its lead over the mean. More passages on the topic raise neither."""
    return [(logits - _RANK_DISCOUNT * np.log2(np.arange(len(logits)) + 1)).max(), logits.max() - logits.mean()]


def log_odds_of_an_answer(logits: np.ndarray) -> float:
    return float(np.dot(RULE, [*rule_inputs(logits), 1]))


def summaries(logits: np.ndarray, passages: list[str]) -> list[float]:
    """The unfitted log odds first, and then what else a fit may use."""
    best = np.sort(logits)[::-1]
    levels = [best[0], best[:2].mean(), logits[0], logits.mean(), *expit((best[0] - _STEPS) / _STEP_WIDTH)]
    return [log_odds_of_an_answer(logits), *levels, np.log(len(logits)), np.log1p(sum(map(len, passages)))]
