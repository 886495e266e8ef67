"""Intervals and paired tests, from resamples that all predictors share."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit  # scipy.stats would take a second to import

#: The weights in one block of resamples, and the fewest resamples in a block.
_CELLS, _MIN_BLOCK = 500_000, 8
#: A difference smaller than this is only rounding.
_ROUNDING = 1e-12


def weightings(groups: np.ndarray, resamples: int, seed: int) -> Iterator[np.ndarray]:
    """Blocks of [query, weighting] counts: first all ones, then the resamples. Whole groups are drawn."""
    distinct, group = np.unique(groups, return_inverse=True)
    rng, count = np.random.default_rng(seed), len(distinct)
    yield np.ones((len(groups), 1), np.int32)
    for start in range(0, resamples, step := max(_MIN_BLOCK, _CELLS // len(groups))):
        draws = [
            np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(min(step, resamples - start))
        ]
        yield np.stack(draws, 1).astype(np.int32)[group]


def interval(values: np.ndarray, confidence: float, groups: int) -> np.ndarray:
    """The percentile interval of ``values[1:]``, widened as Student's t widens a normal one for few groups."""
    tail = ndtr(-np.sqrt(groups / (groups - 1)) * stdtrit(groups - 1, (1 + confidence) / 2))
    return np.quantile(values[1:], [tail, 1 - tail], axis=0)


def p_value(difference: np.ndarray, groups: int) -> float:
    """The two-sided p-value of the observed ``difference[0]`` against the spread of the resampled ones."""
    error = difference[1:].std() * np.sqrt(groups / (groups - 1))
    if error < _ROUNDING:
        return float(abs(difference[0]) < _ROUNDING)
    return float(2 * stdtr(groups - 1, -abs(difference[0]) / error))


def corrected(p: np.ndarray, method: str) -> np.ndarray:
    """The p-values of several tests, corrected together.

    Holm's method is written out, as statsmodels runs the garbage collector for it, which is slower than a whole table.
    """
    if method == "holm" or not len(p):
        order = np.argsort(p)
        return np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)[np.argsort(order)]
    from statsmodels.stats.multitest import multipletests

    return multipletests(p, method=method)[1]
