"""Where to draw the line between easy and hard queries."""

import numpy as np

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
