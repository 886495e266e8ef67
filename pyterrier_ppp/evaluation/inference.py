"""A mean from a few true values and many predictions: prediction-powered inference with a tuned weight.

The method is PPI++ (Angelopoulos, Duchi and Zrnic). Its interval is adapted here to a few dozen labels.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

#: A few labels can all miss a rare value, such as a failure among many successes. So each end of an interval allows for
#: this much of one more label at that end of the range. Clopper and Pearson's exact interval allows for a whole one.
UNSEEN = 0.5


@dataclass
class Mean:
    """An estimate, the variance of its error, and that variance's degrees of freedom."""

    value: float
    variance: float
    freedom: float
    #: How far an unseen label at the bottom or the top of the range would move it.
    pulls: tuple[float, float] = (0.0, 0.0)

    def interval(self, confidence: float) -> tuple[float, float]:
        factor = stdtrit(self.freedom, (1 + confidence) / 2)
        down, up = (UNSEEN * pull + factor * np.sqrt(self.variance + UNSEEN * pull**2) for pull in self.pulls)
        return self.value - down, self.value + up

    def minus(self, other: "Mean") -> "Mean":
        """The difference from the mean of other queries, with Welch's degrees of freedom."""
        variance, parts = self.variance + other.variance, sum(m.variance**2 / m.freedom for m in (self, other))
        return Mean(self.value - other.value, variance, variance**2 / parts if parts else self.freedom)

    def among(self, share: float, queries: int) -> "Mean":
        """The mean of all ``queries``, if this is that of a ``share`` of them and the rest are 0."""
        variance = share**2 * self.variance + self.value**2 * share * (1 - share) / queries
        return Mean(share * self.value, variance, self.freedom, (share * self.pulls[0], share * self.pulls[1]))


def difference_bounds(differences: np.ndarray, span: float) -> tuple[float, float]:
    """How large an unseen difference is taken to be, if the values lie within ``span`` of one another.

    Between verdicts of right and wrong it is the whole span. Between graded values that is rare, so it is the largest
    that was seen, and at least a third of the span.
    """
    sizes = np.abs(differences[~np.isnan(differences)])
    reach = span if np.isin(sizes, (0, span)).all() else max(float(sizes.max()), span / 3)
    return -reach, reach


def plain_mean(values: np.ndarray, groups: np.ndarray) -> Mean:
    """Queries of one group are not independent, so the variance is that between the groups' totals."""
    totals = np.bincount(np.unique(groups, return_inverse=True)[1], values - values.mean())
    freedom = max(1, len(totals) - 1)
    return Mean(float(values.mean()), float(totals @ totals) / len(values) ** 2 * len(totals) / freedom, freedom)


def tuned_weight(true: np.ndarray, predicted: np.ndarray, others: np.ndarray) -> float:
    """The weight of the predictions that makes the variance least. It is 0 unless they rise with the truth."""
    if len(others) < 2 or np.ptp(predicted) == 0:
        return 0.0
    # A sample whose predictions happen to be alike must not be given a steep slope.
    spread = max(predicted.var(), np.r_[predicted, others].var(ddof=1))
    slope = np.mean((true - true.mean()) * (predicted - predicted.mean())) / spread
    return max(0.0, float(slope)) / (1 + len(true) / len(others))


def powered_mean(true: np.ndarray, predicted: np.ndarray, groups: np.ndarray, bounds: tuple[float, float]) -> Mean:
    """The mean true value. ``true`` is NaN where a query is not judged, and its values lie within ``bounds``.

    The mean prediction for the others is corrected by the mean error on the judged ones, which removes any bias.
    """
    judged = ~np.isnan(true)
    weight, count = tuned_weight(true[judged], predicted[judged], predicted[~judged]), int(judged.sum())
    mean = plain_mean(true[judged] - weight * predicted[judged], groups[judged])
    if weight:
        rest = plain_mean(weight * predicted[~judged], groups[~judged])
        # The weight was chosen on these labels, which flatters its errors by about one label's worth.
        mean = Mean(mean.value + rest.value, mean.variance * (count - 1) / (count - 2) + rest.variance, mean.freedom)
    mean.pulls = (max(0.0, mean.value - bounds[0]) / (count + 1), max(0.0, bounds[1] - mean.value) / (count + 1))
    return mean
