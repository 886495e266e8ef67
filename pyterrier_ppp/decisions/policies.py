"""From each option's expected quality and cost to a choice that depends on that query alone."""

from dataclasses import dataclass

import numpy as np

from ..learning.linear import clearly_positive

#: Choosing must beat the best single option by this many standard errors: a one-sided test at about 10%.
_EVIDENCE = 1.28
#: The halvings of the interval in which the price is sought, and the share of a cost that may be only rounding.
_HALVINGS, _ROUNDING = 50, 1e-9


def preferences(expected: np.ndarray, costs: np.ndarray, price: float) -> np.ndarray:
    """For each query, the options by expected quality less the price of their cost. The cheaper one wins a tie."""
    return np.lexsort((np.broadcast_to(costs, expected.shape), price * costs - expected))


def price_for(expected: np.ndarray, costs: np.ndarray, budget: float) -> float:
    """The price of a unit of cost at which these queries' choices spend all that they can of a mean budget.

    It lies midway between two prices at which a choice changes, so that a like query is not tipped by rounding.
    """

    def spent(price: float) -> float:
        return float(costs[(expected - price * costs).argmax(1)].mean())

    def lowest_price(limit: float) -> float:
        # At the upper price, no gain in quality is worth the smallest step in cost.
        low, high = 0.0, (np.ptp(expected) + 1) / np.diff(np.unique(costs)).min()
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (low, middle) if spent(middle) <= limit else (middle, high)
        return float(high)

    if spent(0.0) <= budget * (1 + _ROUNDING):
        return 0.0
    lowest = lowest_price(budget * (1 + _ROUNDING))
    return (lowest + lowest_price(spent(lowest) * (1 - _ROUNDING))) / 2


@dataclass(frozen=True)
class Policy:
    price: float
    #: The option that every query takes, if choosing is not clearly better.
    single: int | None

    @classmethod
    def of(
        cls, unseen: np.ndarray, true: np.ndarray, groups: np.ndarray, costs: np.ndarray, budget: float | None
    ) -> "Policy":
        """``unseen`` has the expected qualities of queries that the model had not learned from."""
        price = 0.0 if budget is None else price_for(unseen, costs, budget)
        means = np.where(costs <= (np.inf if budget is None else budget), true.mean(0), -np.inf)
        best = int(preferences(means[None], costs, 0.0)[0, 0])
        gains = true[np.arange(len(true)), preferences(unseen, costs, price)[:, 0]] - true[:, best]
        by_group = np.bincount(np.unique(groups, return_inverse=True)[1], gains)
        return cls(price, None if clearly_positive(by_group, _EVIDENCE) else best)

    def preferences(self, expected: np.ndarray, costs: np.ndarray) -> np.ndarray:
        return preferences(np.where(np.arange(len(costs)) == self.single, np.inf, expected), costs, self.price)
