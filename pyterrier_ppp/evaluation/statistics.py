"""Statistics of predictions against true values, for many weightings of the queries at once.

A weighting counts how often each query is drawn. All ones give the statistic itself, and the rest its bootstrap.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.predictor import outside_unit_range

#: The bins of equal width over which calibration is measured.
BINS = 10


def _dense(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _running(weights: np.ndarray) -> np.ndarray:
    totals = np.zeros((len(weights) + 1, *weights.shape[1:]), weights.dtype)
    np.cumsum(weights, 0, out=totals[1:])
    return totals


def below_and_above(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the weight of the queries with a smaller x, and of those with a larger one."""
    order = np.argsort(x)
    totals = _running(weights[order])
    return totals[np.searchsorted(x[order], x)], totals[-1] - totals[np.searchsorted(x[order], x, "right")]


def concordance(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each i, the sum of w_j sign(x_i - x_j) over the j with a smaller y, in O(n log^2 n).

    Two ranks of y differ first at one bit, so each pair is counted at one level.
    """
    x, y, n = _dense(x), _dense(y), len(x)
    result = np.zeros_like(weights)
    for level in range(int(y.max()).bit_length()):
        upper, keys = (y >> level) & 1 == 1, (y >> level + 1) * n + x
        order = np.flatnonzero(~upper)[np.argsort(keys[~upper])]
        totals, asked = _running(weights[order]), keys[upper]
        first, less, more, last = (
            totals[np.searchsorted(keys[order], key)]
            for key in (asked // n * n, asked, asked + 1, (asked // n + 1) * n)
        )
        result[upper] += (less - first) - (last - more)
    return result


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """0 where it is undefined, as the correlation of a constant is."""
    return np.divide(top, bottom, out=np.zeros(np.shape(top)), where=bottom > 0)


@dataclass
class Sample:
    """``weights`` is [query, weighting], of whole numbers. ``decided`` says where "correct" is predicted."""

    predicted: np.ndarray
    true: np.ndarray
    weights: np.ndarray
    decided: np.ndarray | None = None

    @cached_property
    def _shares(self) -> np.ndarray:
        return self.weights / np.maximum(self.weights.sum(0), 1)

    @cached_property
    def _sides(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [below_and_above(values, self.weights) for values in (self.predicted, self.true)]

    @cached_property
    def _ranks(self) -> list[np.ndarray]:
        """Average ranks, less their mean."""
        return [(below - above) / 2 for below, above in self._sides]

    @cached_property
    def _untied(self) -> list[np.ndarray]:
        """The weight of the pairs that differ, in the prediction and in the truth."""
        return [np.einsum("ij,ij->j", below, self.weights, dtype=float) for below, _ in self._sides]

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return values @ self._shares if values.ndim == 1 else np.einsum("ij,ij->j", values, self._shares)

    def pearson(self) -> np.ndarray:
        x, y = ((v - np.median(v)) / (np.ptp(v) or 1) for v in (self.predicted, self.true))
        xy, xx, yy = (self._mean(a * b) - self._mean(a) * self._mean(b) for a, b in ((x, y), (x, x), (y, y)))
        return ratio(xy, np.sqrt(np.abs(xx * yy)) * (self._untied[0] * self._untied[1] > 0))

    def kendall(self) -> np.ndarray:
        """Tau-b."""
        agreement = np.einsum(
            "ij,ij->j", concordance(self.predicted, self.true, self.weights), self.weights, dtype=float
        )
        return ratio(agreement, np.sqrt(self._untied[0] * self._untied[1]))

    def spearman(self) -> np.ndarray:
        x, y = self._ranks
        return ratio(self._mean(x * y), np.sqrt(self._mean(x * x) * self._mean(y * y)))

    def rank_errors(self) -> np.ndarray:
        """The scaled absolute rank error of each query, with average ranks for ties."""
        return np.abs(self._ranks[0] - self._ranks[1]) / np.maximum(self.weights.sum(0), 1)

    def smare(self) -> np.ndarray:
        return self._mean(self.rank_errors())

    def absolute_error(self) -> np.ndarray:
        return self._mean(np.abs(self.predicted - self.true))

    def auroc(self) -> np.ndarray:
        return 0.5 + ratio(self.true @ (self._ranks[0] * self.weights), self._untied[1])

    def brier(self) -> np.ndarray:
        return self._mean((self.predicted - self.true) ** 2)

    def calibration_error(self) -> np.ndarray:
        """Over ten bins of equal width: the gap between the mean prediction and the mean true value."""
        members = bin_of(self.predicted) == np.arange(BINS)[:, None]
        return np.abs((members * (self.predicted - self.true)) @ self._shares).sum(0)

    def accuracy(self) -> np.ndarray:
        return self._mean(self.true == self.decided)

    def _hits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        assert self.decided is not None
        return self._mean(self.true * self.decided), self._mean(self.decided), self._mean(self.true)

    def precision(self) -> np.ndarray:
        both, decided, _ = self._hits()
        return ratio(both, decided)

    def recall(self) -> np.ndarray:
        both, _, true = self._hits()
        return ratio(both, true)

    def f1(self) -> np.ndarray:
        both, decided, true = self._hits()
        return ratio(2 * both, decided + true)


def bin_of(predicted: np.ndarray) -> np.ndarray:
    return np.minimum(predicted * BINS, BINS - 1).astype(int)


Statistic = Callable[[Sample], np.ndarray]
GRADED: dict[str, Statistic] = {
    "Pearson": Sample.pearson,
    "Kendall": Sample.kendall,
    "Spearman": Sample.spearman,
    "sMARE": Sample.smare,
    "MAE": Sample.absolute_error,
}
BINARY: dict[str, Statistic] = {
    "AUROC": Sample.auroc,
    "accuracy": Sample.accuracy,
    "F1": Sample.f1,
    "precision": Sample.precision,
    "recall": Sample.recall,
    "Brier": Sample.brier,
    "ECE": Sample.calibration_error,
}
#: These compare a prediction with the true value itself, which means nothing for one on another scale.
NEED_PROBABILITIES = {"MAE", "Brier", "ECE"}
NEED_DECISIONS = {"accuracy", "F1", "precision", "recall"}


def is_probability(values: np.ndarray) -> bool:
    return not outside_unit_range(values).any()


def unweighted(predicted: np.ndarray, true: np.ndarray) -> Sample:
    return Sample(predicted, true, np.ones((len(true), 1), np.int32))


def pooled(samples: list[Sample]) -> Sample:
    return Sample(*(np.concatenate([getattr(s, name) for s in samples]) for name in ("predicted", "true", "weights")))


def ranked_lowest(predicted: np.ndarray) -> np.ndarray:
    """Queries that retrieved nothing have no prediction (NaN). They get one just below all the others."""
    return np.where(np.isnan(predicted), np.nextafter(np.nanmin(predicted), -np.inf), predicted)


def require_varied(true: np.ndarray) -> None:
    if np.ptp(true) == 0:
        raise ValueError(
            f"The truth is constant: all {len(true)} queries have the true value {true[0]:g}, so no predictor can be "
            "told from another. Check the qrels, or choose another measure."
        )
