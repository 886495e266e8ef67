"""From scores to honest probabilities, and from those to decisions."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from ..core.predictor import PROBABILITY_MARGIN

#: The slope and intercept of the line that leaves log odds as they are.
NO_CHANGE = [1.0, 0.0]
#: The slope stays positive, so that calibration never reverses the order of the predictions.
_MIN_SLOPE = 0.05
#: The pull towards no change. It weighs about as much as a dozen labels.
_PULL = 2.0


def log_odds(probability: np.ndarray) -> np.ndarray:
    return logit(np.clip(probability, PROBABILITY_MARGIN, 1 - PROBABILITY_MARGIN))


def fit_platt(probability: np.ndarray, labels: np.ndarray, pull: float = _PULL) -> list[float]:
    """A slope and an intercept on the log odds. The pull towards no change keeps a small sample from doing harm."""
    z = log_odds(probability)

    def loss(line: np.ndarray) -> float:
        adjusted = line[0] * z + line[1]
        return float(np.logaddexp(0, adjusted).sum() - labels @ adjusted + pull * ((line - NO_CHANGE) ** 2).sum())

    return minimize(loss, NO_CHANGE, bounds=[(_MIN_SLOPE, None), (None, None)]).x.tolist()


def apply_platt(probability: np.ndarray, line: list[float]) -> np.ndarray:
    return expit(line[0] * log_odds(probability) + line[1])


def best_threshold(probability: np.ndarray, labels: np.ndarray) -> float:
    """The threshold, in steps of 0.01, with the best accuracy. Of several, the nearest to 0.5."""
    candidates = np.array(sorted(np.arange(1, 100) / 100, key=lambda threshold: abs(threshold - 0.5)))
    return float(candidates[np.argmax([np.mean((probability > t) == (labels > 0.5)) for t in candidates])])
