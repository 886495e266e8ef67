"""Where to draw the line between easy and hard queries."""

import numpy as np
from scipy.special import betainc, ndtri, stdtrit

#: The chance that a promised error rate is not kept.
RISK = 0.1
#: The thresholds that are tested, and the places among them at which a sequence of tests may start.
_THRESHOLDS, _STARTS = 60, 3
#: Keeps a product such as 0.29 * 100 from being rounded down to 28.
_ROUNDING = 1e-9


def budget_threshold(predictions: np.ndarray, budget: float) -> float:
    """The threshold below which at most the share ``budget`` of these sorted predictions lies."""
    count = int(budget * len(predictions) + _ROUNDING)
    if count in (0, len(predictions)):
        return np.inf if count else -np.inf
    # It lies between two predictions, so that rounding cannot move either across it.
    above = predictions[count]
    below = predictions[predictions < above]
    return float((below[-1] + above) / 2 if len(below) else above)


def _effective_size(errors: np.ndarray, groups: np.ndarray) -> float:
    """How many independent queries these are worth, by Korn and Graubard's design effect.

    A group whose queries stand or fall together counts once, and so does each group where no error shows otherwise.
    """
    group = np.unique(groups, return_inverse=True)[1]
    count, distinct, rate = len(errors), group.max() + 1, errors.mean()
    if distinct in (1, count):
        return float(distinct)
    sizes = np.bincount(group)
    fewest = float(count**2 / (sizes @ sizes))
    variance = distinct / (distinct - 1) * (np.bincount(group, errors - rate) ** 2).sum() / count**2
    if variance < _ROUNDING**2:
        return float(fewest)
    # The variance is itself estimated from few groups, and from fewer still if few of them have an error.
    freedom = max(1, min(fewest, float(np.count_nonzero(np.bincount(group, errors)))) - 1)
    uncertain = (ndtri(1 - RISK / _STARTS) / stdtrit(freedom, 1 - RISK / _STARTS)) ** 2
    return float(np.clip(rate * (1 - rate) / variance * uncertain, fewest, count))


def _p_value(errors: np.ndarray, groups: np.ndarray, max_error: float) -> float:
    """The chance of so few errors if their true rate were ``max_error``: the binomial tail, for any real counts."""
    size = _effective_size(errors, groups)
    wrong = size * errors.mean()
    return float(betainc(size - wrong, wrong + 1, 1 - max_error)) if wrong < size else 1.0


def error_threshold(predictions: np.ndarray, errors: np.ndarray, groups: np.ndarray, max_error: float) -> float:
    """The lowest threshold that is shown to keep the error rate of the queries above it within ``max_error``.

    This is learn-then-test (Angelopoulos, Bates, Candes, Jordan and Lei). Thresholds are tested from the strictest
    down, for as long as they pass. A strict one can fail just because it keeps so few, so the sequence has several
    starts, which share the risk. If none passes, the threshold is infinite.
    """
    order, count = np.argsort(-predictions, kind="stable"), len(predictions)
    predictions, errors, groups = predictions[order], errors[order], groups[order]
    # Fewer queries than this could not pass even without an error.
    fewest = np.log(RISK / _STARTS) / np.log1p(-max_error)
    if count < fewest:
        return np.inf
    steps = np.geomspace(min(count, 2 * fewest), count, _THRESHOLDS).round().astype(int)
    best, risk = np.inf, 0.0
    for number, threshold in enumerate(predictions[steps - 1]):
        risk += RISK / _STARTS * (number % (_THRESHOLDS // _STARTS) == 0)
        kept = predictions >= threshold
        if risk and _p_value(errors[kept], groups[kept], max_error) <= risk:
            best = -np.inf if kept.all() else (threshold + predictions[~kept][0]) / 2
        else:
            risk = 0.0
    return float(best)
